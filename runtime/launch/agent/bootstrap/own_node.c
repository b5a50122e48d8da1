/* Discovers this node's hardware, places its tasks, and builds its node info. */
#include "launch/agent/bootstrap/own_node.h"

#include <limits.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "config/tuning_file.h"
#include "launch/agent/bootstrap/subnet_checks.h"
#include "plan/nodeinfo_build.h"
#include "proto/forwarded.h"
#include "topo/step_cpus.h"
#include "util/bits.h"

void own_node_discover(struct own_node *own)
{
    const struct settings *settings = &own->step->args.settings;
    struct rail_filter filter;

    own->ports = allocate(sizeof(*own->ports));
    if (tuning_load(settings->tuning, &own->tuning, &own->problem) < 0 ||
        machine_discover(&own->machine, &own->problem) < 0 ||
        ports_discover(own->ports, &own->problem) < 0 ||
        rail_filter_parse(settings->rails, &filter, &own->problem) < 0)
        return;
    ports_filter(own->ports, &filter);
    if (!step_is_of_one_node(&own->step->args.task) &&
        (own->listener = tcp_port_listen(own->step->args.ports, &own->agent_port)) < 0)
        error_format(&own->problem, "gcoll cannot listen for other nodes: %s",
                     cause_text(own->step, errno));
}

int own_gpu_ordinal(const struct own_node *own, const struct task *task, int gpu)
{
    const struct task_hello *hello = task_hello(task);

    for (int ordinal = 0; ordinal < hello->gpu_count && gpu >= 0; ordinal++)
        if (machine_find_visible(&own->machine, &hello->gpus[ordinal]) == gpu)
            return ordinal;
    return -1;
}

static int gpus_seen(const struct task *task)
{
    const struct task_hello *hello = task_hello(task);

    return command_hides_gpus(hello) ? hello->command.gpus_left : hello->gpu_count;
}

/* A launcher gives a worker its LOCAL_RANK, which the program takes for its GPU. */
static int worker_ordinal(const struct rank *rank)
{
    return (int)(rank->number - rank->task->first_rank) % gpus_seen(rank->task);
}

int own_main_ordinal(const struct own_node *own, const struct rank *rank)
{
    const struct task *task = rank->task;
    const struct task_placement *placed = &own->placement.tasks[rank->local];
    const struct task_hello *hello = task_hello(task);

    if (hello->gpu_count == 0)
        return -1;
    if (own->step->args.settings.workers)
        return worker_ordinal(rank);
    if (command_hides_gpus(hello))
        return task->local % hello->command.gpus_left;
    /* No GPU is placed where the parent GPU of a MIG instance cannot be identified. */
    if (!placed->gpus)
        return task->local % hello->gpu_count;
    int first = machine_find_visible(&own->machine, &hello->gpus[0]);

    /* Programs leave a node's chores to the task with LOCAL_RANK 0, so one task must get ordinal
     * 0, however far away that GPU is. */
    return first >= 0 && placed->gpus & bit(first) ? 0
                                                   : own_gpu_ordinal(own, task, placed->main_gpu);
}

int own_local_rank(const struct own_node *own, const struct rank *rank)
{
    int ordinal = own_main_ordinal(own, rank);

    return ordinal >= 0 ? ordinal : rank->local;
}

static struct task_request request_of(const struct own_node *own, const struct rank *rank,
                                      hwloc_cpuset_t cpus)
{
    const struct task_hello *hello = task_hello(rank->task);
    bool has_one_gpu = own->step->args.settings.workers && !command_hides_gpus(hello);
    struct task_request request = { .cpus = cpus };

    hwloc_bitmap_from_ulongs(cpus, sizeof(hello->cpus) / sizeof(hello->cpus[0]), hello->cpus);
    for (int ordinal = 0; ordinal < hello->gpu_count; ordinal++) {
        int gpu = machine_find_visible(&own->machine, &hello->gpus[ordinal]);

        if (gpu >= 0 && (!has_one_gpu || ordinal == worker_ordinal(rank)))
            request.visible_gpus |= bit(gpu);
    }
    return request;
}

/* A count of CPUs in the first task's environment, or 0. */
static long cpu_count_variable(const struct own_node *own, const char *name)
{
    const char *text = task_variable(own->tasks->sorted[0], name);
    long number;

    return text && word_to_number(word_of(text), MAX_CPUS, &number) ? number : 0;
}

/* Slurm lists the job's CPUs as "8(x2),4", without saying which entry is this node's. */
static bool job_has_room(const struct own_node *own, long cpus_per_task)
{
    const char *list = task_variable(own->tasks->sorted[0], "SLURM_JOB_CPUS_PER_NODE");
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
    return tasks >= own->step->args.task.world_size && most / cpus_per_task >= own->tasks->count;
}

/* Warns if the job's --cpus-per-task would give this step more CPUs than it has here. */
static void cpus_check(struct own_node *own, int step_cpu_count)
{
    const struct task_args *args = &own->step->args.task;
    long per_task = cpu_count_variable(own, FORWARDED_JOB_CPUS),
         wanted = per_task * own->tasks->count;

    if (wanted > step_cpu_count && wanted > args->cpu_count && job_has_room(own, per_task))
        error_append(&own->warnings,
                     "the job has %ld CPUs per task, but this step has %d on %s, because srun does "
                     "not inherit the option; add --cpus-per-task=%ld to srun\n",
                     per_task, step_cpu_count, args->node, per_task);
}

static bool number_contradicts(struct own_node *own, const struct task *task, const char *name,
                               long value, long alternative)
{
    const char *text = task_variable(task, name);
    long number;

    if (!text || (word_to_number(word_of(text), MAX_RANKS, &number) &&
                  (number == value || number == alternative)))
        return false;
    error_append(&own->warnings,
                 "%s=%.40s was set before the step began and is kept, but for rank %u it should be "
                 "%ld; remove `export %s` from the script, and gcoll sets it\n",
                 name, text, task->first_rank, value, name);
    return true;
}

static void master_check(struct own_node *own)
{
    const char *address = task_variable(own->tasks->sorted[0], "MASTER_ADDR");

    if (address && !step_is_of_one_node(&own->step->args.task) &&
        (!strcmp(address, "localhost") || !strcmp(address, "::1") || !strncmp(address, "127.", 4)))
        error_append(&own->warnings,
                     "MASTER_ADDR=%.40s was set before the step began and is kept, but other nodes "
                     "cannot reach rank 0 there; remove `export MASTER_ADDR` from the script, and "
                     "gcoll sets it\n",
                     address);
}

/* The variable may be a list, whose first number is for the outermost level. */
static void threads_check(struct own_node *own)
{
    for (int i = 0; i < own->tasks->rank_count; i++) {
        const struct rank *rank = own->tasks->ranks[i];
        const char *text = task_variable(rank->task, "OMP_NUM_THREADS");
        int cpus = hwloc_bitmap_weight(own->placement.tasks[i].cpus);
        struct word rest = word_of(text ? text : ""), first;
        long threads;

        if (word_split(&rest, ',', &first) && word_to_number(first, INT_MAX, &threads) &&
            cpus > 0 && threads > cpus) {
            error_append(&own->warnings,
                         "OMP_NUM_THREADS=%ld is kept, but rank %u has only %d CPU%s, for which "
                         "its threads will compete; raise --cpus-per-task, or unset it and set "
                         "GCOLL_EXPORT=OMP_NUM_THREADS\n",
                         threads, rank->number, cpus, cpus > 1 ? "s" : "");
            return;
        }
    }
}

/* Warns if an inherited variable that gcoll keeps contradicts the step. Needs the placement. */
static void variables_check(struct own_node *own)
{
    if (!own->step->args.settings.exports)
        return;
    master_check(own);
    threads_check(own);
    /* Launchers replace these in their workers. */
    for (int i = 0; i < own->tasks->count && !own->step->args.settings.workers; i++) {
        const struct task *task = own->tasks->sorted[i];

        if (number_contradicts(own, task, "RANK", task->first_rank, -1) ||
            number_contradicts(own, task, "WORLD_SIZE", own->step->args.task.world_size, -1) ||
            number_contradicts(own, task, "LOCAL_RANK", own_local_rank(own, own->tasks->ranks[i]),
                               task->local) ||
            number_contradicts(own, task, "LOCAL_WORLD_SIZE", own->tasks->count, -1))
            return;
    }
}

static int step_cpus_find(struct own_node *own, hwloc_const_cpuset_t started, hwloc_cpuset_t cpus)
{
    const struct task_args *args = &own->step->args.task;
    struct step_cpu_facts facts = {
        .alloc_cores = args->alloc_cores[0] ? args->alloc_cores : NULL,
        .cpu_count = (int)args->cpu_count,
        .threads_per_core = (int)cpu_count_variable(own, "SLURM_THREADS_PER_CORE"),
        .allowed = own->machine.allowed,
        .started = started,
    };

    if (step_cpus_compute(&own->machine, &facts, cpus, &own->problem) < 0)
        return -1;
    cpus_check(own, hwloc_bitmap_weight(cpus));
    /* The agent began with the first task's CPUs, and should not compete with that one alone. */
    hwloc_set_cpubind(own->machine.topology, cpus, 0);
    return 0;
}

static void tasks_place(struct own_node *own)
{
    struct task_request *tasks = allocate(own->tasks->rank_count * sizeof(*tasks));
    hwloc_cpuset_t started = allocated(hwloc_bitmap_alloc()),
                   step_cpus = allocated(hwloc_bitmap_alloc());
    struct placement_request request = { step_cpus, own->step->args.settings.bind,
                                         own->tasks->rank_count, tasks };

    if (task_variable(own->tasks->sorted[0], FORWARDED_USER_BINDS))
        request.mode = BIND_NONE;
    own->binds = request.mode != BIND_NONE;
    for (int i = 0; i < own->tasks->rank_count; i++) {
        tasks[i] = request_of(own, own->tasks->ranks[i], allocated(hwloc_bitmap_alloc()));
        hwloc_bitmap_or(started, started, tasks[i].cpus);
        /* This compares the ranks that come first in their tasks. */
        own->gpus_hidden |=
            i % own->tasks->ranks_per_task == 0 && tasks[i].visible_gpus != tasks[0].visible_gpus;
    }
    if (step_cpus_find(own, started, step_cpus) == 0)
        placement_compute(&own->machine, &request, &own->placement, &own->problem);
    for (int i = 0; i < own->tasks->rank_count; i++)
        hwloc_bitmap_free((hwloc_bitmap_t)tasks[i].cpus);
    hwloc_bitmap_free(started);
    hwloc_bitmap_free(step_cpus);
    free(tasks);
}

/* A hash of the settings that all nodes must share. Ranks that chose algorithms or transports by
 * different rules, saw different meshes, or forwarded different calls of MPI, could not
 * communicate. */
static uint64_t settings_id(const struct own_node *own)
{
    const struct settings *settings = &own->step->args.settings;
    crypto_generichash_state state;
    uint64_t digest[2];

    crypto_generichash_init(&state, NULL, 0, sizeof(digest));
    crypto_generichash_update(&state, (const void *)&settings->mesh, sizeof(settings->mesh));
    crypto_generichash_update(&state, (const void *)settings->algorithm,
                              strlen(settings->algorithm));
    crypto_generichash_update(&state, (const void *)&settings->transport,
                              sizeof(settings->transport));
    crypto_generichash_update(&state, (const void *)&settings->mpi, sizeof(settings->mpi));
    if (own->tuning.count > 0)
        crypto_generichash_update(&state, (const void *)own->tuning.rules,
                                  own->tuning.count * sizeof(*own->tuning.rules));
    crypto_generichash_final(&state, (void *)digest, sizeof(digest));
    return digest[0];
}

/* Which fabric modules are installed. Loading them would cost every step a third of a second, so
 * it is left to a rank to find out whether they work. */
static uint8_t modules_find(void)
{
    return (access(GCOLL_MODULEDIR "/" VERBS_MODULE, R_OK) == 0) << FABRIC_VERBS |
           (access(GCOLL_MODULEDIR "/" OFI_MODULE, R_OK) == 0) << FABRIC_OFI;
}

static uint32_t file_limit(void)
{
    struct rlimit files = { 0 };

    getrlimit(RLIMIT_NOFILE, &files);
    return files.rlim_max < UINT32_MAX ? (uint32_t)files.rlim_max : UINT32_MAX;
}

struct nodeinfo *own_nodeinfo_build(struct own_node *own, const uint8_t *public_key)
{
    uint32_t *ranks = allocate(own->tasks->rank_count * sizeof(*ranks));
    struct nodeinfo_facts facts = { .name = own->step->args.task.node,
                                    .rank_count = own->tasks->rank_count,
                                    .ranks = ranks,
                                    .warning = own->warnings.text,
                                    .problem = own->problem.text };
    uint16_t master_port = 0, coordinator_port = 0;

    for (int i = 0; i < own->tasks->rank_count; i++)
        ranks[i] = own->tasks->ranks[i]->number;
    for (int i = 0; i < own->tasks->count && !own->problem.text[0]; i++) {
        const struct task_hello *hello = task_hello(own->tasks->sorted[i]);

        machine_add_partitions(&own->machine, hello->gpus, hello->gpu_count, &own->problem);
        if (own->step->args.settings.workers == WORKERS_PER_GPU &&
            gpus_seen(own->tasks->sorted[i]) != own->tasks->ranks_per_task)
            error_format(&own->problem, "the tasks differ in their number of GPUs, so "
                                        "--gcoll-workers=gpu does not fit; give a number");
    }
    if (!own->problem.text[0])
        tasks_place(own);
    /* The agent holds these ports until it ends, so that nothing else is given them. */
    if (!own->problem.text[0] && ranks[0] == 0 && own->step->args.settings.exports &&
        (tcp_port_reserve(own->step->args.ports, &master_port) < 0 ||
         tcp_port_reserve(own->step->args.ports, &coordinator_port) < 0))
        error_format(&own->problem, "gcoll cannot find a free port: %s",
                     cause_text(own->step, errno));
    if (!own->problem.text[0]) {
        variables_check(own);
        if (!step_is_of_one_node(&own->step->args.task))
            subnets_check(own->ports, own->step->args.task.node, &own->warnings);
        facts.machine = &own->machine;
        facts.placement = &own->placement;
        facts.ports = own->ports;
    }
    struct nodeinfo *nodeinfo = allocated(nodeinfo_build(&facts));

    memcpy(nodeinfo->public_key, public_key, KEY_BYTES);
    nodeinfo->settings_id = settings_id(own);
    nodeinfo->ranks_per_task = own->tasks->ranks_per_task;
    nodeinfo->gpus_hidden = own->gpus_hidden;
    nodeinfo->file_limit = file_limit();
    nodeinfo->modules = modules_find();
    nodeinfo->agent_port = own->agent_port;
    nodeinfo->master_port = master_port;
    nodeinfo->coordinator_port = coordinator_port;
    free(ranks);
    free(own->ports);
    return nodeinfo;
}
