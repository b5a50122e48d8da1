/* A program that shrinks and goes on, under a random schedule of faults.
 *
 * The program has generations: checked calls until one fails, and then a shrink. Faults strike in
 * the first few, also during a shrink and just after one. Every shrink must succeed, with the same
 * members wherever it returns; every call must end within a bound; and the last generation must
 * have no error. */
#pragma once

#include "tests/engine/world.h"

enum strike {
    /* These three must cause no loss. */
    STRIKE_STALL, /* of a node's rail, under its links and its edges of the tree */
    STRIKE_RESET, /* of its edges */
    STRIKE_OUTAGE,

    STRIKE_PAIR, /* two ranks lose each other */
    STRIKE_KILL,
    STRIKE_EXIT,
    STRIKE_WRAPPED_EXIT, /* the task lives on */
    STRIKE_AGENT,        /* killed, with its ranks */
    STRIKE_POWER,
    STRIKE_PARTITION, /* the node's ranks go on by themselves */
    STRIKE_KINDS
};

struct recovery_tally {
    long strikes[STRIKE_KINDS];
    long shrinks, results, errors;
    long during_shrink;       /* strikes */
    int64_t slowest_error_ms; /* from the call's start */
};

/* Adds to the tally. */
void recovery_run(struct world *world, uint64_t seed, struct recovery_tally *tally);
