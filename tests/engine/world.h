/* A whole step in one process: a real context for each rank, the network between them, and their
 * agents.
 *
 * Each rank runs a blocking program, and only one runs at a time. It gives way when the engine
 * yields or sleeps. The clock is virtual and jumps to the next event, so a seed replays exactly,
 * grace periods cost nothing, and a hang is found at once. */
#pragma once

#include "tests/engine/agents.h"
#include "tests/engine/network.h"

enum {
    WORLD_MAX_RANKS = 64
};

struct world {
    struct step_table *table;
    int size;
    struct context *contexts[WORLD_MAX_RANKS];
    struct network *network;
};

/* The seed also chooses the order of ranks, the algorithms and the window of credit. One world can
 * exist at a time. */
struct world *world_create(int nodes, int per_node, uint64_t seed);

/* Runs the program on every rank, until all have returned. A rank that returns has exited, with
 * status 0. A rank that has been killed runs on alone, so that it frees what it has. */
void world_run(void (*program)(struct context *context));

/* Asserts that nothing is left over. */
void world_destroy(void);

/* The running rank stays outside gcoll for this long. */
void world_compute(int64_t ns);

/* How the running rank's task ends when its program returns. */
void world_set_exit(bool wrapper_lives, int code);

/* Calls the function later, outside any rank, unless all have returned by then. */
void world_call_after(int64_t ns, void (*function)(void *argument), void *argument);

/* The running rank, or -1. */
int world_running_rank(void);
