/* One rank's part in a call, with its buffers and a plain model of its result. Every input element
 * is a function of the call's salt, the rank and its place, so a rank can work out its result
 * alone. */
#pragma once

#include "tests/engine/context_fixture.h"
#include "tests/engine/world.h"

struct operation {
    gcoll_comm *comm;
    size_t count; /* of a block; in allgatherv and alltoallv, the most */
    enum collective collective;
    int root; /* or the peer */
    int tag;
    bool averages; /* which takes partial results wider than the elements */
    bool in_place; /* where the model has that */
    uint64_t salt;

    /* Set by operation_allocate(). */
    uint32_t *in, *out;
    size_t in_count, out_count;
    gcoll_request *request;
};

void operation_allocate(struct operation *operation);
void operation_free(struct operation *operation);

/* Writes the input for this run, and marks the output as unwritten. */
void operation_fill(struct operation *operation, int run);

/* Runs the call, or only prepares its `request`. */
int operation_call(struct operation *operation, bool prepares);

/* Asserts that the output is right, and that nothing else has changed. */
void operation_check(const struct operation *operation, int run);

/* After a failure the buffers are the program's again: these mark them, and assert that the marks
 * are still there. */
void operation_seal(struct operation *operation);
void operation_check_seal(const struct operation *operation);
