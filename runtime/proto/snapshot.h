/* The format of an agent's reply to `gcoll status`: each task's phase and status page. It is a
 * copy, so that the command can change nothing. */
#pragma once

#include "proto/activity.h"
#include "proto/nodeinfo.h"

enum task_phase {
    PHASE_LAUNCHING,
    PHASE_BEFORE_PROGRAM, /* it has made no gcoll call yet */
    PHASE_IN_PROGRAM,
    PHASE_AFTER_PROGRAM, /* its gcoll program has ended, and the task goes on */
    PHASE_EXITED,
    PHASE_COUNT
};

struct task_snapshot {
    uint32_t rank, pid, phase, stopped;
    uint32_t programs, task_pid;
    struct activity activity; /* of its latest program */
};

struct node_snapshot {
    /* These stay in every release. */
    char release[RELEASE_BYTES];
    uint32_t job, leading_job, step, task_count;
    char node[NODE_NAME_BYTES];

    uint32_t world_size;
    uint64_t id; /* tells apart the steps that have no job */
    int64_t now_ms;
    struct task_snapshot tasks[];
};
