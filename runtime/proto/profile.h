/* A rank's profile page: what it records for --gcoll-profile and --gcoll-trace, in memory that its
 * agent shares. The page serves all of the rank's programs, and outlives one that is killed. The
 * rank writes with plain stores. The agent trusts no count, and no string to be terminated.
 *
 * Times are on the node's monotonic clock, in nanoseconds. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/mpi_env.h"

/* The value of the setting `profile` that asks for the table. */
#define PROFILE_TO_STDERR "-"
/* Stands for the communicators that a list has no room for. */
#define PROFILE_OTHER_COMMS "(others)"

enum {
    PROFILE_CALL_KINDS = 13, /* as enum collective */
    PROFILE_COMMS = 128,
    PROFILE_NAME_BYTES = 256,
    PROFILE_BINS = 128,
    PROFILE_MIN_SHIFT = 20, /* bins of a millisecond */
    PROFILE_MAX_SHIFT = 56,
    PROFILE_PAGE_ALIGNMENT = 64 << 10, /* the largest size of a memory page */
};

/* All communicators of one name and size, with their calls that have ended well. */
struct profile_comm {
    char name[PROFILE_NAME_BYTES];
    uint32_t size, nodes;
    struct profile_calls {
        uint64_t count, bytes, ns;
        uint64_t callers; /* only where the agents add ranks up */
    } calls[PROFILE_CALL_KINDS];
};

/* When the rank has waited. Bin `i` covers the step's time from `(first_bin + i) << shift` on, so
 * the bins of all ranks line up. When time runs beyond the last, each two become one. */
struct profile_waits {
    uint64_t total_ns;
    uint64_t first_bin;
    uint32_t shift; /* 0 while nothing is recorded */
    uint32_t reserved;
    uint64_t ns[PROFILE_BINS];
    uint8_t has_call[PROFILE_BINS]; /* one began in the bin */
};

/* One run of a call, for the trace. */
struct profile_run {
    uint64_t began_ns, ended_ns;
    uint64_t bytes;
    int32_t peer; /* the root or the peer, as a world rank; or -1 */
    uint16_t comm;
    uint8_t collective, outcome;
};

enum run_outcome {
    RUN_GOES_ON,
    RUN_SUCCEEDED,
    RUN_FAILED,
    RUN_UNFINISHED, /* when its program ended, or the trace was taken */
    RUN_OUTCOMES
};

/* The calls that libgcoll-mpi has left to MPI and taken, by enum mpi_collective. */
struct profile_mpi {
    _Atomic uint64_t counts[2][CALL_OTHER + 1];
};

struct profile_page {
    /* Set by the agent. */
    uint64_t origin_ns; /* when the step's time began */
    uint32_t run_room;  /* 0 without a trace */

    uint32_t comm_count;
    uint64_t run_count;        /* run n is in runs[n % run_room], until a later one replaces it */
    uint64_t waiting_since_ns; /* 0 while the rank does not wait */
    struct profile_mpi mpi;
    struct profile_waits waits;
    struct profile_comm comms[PROFILE_COMMS];
    struct profile_run runs[];
};

/* The node's pages lie end to end in one file. */
static inline size_t profile_page_bytes(uint32_t run_room)
{
    size_t bytes = sizeof(struct profile_page) + run_room * sizeof(struct profile_run);

    return (bytes + PROFILE_PAGE_ALIGNMENT - 1) & ~(size_t)(PROFILE_PAGE_ALIGNMENT - 1);
}

static inline uint64_t profile_step_time(const struct profile_page *page, uint64_t ns)
{
    uint64_t origin_ns = page->origin_ns;

    return ns > origin_ns ? ns - origin_ns : 0;
}

/* These two take the step's time. */
void profile_waits_add(struct profile_waits *waits, uint64_t from_ns, uint64_t to_ns);
void profile_waits_note_call(struct profile_waits *waits, uint64_t at_ns);

/* Finds or adds the entry in a list of `room`, whose last stands for all that do not fit. */
uint32_t profile_comm_find(struct profile_comm *comms, uint32_t *count, uint32_t room,
                           const char *name, uint32_t size, uint32_t nodes);

/* libgcoll's, for libgcoll-mpi. NULL unless the process is a rank of a step with a profile. */
struct profile_mpi *gcoll_private_mpi_counts(void);
