/* A communicator: a list of world ranks, and an ID that every member computes for itself. It also
 * holds the state of its calls: their history, cached requests and the first error. */
#pragma once

#include "core/executor.h"
#include "core/history.h"
#include "gpu/state.h"

enum {
    COMM_NAME_BYTES = MAX_MESH_AXES * AXIS_NAME_BYTES
};

struct gcoll_comm {
    uint64_t id;
    int size, rank;
    int *members;               /* NULL in the world */
    uint32_t started, ended;    /* runs of collectives */
    struct activity_mark *mark; /* shows those on the status page, until it is reused */
    int error;
    int active_requests;
    struct request_list prepared;
    int holders; /* the user, and each prepared request */
    bool prebuilt;

    /* Made for the first operation, so that fetching a communicator stays cheap. */
    int *layout_storage;
    struct layout layout;
    struct policy policy;

    struct gcoll_request *recent[COLLECTIVE_COUNT]; /* cached from blocking calls, for reuse */
    struct history history;
    struct creation *creations;
    const struct fault *audited; /* the last fault known not to concern this communicator */
    LIST_ENTRY(gcoll_comm) others;
    char name[COMM_NAME_BYTES];
    struct error cause;

    void *stream;
    bool has_stream;
    bool leans_to_device; /* for a call that has no buffer to tell by */
    struct gpu_state gpu;
};

LIST_HEAD(comm_list, gcoll_comm);
extern struct comm_list all_comms;

static inline int comm_world_rank(const struct gcoll_comm *comm, int rank)
{
    return comm->members ? comm->members[rank] : rank;
}

/* Takes over `members`, also on failure. */
int comm_make(uint64_t id, const char *name, int *members, int size, struct gcoll_comm **comm);

/* NULL if this rank has not made the communicator, or has freed it. */
struct gcoll_comm *comm_find(uint64_t id);

/* Makes the communicator's layout and its policy for choosing algorithms. */
int comm_lay_out(struct gcoll_comm *comm);

/* Drops one holder, and frees the communicator with the last. */
void comm_release(struct gcoll_comm *comm);

/* Counts the times that gcoll_comm_create() has been given one list. */
struct creation {
    struct creation *next;
    uint64_t list_id, times;
};
