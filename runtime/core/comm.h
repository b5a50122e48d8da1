/* A communicator: a list of world ranks, and an ID that every member computes for itself. It also
 * holds the state of its calls: their history, cached requests and the first error. */
#pragma once

#include "algo/choice.h"
#include "core/context.h"
#include "core/history.h"

enum {
    COMM_NAME_BYTES = MAX_MESH_AXES * AXIS_NAME_BYTES
};

/* Keeps apart the kinds of ID that derive from a communicator's. */
enum {
    DERIVED_BY_SPLIT,
    DERIVED_BY_CREATE,
    DERIVED_BY_SHRINK,
    DERIVED_FOR_NCCL,
    DERIVED_FROM_CALLER
};

struct gcoll_comm {
    struct id_entry entry; /* in the context's map, with the ID */
    struct context *context;
    int size, rank;
    struct sequence members;    /* their world ranks */
    uint32_t started, ended;    /* runs of collectives */
    struct activity_mark *mark; /* shows those on the status page, until it is reused */
    int error;
    int active_requests;
    LIST_HEAD(, gcoll_request) prepared;
    int holders; /* the user, and each prepared request */
    bool prebuilt;
    void (*poll)(void); /* of gcoll_comm_set_poll() */

    /* Made for the first operation, so that fetching a communicator stays cheap. */
    int *layout_holders; /* communicators with the same members share the layout's arrays */
    struct layout layout;
    struct selection selection;

    struct gcoll_request *recent[COLLECTIVE_COUNT]; /* cached from blocking calls, for reuse */
    struct history history;
    struct id_map creations; /* of gcoll_comm_create() */
    unsigned audited_deaths; /* so many are known not to concern this communicator */
    int last_source;         /* the world rank that a probe last found */
    uint32_t shrinks;        /* that have succeeded */
    LIST_ENTRY(gcoll_comm) others;
    char name[COMM_NAME_BYTES];
    struct profile_comm *profile_entry; /* NULL until the first call under this name */
    struct error cause;

    void *stream;
    bool has_stream;
    bool leans_to_device;  /* for a call that has no buffer to tell by */
    struct gpu_state *gpu; /* the device's, once it is used */
};

static inline int comm_world_rank(const struct gcoll_comm *comm, int rank)
{
    return sequence_at(&comm->members, rank);
}

/* NULL if this rank has not made the communicator, or has freed it. */
static inline struct gcoll_comm *comm_find(struct context *context, uint64_t id)
{
    return id_map_find(&context->comms.by_id, id);
}
