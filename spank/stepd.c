/* Inside slurmstepd. As root, this compares one variable and makes three sockets; all else happens
 * in the task, as the user, and mostly in gcoll-task. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <slurm/slurm.h>

#include "spank/plugin.h"
#include "step/forwarded.h"
#include "step/task_start.h"

static struct {
    bool enabled, refused;
    uint32_t local_count, forked, exited;
    struct agent_sockets sockets;
    struct error problem;
} step = { .sockets = { .listener = -1, .lifeline = { -1, -1 } } };

void stepd_init(spank_t spank)
{
    char wish[16];
    uint32_t id;

    /* Batch, extern and interactive steps have the IDs at the top. */
    if (spank_get_item(spank, S_JOB_STEPID, &id) != ESPANK_SUCCESS ||
        id >= SLURM_MAX_NORMAL_STEP_ID ||
        spank_getenv(spank, FORWARDED_STEP, wish, sizeof(wish)) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &step.local_count) != ESPANK_SUCCESS)
        return;
    step.enabled = true;
    step.refused = !strcmp(wish, STEP_REFUSED);
    if (step.local_count > MAX_LOCAL_TASKS)
        error_format(&step.problem, "gcoll takes at most %d tasks on a node; use more nodes",
                     MAX_LOCAL_TASKS);
    else if (!step.refused)
        agent_sockets_open(&step.sockets, &step.problem);
}

void stepd_task_forked(void)
{
    if (step.enabled && ++step.forked == step.local_count)
        agent_sockets_hand_over(&step.sockets);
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
static int ranks_read(spank_t spank, struct task_order *order, struct error *error)
{
    int local;

    if (spank_get_item(spank, S_TASK_ID, &local) != ESPANK_SUCCESS ||
        !variable_number(spank, "SLURM_PROCID", &order->rank) ||
        !variable_number(spank, "SLURM_STEP_NUM_TASKS", &order->world_size))
        return error_set(error, "Slurm did not tell the task its rank");
    if (order->world_size > MAX_RANKS)
        return error_set(error, "gcoll takes at most %d tasks in a step", MAX_RANKS);
    order->local = local;
    order->local_count = step.local_count;
    return 0;
}

static int order_fill(spank_t spank, int argc, char **argv, struct task_order *order,
                      struct error *error)
{
    char *cores = NULL, **command = NULL;
    uint16_t cpu_count = 0;
    int words = 0;
    size_t used = 0;

    /* A list that was cut would name the wrong cores. */
    if (spank_get_item(spank, S_STEP_ALLOC_CORES, &cores) == ESPANK_SUCCESS && cores &&
        !text_copy(order->alloc_cores, sizeof(order->alloc_cores), cores))
        order->alloc_cores[0] = '\0';
    spank_get_item(spank, S_JOB_NCPUS, &cpu_count);
    order->cpu_count = cpu_count;
    spank_get_item(spank, S_JOB_ARGV, &words, &command);
    order->standalone = command_is_standalone(command, words);
    for (int i = 0; i < argc; i++) {
        used += snprintf(order->site_arguments + used, sizeof(order->site_arguments) - used, "%s\n",
                         argv[i]);
        if (used >= sizeof(order->site_arguments))
            return error_set(
                error, "gcoll's line in plugstack.conf is too long; ask the site to shorten it");
    }
    return ranks_read(spank, order, error);
}

static int variable_set(void *spank, const char *name, const char *value)
{
    return (value ? spank_setenv(spank, name, value, 1) : spank_unsetenv(spank, name)) ==
                   ESPANK_SUCCESS
               ? 0
               : -1;
}

/* Slurm drops an optional plugin's result, so a task that must not run has to end here. */
void stepd_task_init(spank_t spank, int argc, char **argv)
{
    struct task_order order = { 0 };
    struct error error = step.problem;
    char **environment = NULL;

    if (!step.enabled)
        return;
    spank_getenv(spank, "SLURMD_NODENAME", order.node, sizeof(order.node));
    if (!step.refused && !error.text[0] && order_fill(spank, argc, argv, &order, &error) == 0 &&
        spank_get_item(spank, S_JOB_ENV, &environment) == ESPANK_SUCCESS &&
        task_start(GCOLL_LIBEXECDIR "/gcoll-task", &order, &step.sockets, environment, variable_set,
                   spank, &error) == 0)
        return;
    if (error.text[0])
        dprintf(STDERR_FILENO, "gcoll: on node %s, %s\n", order.node, error.text);
    _exit(EXIT_FAILURE);
}

/* Slurm kills what is left of the step right after the last task, so the agent must finish here. */
void stepd_task_exited(spank_t spank)
{
    int local, status;

    if (!step.enabled)
        return;
    if (spank_get_item(spank, S_TASK_ID, &local) == ESPANK_SUCCESS &&
        spank_get_item(spank, S_TASK_EXIT_STATUS, &status) == ESPANK_SUCCESS)
        agent_sockets_report_exit(&step.sockets, local, status);
    if (++step.exited == step.local_count)
        agent_sockets_close(&step.sockets, AGENT_DELIVERY_LIMIT_MS);
}

void stepd_exit(void)
{
    agent_sockets_close(&step.sockets, AGENT_DELIVERY_LIMIT_MS);
}
