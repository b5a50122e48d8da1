/* The benchmark backend for gcoll. */
#include "backend.h"
#include "process.h"

#include <gcoll.h>

static gcoll_comm *world;

static void check(int status)
{
    if (status != GCOLL_OK)
        die(gcoll_last_error());
}

void backend_open(void)
{
    check(gcoll_comm_get("world", &world));
}

void backend_close(void)
{
    check(gcoll_comm_free(world));
}

int backend_rank(void)
{
    return gcoll_rank(world);
}

int backend_size(void)
{
    return gcoll_size(world);
}

static int issue(const struct call *c, gcoll_request **request)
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

void backend_run(const struct call *call)
{
    check(issue(call, NULL));
}

struct prepared *backend_prepare(const struct call *call)
{
    gcoll_request *request;

    check(issue(call, &request));
    return (struct prepared *)request;
}

void backend_start_and_wait(struct prepared *prepared)
{
    check(gcoll_start((gcoll_request *)prepared));
    check(gcoll_wait((gcoll_request *)prepared));
}

void backend_release(struct prepared *prepared)
{
    check(gcoll_request_free((gcoll_request *)prepared));
}

double backend_max(double value)
{
    double largest;

    check(gcoll_allreduce(world, &value, &largest, 1, GCOLL_FLOAT64, GCOLL_MAX, NULL));
    return largest;
}
