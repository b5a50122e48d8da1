/* Updates this rank's status page (proto/activity.h): counters in shared memory from which `gcoll
 * status` and the collective timeout learn which call each rank has reached. A call that need not
 * wait costs a few stores to one cache line, which no other process touches unless somebody
 * asks. */
#pragma once

#include "core/comm.h"

void status_page_setup(void);

/* Gives the communicator a mark, the page's record of its counters, by reusing the oldest. */
struct activity_mark *status_page_take_mark(struct gcoll_comm *comm);

static inline void status_page_start(struct gcoll_request *request)
{
    struct gcoll_comm *comm = request->comm;
    struct activity_mark *mark = comm->mark;

    if (collective_is_point_to_point(request->call.collective) || request->is_host_message)
        return;
    if (!mark || mark->comm != comm->id)
        mark = status_page_take_mark(comm);
    mark->started = request->place = ++comm->started;
    mark->number = request->number;
    mark->call = request->signature.call;
    mark->extent = request->signature.extent;
}

void status_page_wait_over(const struct gcoll_request *request);

static inline void status_page_end(const struct gcoll_request *request)
{
    struct gcoll_comm *comm = request->comm;

    if (request->waiting_since_ms)
        status_page_wait_over(request);
    if (collective_is_point_to_point(request->call.collective) || request->is_host_message)
        return;
    comm->ended++;
    if (comm->mark->comm == comm->id)
        comm->mark->ended = comm->ended;
}

/* Publishes the call that has waited longest. `awaited` is a world rank, or -1. */
void status_page_wait(const struct gcoll_request *request, int awaited, bool with_members);
