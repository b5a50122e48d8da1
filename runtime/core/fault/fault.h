/* Faults: what this rank has learnt of others. A fault fails nothing by itself: see audit.h. They
 * are kept by node, so that a lookup stays cheap when a whole job dies. */
#pragma once

#include "core/context.h"

/* A later kind explains more. */
enum fault_kind {
    FAULT_STRAGGLER,
    FAULT_UNREACHABLE,
    FAULT_NODE_ENDED, /* it may have finished */
    FAULT_EXITED,     /* with a status other than 0 */
    /* From here on, no collective with the rank can end. */
    FAULT_KILLED,
    FAULT_NODE_LOST,
};

struct fault {
    struct fault *next;
    enum fault_kind kind;
    int rank;        /* for a group, where it begins in table_order() */
    uint64_t group;  /* of ranks that exited or were killed, as in MESSAGE_RANKS_FAILED */
    int code;        /* their status, or a straggler's collective */
    uint64_t comm;   /* of a straggler */
    unsigned number; /* counts the deaths, in the order in which they were heard of */
    int64_t heard_ms;
    char text[];
};

/* Takes MESSAGE_RANKS_FAILED, MESSAGE_NODE_LOST or MESSAGE_STRAGGLER. */
void fault_note(struct context *context, const struct message *message);

/* See `broken` in struct transport_host. */
void fault_note_unreachable(struct context *context, int rank, const char *cause);

/* The fault that best explains why the rank does not answer, or NULL. */
const struct fault *fault_about(struct context *context, int rank);

/* The fault because of which the end of the rank's endpoint may never be seen, or NULL. */
const struct fault *fault_cutting_off(struct context *context, int rank);

void fault_describe(const struct context *context, const struct fault *fault, int rank,
                    struct error *text);

void faults_free(struct context *context);
