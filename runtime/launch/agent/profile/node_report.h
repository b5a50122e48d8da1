/* A node's report: all that it contributes to the step's profile, trace and line in the log. It is
 * one block, used as it arrives: this header, the ranks, the communicators, and then each rank's
 * runs, oldest first. Without a profile there is only the header. All times are the step's. */
#pragma once

#include "launch/agent/overlay/port_states.h"
#include "proto/profile.h"

enum {
    REPORT_COMMS = 1024,
    WHOLE_BIN = UINT16_MAX
};

struct node_report {
    uint32_t rank_count, comm_count, run_count;
    uint32_t mbps;      /* of its rails together; 0 unless each states its speed */
    uint32_t fell_back; /* a rank took TCP in place of the fabric */
    uint32_t reserved;
    uint64_t clock_error_ns; /* at most */
    uint64_t mpi[2][CALL_OTHER + 1];
    struct port_use use[2][MAX_RAILS];
};

struct rank_report {
    uint64_t wait_ns, calls;
    uint32_t run_count;
    uint32_t is_running;
    /* As in struct profile_waits, but each bin's wait is a share of WHOLE_BIN. */
    uint64_t first_bin;
    uint32_t shift, reserved;
    uint16_t waits[PROFILE_BINS];
    uint8_t has_call[PROFILE_BINS];
};

static inline struct rank_report *report_ranks(const struct node_report *report)
{
    return (struct rank_report *)(report + 1);
}

static inline struct profile_comm *report_comms(const struct node_report *report)
{
    return (struct profile_comm *)(report_ranks(report) + report->rank_count);
}

static inline struct profile_run *report_runs(const struct node_report *report)
{
    return (struct profile_run *)(report_comms(report) + report->comm_count);
}

static inline size_t report_bytes(size_t ranks, size_t comms, size_t runs)
{
    return sizeof(struct node_report) + ranks * sizeof(struct rank_report) +
           comms * sizeof(struct profile_comm) + runs * sizeof(struct profile_run);
}

/* The step's time is the clock of rank 0's node, since the launch. Every other node reads it at the
 * start and at the end, which corrects a steady drift between the two. */
struct clock_reading {
    int64_t own_ns, step_ns;
    int64_t error_ns; /* half the round trip */
};

uint64_t step_time_of(const struct clock_reading clock[2], uint64_t own_ns);

/* A node's profile pages. */
struct pages {
    char *memory; /* NULL if there are none */
    uint32_t count, run_room;
};

static inline struct profile_page *page_at(const struct pages *pages, uint32_t local)
{
    return (struct profile_page *)(pages->memory + local * profile_page_bytes(pages->run_room));
}

/* The page's program has ended: ends the wait and the runs in which it was. */
void page_settle(const struct pages *pages, uint32_t local, uint64_t now_ns);

/* Sums the pages up as they are, also while their ranks run. The caller fills in what the pages do
 * not say, and frees the report. */
struct node_report *report_make(const struct pages *pages, const struct clock_reading clock[2],
                                uint64_t now_ns);

/* Checks the report of another node, which has `ranks` ranks. Makes its names plain text. */
bool report_check(void *data, size_t bytes, uint32_t ranks);
