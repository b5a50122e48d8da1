/* A long allreduce between two ranks of a node whose buffers come from gcoll_alloc(). Each reduces
 * half of both inputs straight into both outputs. The two first tell each other where their buffers
 * are, and fall back on the schedule unless all four can be reached. A rank may then find no room
 * to map its peer's. Its peer does both halves, and if neither can, they fall back after all.
 *
 * This is the only place where a rank writes to another's buffer. It does so under a token in the
 * owner's state, which the owner withdraws before its request ends. */
#pragma once

#include <stdbool.h>

struct batch;
struct gcoll_request;

enum pair_outcome {
    PAIR_WAITS,
    PAIR_FALLS_BACK,
    PAIR_DONE
};

/* The same on both ranks, whatever their memory. */
bool pair_applies(const struct gcoll_request *request);

/* Call this at PAIR_BEGINNING, and whenever the batch is ready. */
enum pair_outcome pair_advance(struct gcoll_request *request, struct batch *batch);

/* For a request that is cancelled. The peer no longer touches its output. */
void pair_withdraw(struct gcoll_request *request);
