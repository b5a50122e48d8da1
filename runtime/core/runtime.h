/* The library's global state: this process's rank, what it got from the agent, its transports, and
 * the one lock over all of these. Everything in this folder but the public functions expects the
 * lock to be held. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "core/descriptors.h"
#include "core/last_error.h"
#include "proto/shared.h"
#include "proto/table.h"
#include "reduce/reduce.h"
#include "transport/transport.h"

struct runtime {
    pthread_mutex_t lock;
    _Atomic bool held;      /* a hint */
    _Atomic int contenders; /* threads that want the lock; a waiter then yields it */
    enum {
        RUNTIME_DETACHED,
        RUNTIME_ATTACHED,
        RUNTIME_FORKED
    } state;

    const struct step_table *table;
    int rank, local, local_count;
    bool crowded;           /* oversubscribed: the node has more ranks than CPUs */
    bool checks_every_call; /* a fabric's library writes to its descriptors for every message */
    void *memory;
    const struct rank_state *own_state;
    int agent_fd, epoll_fd, doorbells[MAX_DOORBELLS];
    struct shm *shm;
    struct tcp *tcp;
    struct fabric *fabric;
    struct peer **peers; /* by world rank, made on first use */
    const struct reduce_kernels *kernels;
};

extern struct runtime runtime;

/* No trylock, which would cost a program with one thread an atomic operation. */
static inline void runtime_lock(void)
{
    bool contends = atomic_load_explicit(&runtime.held, memory_order_relaxed);

    if (contends)
        runtime.contenders++;
    pthread_mutex_lock(&runtime.lock);
    if (contends)
        runtime.contenders--;
    atomic_store_explicit(&runtime.held, true, memory_order_relaxed);
}

static inline void runtime_unlock(void)
{
    atomic_store_explicit(&runtime.held, false, memory_order_relaxed);
    pthread_mutex_unlock(&runtime.lock);
}

/* Attaches to the agent as this task's rank. For a process that is not attached yet. */
int runtime_attach(void);

static inline int runtime_check(void)
{
    if (runtime.state != RUNTIME_ATTACHED)
        return runtime_attach();
    /* The agent sets `ended` once it has seen this rank's socket close. */
    if (runtime.checks_every_call ||
        atomic_load_explicit(&runtime.own_state->ended, memory_order_relaxed))
        descriptors_check();
    return GCOLL_OK;
}

static inline const char *node_name_of(int rank)
{
    return table_node_of(runtime.table, rank)->name;
}
