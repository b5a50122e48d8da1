/* What gcoll-task passes to the node's agent: the agent arguments, from the task that starts the
 * agent, and a hello from every task. */
#pragma once

#include "config/plugstack_args.h"
#include "launch/task/task_start.h"
#include "topo/gpu_id.h"

/* The agent's descriptors. */
enum {
    AGENT_ARGS_FD = 3,
    LISTENER_FD,
    CONTROL_SOCKET_FD
};

/* From the node's first task, which starts the agent. */
struct agent_args {
    struct task_order order;
    struct settings settings;
    enum exchange_mode exchange;  /* never EXCHANGE_AUTO */
    struct port_range ports;      /* the site's ports= */
    struct port_range srun_ports; /* SrunPortRange, which the agent uses if the site set none */
    struct error problem;         /* why the launch must fail; the agent tells the whole step */
    int64_t started_ns;
};

/* From every task. Its environment follows, each string with its NUL. */
struct task_hello {
    uint32_t rank, local, pid;
    struct command_traits command;
    bool has_memory_policy;
    bool has_only_terminal; /* as rank 0 under srun --pty */
    unsigned long cpus[MAX_CPUS / (8 * sizeof(long))];
    int gpu_count;
    struct gpu_id gpus[GPU_MAX]; /* by the ordinal that the task sees */
};

static inline bool command_hides_gpus(const struct task_hello *hello)
{
    return hello->command.gpus_left > 0 && hello->command.gpus_left < hello->gpu_count;
}
