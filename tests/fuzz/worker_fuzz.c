/* A worker's environment: a line each for its LOCAL_RANK and its record. */
#include "proto/worker.h"
#include "tests/fuzz/fuzz.h"

void fuzz_seeds(void)
{
    seed_texts((const char *[]){ "1\nGCOLL_RANK=3;GCOLL_WORKER_CPUS=0-3,8;", "7\nA=;", NULL });
}

bool fuzz_input(void *data, size_t size)
{
    char *text = text_of(data, size), *record = text;

    setenv(WORKERS_VARIABLE, "2", 1);
    /* setenv() would keep every value for good. */
    static char index[64] = "LOCAL_RANK=", own[4096] = "GCOLL_WORKER_1=";

    text_copy(strchr(index, '=') + 1, 32, strsep(&record, "\n"));
    text_copy(strchr(own, '=') + 1, 4000, record ? record : "");
    putenv(index);
    putenv(own);
    struct word value = worker_variable("GCOLL_RANK");

    bytes_touch(value.start, value.length);
    free(text);
    return value.start;
}
