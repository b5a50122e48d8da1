/* Discovers this node's hardware, places its tasks, and builds its node info. */
#include "launch/agent/bootstrap/own_nodeinfo.h"

#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "config/tuning_file.h"
#include "launch/agent/bootstrap/advice.h"
#include "launch/agent/overlay/keys.h"
#include "plan/nodeinfo_build.h"
#include "proto/forwarded.h"
#include "topo/step_cpus.h"
#include "util/bits.h"
#include "util/tcp_port.h"

struct own_node own_node = { .listener = -1 };

static struct port_list *ports;
static struct error problem, warnings;
static bool gpus_hidden;
static uint16_t agent_port;

static bool has_peers(void)
{
    return agent.agent_args.order.world_size > agent.agent_args.order.local_count;
}

void own_node_discover(void)
{
    const struct settings *settings = &agent.agent_args.settings;
    struct rail_filter filter;

    ports = allocate(sizeof(*ports));
    if (tuning_load(settings->tuning, &agent.tuning, &problem) < 0 ||
        machine_discover(&own_node.machine, &problem) < 0 || ports_discover(ports, &problem) < 0 ||
        rail_filter_parse(settings->rails, &filter, &problem) < 0)
        return;
    ports_filter(ports, &filter);
    if (has_peers() && (own_node.listener = tcp_port_listen(&agent_port)) < 0)
        error_format(&problem, "gcoll cannot listen for other nodes: %s", cause_text(errno));
}

int own_gpu_ordinal(const struct task *task, int gpu)
{
    const struct task_hello *hello = task_hello(task);

    for (int ordinal = 0; ordinal < hello->gpu_count && gpu >= 0; ordinal++)
        if (machine_find_visible(&own_node.machine, &hello->gpus[ordinal]) == gpu)
            return ordinal;
    return -1;
}

int own_main_ordinal(const struct task *task)
{
    const struct task_placement *placed = &own_node.placement.tasks[task->local];
    const struct task_hello *hello = task_hello(task);

    if (hello->gpu_count == 0)
        return -1;
    if (command_hides_gpus(hello))
        return task->local % hello->command.gpus_left;
    /* No GPU is placed where the parent GPU of a MIG instance cannot be identified. */
    if (!placed->gpus)
        return task->local % hello->gpu_count;
    int first = machine_find_visible(&own_node.machine, &hello->gpus[0]);

    /* Programs leave a node's chores to the task with LOCAL_RANK 0, so one task must get ordinal
     * 0, however far away that GPU is. */
    return first >= 0 && placed->gpus & bit(first) ? 0 : own_gpu_ordinal(task, placed->main_gpu);
}

int own_local_rank(const struct task *task)
{
    int ordinal = own_main_ordinal(task);

    return ordinal >= 0 ? ordinal : task->local;
}

static struct task_request request_of(const struct task *task, hwloc_cpuset_t cpus)
{
    const struct task_hello *hello = task_hello(task);
    struct task_request request = { .cpus = cpus };

    hwloc_bitmap_from_ulongs(cpus, sizeof(hello->cpus) / sizeof(hello->cpus[0]), hello->cpus);
    for (int ordinal = 0; ordinal < hello->gpu_count; ordinal++) {
        int gpu = machine_find_visible(&own_node.machine, &hello->gpus[ordinal]);

        request.visible_gpus |= gpu >= 0 ? bit(gpu) : 0;
    }
    return request;
}

long own_number_variable(const char *name)
{
    const char *text = task_variable(agent.by_rank[0], name);
    long number;

    return text && word_to_number(word_of(text), MAX_CPUS, &number) ? number : 0;
}

static int step_cpus_find(hwloc_const_cpuset_t started, hwloc_cpuset_t cpus)
{
    const struct task_order *order = &agent.agent_args.order;
    struct step_cpu_facts facts = {
        .alloc_cores = order->alloc_cores[0] ? order->alloc_cores : NULL,
        .cpu_count = (int)order->cpu_count,
        .threads_per_core = (int)own_number_variable("SLURM_THREADS_PER_CORE"),
        .allowed = own_node.machine.allowed,
        .started = started,
    };

    if (step_cpus_compute(&own_node.machine, &facts, cpus, &problem) < 0)
        return -1;
    advise_on_cpus(hwloc_bitmap_weight(cpus), &warnings);
    /* The agent began with the first task's CPUs, and should not compete with that one alone. */
    hwloc_set_cpubind(own_node.machine.topology, cpus, 0);
    return 0;
}

static hwloc_bitmap_t bitmap_new(void)
{
    hwloc_bitmap_t bitmap = hwloc_bitmap_alloc();

    if (!bitmap)
        exit(EXIT_FAILURE);
    return bitmap;
}

static void partitions_add(void)
{
    for (int i = 0; i < agent.task_count && !problem.text[0]; i++) {
        const struct task_hello *hello = task_hello(agent.by_rank[i]);

        machine_add_partitions(&own_node.machine, hello->gpus, hello->gpu_count, &problem);
    }
}

static void tasks_place(void)
{
    struct task_request *tasks = allocate(agent.task_count * sizeof(*tasks));
    hwloc_cpuset_t started = bitmap_new(), step_cpus = bitmap_new();
    struct placement_request request = { step_cpus, agent.agent_args.settings.bind,
                                         agent.task_count, tasks };

    if (task_variable(agent.by_rank[0], FORWARDED_USER_BINDS))
        request.mode = BIND_NONE;
    own_node.binds = request.mode != BIND_NONE;
    for (int i = 0; i < agent.task_count; i++) {
        tasks[i] = request_of(agent.by_rank[i], bitmap_new());
        hwloc_bitmap_or(started, started, tasks[i].cpus);
        gpus_hidden |= tasks[i].visible_gpus != tasks[0].visible_gpus;
    }
    if (step_cpus_find(started, step_cpus) == 0)
        placement_compute(&own_node.machine, &request, &own_node.placement, &problem);
    for (int i = 0; i < agent.task_count; i++)
        hwloc_bitmap_free((hwloc_bitmap_t)tasks[i].cpus);
    hwloc_bitmap_free(started);
    hwloc_bitmap_free(step_cpus);
    free(tasks);
}

/* A hash of the settings that all nodes must share. Ranks that chose algorithms or transports by
 * different rules, or saw different meshes, could not communicate. */
static uint64_t settings_id(void)
{
    const struct settings *settings = &agent.agent_args.settings;
    crypto_generichash_state state;
    uint64_t digest[2];

    crypto_generichash_init(&state, NULL, 0, sizeof(digest));
    crypto_generichash_update(&state, (const void *)&settings->mesh, sizeof(settings->mesh));
    crypto_generichash_update(&state, (const void *)settings->algorithm,
                              strlen(settings->algorithm));
    crypto_generichash_update(&state, (const void *)&settings->transport,
                              sizeof(settings->transport));
    if (agent.tuning.count > 0)
        crypto_generichash_update(&state, (const void *)agent.tuning.rules,
                                  agent.tuning.count * sizeof(*agent.tuning.rules));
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

struct nodeinfo *own_nodeinfo_build(void)
{
    uint32_t *ranks = allocate(agent.task_count * sizeof(*ranks));
    struct nodeinfo_facts facts = { .name = agent.agent_args.order.node,
                                    .task_count = agent.task_count,
                                    .ranks = ranks,
                                    .warning = warnings.text,
                                    .problem = problem.text };
    uint16_t master_port = 0, coordinator_port = 0;

    for (int i = 0; i < agent.task_count; i++)
        ranks[i] = agent.by_rank[i]->rank;
    partitions_add();
    if (!problem.text[0])
        tasks_place();
    /* The agent holds these ports until it ends, so that nothing else is given them. */
    if (!problem.text[0] && ranks[0] == 0 && agent.agent_args.settings.exports &&
        (tcp_port_reserve(&master_port) < 0 || tcp_port_reserve(&coordinator_port) < 0))
        error_format(&problem, "gcoll cannot find a free port: %s", cause_text(errno));
    if (!problem.text[0]) {
        advise_on_variables(&warnings);
        facts.machine = &own_node.machine;
        facts.placement = &own_node.placement;
        facts.ports = ports;
    }
    struct nodeinfo *nodeinfo = nodeinfo_build(&facts);

    if (nodeinfo) {
        memcpy(nodeinfo->public_key, keys_own_public(), KEY_BYTES);
        nodeinfo->settings_id = settings_id();
        nodeinfo->gpus_hidden = gpus_hidden;
        nodeinfo->modules = modules_find();
        nodeinfo->agent_port = agent_port;
        nodeinfo->master_port = master_port;
        nodeinfo->coordinator_port = coordinator_port;
    }
    free(ranks);
    free(ports);
    return nodeinfo;
}
