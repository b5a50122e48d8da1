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
    CONTROL_SOCKET_FD,
    /* The first task's: only if the log is above its default level, or with the next two. */
    USER_STDERR_FD,
    /* Only on rank 0's node, in a step with a profile or a trace. One that is not for a file is
     * another copy of standard error. */
    PROFILE_FD,
    TRACE_FD
};

/* From the node's first task, which starts the agent. */
struct agent_args {
    struct task_args task;
    struct settings settings;
    enum exchange_mode exchange; /* never EXCHANGE_AUTO */
    uint32_t ranks_per_task;
    struct port_policy ports;
    struct error problem; /* why the launch must fail; the agent tells the whole step */
    int64_t started_ns;
};

static inline uint32_t agent_args_rank_count(const struct agent_args *args)
{
    return args->task.world_size * args->ranks_per_task;
}

static inline bool agent_args_have_profile(const struct agent_args *args)
{
    return args->settings.profile[0] || args->settings.trace[0];
}

/* From every task. Its environment follows, each string with its NUL. */
struct task_hello {
    uint32_t rank, local, pid; /* the first is Slurm's number of the task */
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
