/* Builds each task's plan and sends it: the task's binding, and its variables for gcoll, PyTorch,
 * JAX, NCCL and others. Rank 0 also gets the report or the warnings to print.
 *
 * Those libraries bind no source address, take an interface's first address and listen on any port.
 * So gcoll names to them only what the probes have shown to work in that way. */
#include "launch/agent/bootstrap/task_plan.h"

#include <argz.h>
#include <arpa/inet.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "config/foreign_setting.h"
#include "launch/agent/bootstrap/interface_lists.h"
#include "launch/agent/client.h"
#include "launch/agent/overlay/route.h"
#include "proto/exported.h"
#include "proto/forwarded.h"
#include "proto/mpi_env.h"
#include "proto/nccl_net_env.h"
#include "proto/provider.h"
#include "proto/worker.h"
#include "util/bits.h"

/* slurmstepd sets the soft limit to this, after the plugin's hook. */
#define MEMLOCK_VARIABLE "SLURM_RLIMIT_MEMLOCK"

enum {
    MAX_SERVICE_LEVEL = 15
};

struct list {
    char text[MAX_RAILS * 96]; /* items, with commas between */
};

struct exports {
    const struct step *step;
    const struct own_node *own;
    struct user_files *files;
    char master[NODE_NAME_BYTES];           /* rank 0's node */
    uint64_t fabric_rails[MAX_LOCAL_TASKS]; /* by local rank */
    struct list gloo, nccl; /* interfaces; an empty list leaves the choice to the library */
    struct error warnings;  /* about the variables of the task that was planned last */

    /* While one task's variables are written. */
    const struct task *task;
    FILE *plan, *record;
    const struct rank *rank; /* the task's first, or the worker whose record is written */
    FILE *worker;            /* that record */
};

static void list_add(struct list *list, const char *item)
{
    size_t used = strlen(list->text);

    if (*item)
        snprintf(list->text + used, sizeof(list->text) - used, "%s%s", used ? "," : "", item);
}

static void export_always(struct exports *exports, const char *name, const char *value)
{
    if (exports->worker) {
        fprintf(exports->worker, "%s=%s;", name, value);
        return;
    }
    fprintf(exports->plan, "%s=%s%c", name, value, '\0');
    fprintf(exports->record, "%s=%s ", name, value);
}

/* A variable that is not gcoll's own is set only if the task lacks it. */
__attribute__((format(printf, 3, 4))) static void export(struct exports *exports, const char *name,
                                                         const char *format, ...)
{
    char value[sizeof(struct list) + 1];
    va_list arguments;

    if (strncmp(name, "GCOLL_", 6) != 0 && task_variable(exports->task, name))
        return;
    va_start(arguments, format);
    vsnprintf(value, sizeof(value), format, arguments);
    va_end(arguments);
    export_always(exports, name, value);
}

static const struct task_placement *placement_of(const struct exports *exports)
{
    return &exports->own->placement.tasks[exports->rank->local];
}

static struct list interfaces_list(const struct step *step, uint64_t ip_rails)
{
    struct list list = { "" };

    for (; ip_rails; ip_rails &= ip_rails - 1)
        list_add(&list, step_interface(step, bits_first(ip_rails)));
    return list;
}

static struct list rdma_list(const struct step *step, uint64_t fabric_rails)
{
    const struct rails *rails = step->plan.transport.rdma_rails;
    struct list list = { "" };

    for (uint64_t set = fabric_rails; set; set &= set - 1)
        list_add(&list, nodeinfo_string(step_nodeinfo(step, step->node),
                                        rail_port(rails, step->node, bits_first(set))->rdma));
    return list;
}

static void list_add_number(struct list *list, int number)
{
    char text[16];

    snprintf(text, sizeof(text), "%d", number);
    list_add(list, text);
}

/* The task's GPUs. If the command hides some, those that it leaves are dealt out in turn. */
static struct list ordinals_list(const struct exports *exports)
{
    const struct task *task = exports->task;
    struct list list = { "" };

    if (command_hides_gpus(task_hello(task)))
        for (int ordinal = own_main_ordinal(exports->own, exports->rank);
             ordinal < task_hello(task)->command.gpus_left; ordinal += exports->own->tasks->count)
            list_add_number(&list, ordinal);
    else
        for (uint64_t gpus = placement_of(exports)->gpus; gpus; gpus &= gpus - 1)
            list_add_number(&list, own_gpu_ordinal(exports->own, task, bits_first(gpus)));
    return list;
}

/* Decides what is the same for all tasks. */
static void exports_init(struct exports *exports, struct own_node *own)
{
    const struct step *step = own->step;

    /* A step of one node may be part of a larger job that the program joins by itself. */
    *exports = (struct exports){ step, own, &own->files, .master = "127.0.0.1" };
    transport_share_rdma(&step->plan.transport, step->node, exports->fabric_rails);
    if (step->plan.node_map.node_count == 1 || !step->args.settings.exports)
        return;
    uint64_t named = rails_for_names(&step->plan.ip), proved = rails_for_address(&step->plan.ip);
    /* Rank 0's address on a rail that the probes have proved. Without such a rail, the address that
     * Slurm uses, or else the node's name. */
    const struct nodeinfo_port *port = proved ? rail_port(&step->plan.ip, 0, bits_first(proved))
                                              : nodeinfo_primary_port(step_nodeinfo(step, 0));

    if (port)
        port_address_text(port, port->address, exports->master);
    else
        text_copy(exports->master, sizeof(exports->master), step_nodeinfo(step, 0)->name);
    /* Each further name would give every Gloo group a full mesh and two threads more. */
    exports->gloo = interfaces_list(step, named & -named);
    exports->nccl = interfaces_list(step, named);
}

static void step_export(struct exports *exports)
{
    export(exports, AGENT_VARIABLE, "%s", exports->step->args.task.agent);
    export(exports, "GCOLL_SIZE", "%d", exports->step->plan.node_map.rank_count);
    export(exports, "GCOLL_LOCAL_SIZE", "%d", exports->own->tasks->rank_count);
    /* The modules' folder is inside the library's. */
    export(exports, "GCOLL_LIBDIR", "%.*s", (int)(strlen(GCOLL_MODULEDIR) - strlen("/gcoll")),
           GCOLL_MODULEDIR);
}

static void own_export(struct exports *exports, uint64_t ip_rails, uint64_t fabric_rails)
{
    const struct rank *rank = exports->rank;
    const struct nodeinfo *nodeinfo = step_nodeinfo(exports->step, exports->step->node);
    int ordinal = own_main_ordinal(exports->own, rank);

    export(exports, RANK_VARIABLE, "%u", rank->number);
    export(exports, "GCOLL_LOCAL_RANK", "%d", rank->local);
    export(exports, "GCOLL_TASK_NICS", "%s", interfaces_list(exports->step, ip_rails).text);
    export(exports, "GCOLL_TASK_RDMA", "%s", rdma_list(exports->step, fabric_rails).text);
    export(exports, "GCOLL_TASK_GPUS", "%s",
           nodeinfo_string(nodeinfo, nodeinfo_ranks(nodeinfo)[rank->local].gpus));
    if (ordinal >= 0)
        export(exports, "GCOLL_TASK_DEVICE", "%d", ordinal);
}

/* Whether NCCL's or RCCL's configuration files set `name`. A variable would override them, so
 * gcoll must not set it then. */
static bool nccl_files_set(const struct exports *exports, const char *name)
{
    const struct task *task = exports->task;
    const char *home = task_variable(task, "HOME"), *chosen = task_variable(task, "NCCL_CONF_FILE");
    const char *const files[][2] = {
        { "", "/etc/nccl.conf" }, { "", "/etc/rccl.conf" }, { home, "/.nccl.conf" },
        { home, "/.rccl.conf" },  { chosen, "" },
    };

    for (size_t i = 0; i < sizeof(files) / sizeof(files[0]); i++)
        if (user_file_sets(exports->files, files[i][0], files[i][1], name))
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
static bool program_starts_workers(const struct exports *exports)
{
    const struct task_hello *hello = task_hello(exports->task);

    return exports->step->plan.node_map.rank_count == 1 && hello->gpu_count > 1 &&
           hello->command.gpus_left != 1 && !hello->command.names_ranks;
}

/* PET_* would also join the nodes of any torchrun that a script or another launcher runs, so they
 * are set only where the command shows torchrun, or the user has given PET_NNODES or workers. */
static bool torchrun_spans_step(const struct exports *exports)
{
    const struct task *task = exports->task;
    const struct command_traits *command = &task_hello(task)->command;
    const char *given = task_variable(task, "PET_NNODES");
    int nodes = exports->step->plan.node_map.node_count, wanted = command->torchrun_nodes;

    if (exports->step->args.task.world_size != (uint32_t)nodes ||
        task_variable(task, "PET_STANDALONE"))
        return false;
    if (given && (wanted == NNODES_UNSAID || wanted == NNODES_OWN))
        wanted = command_nnodes_read(given);
    if (wanted == NNODES_UNSAID)
        return command->launcher == LAUNCHER_TORCHRUN ||
               (command->launcher == LAUNCHER_UNSEEN && exports->step->args.settings.workers);
    return wanted == nodes || wanted == NNODES_OF_STEP;
}

static void torchrun_export(struct exports *exports)
{
    /* torchrun's default rendezvous takes the upper bound. With the lower one, a c10d rendezvous
     * that is the node's own goes on after a pause, where it would otherwise wait for ever. */
    export(exports, "PET_NNODES", "1:%d", exports->step->plan.node_map.node_count);
    export(exports, "PET_NODE_RANK", "%d", exports->step->node);
    export(exports, "PET_MASTER_ADDR", "%s", exports->master);
    export(exports, "PET_MASTER_PORT", "%u", step_nodeinfo(exports->step, 0)->master_port);
    if (exports->step->args.settings.workers)
        export(exports, "PET_NPROC_PER_NODE", "%d", exports->own->tasks->ranks_per_task);
}

/* JAX dials by gRPC, which reads the first of each group of variables that is set. */
static bool proxy_catches(const struct task *task, const char *address)
{
    const char *proxy = task_variable(task, "grpc_proxy");
    const char *exempt = task_variable(task, "no_grpc_proxy");

    proxy = proxy ? proxy : task_variable(task, "https_proxy");
    proxy = proxy ? proxy : task_variable(task, "http_proxy");
    exempt = exempt ? exempt : task_variable(task, "no_proxy");
    return proxy && *proxy && !(exempt && no_proxy_holds(exempt, address));
}

static void world_export(struct exports *exports)
{
    const struct task *task = exports->task;
    const struct nodeinfo *master = step_nodeinfo(exports->step, 0);
    /* The node's name is what JAX takes by itself, so the site's proxy is set up for that. */
    const char *host = proxy_catches(task, exports->master) ? master->name : exports->master;
    struct list ordinals = ordinals_list(exports);
    bool has_workers = exports->step->args.settings.workers;

    /* A command may number its launchers by these two. */
    if (has_workers ? task_hello(task)->command.names_ranks : !program_starts_workers(exports)) {
        export(exports, "RANK", "%u", task_hello(task)->rank);
        export(exports, "WORLD_SIZE", "%u", exports->step->args.task.world_size);
    }
    if (!has_workers && !program_starts_workers(exports)) {
        export(exports, "LOCAL_RANK", "%d", own_local_rank(exports->own, exports->rank));
        export(exports, "LOCAL_WORLD_SIZE", "%d", exports->own->tasks->count);
    }
    export(exports, "MASTER_ADDR", "%s", exports->master);
    export(exports, "MASTER_PORT", "%u", master->master_port);
    export(exports, "JAX_COORDINATOR_ADDRESS", strchr(host, ':') ? "[%s]:%u" : "%s:%u", host,
           master->coordinator_port);
    if (ordinals.text[0] && !has_workers)
        export(exports, "JAX_LOCAL_DEVICE_IDS", "%s", ordinals.text);
}

/* A list that names nothing on any node, as in a script from another site, could only make its
 * library fail. So that one value of the user's is not kept. */
static void interfaces_export(struct exports *exports, enum interface_reader reader,
                              const char *name, const char *interfaces)
{
    const struct step *step = exports->step;
    const char *given = task_variable(exports->task, name);
    struct interface_verdict verdict =
        interface_list_judge(reader, given ? given : "", &step->plan.node_map);
    char value[sizeof(struct list) + 1];

    snprintf(value, sizeof(value), "%s%s", reader == READER_NCCL ? "=" : "", interfaces);
    if (verdict.is_unknown)
        fprintf(exports->plan, "%s%c", name, '\0');
    if ((!given || verdict.is_unknown) && *interfaces &&
        !(reader == READER_NCCL && nccl_files_set(exports, name)))
        export_always(exports, name, value);
    if (verdict.is_unknown)
        error_append(&exports->warnings,
                     "%s=%.100s names no interface of any node, so gcoll does not keep it; remove "
                     "`export %s` from the script\n",
                     name, given, name);
    else if (verdict.failing_node >= 0)
        error_append(&exports->warnings,
                     "%s=%.100s was set before the step began and is kept, but %s lacks such an "
                     "interface; remove `export %s` from the script, and gcoll sets it\n",
                     name, given, step_nodeinfo(step, verdict.failing_node)->name, name);
}

/* For `gcoll status --stacks`. Last, so that a sitecustomize of the user's is found first. */
static void python_path_export(struct exports *exports)
{
    if (task_variable(exports->task, "PYTHONPATH"))
        fprintf(exports->plan, PYTHON_PATH_ADDITION "=" GCOLL_MODULEDIR "/python%c", '\0');
    else
        export_always(exports, "PYTHONPATH", GCOLL_MODULEDIR "/python");
}

static void standard_export(struct exports *exports)
{
    const struct task *task = exports->task;

    if (!launcher_sets_ranks(task))
        world_export(exports);
    if (torchrun_spans_step(exports))
        torchrun_export(exports);
    if (!task_hello(task)->command.minds_python_path)
        python_path_export(exports);
    exports->warnings = (struct error){ "" };
    interfaces_export(exports, READER_GLOO, "GLOO_SOCKET_IFNAME", exports->gloo.text);
    interfaces_export(exports, READER_NCCL, "NCCL_SOCKET_IFNAME", exports->nccl.text);
}

static void provider_export(struct exports *exports)
{
    struct provider provider = provider_find(exports->step->plan.transport.provider);

    for (int i = 0; i < PROVIDER_CONFLICTS; i++)
        if (provider.conflicts[i] &&
            provider_conflict_holds(provider.conflicts[i],
                                    task_variable(exports->task, provider.conflicts[i])))
            return;
    if (provider.variable)
        export(exports, provider.variable, "%s", provider.value);
}

static void optional_export(struct exports *exports, uint64_t fabric_rails)
{
    unsigned wanted = exports->step->args.settings.exports;
    struct list rdma = rdma_list(exports->step, fabric_rails);
    int cores = hwloc_get_nbobjs_inside_cpuset_by_type(exports->own->machine.topology,
                                                       placement_of(exports)->cpus, HWLOC_OBJ_CORE);

    if (wanted & EXPORT_NCCL_IB_HCA && rdma.text[0] && !nccl_files_set(exports, "NCCL_IB_HCA"))
        export(exports, "NCCL_IB_HCA", "=%s", rdma.text);
    if (wanted & EXPORT_UCX_NET_DEVICES && (rdma.text[0] || exports->nccl.text[0]))
        export(exports, "UCX_NET_DEVICES", "%s", rdma.text[0] ? rdma.text : exports->nccl.text);
    if (wanted & EXPORT_FI_TCP_IFACE && exports->gloo.text[0])
        export(exports, "FI_TCP_IFACE", "%s", exports->gloo.text);
    if (wanted & EXPORT_OMP_NUM_THREADS)
        export(exports, "OMP_NUM_THREADS", "%d", cores > 1 ? cores : 1);
}

/* A step of one node has no rails, but NCCL may still be told to use its network there. */
static struct list net_rails_list(const struct step *step)
{
    const struct rails *rails = &step->plan.ip;
    uint32_t timeout_ms = step->args.settings.peer_timeout_ms;
    struct list list = { "" };

    if (step->plan.node_map.node_count == 1) {
        snprintf(list.text, sizeof(list.text), "0/lo/127.0.0.1/0/10000/%u", timeout_ms);
        return list;
    }
    for (uint64_t set = rails->allowed[step->node]; set; set &= set - 1) {
        int rail = bits_first(set);
        bool link_local = rails->rails[rail].link_local;
        const struct nodeinfo_port *port = rail_port(rails, step->node, rail);
        char address[INET6_ADDRSTRLEN], item[128];

        inet_ntop(link_local || port->family == PORT_IPV6 ? AF_INET6 : AF_INET,
                  link_local ? &port->link_local : &port->address, address, sizeof(address));
        snprintf(item, sizeof(item), "%d/%s/%s/%d/%u/%u", rail, step_interface(step, rail), address,
                 route_tie(step, rail) != NULL, port_mbps(port), timeout_ms);
        list_add(&list, item);
    }
    return list;
}

/* gcoll's option overrides a site's NCCL network plugin. NCCL_NET makes a plugin that fails to
 * load an error, and older versions of NCCL find a plugin only through the library path. */
static void net_plugin_export(struct exports *exports)
{
    export_always(exports, NET_RAILS_VARIABLE, net_rails_list(exports->step).text);
    if (exports->step->args.ports.required.high)
        export(exports, NET_PORTS_VARIABLE, "%u-%u", exports->step->args.ports.required.low,
               exports->step->args.ports.required.high);
    export_always(exports, "NCCL_NET_PLUGIN", NET_NAME);
    export_always(exports, "NCCL_NET", NET_NAME);
    /* NCCL 2.28 and 2.29 unload a plugin with the last communicator, and cannot load it again. */
    export(exports, "NCCL_NET_PLUGIN_REF_COUNT", "1");
    /* Not recorded as exported, because an inner step would unset the whole library path. */
    fprintf(exports->plan, LIBRARY_PATH_ADDITION "=%s%c", GCOLL_MODULEDIR, '\0');
}

/* Only the selection is recorded as exported. Without it, the library stays idle in an inner step.
 */
static void mpi_export(struct exports *exports)
{
    const struct settings *settings = &exports->step->args.settings;

    export(exports, MPI_SELECTION_VARIABLE, "%u", settings->mpi);
    fprintf(exports->plan, PRELOAD_ADDITION "=" GCOLL_MODULEDIR "/" MPI_LIBRARY_FILE "%c", '\0');
}

static void rank_export(struct exports *exports)
{
    uint64_t ip_rails = table_ranks(exports->step->plan.table)[exports->rank->number].rails;

    own_export(exports, ip_rails, exports->fabric_rails[exports->rank->local]);
    optional_export(exports, exports->fabric_rails[exports->rank->local]);
}

static bool memory_is_preferred(const struct exports *exports, hwloc_const_nodeset_t numa)
{
    hwloc_const_nodeset_t all = hwloc_topology_get_allowed_nodeset(exports->own->machine.topology);

    return exports->own->binds && !task_hello(exports->task)->has_memory_policy &&
           !hwloc_bitmap_iszero(numa) && !hwloc_bitmap_isincluded(all, numa);
}

static void worker_export(struct exports *exports, int index)
{
    const struct nodeinfo *nodeinfo = step_nodeinfo(exports->step, exports->step->node);
    const struct nodeinfo_rank *placed = &nodeinfo_ranks(nodeinfo)[exports->rank->local];
    struct bytes record;
    char name[32];

    exports->worker = allocated(bytes_open(&record));
    rank_export(exports);
    if (exports->own->binds)
        export_always(exports, WORKER_CPUS_VARIABLE, nodeinfo_string(nodeinfo, placed->cpus));
    if (memory_is_preferred(exports, placement_of(exports)->numa))
        export_always(exports, WORKER_NUMA_VARIABLE, nodeinfo_string(nodeinfo, placed->numa));
    fclose(exports->worker);
    exports->worker = NULL;
    snprintf(name, sizeof(name), WORKER_RECORD_FORMAT, index);
    export_always(exports, name, record.data);
    free(record.data);
}

static void workers_export(struct exports *exports)
{
    const struct tasks *tasks = exports->own->tasks;
    const struct rank *first = exports->rank;

    /* Inherited values would pass for those of a worker. */
    fprintf(exports->plan, "LOCAL_RANK%cLOCAL_WORLD_SIZE%cGCOLL_TASK_DEVICE%c", '\0', '\0', '\0');
    export(exports, WORKERS_VARIABLE, "%d", tasks->ranks_per_task);
    for (int i = 0; i < tasks->ranks_per_task; i++) {
        exports->rank = tasks->ranks[first->local + i];
        worker_export(exports, i);
    }
    exports->rank = first;
}

/* NCCL and MPI fail or crawl beside RDMA under a low soft limit on locked memory, which Slurm
 * copies from the shell that submitted the job. A "U" says that the user asked for that, by
 * --propagate. */
static bool memlock_is_raised(const struct exports *exports)
{
    const struct nodeinfo *nodeinfo = step_nodeinfo(exports->step, exports->step->node);
    const char *propagated = task_variable(exports->task, MEMLOCK_VARIABLE);

    if (exports->step->args.task.unasked || (propagated && *propagated == 'U'))
        return false;
    for (int i = 0; i < nodeinfo->port_count; i++)
        if (*nodeinfo_string(nodeinfo, nodeinfo_ports(nodeinfo)[i].rdma) ||
            nodeinfo_ports(nodeinfo)[i].kind == PORT_SLINGSHOT)
            return true;
    return false;
}

static void variables_write(struct exports *exports)
{
    const struct task *task = exports->task;
    const struct agent_args *args = &exports->step->args;
    size_t bytes = task->hello.size - sizeof(struct task_hello);

    for (char *entry = NULL;
         (entry = argz_next((const char *)(task_hello(task) + 1), bytes, entry));)
        if (!strncmp(entry, FORWARDED_PREFIX, strlen(FORWARDED_PREFIX)))
            fprintf(exports->plan, "%.*s%c", (int)strcspn(entry, "="), entry, '\0');
    if (memlock_is_raised(exports))
        fprintf(exports->plan, MEMLOCK_VARIABLE "%c", '\0');
    step_export(exports);
    (args->settings.workers ? workers_export : rank_export)(exports);
    /* A second client of a rank cannot use PMIx's shared-memory store. */
    if (args->exchange == EXCHANGE_PMIX)
        export(exports, "PMIX_MCA_gds", "hash");
    if (!args->task.unasked)
        provider_export(exports);
    if (args->settings.exports)
        standard_export(exports);
    if (args->settings.nccl_net)
        net_plugin_export(exports);
    if (args->settings.mpi)
        mpi_export(exports);
}

/* A task has what all its ranks have. */
static void binding_write(const struct exports *exports)
{
    hwloc_bitmap_t cpus = allocated(hwloc_bitmap_alloc()), numa = allocated(hwloc_bitmap_alloc());
    struct task_plan plan = { 0 };
    struct binding *binding = &plan.binding;

    for (int i = 0; i < exports->own->tasks->ranks_per_task; i++) {
        hwloc_bitmap_or(cpus, cpus, placement_of(exports)[i].cpus);
        hwloc_bitmap_or(numa, numa, placement_of(exports)[i].numa);
    }
    plan.bind_cpus = exports->own->binds && !hwloc_bitmap_iszero(cpus);
    plan.prefer_memory = memory_is_preferred(exports, numa);
    plan.locks_memory = memlock_is_raised(exports);
    hwloc_bitmap_to_ulongs(cpus, sizeof(binding->cpus) / sizeof(long), binding->cpus);
    hwloc_bitmap_to_ulongs(numa, sizeof(binding->numa) / sizeof(long), binding->numa);
    fwrite(&plan, sizeof(plan), 1, exports->plan);
    hwloc_bitmap_free(cpus);
    hwloc_bitmap_free(numa);
}

/* Returns a descriptor, or -1 with errno. */
static int plan_seal(struct exports *exports)
{
    struct bytes plan, record;

    exports->plan = allocated(bytes_open(&plan));
    exports->record = allocated(bytes_open(&record));
    binding_write(exports);
    variables_write(exports);
    fclose(exports->record);
    fprintf(exports->plan, EXPORTED_VARIABLE "=%s%c", (const char *)record.data, '\0');
    free(record.data);
    return bytes_seal("gcoll-plan", exports->plan, &plan);
}

/* What rank 0 prints on standard error: the report, or else the warnings. */
static int output_seal(const struct exports *exports, const struct phase_time *phases,
                       int phase_count)
{
    const struct step *step = exports->step;
    const struct settings *settings = &step->args.settings;
    json_t *report =
        settings->report ? report_build(&step->plan, settings, phases, phase_count) : NULL;
    struct error warnings;
    struct bytes output;
    FILE *stream = allocated(bytes_open(&output));

    struct word more = word_of(exports->warnings.text), each;

    while (report && word_split(&more, '\n', &each) && each.length > 0)
        json_array_append_new(json_object_get(report, "warnings"),
                              json_stringn(each.start, each.length));
    if (settings->report == REPORT_JSON) {
        json_dumpf(report, stream, JSON_REAL_PRECISION(6));
        fputc('\n', stream);
    } else if (settings->report == REPORT_TABLE) {
        report_print_table(report, stream);
    } else {
        step_plan_warnings(&step->plan, settings, &warnings);
        error_append(&warnings, "%s", exports->warnings.text);
        for (char *rest = warnings.text, *line; (line = strsep(&rest, "\n"));)
            if (*line)
                fprintf(stream, "gcoll: warning: %s\n", line);
    }
    json_decref(report);
    return bytes_seal("gcoll-output", stream, &output);
}

/* The task's socket is empty, so this cannot block. A task that has gone is no failure here. */
static int plan_send(struct task *task, int plan_fd, int output_fd)
{
    int fds[] = { plan_fd, output_fd };
    int result = plan_fd < 0 || (task->first_rank == 0 && output_fd < 0) ? -1 : 0;

    if (result == 0 && task->gcoll_task &&
        message_send(task->gcoll_task->watch.fd, &(struct message){ .kind = MESSAGE_TASK_PLAN },
                     fds, task->first_rank == 0 ? 2 : 1) < 0 &&
        errno != EPIPE)
        result = -1;
    for (int i = 0; i < 2; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    sealed_unmap(&task->hello);
    return result;
}

/* A site that has a lossless class has told NCCL of it. */
static int fabric_number(const struct task *task, int value, const char *nccl_name, long greatest)
{
    const char *variable = task_variable(task, nccl_name);
    struct word text =
        variable ? word_of(variable) : foreign_setting("/etc", "/nccl.conf", nccl_name);
    char *end;

    if (value != SETTING_AUTO || !text.start)
        return value == SETTING_AUTO ? 0 : value;
    long number = strtol(text.start, &end, 0); /* as NCCL reads it */

    return end == text.start + text.length && number >= 0 && number <= greatest ? (int)number : 0;
}

static void verbs_settings_fill(struct table_fabric *fabric, const struct settings *settings,
                                const struct task *task)
{
    fabric->traffic_class = fabric_number(task, settings->traffic_class, "NCCL_IB_TC", UINT8_MAX);
    fabric->service_level =
        fabric_number(task, settings->service_level, "NCCL_IB_SL", MAX_SERVICE_LEVEL);
    fabric->partition_key = settings->partition_key == SETTING_AUTO ? 0 : settings->partition_key;
}

int tasks_start(struct step *step, struct own_node *own, const struct phase_time *phases,
                int phase_count, struct error *error)
{
    const struct step_table *table = step->plan.table;
    struct exports exports;

    transport_plan_ports(&step->plan.transport, step->node, step->plan.table);
    if (table_fabric(table))
        verbs_settings_fill(table_fabric(table), &step->args.settings, own->tasks->sorted[0]);
    for (int i = 0; i < own->tasks->rank_count; i++) {
        const struct rank *rank = own->tasks->ranks[i];

        table_ranks(table)[rank->number].locality =
            placement_locality(&own->machine, &own->placement.tasks[rank->local]);
    }
    if ((step->table_fd = sealed_create("gcoll-table", table, table->bytes)) < 0)
        return error_set(error, "the step table cannot be stored: %s", cause_text(step, errno));
    exports_init(&exports, own);
    for (int i = 0; i < own->tasks->count; i++) {
        struct task *task = own->tasks->sorted[i];

        exports.task = task;
        exports.rank = rank_find(own->tasks, task->first_rank);
        int plan_fd = plan_seal(&exports);

        if (plan_send(task, plan_fd,
                      task->first_rank == 0 ? output_seal(&exports, phases, phase_count) : -1) < 0)
            return error_set(error, "a task's plan cannot be sent: %s", cause_text(step, errno));
    }
    user_files_forget(&own->files);
    placement_destroy(&own->placement);
    machine_destroy(&own->machine);
    return 0;
}
