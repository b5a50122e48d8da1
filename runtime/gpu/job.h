/* A GPU job: one run of a request on device buffers, either on NCCL or on the staged engine. The
 * request has no host executors; it counts as running while every wait polls its job. A job ends
 * once its work is done and the ranks agree on the call (agreement.h), or when its communicator
 * fails. */
#pragma once

#include "gpu/agreement.h"
#include "gpu/driver/gpu_pool.h"
#include "gpu/state.h"

/* A driver's call waits while its stream is full, and the program's stream may be stuck behind a
 * lost peer until another thread notices. So the calls that queue work on it release the lock. The
 * staged engine's own streams never wait for a peer, and are fed inside a poll, under the lock. */
struct gpu_stream {
    void *handle;
    bool is_programs;
};

/* How a job runs. The functions are called between the driver's `enter` and `leave`. */
struct gpu_job_kind {
    size_t bytes; /* of the structure that begins with the job */
    /* May release the lock. */
    void (*begin)(struct gpu_job *job);
    /* True if anything moved. Sets `done` at the end. */
    bool (*advance)(struct gpu_job *job);
    /* After the end, or a failure at any point. */
    void (*release)(struct gpu_job *job);
};

struct gpu_job {
    const struct gpu_job_kind *kind;
    struct gcoll_request *request;
    struct gpu_stream stream; /* the program's */
    struct agreement agreement;
    bool beginning, done;
    bool detached; /* nobody waits for the request, so the job frees it */
    TAILQ_ENTRY(gpu_job) others;
};

/* False, and the communicator failed, unless `code` is 0. */
bool gpu_check(struct gcoll_comm *comm, int code, const char *action);

/* These queue work, and return as gpu_check() does. */
bool gpu_copy(struct gcoll_comm *comm, void *to, const void *from, size_t bytes,
              struct gpu_stream stream);
bool gpu_reduce(struct gcoll_comm *comm, gcoll_type type, struct gpu_reduction work,
                struct gpu_stream stream);
bool gpu_move(struct gcoll_comm *comm, struct gpu_moves moves, int count, struct gpu_stream stream);
bool gpu_await(struct gcoll_comm *comm, const struct gpu_handle *event, struct gpu_stream stream);

/* Records `*event`, after taking one from the pool if it is NULL. */
bool gpu_mark(struct gcoll_comm *comm, struct gpu_handle **event, struct gpu_stream stream);

/* Whether the stream has reached the event. False also if the GPU has failed. */
bool gpu_has_reached(struct gcoll_comm *comm, const struct gpu_handle *event);
