/* gcoll: communicators that are ready when the program starts.
 *
 * Start the program with `srun --gcoll` or `gcoll run -n N`, then fetch a communicator by name.
 * There is no init and no finalize: what a rank has finished sending arrives, even if the rank
 * exits at once.
 *
 * Buffers. Counts and offsets are in elements, per peer where there are blocks. Any alignment is
 * accepted. In place is `in == out`; where the two differ in size, pass the large buffer as both,
 * and the small one is this rank's block of it. Any other overlap is an error. A buffer may be
 * NULL where it holds no elements, or where only the root uses it.
 *
 * Device buffers. Buffers may be in CUDA or HIP device memory, on the task's GPU and aligned to
 * their elements. All buffers of an operation, on all its ranks, are then device buffers. Such an
 * operation sees what was queued on the communicator's stream before its call or start, and what is
 * queued there after the call or the wait sees its result. The call may return before that. On
 * NCCL, ranks must also start a communicator's prepared collectives in the same order.
 *
 * Calling modes. The last argument of every operation is NULL to run it now, or receives a
 * prepared request that has not started. A request can be started and awaited any number of times.
 *
 * Order. A collective takes its number when it is called or prepared, which all ranks of a
 * communicator must do in the same order; a rejected call takes none. Prepared requests may then
 * start in any order. Every wait advances all requests and links, and an unmatched message never
 * blocks a link.
 *
 * Agreement. Ranks that differ in the collective, its counts, type, operation or root get
 * GCOLL_ERR_MISMATCH, also where a count is 0. A rank whose own part went well, such as one that
 * only sends, may first get GCOLL_OK; it gets the error at the latest from the next barrier that
 * it calls or prepares.
 *
 * Threads. Different communicators may be used from different threads at once.
 *
 * Processes. A task's nth gcoll program meets only the other tasks' nth. One process at a time can
 * be a rank: a second one or a forked child gets GCOLL_ERR_CLAIMED. So does each of torchrun's
 * several workers, unless --gcoll-workers makes them ranks.
 *
 * Errors. No function exits or aborts. GCOLL_ERR_ARGUMENT and GCOLL_ERR_STATE reject the call and
 * change nothing. An error during an operation fails its communicator, on every rank: running
 * requests end, their output is undefined, their buffers are no longer touched, and every later
 * operation returns the first error. The communicator and its requests can still be freed, and
 * other communicators go on. gcoll_comm_shrink gives the ranks that are left a new one. */
#ifndef GCOLL_H
#define GCOLL_H

#include <stddef.h>

/* The release of this header. GCOLL_VERSION is for comparisons: 300 is 0.3.0, and 10203 is 1.2.3.
 */
#define GCOLL_VERSION_MAJOR 0
#define GCOLL_VERSION_MINOR 3
#define GCOLL_VERSION_PATCH 0
#define GCOLL_VERSION                                                                              \
    (GCOLL_VERSION_MAJOR * 10000 + GCOLL_VERSION_MINOR * 100 + GCOLL_VERSION_PATCH)

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gcoll_comm gcoll_comm;
typedef struct gcoll_request gcoll_request;

enum {
    GCOLL_OK = 0,
    GCOLL_ERR_ARGUMENT = -1, /* a bad argument or an unknown name */
    GCOLL_ERR_STATE = -2,    /* the request or communicator is in use */
    GCOLL_ERR_LAUNCH = -3,   /* the program was not started by gcoll, or by another version */
    GCOLL_ERR_CLAIMED = -4,  /* another process is this rank */
    GCOLL_ERR_SYSTEM = -5,   /* memory, descriptors or a system call failed */
    GCOLL_ERR_PEER = -6,     /* a rank ended or cannot be reached */
    GCOLL_ERR_MISMATCH = -7, /* ranks made different calls */
    GCOLL_ERR_ABORTED = -8,  /* a rank called gcoll_comm_abort or gcoll_comm_shrink */
    GCOLL_ERR_TIMEOUT = -9   /* a deadline passed */
};

typedef enum {
    GCOLL_INT8,
    GCOLL_UINT8,
    GCOLL_INT32,
    GCOLL_UINT32,
    GCOLL_INT64,
    GCOLL_UINT64,
    GCOLL_FLOAT16,
    GCOLL_BFLOAT16,
    GCOLL_FLOAT32,
    GCOLL_FLOAT64
} gcoll_type;

/* SUM and PROD of integers wrap round. AVG is the mean, which never overflows on the way; for
 * integers it is truncated toward zero. float16 and bfloat16 accumulate in float32, and are rounded
 * once. MIN and MAX give NaN if any input is NaN, and rank -0 below +0. The bitwise operations take
 * integers only. Every rank gets the same bits. */
typedef enum {
    GCOLL_SUM,
    GCOLL_PROD,
    GCOLL_MIN,
    GCOLL_MAX,
    GCOLL_AVG,
    GCOLL_BAND,
    GCOLL_BOR,
    GCOLL_BXOR
} gcoll_op;

/* A peer that is nobody: sending to it or receiving from it succeeds at once. */
#define GCOLL_RANK_NONE (-1)

/* This thread's last error: what failed, on which rank and node, and what to do. Never NULL. */
const char *gcoll_last_error(void);

/* Fetches "world", "node", "cross" (the same local rank on each node), an axis of --gcoll-mesh, or
 * axes joined by '+' in any order. Never waits for another rank. A name always gives one handle. */
int gcoll_comm_get(const char *name, gcoll_comm **comm);

/* These three return a negative error code for a bad argument. */
int gcoll_rank(const gcoll_comm *comm);
int gcoll_size(const gcoll_comm *comm);
int gcoll_world_rank(const gcoll_comm *comm, int rank);

/* A collective. Ranks of one color form a communicator, ordered by key and then by old rank. A
 * negative color joins none and gets NULL. */
int gcoll_comm_split(gcoll_comm *comm, int color, int key, gcoll_comm **new_comm);

/* Forms a communicator of `ranks` of `comm`, in that order. Only they call it, with equal lists.
 * It does not communicate, and takes no number on `comm`. */
int gcoll_comm_create(gcoll_comm *comm, const int *ranks, int n, gcoll_comm **new_comm);

/* Every member that lives calls this, whether `comm` has failed or not. It waits for them, and
 * gives all the same communicator, in the old order, without those that have ended or are lost.
 * `comm` fails, also for members that still wait on it. A member that dies during the call may be
 * in the result, which then fails and can be shrunk in turn. */
int gcoll_comm_shrink(gcoll_comm *comm, gcoll_comm **survivors);

/* Local. Gives the communicator the name that this rank's errors and `gcoll status` show. The name
 * is copied, with '?' for what is not printable ASCII, and a long one is cut. gcoll_comm_get does
 * not know it. */
int gcoll_comm_set_name(gcoll_comm *comm, const char *name);

/* Fails the communicator on all its ranks. May be called from any thread. */
int gcoll_comm_abort(gcoll_comm *comm);

/* Local. Refused while one of the communicator's requests is active; inactive ones stay usable
 * until they are freed. Does nothing for NULL or a prebuilt communicator. */
int gcoll_comm_free(gcoll_comm *comm);

/* Local. Sets the cudaStream_t or hipStream_t on which operations on device buffers are ordered,
 * from the next call or gcoll_start on. At first it is NULL, the default stream. */
int gcoll_comm_set_stream(gcoll_comm *comm, void *stream);

/* Local. Gives memory that the node's ranks read with no copy, which makes long operations on it
 * faster. It is zeroed and aligned to a page, and a forked child shares it. Ranks need not agree on
 * where their buffers come from. */
int gcoll_alloc(size_t bytes, void **memory);

/* Local. Takes a result of gcoll_alloc, or NULL. Refused while an active request uses it. */
int gcoll_free(void *memory);

int gcoll_barrier(gcoll_comm *comm, gcoll_request **request);
int gcoll_broadcast(gcoll_comm *comm, void *buf, size_t count, gcoll_type type, int root,
                    gcoll_request **request);
int gcoll_reduce(gcoll_comm *comm, const void *in, void *out, size_t count, gcoll_type type,
                 gcoll_op op, int root, gcoll_request **request);
int gcoll_allreduce(gcoll_comm *comm, const void *in, void *out, size_t count, gcoll_type type,
                    gcoll_op op, gcoll_request **request);

/* `count` is the size of one rank's block. */
int gcoll_reduce_scatter(gcoll_comm *comm, const void *in, void *out, size_t count, gcoll_type type,
                         gcoll_op op, gcoll_request **request);
int gcoll_allgather(gcoll_comm *comm, const void *in, void *out, size_t count, gcoll_type type,
                    gcoll_request **request);
int gcoll_alltoall(gcoll_comm *comm, const void *in, void *out, size_t count, gcoll_type type,
                   gcoll_request **request);
int gcoll_gather(gcoll_comm *comm, const void *in, void *out, size_t count, gcoll_type type,
                 int root, gcoll_request **request);
int gcoll_scatter(gcoll_comm *comm, const void *in, void *out, size_t count, gcoll_type type,
                  int root, gcoll_request **request);

/* The arrays have one entry per rank, and a prepared request keeps its own copy. An alltoallv in
 * place needs equal `in_` and `out_` arrays. */
int gcoll_allgatherv(gcoll_comm *comm, const void *in, void *out, const size_t *counts,
                     const size_t *offsets, gcoll_type type, gcoll_request **request);
int gcoll_alltoallv(gcoll_comm *comm, const void *in, const size_t *in_counts,
                    const size_t *in_offsets, void *out, const size_t *out_counts,
                    const size_t *out_offsets, gcoll_type type, gcoll_request **request);

/* Messages match in order per peer and tag, and both sides give the same count and type. The peer
 * may be oneself or GCOLL_RANK_NONE. A send may wait for its receive, so start both directions of
 * an exchange before waiting for either. */
int gcoll_send(gcoll_comm *comm, const void *buf, size_t count, gcoll_type type, int peer, int tag,
               gcoll_request **request);
int gcoll_recv(gcoll_comm *comm, void *buf, size_t count, gcoll_type type, int peer, int tag,
               gcoll_request **request);

/* A request is active from gcoll_start until gcoll_wait returns or gcoll_test reports it done.
 * Starting or freeing an active request is GCOLL_ERR_STATE; waiting for an inactive one returns at
 * once. gcoll_start_all starts all or none. gcoll_wait_all returns at the first failure, which
 * may leave requests of other communicators active. */
int gcoll_start(gcoll_request *request);
int gcoll_test(gcoll_request *request, int *done);
int gcoll_wait(gcoll_request *request);
int gcoll_start_all(gcoll_request *const *requests, int n);
int gcoll_wait_all(gcoll_request *const *requests, int n);
int gcoll_request_free(gcoll_request *request);

#ifdef __cplusplus
}
#endif

#endif
