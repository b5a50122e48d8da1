/* For a program whose first argument names what it does. */
#pragma once

#include <string.h>

#include "check.h"

struct scenario {
    const char *name;
    void (*play)(gcoll_comm *world, int rank);
};

/* The list ends with an empty entry. */
static inline int scenario_play(const struct scenario *scenario, const char *name)
{
    gcoll_comm *world = comm_named("world");

    while (scenario->name && name && strcmp(scenario->name, name) != 0)
        scenario++;
    CHECK(name && scenario->name);
    scenario->play(world, gcoll_rank(world));
    printf("rank %d is right\n", gcoll_rank(world));
    return EXIT_SUCCESS;
}

static inline void sum_check(gcoll_comm *comm, int each)
{
    int sum = 0;

    OK(gcoll_allreduce(comm, &each, &sum, 1, GCOLL_INT32, GCOLL_SUM, NULL));
    CHECK(sum == each * gcoll_size(comm));
}
