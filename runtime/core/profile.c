/* Writes the profile page, when a request starts or ends and when a thread begins or stops to
 * wait. */
#include "core/profile.h"

#include "util/clock.h"

_Static_assert((int)PROFILE_CALL_KINDS == (int)COLLECTIVE_COUNT, "the profile lacks a collective");

static void waiters_change(struct profiler *profile, int change, uint64_t now_ns)
{
    struct profile_page *page = profile->page;
    uint64_t since_ns = page->waiting_since_ns;

    profile->waiters += change;
    if (profile->waiters == 0) {
        page->waiting_since_ns = 0;
        profile_waits_add(&page->waits, profile_step_time(page, since_ns),
                          profile_step_time(page, now_ns));
    } else if (!since_ns) {
        page->waiting_since_ns = now_ns;
    }
}

__attribute__((noinline)) void profile_record_waiter(struct context *context, int change)
{
    waiters_change(&context->profile, change, clock_ns());
}

/* The size of the call's larger buffer, as NCCL's tests count it. */
static uint64_t request_bytes(const struct gcoll_request *request)
{
    const struct shape *shape = &request->shape;
    const size_t *counts = shape->in.counts ? shape->in.counts : shape->out.counts;
    bool has_blocks = shape->collective >= COLLECTIVE_REDUCE_SCATTER &&
                      !collective_is_point_to_point(shape->collective);
    uint64_t count = counts ? 0 : shape->count * (has_blocks ? request->comm->size : 1);

    for (int rank = 0; counts && rank < request->comm->size; rank++)
        count += counts[rank];
    return shape->collective == COLLECTIVE_BARRIER ? 0 : count * shape->element_bytes;
}

static int32_t request_peer(const struct gcoll_request *request)
{
    enum collective collective = request->call.collective;

    return collective_is_rooted(collective) || collective_is_point_to_point(collective)
               ? comm_world_rank(request->comm, request->call.root)
               : -1;
}

__attribute__((noinline)) void profile_record_start(struct gcoll_request *request)
{
    struct profiler *profile = &request->context->profile;
    struct profile_page *page = profile->page;
    struct gcoll_comm *comm = request->comm;

    if (request->probe.source)
        return;
    if (!comm->profile_entry)
        comm->profile_entry = &page->comms[profile_comm_find(page->comms, &page->comm_count,
                                                             PROFILE_COMMS, comm->name, comm->size,
                                                             layout_real_nodes(&comm->layout))];
    uint64_t now_ns = clock_ns();

    request->recorded = (struct recorded_run){ now_ns, request_bytes(request), page->run_count,
                                               comm->profile_entry };
    if (profile->run_room)
        page->runs[page->run_count % profile->run_room] = (struct profile_run){
            .began_ns = now_ns,
            .bytes = request->recorded.bytes,
            .peer = request_peer(request),
            .comm = (uint16_t)(comm->profile_entry - page->comms),
            .collective = request->call.collective,
        };
    page->run_count++;
    profile_waits_note_call(&page->waits, profile_step_time(page, now_ns));
    if (!request->is_prepared)
        waiters_change(profile, 1, now_ns);
}

__attribute__((noinline)) void profile_record_end(const struct gcoll_request *request)
{
    struct profiler *profile = &request->context->profile;
    struct profile_page *page = profile->page;
    const struct recorded_run *recorded = &request->recorded;
    struct profile_calls *calls = &recorded->comm->calls[request->call.collective];
    uint64_t now_ns = clock_ns();

    if (request->result == GCOLL_OK) {
        calls->count++;
        calls->bytes += recorded->bytes;
        calls->ns += now_ns - recorded->began_ns;
    }
    if (profile->run_room && page->run_count - recorded->number <= profile->run_room) {
        struct profile_run *run = &page->runs[recorded->number % profile->run_room];

        run->ended_ns = now_ns;
        run->outcome = request->result == GCOLL_OK ? RUN_SUCCEEDED : RUN_FAILED;
    }
    if (!request->is_prepared)
        waiters_change(profile, -1, now_ns);
}
