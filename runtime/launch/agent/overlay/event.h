/* Events: what agents tell each other, such as a rank's death, a failed communicator or the
 * result of a probe. This module has their formats, checks those that arrive, and keeps each one
 * once. The tree floods them. */
#pragma once

#include "plan/rails.h"
#include "util/loop.h"

enum event_kind {
    EVENT_LAUNCH_FAILED, /* has only its sentence */
    EVENT_RAILS_PROBED,
    EVENT_RAILS_UNPROVED,
    EVENT_ALL_READY,        /* ends the launch's barrier; has no fields */
    EVENT_RANKS_FAILED,     /* their tasks were killed, or exited with a status other than 0 */
    EVENT_RANKS_ENDED,      /* in any way; published only while a shrink needs to know */
    EVENT_WORKER_ENDED,     /* the first of an epoch, under a launcher that restarts them */
    EVENT_WORKER_RESTARTED, /* likewise the first to attach in a later epoch */
    EVENT_UNREACHABLE,      /* a rank's transport has given a peer up */
    EVENT_NODE_ASKED,       /* by an agent that cannot reach it */
    EVENT_NODE_ANSWERED,
    EVENT_NODE_LOST,
    EVENT_NODE_IDLE,     /* its tasks have ended, and its agent stays for the store */
    EVENT_NODE_FINISHED, /* its tasks have ended, and all that they sent has arrived */
    EVENT_PORTS_CHANGED,
    EVENT_COMM_FAILED,
    EVENT_STRAGGLER_QUERY, /* its sentence lists the communicator's members */
    EVENT_STRAGGLER,       /* answers a query; its sentence says what the rank does instead */
    EVENT_REPORTS_WANTED,  /* see profile/collect.h; has no fields, like the next */
    EVENT_PROFILE_WRITTEN,
    EVENT_KINDS
};

/* As on the wire, where the sentence ends after its NUL. */
struct event {
    uint32_t kind;
    uint32_t stays; /* it concerns only this node, and is not flooded */
    union {
        /* What a node's probes found. Each set of rails is as in struct rails. */
        struct rails_probed {
            uint32_t node, reserved;
            uint64_t silent, filtered, lossy, unreached[RING_SIDES], lossy_to[RING_SIDES];
        } probed;
        struct rails_unproved {
            uint64_t rails;
        } unproved;
        struct rank_group {
            uint64_t ranks; /* bit i is the rank at `first + i` in table_order() */
            uint32_t first;
            /* For a failure, the first that is concerned. For an end, the first that is not. */
            uint32_t epoch;
            int32_t status; /* of a failure, as from wait() */
            uint32_t reserved;
        } group;
        uint32_t worker_epoch;
        struct unreachable {
            uint32_t rank, peer, epoch;
        } unreachable;
        struct node_lost {
            uint32_t node;
            uint32_t may_have_finished; /* its agent no longer listens, and nobody saw it end */
        } node_lost, node_finished;
        struct roll_call {
            uint32_t node, version;
        } roll_call;
        struct ports_changed {
            uint32_t node, version;
            uint64_t down[2]; /* by enum rail_class */
        } ports;
        struct comm_failed {
            uint64_t comm;
            uint32_t epoch;
            int32_t code;
            uint32_t first, last, stride; /* world ranks that include all members */
        } comm_failed;
        struct straggler_query {
            uint64_t comm;
            uint32_t epoch;
            uint32_t sequence; /* the collective's place in the communicator's count */
        } query;
        struct straggler {
            struct straggler_query query;
            uint32_t rank, reserved;
        } straggler;
    };
    struct error sentence; /* for the user */
};

_Static_assert(offsetof(struct event, sentence) == 72, "the format of events changed");

struct kept_event {
    STAILQ_ENTRY(kept_event) next;
    struct event event; /* allocated only up to the end of its sentence */
};

struct event_store {
    STAILQ_HEAD(, kept_event) kept; /* oldest first */
    void *index;
    int stragglers; /* within `second` */
    int64_t second;
};

size_t event_bytes(const struct event *event);

/* False if what another agent sent is malformed, or names a node or rank that the step lacks. */
bool event_parse(const void *data, size_t bytes, const struct node_map *node_map,
                 struct event *event);

/* The kept event with the same identity, or NULL. */
const struct event *event_store_find(const struct event_store *store, const struct event *event);

/* False if the store has that event already, or too many of its kind. Of events with a version,
 * only each node's newest is kept, in the place of its first. */
bool event_store_add(struct event_store *store, const struct event *event, int64_t now_ms);

void event_store_free(struct event_store *store);
