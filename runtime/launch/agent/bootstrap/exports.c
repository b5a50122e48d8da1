/* Works out each task's environment variables, for gcoll, PyTorch, JAX, NCCL and others. */
#include "launch/agent/bootstrap/exports.h"

#include <arpa/inet.h>
#include <stdarg.h>
#include <stdlib.h>

#include "config/foreign_setting.h"
#include "launch/agent/bootstrap/advertise.h"
#include "launch/agent/bootstrap/own_nodeinfo.h"
#include "proto/exported.h"
#include "proto/forwarded.h"
#include "proto/nccl_net_env.h"
#include "util/bits.h"

enum {
    VALUE_BYTES = MAX_RAILS * 80
};

struct exports {
    const struct task *task;
    FILE *plan, *record;
};

struct list {
    char text[VALUE_BYTES];
};

static void list_add(struct list *list, const char *item)
{
    size_t used = strlen(list->text);

    if (*item)
        snprintf(list->text + used, sizeof(list->text) - used, "%s%s", used ? "," : "", item);
}

static void export_always(struct exports *exports, const char *name, const char *value)
{
    fprintf(exports->plan, "%s=%s%c", name, value, '\0');
    fprintf(exports->record, "%s=%s ", name, value);
}

/* A variable that is not gcoll's own is set only if the task lacks it. */
__attribute__((format(printf, 3, 4))) static void export(struct exports *exports, const char *name,
                                                         const char *format, ...)
{
    char value[VALUE_BYTES + 1];
    va_list arguments;

    if (strncmp(name, "GCOLL_", 6) != 0 && task_variable(exports->task, name))
        return;
    va_start(arguments, format);
    vsnprintf(value, sizeof(value), format, arguments);
    va_end(arguments);
    export_always(exports, name, value);
}

static const struct task_placement *placement_of(const struct task *task)
{
    return &own_node.placement.tasks[task->local];
}

enum port_field {
    PORT_NAME,
    PORT_RDMA
};

static void rails_list(struct list *list, const struct rails *rails, uint64_t set,
                       enum port_field field)
{
    for (; set; set &= set - 1) {
        const struct nodeinfo_port *port = rail_port(rails, agent.node, bits_first(set));

        list_add(list, nodeinfo_string(agent_nodeinfo(agent.node),
                                       field == PORT_NAME ? port->name : port->rdma));
    }
}

/* A fabric's own ports if there are any, else the RoCE ports among the IP rails. */
static struct list rdma_list(uint64_t ip_rails, uint64_t fabric_rails)
{
    struct list list = { "" };

    rails_list(&list, fabric_rails ? &agent.step_plan.fabric : &agent.step_plan.ip,
               fabric_rails ? fabric_rails : ip_rails, PORT_RDMA);
    return list;
}

static struct list names_list(uint64_t ip_rails)
{
    struct list list = { "" };

    rails_list(&list, &agent.step_plan.ip, ip_rails, PORT_NAME);
    return list;
}

static struct list ordinals_list(const struct task *task)
{
    struct list list = { "" };
    char number[16];

    for (uint64_t gpus = placement_of(task)->gpus; gpus; gpus &= gpus - 1) {
        snprintf(number, sizeof(number), "%d", own_gpu_ordinal(task, bits_first(gpus)));
        list_add(&list, number);
    }
    return list;
}

/* The GPUs that the command leaves visible are dealt out in turn. */
static struct list narrowed_ordinals_list(const struct task *task)
{
    struct list list = { "" };
    char number[16];

    for (int ordinal = own_main_ordinal(task); ordinal < task_hello(task)->command.gpus_left;
         ordinal += agent.task_count) {
        snprintf(number, sizeof(number), "%d", ordinal);
        list_add(&list, number);
    }
    return list;
}

static void own_export(struct exports *exports, uint64_t ip_rails, uint64_t fabric_rails)
{
    const struct task *task = exports->task;
    const struct nodeinfo *nodeinfo = agent_nodeinfo(agent.node);
    int ordinal = own_main_ordinal(task);

    export(exports, AGENT_VARIABLE, "%s", agent.agent_args.order.agent);
    export(exports, RANK_VARIABLE, "%u", task->rank);
    export(exports, "GCOLL_SIZE", "%d", agent.step_plan.node_map.rank_count);
    export(exports, "GCOLL_LOCAL_RANK", "%d", task->local);
    export(exports, "GCOLL_LOCAL_SIZE", "%d", agent.task_count);
    /* The modules' folder is inside the library's. */
    export(exports, "GCOLL_LIBDIR", "%.*s", (int)(strlen(GCOLL_MODULEDIR) - strlen("/gcoll")),
           GCOLL_MODULEDIR);
    export(exports, "GCOLL_TASK_NICS", "%s", names_list(ip_rails).text);
    export(exports, "GCOLL_TASK_RDMA", "%s", rdma_list(ip_rails, fabric_rails).text);
    export(exports, "GCOLL_TASK_GPUS", "%s",
           nodeinfo_string(nodeinfo, nodeinfo_tasks(nodeinfo)[task->local].gpus));
    if (ordinal >= 0)
        export(exports, "GCOLL_TASK_DEVICE", "%d", ordinal);
}

/* Whether NCCL's or RCCL's configuration files set `name`. A variable would override them, so
 * gcoll must not set it then. */
static bool nccl_files_set(const struct task *task, const char *name)
{
    const char *home = task_variable(task, "HOME"), *chosen = task_variable(task, "NCCL_CONF_FILE");
    const char *const files[][2] = {
        { "", "/etc/nccl.conf" }, { "", "/etc/rccl.conf" }, { home, "/.nccl.conf" },
        { home, "/.rccl.conf" },  { chosen, "" },
    };

    for (size_t i = 0; i < sizeof(files) / sizeof(files[0]); i++)
        if (foreign_setting(files[i][0], files[i][1], name).start)
            return true;
    return false;
}

/* submitit is known by the variable that it needs itself, since its helpers can be called from any
 * program. They refuse to overwrite these variables. */
static bool launcher_sets_ranks(const struct task *task)
{
    const struct command_traits *command = &task_hello(task)->command;

    return !command->names_ranks &&
           (command->launcher == LAUNCHER_OTHER ||
            (command->launcher == LAUNCHER_UNSEEN && task_variable(task, "SUBMITIT_EXECUTOR")));
}

/* Frameworks start a worker for each of a lone task's GPUs, unless they find that it has a rank. */
static bool program_starts_workers(const struct task *task)
{
    const struct task_hello *hello = task_hello(task);

    return agent.step_plan.node_map.rank_count == 1 && hello->gpu_count > 1 &&
           hello->command.gpus_left != 1 && !hello->command.names_ranks;
}

/* PET_* would also join the nodes of any torchrun that a script or another launcher runs, so they
 * are set only where the command shows torchrun, or the user has given PET_NNODES. */
static bool torchrun_spans_step(const struct task *task)
{
    const struct command_traits *command = &task_hello(task)->command;
    const char *given = task_variable(task, "PET_NNODES");
    int nodes = agent.step_plan.node_map.node_count, wanted = command->torchrun_nodes;

    if (agent.step_plan.node_map.rank_count != nodes || task_variable(task, "PET_STANDALONE"))
        return false;
    if (given && (wanted == NNODES_UNSAID || wanted == NNODES_OWN))
        wanted = command_nnodes_read(given);
    if (wanted == NNODES_UNSAID)
        return command->launcher == LAUNCHER_TORCHRUN;
    return wanted == nodes || wanted == NNODES_OF_STEP;
}

static void torchrun_export(struct exports *exports, const struct advertised *network)
{
    /* torchrun's default rendezvous takes the upper bound. With the lower one, a c10d rendezvous
     * that is the node's own goes on after a pause, where it would otherwise wait for ever. */
    export(exports, "PET_NNODES", "1:%d", agent.step_plan.node_map.node_count);
    export(exports, "PET_NODE_RANK", "%d", agent.node);
    export(exports, "PET_MASTER_ADDR", "%s", network->master);
    export(exports, "PET_MASTER_PORT", "%u", agent_nodeinfo(0)->master_port);
}

static void world_export(struct exports *exports, const struct advertised *network)
{
    const struct task *task = exports->task;
    const struct nodeinfo *master = agent_nodeinfo(0);

    if (!program_starts_workers(task)) {
        export(exports, "RANK", "%u", task->rank);
        export(exports, "WORLD_SIZE", "%d", agent.step_plan.node_map.rank_count);
        export(exports, "LOCAL_RANK", "%d", own_local_rank(task));
        export(exports, "LOCAL_WORLD_SIZE", "%d", agent.task_count);
    }
    export(exports, "MASTER_ADDR", "%s", network->master);
    export(exports, "MASTER_PORT", "%u", master->master_port);
    export(exports, "JAX_COORDINATOR_ADDRESS", "%s:%u", network->coordinator,
           master->coordinator_port);
    if (command_hides_gpus(task_hello(task)))
        export(exports, "JAX_LOCAL_DEVICE_IDS", "%s", narrowed_ordinals_list(task).text);
    else if (placement_of(task)->gpus)
        export(exports, "JAX_LOCAL_DEVICE_IDS", "%s", ordinals_list(task).text);
}

static void standard_export(struct exports *exports, const struct advertised *network)
{
    const struct task *task = exports->task;

    if (!launcher_sets_ranks(task))
        world_export(exports, network);
    if (torchrun_spans_step(task))
        torchrun_export(exports, network);
    if (network->gloo[0])
        export(exports, "GLOO_SOCKET_IFNAME", "%s", network->gloo);
    if (network->nccl[0] && !nccl_files_set(task, "NCCL_SOCKET_IFNAME"))
        export(exports, "NCCL_SOCKET_IFNAME", "=%s", network->nccl);
}

static void optional_export(struct exports *exports, const struct advertised *network,
                            uint64_t ip_rails, uint64_t fabric_rails)
{
    unsigned wanted = agent.agent_args.settings.exports;
    struct list rdma = rdma_list(ip_rails, fabric_rails);
    int cores = hwloc_get_nbobjs_inside_cpuset_by_type(
        own_node.machine.topology, placement_of(exports->task)->cpus, HWLOC_OBJ_CORE);

    if (wanted & EXPORT_NCCL_IB_HCA && rdma.text[0] &&
        !nccl_files_set(exports->task, "NCCL_IB_HCA"))
        export(exports, "NCCL_IB_HCA", "=%s", rdma.text);
    if (wanted & EXPORT_UCX_NET_DEVICES && (rdma.text[0] || network->nccl[0]))
        export(exports, "UCX_NET_DEVICES", "%s", rdma.text[0] ? rdma.text : network->nccl);
    if (wanted & EXPORT_FI_TCP_IFACE && network->gloo[0])
        export(exports, "FI_TCP_IFACE", "%s", network->gloo);
    if (wanted & EXPORT_OMP_NUM_THREADS)
        export(exports, "OMP_NUM_THREADS", "%d", cores > 1 ? cores : 1);
}

/* A step of one node has no rails, but NCCL may still be told to use its network there. */
static struct list net_rails_list(void)
{
    const struct rails *rails = &agent.step_plan.ip;
    const int tied = PORT_SHARES_SUBNET | PORT_STRICT_ARP;
    struct list list = { "" };

    if (agent.step_plan.node_map.node_count == 1)
        return (struct list){ "0/lo/127.0.0.1/0/10000" };
    for (uint64_t set = rails->allowed[agent.node]; set; set &= set - 1) {
        const struct rail *rail = &rails->rails[bits_first(set)];
        const struct nodeinfo_port *port = rail_port(rails, agent.node, bits_first(set));
        char address[INET6_ADDRSTRLEN], item[128];

        inet_ntop(rail->link_local || port->family == PORT_IPV6 ? AF_INET6 : AF_INET,
                  rail->link_local ? &port->link_local : &port->address, address, sizeof(address));
        snprintf(item, sizeof(item), "%d/%s/%s/%d/%u", bits_first(set),
                 nodeinfo_string(agent_nodeinfo(agent.node), port->name), address,
                 !rail->link_local && (port->flags & tied) == tied, port_mbps(port));
        list_add(&list, item);
    }
    return list;
}

/* gcoll's option overrides a site's NCCL network plugin. NCCL_NET makes a plugin that fails to
 * load an error, and older versions of NCCL find a plugin only through the library path. */
static void net_plugin_export(struct exports *exports)
{
    export_always(exports, NET_RAILS_VARIABLE, net_rails_list().text);
    if (agent.agent_args.ports.high)
        export(exports, NET_PORTS_VARIABLE, "%u-%u", agent.agent_args.ports.low,
               agent.agent_args.ports.high);
    export_always(exports, "NCCL_NET_PLUGIN", NET_NAME);
    export_always(exports, "NCCL_NET", NET_NAME);
    /* Not recorded as exported, because an inner step would unset the whole library path. */
    fprintf(exports->plan, LIBRARY_PATH_ADDITION "=%s%c", GCOLL_MODULEDIR, '\0');
}

void exports_write(const struct task *task, uint64_t fabric_rails, FILE *plan)
{
    uint64_t ip_rails = table_ranks(agent.step_plan.table)[task->rank].rails;
    char *record = NULL;
    size_t record_bytes;
    struct exports exports = { task, plan, open_memstream(&record, &record_bytes) };

    if (!exports.record)
        exit(EXIT_FAILURE);
    for (const char *entry = NULL; (entry = task_variable_next(task, entry));)
        if (!strncmp(entry, FORWARDED_PREFIX, strlen(FORWARDED_PREFIX)))
            fprintf(plan, "%.*s%c", (int)strcspn(entry, "="), entry, '\0');
    own_export(&exports, ip_rails, fabric_rails);
    /* A second client of a rank cannot use PMIx's shared-memory store. */
    if (agent.agent_args.exchange == EXCHANGE_PMIX)
        export(&exports, "PMIX_MCA_gds", "hash");
    if (agent.agent_args.settings.exports) {
        struct advertised network = advertised_for(task);

        standard_export(&exports, &network);
        optional_export(&exports, &network, ip_rails, fabric_rails);
    }
    if (agent.agent_args.settings.nccl_net)
        net_plugin_export(&exports);
    fclose(exports.record);
    fprintf(plan, EXPORTED_VARIABLE "=%s%c", record, '\0');
    free(record);
}
