/* Updates this rank's status page (proto/activity.h): counters in shared memory from which `gcoll
 * status` and the collective timeout learn which call each rank has reached. A call that need not
 * wait costs a few stores to one cache line, which no other process touches unless somebody
 * asks. */
#pragma once

#include "core/request.h"

/* Gives the communicator a mark, the page's record of its counters, by reusing the oldest. */
struct activity_mark *status_page_take_mark(struct gcoll_comm *comm);

void status_page_rename(const struct gcoll_comm *comm);

static inline void status_page_start(struct gcoll_request *request)
{
    struct gcoll_comm *comm = request->comm;
    struct activity_mark *mark = comm->mark;

    if (collective_is_point_to_point(request->call.collective))
        return;
    if (!mark || mark->comm != comm->entry.id)
        mark = status_page_take_mark(comm);
    mark->started = request->place = ++comm->started;
    mark->number = request->number;
    mark->call = request->signature.call;
    mark->count_word = request->signature.count_word;
}

static inline void status_page_end(const struct gcoll_request *request)
{
    struct gcoll_comm *comm = request->comm;

    if (request->context->shown == request) {
        request->context->shown = NULL;
        request->context->state->activity.wait.since_ms = 0;
    }
    if (collective_is_point_to_point(request->call.collective))
        return;
    comm->ended++;
    if (comm->mark->comm == comm->entry.id)
        comm->mark->ended = comm->ended;
}

/* Publishes the call that has waited longest. `awaited` is a world rank, or -1. */
void status_page_wait(const struct gcoll_request *request, int awaited, bool with_members);
