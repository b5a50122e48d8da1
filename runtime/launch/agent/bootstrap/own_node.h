/* This node's hardware and task placement, and the node info that describes them to other nodes.
 * The node info also carries warnings about the mistakes in a job script that this node can see. */
#pragma once

#include "launch/agent/bootstrap/user_files.h"
#include "launch/agent/task.h"
#include "placement/placement.h"

struct own_node {
    const struct step *step;
    const struct tasks *tasks;
    struct tuning tuning;
    struct machine machine;
    struct port_list *ports;
    struct user_files files;
    struct placement placement; /* in the order of tasks.ranks */
    bool binds, gpus_hidden;
    int listener; /* for other agents; -1 in a step of one node */
    uint16_t agent_port;
    struct error problem, warnings;
};

/* The discovery that needs no task, so that it overlaps the start of the tasks or of PMIx. A
 * failure goes into the node info. */
void own_node_discover(struct own_node *own);

/* Call once the tasks are sorted. The caller frees the result. */
struct nodeinfo *own_nodeinfo_build(struct own_node *own, const uint8_t *public_key);

/* The ordinal under which the task sees one of the machine's GPUs, or -1. */
int own_gpu_ordinal(const struct own_node *own, const struct task *task, int gpu);

/* The ordinal of the GPU that a rank uses if it uses only one, or -1. */
int own_main_ordinal(const struct own_node *own, const struct rank *rank);

/* Programs hand LOCAL_RANK to set_device(), so with a GPU it is that GPU's ordinal. */
int own_local_rank(const struct own_node *own, const struct rank *rank);
