/* A rank's status page: the progress counters that it publishes in the node's shared memory, for
 * `gcoll status` and for other ranks' deadlines. The rank writes with plain stores and never waits.
 * A reader takes a copy, which may be torn, and must not assume that its strings are terminated. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    ACTIVITY_MARKS = 40,
    MEMBERS_TEXT_BYTES = 1000
};

/* A "mark": the rank's progress counters for one communicator. All members start the same
 * collectives, so their counts compare. */
struct activity_mark {
    uint64_t comm;
    uint32_t started, ended;
    uint32_t number, call; /* of the last that was started, as in its messages */
    uint64_t count_word;
    char name[32];
};

/* The oldest call for which the rank has had to wait. */
struct activity_wait {
    int64_t since_ms;          /* 0 if there is none */
    struct activity_mark call; /* `started` is its place in the count, or 0 for a send or receive */
    int32_t awaited;           /* a world rank that it needs next, or -1 */
    uint32_t reserved;
    char members[MEMBERS_TEXT_BYTES]; /* a rank list, once the wait has lasted; it may be cut */
};

struct activity {
    _Alignas(64) struct activity_mark marks[ACTIVITY_MARKS];
    struct activity_wait wait;
    uint32_t marks_taken; /* the oldest make way for new ones */
};

_Static_assert(sizeof(struct activity) == 3648, "the format of a rank's activity changed");

static inline const struct activity_mark *activity_mark_of(const struct activity *activity,
                                                           uint64_t comm)
{
    for (uint32_t i = 0; i < activity->marks_taken && i < ACTIVITY_MARKS; i++)
        if (activity->marks[i].comm == comm)
            return &activity->marks[i];
    return NULL;
}

/* Whether having no mark proves that the rank has started nothing on a communicator. */
static inline bool activity_is_whole(const struct activity *activity)
{
    return activity->marks_taken <= ACTIVITY_MARKS;
}

/* The counts wrap round. */
static inline bool count_is_behind(uint32_t count, uint32_t other)
{
    return (int32_t)(count - other) < 0;
}
