/* Checks the step's CPUs and inherited variables for common mistakes in job scripts. */
#include "launch/agent/bootstrap/advice.h"

#include <stdlib.h>

#include "launch/agent/bootstrap/own_nodeinfo.h"
#include "proto/forwarded.h"

/* Slurm lists the job's CPUs as "8(x2),4", without saying which entry is this node's. */
static bool job_has_room(long cpus_per_task)
{
    const char *list = task_variable(agent.by_rank[0], "SLURM_JOB_CPUS_PER_NODE");
    struct word rest = word_of(list ? list : ""), entry, count, repeats;
    long tasks = 0, most = 0, cpus, nodes;

    while (word_split(&rest, ',', &entry) && word_split(&entry, '(', &count) &&
           word_to_number(count, MAX_CPUS, &cpus)) {
        if (!word_split(&entry, 'x', &repeats) || !word_split(&entry, ')', &repeats) ||
            !word_to_number(repeats, MAX_NODES, &nodes))
            nodes = 1;
        tasks += cpus / cpus_per_task * nodes;
        most = cpus > most ? cpus : most;
    }
    return tasks >= agent.agent_args.order.world_size && most / cpus_per_task >= agent.task_count;
}

void advise_on_cpus(int step_cpu_count, struct error *warnings)
{
    const struct task_order *order = &agent.agent_args.order;
    long per_task = own_number_variable(FORWARDED_JOB_CPUS), wanted = per_task * agent.task_count;

    if (wanted > step_cpu_count && wanted > order->cpu_count && job_has_room(per_task))
        error_append(warnings,
                     "the job has %ld CPUs per task, but this step has %d on %s, because srun does "
                     "not inherit the option; add --cpus-per-task=%ld to srun\n",
                     per_task, step_cpu_count, order->node, per_task);
}

static bool number_contradicts(const struct task *task, const char *name, long value,
                               long alternative, struct error *warnings)
{
    const char *text = task_variable(task, name);
    long number;

    if (!text || (word_to_number(word_of(text), MAX_RANKS, &number) &&
                  (number == value || number == alternative)))
        return false;
    error_append(warnings,
                 "%s=%.40s was set before the step began and is kept, but for rank %u it should be "
                 "%ld; remove `export %s` from the script, and gcoll sets it\n",
                 name, text, task->rank, value, name);
    return true;
}

static void master_check(struct error *warnings)
{
    const char *address = task_variable(agent.by_rank[0], "MASTER_ADDR");

    if (address && agent.agent_args.order.world_size > agent.agent_args.order.local_count &&
        (!strcmp(address, "localhost") || !strcmp(address, "::1") || !strncmp(address, "127.", 4)))
        error_append(warnings,
                     "MASTER_ADDR=%.40s was set before the step began and is kept, but other nodes "
                     "cannot reach rank 0 there; remove `export MASTER_ADDR` from the script, and "
                     "gcoll sets it\n",
                     address);
}

void advise_on_variables(struct error *warnings)
{
    if (!agent.agent_args.settings.exports)
        return;
    master_check(warnings);
    for (int i = 0; i < agent.task_count; i++) {
        const struct task *task = agent.by_rank[i];

        if (number_contradicts(task, "RANK", task->rank, -1, warnings) ||
            number_contradicts(task, "WORLD_SIZE", agent.agent_args.order.world_size, -1,
                               warnings) ||
            number_contradicts(task, "LOCAL_RANK", own_local_rank(task), task->local, warnings) ||
            number_contradicts(task, "LOCAL_WORLD_SIZE", agent.task_count, -1, warnings))
            return;
    }
}
