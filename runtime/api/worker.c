/* gcoll_worker_bind(): narrows a worker from its task's CPUs and memory to its own. */
#include <dirent.h>
#include <sched.h>
#include <stdlib.h>

#include "api/attach.h"
#include "core/last_error.h"
#include "gcoll_bindings.h"
#include "proto/worker.h"
#include "util/binding.h"
#include "util/ranges.h"

/* False if the worker has no such list. */
static bool list_read(const char *name, unsigned long *set, size_t bytes)
{
    const int word_bits = 8 * sizeof(long);
    struct word rest = worker_variable(name), item;
    struct range range;
    bool any = false;

    while (word_split(&rest, ',', &item) && range_parse(item, 8 * (long)bytes - 1, &range))
        for (long i = range.first; i <= range.last; i++, any = true)
            set[i / word_bits] |= 1UL << i % word_bits;
    return any;
}

/* Not so if the launcher or a wrapper has bound the worker elsewhere, which then stands. A
 * launcher that gcoll took for a worker has that one's variables, and was bound by gcoll. */
static bool cpus_are_allowed(const struct binding *binding)
{
    struct binding current = { 0 };
    bool allowed = sched_getaffinity(0, sizeof(current.cpus), (cpu_set_t *)current.cpus) == 0;

    for (size_t i = 0; i < sizeof(current.cpus) / sizeof(current.cpus[0]); i++)
        allowed &= !(binding->cpus[i] & ~current.cpus[i]);
    return allowed || getenv(WORKER_CPUS_VARIABLE);
}

/* Libraries have started their threads by now. One that ends meanwhile is no failure. */
static void threads_bind(const struct binding *binding)
{
    DIR *threads = opendir("/proc/self/task");

    binding_apply_cpus(binding, 0);
    for (const struct dirent *each; threads && (each = readdir(threads));)
        binding_apply_cpus(binding, (pid_t)strtol(each->d_name, NULL, 10));
    if (threads)
        closedir(threads);
}

int gcoll_worker_bind(const char **variables)
{
    struct binding binding = { 0 };
    struct error error;

    if (!variables)
        return fail_for_null("gcoll_worker_bind", "the place for the result");
    const char *record = worker_record(&error);

    if (!record)
        return fail(GCOLL_ERR_LAUNCH, "on %s, %s", own_node_name(), error.text);
    *variables = record;
    if (!*record || !list_read(WORKER_CPUS_VARIABLE, binding.cpus, sizeof(binding.cpus)) ||
        !cpus_are_allowed(&binding))
        return GCOLL_OK;
    threads_bind(&binding);
    if (list_read(WORKER_NUMA_VARIABLE, binding.numa, sizeof(binding.numa)))
        binding_prefer_memory(&binding);
    return GCOLL_OK;
}
