#define _GNU_SOURCE 1
#include "process.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    PAGE_BYTES = 4096
};

void die(const char *reason)
{
    fprintf(stderr, "%s\n", reason);
    exit(EXIT_FAILURE);
}

void *allocate(size_t bytes)
{
    void *memory;

    if (posix_memalign(&memory, PAGE_BYTES, bytes) != 0)
        die("out of memory");
    return memset(memory, 0, bytes);
}

double now_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int slurm_number(const char *variable)
{
    const char *text = getenv(variable);

    if (!text)
        die("start this program with srun");
    return (int)strtol(text, NULL, 10);
}

int task_rank(void)
{
    return slurm_number("SLURM_PROCID");
}

int task_count(void)
{
    return slurm_number("SLURM_STEP_NUM_TASKS");
}

void pin_task(void)
{
    cpu_set_t cpus;

    /* The kernel narrows a full mask to the CPUs that exist and are allowed. */
    memset(&cpus, 0xff, sizeof(cpus));
    if (sched_setaffinity(0, sizeof(cpus), &cpus) < 0 ||
        sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
        die("cannot find the machine's CPUs");

    int cpu = -1;
    for (int skip = task_rank() % CPU_COUNT(&cpus); skip >= 0;)
        skip -= CPU_ISSET(++cpu, &cpus) ? 1 : 0;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof(cpus), &cpus) < 0)
        die("cannot pin this task");
}
