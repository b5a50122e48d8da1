/* A cursor steps through the schedule of one segment of a request, a round at a time. It is the
 * first member of a sink, whose `round` does the work: the host's executor, or a GPU's stream. */
#pragma once

#include "core/request.h"

struct cursor {
    struct round round;
    struct gcoll_request *request;
    char *buffers[3]; /* by enum buffer */
    int phase, next_round;
    struct schedule schedule;
};

static inline void cursor_set_buffers(struct cursor *cursor, char *scratch)
{
    cursor->buffers[BUFFER_IN] = (char *)cursor->request->call.in;
    cursor->buffers[BUFFER_OUT] = cursor->request->call.out;
    cursor->buffers[BUFFER_SCRATCH] = scratch;
}

/* After the request's shape has changed, and at first. */
static inline void cursor_forget(struct cursor *cursor)
{
    cursor->schedule.segment.index = SIZE_MAX;
}

static inline void cursor_seek(struct cursor *cursor, const struct choice *choice, size_t segment)
{
    /* A short call finds its schedule still there from the last run. */
    if (cursor->schedule.segment.index != segment)
        choice_plan(choice, &cursor->request->shape, segment, &cursor->schedule);
    cursor->phase = cursor->next_round = 0;
}

/* The phase of the next round, or NULL past the segment's last. */
static inline const struct phase *cursor_phase(struct cursor *cursor)
{
    while (cursor->next_round == cursor->schedule.phases[cursor->phase].rounds) {
        if (cursor->phase + 1 == cursor->schedule.count)
            return NULL;
        cursor->phase++;
        cursor->next_round = 0;
    }
    return &cursor->schedule.phases[cursor->phase];
}

static inline char *cursor_address(const struct cursor *cursor, const struct span *span)
{
    char *buffer = span ? cursor->buffers[span->buffer] : NULL;

    return buffer ? buffer + (span->offset << cursor->request->shifts[span->buffer]) : NULL;
}

/* What a message adds to its envelope's `count_word`. An alltoallv block that is not bundled
 * carries its count there, because the lengths of its segments would not reveal counts that differ
 * by whole segments. */
static inline size_t cursor_block_count(const struct cursor *cursor, const size_t *counts, int rank)
{
    const struct gcoll_request *request = cursor->request;

    return request->shape.in.counts &&
                   (cursor->schedule.segment.past_head || !request->choice.algorithm->bundles)
               ? counts[rank]
               : 0;
}
