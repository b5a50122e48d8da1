/* The benchmark backend for gcoll. */
#include "backend.h"
#include "call_gcoll.h"

const bool backend_is_peer = false;

static gcoll_comm *world;

void backend_open(void)
{
    require(gcoll_comm_get("world", &world));
}

void backend_close(void)
{
    require(gcoll_comm_free(world));
}

int backend_rank(void)
{
    return gcoll_rank(world);
}

int backend_size(void)
{
    return gcoll_size(world);
}

void backend_run(const struct call *call)
{
    call_gcoll(world, call, NULL);
}

struct prepared *backend_prepare(const struct call *call)
{
    gcoll_request *request;

    call_gcoll(world, call, &request);
    return (struct prepared *)request;
}

void backend_start_and_wait(struct prepared *prepared)
{
    require(gcoll_start((gcoll_request *)prepared));
    require(gcoll_wait((gcoll_request *)prepared));
}

void backend_release(struct prepared *prepared)
{
    require(gcoll_request_free((gcoll_request *)prepared));
}

double backend_max(double value)
{
    return max_gcoll(world, value);
}
