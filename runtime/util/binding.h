/* A set of CPUs and one of NUMA nodes, and the system calls that hold a thread to them. */
#pragma once

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/bounds.h"

struct binding {
    unsigned long cpus[MAX_CPUS / (8 * sizeof(long))];
    unsigned long numa[1024 / (8 * sizeof(long))];
};

/* Thread 0 is the caller. Returns -1 with errno. */
static inline int binding_apply_cpus(const struct binding *binding, pid_t thread)
{
    return sched_setaffinity(thread, sizeof(binding->cpus), (const cpu_set_t *)binding->cpus);
}

/* A preference only: if the kernel refuses, memory is still local to the CPUs by default. */
static inline void binding_prefer_memory(const struct binding *binding)
{
    const int preferred_many = 5; /* MPOL_PREFERRED_MANY, from Linux 5.15 */
    int nodes = 0;

    for (size_t i = 0; i < sizeof(binding->numa) / sizeof(binding->numa[0]); i++)
        nodes += __builtin_popcountl(binding->numa[i]);
    syscall(SYS_set_mempolicy, nodes == 1 ? MPOL_PREFERRED : preferred_many, binding->numa,
            8 * sizeof(binding->numa));
}
