/* Finds this process's record among those of its task's workers. */
#include "proto/worker.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/bounds.h"

static bool variable_number(const char *name, long *number)
{
    const char *text = getenv(name);

    return text && word_to_number(word_of(text), MAX_RANKS, number);
}

const char *worker_record(struct error *error)
{
    const char *given = getenv("LOCAL_RANK"), *record = NULL;
    long declared, started, index = 0;
    char name[32];

    if (!variable_number(WORKERS_VARIABLE, &declared))
        return "";
    if (variable_number("LOCAL_WORLD_SIZE", &started) && started != declared) {
        error_format(error,
                     "the launcher has started %ld workers in a task for which --gcoll-workers "
                     "gives %ld; make them equal",
                     started, declared);
        return NULL;
    }
    if (given ? variable_number("LOCAL_RANK", &index) : declared == 1) {
        snprintf(name, sizeof(name), WORKER_RECORD_FORMAT, (int)index);
        record = getenv(name);
    }
    if (!record)
        error_format(error,
                     "this process has %s%.40s, and --gcoll-workers gives its task %ld workers; "
                     "start that many, with LOCAL_RANK from 0 to %ld, as torchrun does",
                     given ? "LOCAL_RANK=" : "no LOCAL_RANK", given ? given : "", declared,
                     declared - 1);
    return record;
}

struct word worker_variable(const char *name)
{
    struct error unused;
    const char *record = worker_record(&unused), *value = getenv(name);
    struct word rest = word_of(record ? record : ""), item, key;

    while (word_split(&rest, ';', &item))
        if (word_split(&item, '=', &key) && word_is(key, name))
            return item;
    return value ? word_of(value) : (struct word){ 0 };
}
