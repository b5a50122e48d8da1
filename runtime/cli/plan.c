/* `gcoll plan`: shows the CPUs, GPUs and NICs that one node's tasks would get. It runs the launch's
 * own placement and planning code, on this machine or on a saved topology. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "plan/nodeinfo_build.h"
#include "plan/report.h"
#include "topo/gpu_visible.h"
#include "topo/step_cpus.h"
#include "util/bits.h"

static const char usage[] =
    "usage: gcoll plan [OPTION]...\n\n"
    "Shows what the tasks of one node would get.\n\n"
    "  -n, --tasks=N\n      By default, one for each GPU, or one. With --workers, one.\n"
    "  --topology=FILE.xml\n      A machine saved by `lstopo FILE.xml`, in place of this one.\n"
    "  --cpus=LIST\n      The step's CPUs, such as 0-7,64-71.\n"
    "  --json\n";

struct plan {
    const char *topology, *cpu_list;
    int task_count;
    bool json;
    struct settings settings;
    struct machine machine;
    struct port_list ports;
    struct error error;
};

static void options_read(struct plan *plan, int argc, char **argv)
{
    static const struct option own[] = {
        { "tasks", required_argument, NULL, 'n' },
        { "topology", required_argument, NULL, 't' },
        { "cpus", required_argument, NULL, 'c' },
        { "json", no_argument, NULL, 'j' },
        { 0 },
    };

    for (int option; (option = cli_option(argc, argv, "n:", own, usage, true)) != -1;) {
        if (option == 'n')
            plan->task_count = (int)cli_number("--tasks", optarg, 1, MAX_LOCAL_TASKS);
        else if (option == 't')
            plan->topology = optarg;
        else if (option == 'c')
            plan->cpu_list = optarg;
        else
            plan->json = true;
    }
    if (optind < argc)
        cli_fail(EXIT_USAGE, "'%s' is not an option; give a saved machine as --topology=FILE",
                 argv[optind]);
    cli_settings_load(&plan->settings);
}

/* A topology file holds no addresses, so its NICs are taken to be on one fabric. */
static void saved_ports_add(struct plan *plan)
{
    for (int i = 0; i < plan->machine.nic_count; i++) {
        const struct machine_nic *nic = &plan->machine.nics[i];
        struct port *port = port_add(&plan->ports, nic->name[0] ? nic->name : nic->pci);

        if (!port)
            break;
        text_copy(port->pci, sizeof(port->pci), nic->pci);
        port->nodeinfo.family = PORT_FABRIC;
        port->nodeinfo.kind = PORT_UNKNOWN;
    }
    ports_relate(&plan->ports);
}

/* Unless the user names the rails, they are the best of the NICs that the user has left. */
static void saved_ports_rank(struct plan *plan)
{
    static struct machine_nic nics[MAX_PORTS];
    struct nodeinfo_port *ports[MAX_PORTS];
    struct machine left = { .nics = nics };
    int likely[MAX_RAILS];

    for (struct port *port = plan->ports.ports; port < plan->ports.ports + plan->ports.count;
         port++) {
        if (port->nodeinfo.state != PORT_USABLE || port->nodeinfo.flags & PORT_ASKED_FOR)
            continue;
        port->nodeinfo.state = PORT_LESSER;
        ports[left.nic_count] = &port->nodeinfo;
        nics[left.nic_count++] = plan->machine.nics[machine_find_nic(&plan->machine, port->pci)];
    }
    for (int i = machine_likely_rails(&left, likely, MAX_RAILS) - 1; i >= 0; i--)
        ports[likely[i]]->state = PORT_USABLE;
}

static int node_load(struct plan *plan)
{
    struct rail_filter filter;

    if (rail_filter_parse(plan->settings.rails, &filter, &plan->error) < 0 ||
        (plan->topology ? machine_load_xml(&plan->machine, plan->topology, &plan->error)
                        : machine_discover(&plan->machine, &plan->error)) < 0 ||
        (!plan->topology && ports_discover(&plan->ports, &plan->error) < 0))
        return -1;
    if (plan->topology)
        saved_ports_add(plan);
    ports_filter(&plan->ports, &filter);
    if (plan->topology)
        saved_ports_rank(plan);
    return 0;
}

static uint64_t gpus_visible(struct plan *plan)
{
    struct gpu_id seen[GPU_MAX];
    int count = plan->topology ? plan->machine.gpu_count : gpu_visible_list("", environ, seen);
    uint64_t gpus = 0;

    if (!plan->topology && machine_add_partitions(&plan->machine, seen, count, &plan->error) < 0)
        cli_fail(EXIT_FAILURE, "%s", plan->error.text);
    for (int i = 0; i < count; i++) {
        int gpu = plan->topology ? i : machine_find_visible(&plan->machine, &seen[i]);

        gpus |= gpu >= 0 ? bit(gpu) : 0;
    }
    return gpus;
}

static uint64_t worker_gpu(uint64_t gpus, int local_rank)
{
    for (int skipped = local_rank % bits_count(gpus); skipped > 0; skipped--)
        gpus &= gpus - 1;
    return bit(bits_first(gpus));
}

static int tasks_place(struct plan *plan, struct placement *placement)
{
    static struct task_request tasks[MAX_LOCAL_TASKS];
    hwloc_cpuset_t cpus = hwloc_bitmap_dup(plan->machine.allowed);
    uint64_t gpus = gpus_visible(plan);
    int result = cpus ? 0 : error_set(&plan->error, "out of memory");
    int workers =
        plan->settings.workers == WORKERS_PER_GPU ? bits_count(gpus) : plan->settings.workers;

    if (plan->task_count == 0)
        plan->task_count = gpus && !workers ? bits_count(gpus) : 1;
    plan->task_count *= workers ? workers : 1;
    if (plan->task_count > MAX_LOCAL_TASKS)
        result = error_set(&plan->error, "a node has at most %d ranks; lower --workers",
                           MAX_LOCAL_TASKS);
    for (int i = 0; i < plan->task_count && result == 0; i++)
        tasks[i].visible_gpus = workers && gpus ? worker_gpu(gpus, i % workers) : gpus;
    if (result == 0 && plan->cpu_list)
        result = machine_parse_cpus(&plan->machine, plan->cpu_list, cpus, &plan->error);
    else if (result == 0 && !plan->topology)
        hwloc_get_cpubind(plan->machine.topology, cpus, 0);
    struct placement_request request = { cpus, plan->settings.bind, plan->task_count, tasks };

    if (result == 0)
        result = placement_compute(&plan->machine, &request, placement, &plan->error);
    hwloc_bitmap_free(cpus);
    return result;
}

static struct nodeinfo *nodeinfo_make(struct plan *plan)
{
    static uint32_t ranks[MAX_LOCAL_TASKS];
    char name[NODE_NAME_BYTES] = "";
    struct placement placement = { 0 };

    if (node_load(plan) < 0 || tasks_place(plan, &placement) < 0)
        cli_fail(EXIT_FAILURE, "%s", plan->error.text);
    if (plan->topology)
        text_copy(name, sizeof(name), basename(plan->topology));
    else
        gethostname(name, sizeof(name) - 1);
    for (int i = 0; i < plan->task_count; i++)
        ranks[i] = i;
    struct nodeinfo *nodeinfo = nodeinfo_build(
        &(struct nodeinfo_facts){ name, plan->task_count, ranks, .machine = &plan->machine,
                                  .placement = &placement, .ports = &plan->ports });

    placement_destroy(&placement);
    machine_destroy(&plan->machine);
    if (!nodeinfo)
        cli_fail(EXIT_FAILURE, "out of memory");
    return nodeinfo;
}

int plan_main(int argc, char **argv)
{
    static struct plan plan;
    struct step_plan step_plan;

    options_read(&plan, argc, argv);
    struct nodeinfo *nodeinfo = nodeinfo_make(&plan);

    if (step_plan_begin(&step_plan, nodeinfo, nodeinfo->bytes, &plan.settings, &plan.error) < 0 ||
        step_plan_finish(&step_plan, &plan.settings, (struct tuning){ 0 }, 0, &plan.error) < 0)
        cli_fail(EXIT_FAILURE, "%s", plan.error.text);
    json_t *report = report_build(&step_plan, &plan.settings, NULL, 0);

    if (plan.json)
        cli_print_json(json_incref(report));
    else
        report_print_table(report, stdout);
    json_decref(report);
    step_plan_destroy(&step_plan);
    free(nodeinfo);
    return EXIT_SUCCESS;
}
