/* What a task does between fork and exec, under Slurm and under `gcoll run` alike: it runs
 * gcoll-task, which takes it through the launch, and then binds itself and sets its variables. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "launch/task/command.h"
#include "proto/message.h"
#include "proto/nodeinfo.h"
#include "util/binding.h"

/* gcoll-task's descriptors. Only a node's first task has the last two, which are for the agent. */
enum {
    TASK_ARGS_FD = 3,
    PLAN_FD,
    AGENT_LISTENER_FD,
    AGENT_CONTROL_SOCKET_FD
};

/* gcoll-pmix's descriptor: the task's connection to the agent. */
enum {
    PMIX_AGENT_FD = 3
};

struct task_args {
    char release[RELEASE_BYTES];
    char agent[AGENT_NAME_BYTES];
    char node[NODE_NAME_BYTES];
    uint32_t rank, world_size, local, local_count;
    uint32_t job, step;   /* 0 outside Slurm */
    uint32_t leading_job; /* of a heterogeneous job; otherwise `job` */
    bool unasked; /* the step has gcoll by the site's default, and must not suffer from it */
    struct command_traits command;
    uint32_t cpu_count; /* Slurm's account of the step's CPUs here */
    char alloc_cores[2048];
    char site_arguments[4096]; /* from plugstack.conf, a line each */
};

/* Followed by NAME=VALUE strings to set, or NAME to unset, each with its NUL. */
struct task_plan {
    bool bind_cpus, prefer_memory;
    bool locks_memory; /* the node has RDMA, whose users need all that the hard limit allows */
    struct binding binding;
};

/* As names in the plan: an item to append. The agent never sees the loader's variables. */
#define LIBRARY_PATH_ADDITION "LD_LIBRARY_PATH+"
#define PRELOAD_ADDITION "LD_PRELOAD+"
#define PYTHON_PATH_ADDITION "PYTHONPATH+"

/* What the launcher tells the agent over the control socket. The agent ends when that closes. */
struct task_exit {
    uint32_t local;
    int32_t status;
};

/* The agent sends over the control socket a text on how the launch went, and then a NUL for each
 * heartbeat. At its end it sends the text again, with more. An agent that cannot go on sends the
 * cause, in a text with this beginning. */
#define AGENT_DEATH_PREFIX "the gcoll-agent on "

enum {
    OUTCOME_BYTES = 400
};

/* A heartbeat may have one of these as a second byte. Where a task's failure makes Slurm kill the
 * step, agents included, the launcher keeps it from Slurm for a moment, until the profile is
 * written. */
enum profile_state {
    PROFILE_IS_DUE = 'd',
    PROFILE_IS_WRITTEN = 'w'
};

/* The sockets that a launcher makes once for each node, before it forks the tasks.
 *
 * The launcher must keep no copy of the agent's two, or nobody would notice the agent's end. It
 * cannot close them after the forks: with contain_spank, slurmstepd runs those hooks in children
 * that have their own descriptors. So the two wait in a message, which the first task receives. */
struct agent_sockets {
    char name[AGENT_NAME_BYTES];
    int handover;       /* where that message waits */
    int control_socket; /* the launcher's end */
    bool stalled;       /* the agent has stopped reading, and is not waited for again */
    bool profile_is_due, has_awaited_profile;
    char outcome[OUTCOME_BYTES]; /* once closed: printable, and empty if the agent gave none */
};

int agent_sockets_open(struct agent_sockets *sockets, struct error *error);

/* Gives the agent's listener and its end of the control socket, once. The count is 0 afterwards. */
struct descriptors agent_sockets_take(const struct agent_sockets *sockets);

/* For when the first task will start no agent, so that the other tasks do not wait for one. */
void agent_sockets_drop(const struct agent_sockets *sockets);

void agent_sockets_report_exit(struct agent_sockets *sockets, uint32_t local, int status);

/* The agent is the user's process, so slurmstepd must not trust its heartbeats for ever. */
enum {
    AGENT_DELIVERY_LIMIT_MS = 10 * 60 * 1000
};

/* Ends the agent, and waits while it says that it is still delivering, up to the limit. */
void agent_sockets_close(struct agent_sockets *sockets, int limit_ms);

/* Once closed: whether the outcome says why the agent died, which the user should see. */
static inline bool agent_has_died(const struct agent_sockets *sockets)
{
    return !strncmp(sockets->outcome, AGENT_DEATH_PREFIX, strlen(AGENT_DEATH_PREFIX));
}

static inline bool step_is_of_one_node(const struct task_args *args)
{
    return args->world_size == args->local_count;
}

/* Which task prints a failure that the agent cannot: one on each node, or only rank 0 if the
 * step runs on without gcoll. */
static inline bool task_speaks_for_node(const struct task_args *args)
{
    return args->unasked ? args->rank == 0 : args->local == 0;
}

void launch_failure_print(const struct task_args *args, const char *cause);

/* `value` is NULL to unset. */
typedef int variable_setter(void *context, const char *name, const char *value);

/* Runs in the task. After a failure, the error is empty if it has been printed already. */
int task_start(const char *helper, struct task_args *args, struct agent_sockets *sockets,
               char *const *environment, variable_setter *set, void *context, struct error *error);
