/* A random program that every rank runs, and the trouble that one rank meets on the way.
 *
 * The program has rounds. A round is one blocking call, or several prepared requests on any of four
 * communicators, which each rank starts in an order of its own, several times. A barrier on each
 * communicator ends the program.
 *
 * Whatever happens, a call must give the model's result, or else the trouble's error, which names
 * the victim, on a communicator that the trouble concerns. */
#pragma once

#include "tests/engine/world.h"

enum trouble {
    TROUBLE_NONE,
    TROUBLE_KILL,
    TROUBLE_NODE_LOST, /* the victim's */
    TROUBLE_LOSS,      /* of fragments from the victim to one peer */
    TROUBLE_EXIT,
    TROUBLE_ABORT,
    TROUBLE_MISMATCH,
};

struct tally {
    int results[COLLECTIVE_COUNT]; /* right ones */
    int errors;                    /* on other ranks than the victim */
    int results_after_error;
};

/* Adds to the tally. */
void script_run(struct world *world, enum trouble trouble, uint64_t seed, struct tally *tally);
