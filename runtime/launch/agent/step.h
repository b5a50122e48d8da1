/* What an agent knows of its step: the arguments that it began with, and the plan that the launch
 * works out. Only the launch and its probes write this; the agent's other modules read it. */
#pragma once

#include "launch/task/agent_args.h"
#include "plan/step_plan.h"
#include "util/log.h"
#include "util/loop.h"

struct step {
    struct loop *loop;
    struct log log;
    struct agent_args args;
    struct step_plan plan; /* zeroed until the node infos have come */
    int node;              /* this one's number in the plan */
    int table_fd;          /* -1 until the launch has succeeded */
};

static inline const struct nodeinfo *step_nodeinfo(const struct step *step, int node)
{
    return step->plan.node_map.nodeinfos[node];
}

/* The name of this node's interface on an IP rail. */
static inline const char *step_interface(const struct step *step, int rail)
{
    return nodeinfo_string(step_nodeinfo(step, step->node),
                           rail_port(&step->plan.ip, step->node, rail)->name);
}

/* As strerror(), with the remedy where there is one. */
static inline const char *cause_text(const struct step *step, int cause)
{
    if (cause == EADDRINUSE && step->args.ports.required.high)
        return "its range of ports is used up; ask the site to widen ports= in plugstack.conf";
    if (cause == EMFILE)
        return "gcoll-agent is at its hard limit of open files; raise LimitNOFILE in slurmd's unit";
    return strerror(cause);
}
