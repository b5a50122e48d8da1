/* This node's hardware and task placement, and the node info that describes them to other nodes. */
#pragma once

#include "launch/agent/agent.h"
#include "placement/placement.h"

struct own_node {
    struct machine machine;
    struct placement placement; /* by rank */
    bool binds;
    int listener; /* for other agents; -1 in a step of one node */
};

extern struct own_node own_node;

/* The discovery that needs no task, so that it overlaps the tasks' start. A failure goes into
 * the node info. */
void own_node_discover(void);

/* Call once every task has said hello. The caller frees the result. NULL if out of memory. */
struct nodeinfo *own_nodeinfo_build(void);

/* The ordinal under which the task sees one of the machine's GPUs, or -1. */
int own_gpu_ordinal(const struct task *task, int gpu);

/* The ordinal of the GPU that a task uses if it uses only one, or -1. */
int own_main_ordinal(const struct task *task);

/* Programs hand LOCAL_RANK to set_device(), so with a GPU it is that GPU's ordinal. */
int own_local_rank(const struct task *task);

/* A count of CPUs in the first task's environment, or 0. */
long own_number_variable(const char *name);
