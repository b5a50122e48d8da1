/* The functions of NCCL or RCCL, which have the same interface. They are looked up at run time,
 * preferably in the copy that the program has loaded, so gcoll links neither. */
#pragma once

#include "gpu/driver/gpu.h"
#include "gpu/nccl/nccl_result.h"

struct ncclComm;

struct nccl_id {
    char bytes[128];
};

/* ncclConfig_t as release 2.14 had it. Later releases go by the size and version, and give all else
 * its default. */
struct nccl_config {
    size_t bytes;
    unsigned magic, version;
    int blocking;
};

#define NCCL_NON_BLOCKING                                                                          \
    ((struct nccl_config){ offsetof(struct nccl_config, blocking) + sizeof(int), 0xcafebeef,       \
                           21400, 0 })

/* When a peer is lost, NCCL notices before the agents can say who it was and why. Its error is held
 * back for this long, so that theirs comes first. */
enum {
    NCCL_REMOTE_GRACE_MS = 4000
};

extern struct nccl {
    enum nccl_result (*version_get)(int *version);
    enum nccl_result (*id_get)(struct nccl_id *id);
    enum nccl_result (*init)(struct ncclComm **comm, int size, struct nccl_id id, int rank,
                             struct nccl_config *config);
    enum nccl_result (*destroy)(struct ncclComm *comm);
    enum nccl_result (*abort)(struct ncclComm *comm);
    enum nccl_result (*late_error)(struct ncclComm *comm, enum nccl_result *result);
    const char *(*error_text)(enum nccl_result result);
    enum nccl_result (*group_start)(void);
    enum nccl_result (*group_end)(void);
    enum nccl_result (*broadcast)(const void *in, void *out, size_t count, int type, int root,
                                  struct ncclComm *comm, void *stream);
    enum nccl_result (*reduce)(const void *in, void *out, size_t count, int type, int op, int root,
                               struct ncclComm *comm, void *stream);
    enum nccl_result (*allreduce)(const void *in, void *out, size_t count, int type, int op,
                                  struct ncclComm *comm, void *stream);
    enum nccl_result (*reduce_scatter)(const void *in, void *out, size_t count, int type, int op,
                                       struct ncclComm *comm, void *stream);
    enum nccl_result (*allgather)(const void *in, void *out, size_t count, int type,
                                  struct ncclComm *comm, void *stream);
    enum nccl_result (*send)(const void *in, size_t count, int type, int peer,
                             struct ncclComm *comm, void *stream);
    enum nccl_result (*recv)(void *out, size_t count, int type, int peer, struct ncclComm *comm,
                             void *stream);

    /* NULL in older releases. */
    enum nccl_result (*init_scalable)(struct ncclComm **comm, int size, int rank, int id_count,
                                      struct nccl_id *ids, struct nccl_config *config);
    enum nccl_result (*split)(struct ncclComm *comm, int color, int key, struct ncclComm **part,
                              struct nccl_config *config);
    const char *(*last_error)(struct ncclComm *comm);

    /* Before 2.27, a non-blocking communicator keeps pointers into the threads that have used it.
     */
    bool must_block;
} nccl;

/* The vendor whose library (NCCL or RCCL) the program has loaded, or NULL. */
const struct gpu_vendor *nccl_vendor_loaded(void);

/* Fills in `nccl` for the open GPU, from the system's copy if the program has none. */
int nccl_bind(struct error *error);

/* As "ncclAllReduce failed (...); ...". */
void nccl_describe(struct error *error, const char *function, enum nccl_result result);

int nccl_type(gcoll_type type);

/* -1 where NCCL lacks the operation or would break gcoll's rules. An average is a sum. */
int nccl_op(gcoll_type type, gcoll_op op);

/* Aborts or destroys the communicator, which may block. */
void nccl_end(struct ncclComm *comm, bool aborts);
