/* Makes the benchmark's calls with gcoll. */
#include "call_gcoll.h"
#include "process.h"

void require(int status)
{
    if (status != GCOLL_OK)
        die(gcoll_last_error());
}

static int issue(gcoll_comm *world, const struct call *c, gcoll_request **request)
{
    const gcoll_type type = GCOLL_FLOAT32;

    switch (c->collective) {
    case BROADCAST:
        return gcoll_broadcast(world, c->out, c->count, type, c->root, request);
    case REDUCE:
        return gcoll_reduce(world, c->in, c->out, c->count, type, GCOLL_SUM, c->root, request);
    case ALLREDUCE:
        return gcoll_allreduce(world, c->in, c->out, c->count, type, GCOLL_SUM, request);
    case REDUCE_SCATTER:
        return gcoll_reduce_scatter(world, c->in, c->out, c->count, type, GCOLL_SUM, request);
    case ALLGATHER:
        return gcoll_allgather(world, c->in, c->out, c->count, type, request);
    case ALLTOALL:
        return gcoll_alltoall(world, c->in, c->out, c->count, type, request);
    case GATHER:
        return gcoll_gather(world, c->in, c->out, c->count, type, c->root, request);
    case SCATTER:
        return gcoll_scatter(world, c->in, c->out, c->count, type, c->root, request);
    default:
        return gcoll_barrier(world, request);
    }
}

void call_gcoll(gcoll_comm *world, const struct call *call, gcoll_request **request)
{
    require(issue(world, call, request));
}

double max_gcoll(gcoll_comm *world, double value)
{
    double largest;

    require(gcoll_allreduce(world, &value, &largest, 1, GCOLL_FLOAT64, GCOLL_MAX, NULL));
    return largest;
}
