/* gcoll-agent: one unprivileged process for each node of a step. It takes the node through the
 * launch, hands ranks their shared memory and links, and tells them of failures elsewhere. It is
 * never on the data path. This header holds the state that its modules share. */
#pragma once

#include <errno.h>
#include <string.h>

#include "launch/task/agent_args.h"
#include "plan/step_plan.h"
#include "util/loop.h"
#include "util/sealed.h"

struct task {
    uint32_t rank, pid;
    int local; /* index on the node, in rank order as in the table; the launcher's may differ */

    /* During the launch. */
    struct client *launcher;
    struct bytes hello;
    bool exchanged;

    /* After the launch. The task's nth gcoll program is its epoch n - 1. */
    struct client *program;
    uint32_t programs;
    int64_t program_ended_ms;
    int journal_fd; /* of the running program, or 0 */
    bool exited;
    LIST_HEAD(, link) links;
};

struct agent {
    struct agent_args agent_args;
    int task_count;
    struct task *tasks;    /* in the launcher's order */
    struct task **by_rank; /* once all have said hello */
    struct tuning tuning;
    struct step_plan step_plan;
    int node;
    int table_fd; /* -1 until the launch has succeeded */
    bool task_failed;
};

extern struct agent agent;

/* NULL if the rank is not on this node. */
struct task *task_of_rank(uint32_t rank);

static inline bool task_has_ended(const struct task *task, uint32_t epoch)
{
    if (task->program && epoch + 1 == task->programs)
        return false;
    return task->exited || epoch < task->programs;
}

static inline const struct task_hello *task_hello(const struct task *task)
{
    return task->hello.data;
}

/* The value in the task's environment, or NULL. Only during the launch. */
const char *task_variable(const struct task *task, const char *name);

/* Steps through the task's environment, from NULL to NULL. */
const char *task_variable_next(const struct task *task, const char *entry);

static inline const struct nodeinfo *agent_nodeinfo(int node)
{
    return agent.step_plan.node_map.nodeinfos[node];
}

#define DESCRIPTORS_EXHAUSTED                                                                      \
    "gcoll-agent is at its hard limit of open files; raise LimitNOFILE in slurmd's unit"

/* As strerror(), with the remedy where there is one. */
static inline const char *cause_text(int cause)
{
    if (cause == EADDRINUSE && agent.agent_args.ports.high)
        return "its range of ports is used up; ask the site to widen ports= in plugstack.conf";
    return cause == EMFILE ? DESCRIPTORS_EXHAUSTED : strerror(cause);
}
