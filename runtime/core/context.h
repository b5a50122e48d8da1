/* The context: all the state of one rank's engine, and the one lock over it. A process has one
 * (api/attach.c), and a test may hold many. The functions of this folder expect the lock to be
 * held, unless they say that they take it. Each part below belongs to the module that it names. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "proto/profile.h"
#include "proto/shared.h"
#include "reduce/reduce.h"
#include "transport/transport.h"
#include "util/id_map.h"
#include "util/pool.h"

enum {
    /* Mesh communicators are numbered by their set of axes. */
    PREBUILT_WORLD = 1 << MAX_MESH_AXES,
    PREBUILT_NODE,
    PREBUILT_CROSS,
    PREBUILT_COUNT,

    FREED_COMMS_KEPT = 1024,
    PEER_BUCKETS = 1024
};

/* agent_client.h */
struct agent_client {
    struct watcher watcher;
    int fd;
    dev_t device; /* with the inode, tells the socket from a file that has taken its number */
    ino_t inode;
};

/* comm.h */
struct comm_set {
    LIST_HEAD(, gcoll_comm) all;
    struct id_map by_id;
    struct gcoll_comm *prebuilt[PREBUILT_COUNT];
    /* The latest to be freed. Another rank may still wait in a collective in which this rank only
     * sent. */
    struct freed_comm {
        uint64_t id;
        uint32_t next_number;
    } freed[FREED_COMMS_KEPT];
    unsigned freed_count;
};

/* p2p/transfer.h */
struct p2p {
    struct peer *peer_list; /* made on first use */
    size_t window_growth;   /* of all peers together */
    struct transfer *spare;
    struct batch *ready;               /* whose transfers have all ended */
    uint64_t rounds;                   /* that have been posted, and pair tokens */
    int remote;                        /* transfers with other nodes that have not ended */
    LIST_HEAD(, gcoll_request) probes; /* that wait */
    struct peer *buckets[PEER_BUCKETS];
};

/* fault/ */
struct failures {
    bool unsettled;   /* a communicator has failed, and its requests may still run */
    unsigned settled; /* how often such requests have been cancelled */
    int code;         /* of a failure of all communicators, with its cause */
    struct error cause;
    struct id_map comms; /* all that have failed, also those freed or not yet made */
    struct id_map nodes; /* with their faults */
    struct fault *stragglers;
    unsigned deaths;       /* faults that are FAULT_KILLED or worse */
    int64_t comparison_ms; /* when the audit may next look for mismatches */
    LIST_HEAD(, shrink) shrinks;
};

/* progress.h */
struct progress {
    struct watcher doorbell;
    int doorbell_fd;
    unsigned ticks;
    int waiters, sleepers;
    /* One thread sleeps in epoll, and any others on `changed`. */
    bool epoll_taken, doorbell_rung;
    pthread_cond_t changed;
    /* The progress thread works only while requests run and no thread of the program waits. */
    bool has_thread, thread_idle;
    pthread_cond_t unattended;
    int64_t audited_ms;
    int64_t crowded_until_ns; /* another process is taken to want this CPU */
    int64_t costly_yields;
};

/* callback.h */
struct callbacks {
    int pending; /* of requests that still run */
    STAILQ_HEAD(, callback) due;
    pthread_cond_t wanted; /* one is due, or no other thread advances the pending ones */
};

/* profile.h */
struct profiler {
    struct profile_page *page; /* NULL unless the step has a profile or a trace */
    uint32_t run_room;         /* the page's, as checked */
    int waiters;
};

struct context {
    pthread_mutex_t lock;
    _Atomic bool held;      /* a hint */
    _Atomic int contenders; /* threads that want the lock; a waiter then yields it */
    bool forked;            /* this is a child's copy, which must not be used */
    bool checks_every_call; /* a fabric's library writes to its descriptors for every message */
    bool oversubscribed;    /* the node has more ranks than CPUs */

    const struct step_table *table;
    int rank, local;
    void *memory;             /* the node's */
    struct rank_state *state; /* this rank's, in that memory */
    uint64_t override;        /* of the algorithms, by GCOLL_ALGORITHM */
    const struct reduce_kernels *kernels;

    struct transport *intranode;
    struct transport *internode; /* NULL in a step of one node, or once its descriptors are lost */
    struct device *device;       /* NULL until the rank uses a GPU: see device.h */

    LIST_HEAD(, gcoll_request) running;
    const struct gcoll_request *shown; /* as waiting, on the status page */
    struct profiler profile;
    struct p2p p2p;
    struct progress progress;
    struct callbacks callbacks;
    struct transport_host host;
    struct agent_client agent;
    struct log log;
    struct pool pool;
    struct heap heap;
    struct failures failures;
    struct comm_set comms;
};

/* No trylock, which would cost a program with one thread an atomic operation. */
static inline void context_lock(struct context *context)
{
    bool contends = atomic_load_explicit(&context->held, memory_order_relaxed);

    if (contends)
        context->contenders++;
    pthread_mutex_lock(&context->lock);
    if (contends)
        context->contenders--;
    atomic_store_explicit(&context->held, true, memory_order_relaxed);
}

static inline void context_unlock(struct context *context)
{
    atomic_store_explicit(&context->held, false, memory_order_relaxed);
    pthread_mutex_unlock(&context->lock);
}

/* Ends the sleep of the thread that is in epoll, if there is one. */
static inline void context_interrupt(struct context *context)
{
    if (context->progress.epoll_taken && !context->progress.doorbell_rung)
        context->host.ring(context, context->local);
    context->progress.doorbell_rung = context->progress.epoll_taken;
}

/* A request has ended, so the threads that sleep should look again. */
static inline void context_wake(struct context *context)
{
    if (context->progress.sleepers) {
        pthread_cond_broadcast(&context->progress.changed);
        context_interrupt(context);
    }
}

static inline const char *node_name_of(const struct context *context, int rank)
{
    return table_node_of(context->table, rank)->name;
}

/* As in "rank 3 on n1". */
static inline const char *own_name(const struct context *context)
{
    return context->log.origin;
}
