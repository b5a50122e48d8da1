/* The simulated ranks, which world.c sets up and checks, and sim.c runs. */
#pragma once

#include "tests/sim/sim.h"

struct token {
    uint64_t sum; /* 0 in memory that was never written */
    uint64_t order : 48, roundings : 16;
};

struct sim_op {
    int peer;
    long tag;
    bool receiving, matched, reduces;
    struct span span, operand;
    enum buffer sent_from;
    struct token *data; /* a send's, as it was when posted; a receive's once it is matched */
};

struct sim_rank {
    struct round round;
    struct world *world;
    struct layout layout;
    struct shape shape;
    struct choice choice;
    struct schedule schedule;
    struct token *buffers[3];
    size_t lengths[3];
    size_t *arrays;
    size_t segment;
    int phase, next_round, unmatched;
    int unmatched_receives;
    long depth, reached; /* the longest chain of messages before its round, and within it */
    struct sim_op *ops;
    int op_count, op_room;
    bool finished;
};

struct world {
    const struct sim_case *c;
    struct sim_rank *ranks;
    struct layout layout;
    struct hierarchy **hierarchies; /* by node */
    int *ready, ready_count;
    struct sim_result result;
};

void world_create(struct world *world, const struct sim_case *c);
void world_check(struct world *world);
void world_destroy(struct world *world);

void world_complain(struct world *world, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void *sim_allocate(size_t count, size_t width) __attribute__((returns_nonnull));
