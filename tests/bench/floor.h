/* Floors: bare loops that do an allreduce, allgather or alltoall between two ranks, with no
 * library. They spin, match nothing and survive nothing, so they show what the machine allows.
 * There are several designs, because the fastest depends on the size and on whether the cores share
 * a cache.
 */
#ifndef BENCH_FLOOR_H
#define BENCH_FLOOR_H

#include "backend.h"

#include <gcoll.h>
#include <stdbool.h>

enum floor_medium {
    PRIVATE_BUFFERS, /* within a node, on any memory */
    SHARED_BUFFERS,  /* within a node, on floor_buffers() */
    SOCKET
};

struct floor {
    const char *name;
    enum floor_medium medium;
    bool (*suits)(const struct call *call); /* NULL if it suits all */
    void (*run)(const struct call *call);
};

/* Ends with a NULL name. */
extern const struct floor floors[];

/* Connects the two ranks of `world`, and gives the medium that they have. With `shared_bytes`, two
 * ranks of one node also map each other's two buffers of that size. */
enum floor_medium floors_open(gcoll_comm *world, size_t shared_bytes);

/* This rank's shared buffers. */
void floor_buffers(float **in, float **out);

/* Whether the design can do the call. For PRIVATE_BUFFERS, both ranks must first have given the
 * call to floors_announce(). */
bool floor_suits(const struct floor *floor, const struct call *call);
void floors_announce(gcoll_comm *world, const struct call *call);

#endif
