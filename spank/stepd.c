/* The plugin's part in slurmstepd, on each node: it takes tasks through the launch and reports
 * their exits to the agent. As root, it only compares two variables, makes Unix sockets and logs
 * a line; all else happens in the task, as the user, and mostly in gcoll-task. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <slurm/slurm.h>

#include "launch/task/task_start.h"
#include "proto/forwarded.h"
#include "spank/plugin.h"

static struct {
    enum {
        STEP_IS_PLAIN,
        STEP_IS_DISABLED,
        STEP_IS_REFUSED,
        STEP_IS_SERVED
    } kind;
    bool asked;
    uint32_t job, id, local_count, exited;
    struct agent_sockets sockets;
    struct error problem;
} step = { .sockets = { .handover = -1, .control_socket = -1 } };

void stepd_init(spank_t spank, int argc, char **argv)
{
    struct site_policy policy;
    struct error unused; /* gcoll-task reports a bad policy. */
    char request[16] = "";

    /* Batch, extern and interactive steps have the highest IDs. */
    if (spank_get_item(spank, S_JOB_STEPID, &step.id) != ESPANK_SUCCESS ||
        step.id >= SLURM_MAX_NORMAL_STEP_ID ||
        spank_get_item(spank, S_JOB_ID, &step.job) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &step.local_count) != ESPANK_SUCCESS)
        return;
    if (spank_getenv(spank, FORWARDED_STEP, request, sizeof(request)) != ESPANK_SUCCESS)
        return;
    step.asked = strcmp(request, STEP_BY_DEFAULT) != 0;
    policy_read(&policy, argc, argv, &unused);
    step.kind = policy.disabled                  ? STEP_IS_DISABLED
                : !strcmp(request, STEP_REFUSED) ? STEP_IS_REFUSED
                                                 : STEP_IS_SERVED;
    if (step.local_count > MAX_LOCAL_TASKS)
        error_format(&step.problem, "gcoll takes at most %d tasks on a node; use more nodes",
                     MAX_LOCAL_TASKS);
    else if (step.kind == STEP_IS_SERVED)
        agent_sockets_open(&step.sockets, &step.problem);
}

static bool variable_number(spank_t spank, const char *name, uint32_t *number)
{
    char text[16];
    long value;

    if (spank_getenv(spank, name, text, sizeof(text)) != ESPANK_SUCCESS ||
        !word_to_number(word_of(text), UINT32_MAX, &value))
        return false;
    *number = (uint32_t)value;
    return true;
}

/* SPANK's items count within one component of a heterogeneous step; the variables count over all.
 */
static int ranks_read(spank_t spank, struct task_args *args, struct error *error)
{
    uint32_t nodes = 0;
    int local;

    if (spank_get_item(spank, S_TASK_ID, &local) != ESPANK_SUCCESS ||
        !variable_number(spank, "SLURM_PROCID", &args->rank) ||
        !variable_number(spank, "SLURM_STEP_NUM_TASKS", &args->world_size))
        return error_set(error, "Slurm did not tell the task its rank");
    args->local = local;
    args->local_count = step.local_count;
    args->unasked = !step.asked;
    args->job = args->leading_job = step.job;
    args->step = step.id;
    variable_number(spank, "SLURM_JOB_ID", &args->leading_job);
    variable_number(spank, "SLURM_STEP_NUM_NODES", &nodes);
    if (args->world_size > MAX_RANKS || nodes > MAX_NODES)
        return error_set(error, "gcoll takes at most %d nodes and %d tasks in a step", MAX_NODES,
                         MAX_RANKS);
    return 0;
}

static int args_fill(spank_t spank, int argc, char **argv, struct task_args *args,
                     struct error *error)
{
    char *cores = NULL, **command = NULL, **environment = (char *[]){ NULL },
         argument[POLICY_ARGUMENT_BYTES];
    uint16_t cpu_count = 0;
    int words = 0;
    size_t used = 0;

    /* A list that was cut would name the wrong cores. */
    if (spank_get_item(spank, S_STEP_ALLOC_CORES, &cores) == ESPANK_SUCCESS && cores &&
        !text_copy(args->alloc_cores, sizeof(args->alloc_cores), cores))
        args->alloc_cores[0] = '\0';
    spank_get_item(spank, S_JOB_NCPUS, &cpu_count);
    args->cpu_count = cpu_count;
    spank_get_item(spank, S_JOB_ARGV, &words, &command);
    spank_get_item(spank, S_JOB_ENV, &environment);
    args->command = command_examine(command, words, environment);
    args->command.minds_python_path = command_minds_python_path(command, words, environment);
    for (int at = 0; policy_argument_next(argc, argv, &at, argument);) {
        used += snprintf(args->site_arguments + used, sizeof(args->site_arguments) - used, "%s\n",
                         argument);
        if (used >= sizeof(args->site_arguments))
            return error_set(
                error, "gcoll's line in plugstack.conf is too long; ask the site to shorten it");
    }
    return 0;
}

static int variable_set(void *spank, const char *name, const char *value)
{
    return (value ? spank_setenv(spank, name, value, 1) : spank_unsetenv(spank, name)) ==
                   ESPANK_SUCCESS
               ? 0
               : -1;
}

void task_variables_remove(spank_t spank, const char *prefix)
{
    char **environment = NULL, name[SETTING_VARIABLE_BYTES];

    /* Each removal moves the later entries up. */
    for (int i = 0;
         spank_get_item(spank, S_JOB_ENV, &environment) == ESPANK_SUCCESS && environment[i];) {
        size_t length = strcspn(environment[i], "=");
        const char *entry = environment[i];

        text_copy(name, length < sizeof(name) ? length + 1 : 1, entry);
        if (!strncmp(name, prefix, strlen(prefix)))
            spank_unsetenv(spank, name);
        i += environment[i] == entry;
    }
}

static int task_serve(spank_t spank, int argc, char **argv, struct task_args *args,
                      struct error *error)
{
    char **environment = NULL;

    spank_getenv(spank, "SLURMD_NODENAME", args->node, sizeof(args->node));
    if (ranks_read(spank, args, error) < 0)
        return -1;
    if (step.kind == STEP_IS_DISABLED && step.asked && args->rank == 0)
        dprintf(STDERR_FILENO, "gcoll: warning: " DISABLED_TEXT "\n");
    if (step.kind != STEP_IS_SERVED)
        return -1;
    if (step.problem.text[0])
        return error_set(error, "%s", step.problem.text);
    if (args_fill(spank, argc, argv, args, error) < 0 ||
        spank_get_item(spank, S_JOB_ENV, &environment) != ESPANK_SUCCESS)
        return -1;
    return task_start(GCOLL_LIBEXECDIR "/gcoll-task", args, &step.sockets, environment,
                      variable_set, spank, error);
}

void stepd_task_init(spank_t spank, int argc, char **argv)
{
    struct task_args args = { .unasked = !step.asked };
    struct error cause = { "" }, error;

    if (step.kind == STEP_IS_PLAIN || task_serve(spank, argc, argv, &args, &cause) == 0)
        return;
    error_format(&error, "on node %s, %s", args.node, cause.text);
    if (cause.text[0] && task_speaks_for_node(&args))
        launch_failure_print(&args, error.text);
    /* Slurm drops an optional plugin's result, so a task that must not run has to end here. */
    if (step.asked && step.kind != STEP_IS_DISABLED)
        _exit(EXIT_FAILURE);
    if (args.local == 0)
        agent_sockets_drop(&step.sockets);
    task_variables_remove(spank, FORWARDED_PREFIX);
}

/* One line for the whole step, in the log of its first node. */
static void step_log(spank_t spank)
{
    const char *outcome = step.kind == STEP_IS_DISABLED  ? "disabled"
                          : step.kind == STEP_IS_REFUSED ? "refused by srun"
                          : step.problem.text[0]         ? step.problem.text
                          : step.sockets.outcome[0]      ? step.sockets.outcome
                                                         : "failed before its agent reported";
    uint32_t node = 0, nodes = 0, tasks = 0;
    uid_t user = 0;

    spank_get_item(spank, S_JOB_NODEID, &node);
    spank_get_item(spank, S_JOB_NNODES, &nodes);
    spank_get_item(spank, S_JOB_TOTAL_TASK_COUNT, &tasks);
    spank_get_item(spank, S_JOB_UID, &user);
    if (node == 0)
        slurm_info("gcoll: step=%u.%u uid=%u nodes=%u tasks=%u asked=%s: %s", step.job, step.id,
                   user, nodes, tasks, step.asked ? "yes" : "no", outcome);
}

/* Slurm kills what is left of the step right after the last task, so the agent must finish here. */
void stepd_task_exited(spank_t spank)
{
    int local, status;

    if (step.kind == STEP_IS_PLAIN)
        return;
    if (spank_get_item(spank, S_TASK_ID, &local) == ESPANK_SUCCESS &&
        spank_get_item(spank, S_TASK_EXIT_STATUS, &status) == ESPANK_SUCCESS)
        agent_sockets_report_exit(&step.sockets, local, status);
    if (++step.exited == step.local_count) {
        agent_sockets_close(&step.sockets, AGENT_DELIVERY_LIMIT_MS);
        /* Slurm logs an error, and also shows it to the user. */
        if (agent_has_died(&step.sockets))
            (step.asked ? slurm_error : slurm_info)("gcoll: %s", step.sockets.outcome);
        step_log(spank);
    }
}

void stepd_exit(void)
{
    agent_sockets_close(&step.sockets, AGENT_DELIVERY_LIMIT_MS);
}
