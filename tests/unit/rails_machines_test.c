/* Made-up machines of the commonest designs, from their sysfs to the ports that each task uses.
 * Each is also planned with every one of its ports in turn down, gone, or slow. */
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "plan/report.h"
#include "tests/unit/rails_fixture.h"
#include "topo/machine_devices.h"
#include "util/bits.h"

enum {
    NODES = 3,
    MAX_GROUPS = 4,
    GPU_SWITCH_BUS = 0x10, /* GPU g is on this bus plus 0x10 g, and its NICs on the next buses */
    PATH_BYTES = 256
};

enum wiring {
    ONE_SUBNET,
    SUBNET_EACH,
    ROUTED_EACH, /* every port has a subnet of its own */
    NO_ADDRESS,
};

/* NICs that have one purpose. */
struct group {
    const char *name; /* of the interfaces; the RDMA devices have an r in front */
    int count, gbps;
    enum port_kind kind;
    enum wiring wiring;
    int bus; /* behind the GPUs' switches, their offset from a GPU's; else their own */
    bool by_gpu;
    bool internal;  /* functions of one adapter, whose first runs their subnet's manager */
    bool in_pod;    /* seen through a macvlan */
    bool soft_roce; /* its first interface also has an rxe device */
};

struct design {
    const char *name, *transport;
    int gpus;
    struct group groups[MAX_GROUPS]; /* the first carries the job's data */
};

static const struct design hgx_with_roce = {
    "hgx",
    "verbs",
    8,
    { { "rail", 8, 400, PORT_ROCE, ROUTED_EACH, 2, .by_gpu = true },
      { "front", 1, 200, PORT_ROCE, ROUTED_EACH, 1, .by_gpu = true },
      { "switch", 4, 100, PORT_INFINIBAND, NO_ADDRESS, 0x05, .internal = true },
      { "store", 1, 400, PORT_INFINIBAND, NO_ADDRESS, .bus = 0x38 } },
};

/* Its fabrics have the same prefix and, by chance, the same LID for their managers. */
static const struct design dgx_with_storage = {
    "dgx",
    "verbs",
    8,
    { { "compute", 8, 400, PORT_INFINIBAND, NO_ADDRESS, 1, .by_gpu = true },
      { "store", 2, 400, PORT_INFINIBAND, NO_ADDRESS, .bus = 0x18 },
      { "front", 1, 100, PORT_ROCE, ONE_SUBNET, .bus = 0x29 } },
};

static const struct design p5 = {
    "p5",
    "ofi:efa",
    8,
    { { "efa", 32, 100, PORT_EFA, NO_ADDRESS, 1, .by_gpu = true },
      { "ena", 32, 0, PORT_ETHERNET, ONE_SUBNET, 5, .by_gpu = true } },
};

static const struct design slingshot = {
    "slingshot",
    "ofi:cxi",
    4,
    { { "hsn", 4, 200, PORT_SLINGSHOT, ONE_SUBNET, 1, .by_gpu = true, .soft_roce = true },
      { "nmn", 1, 1, PORT_ETHERNET, ONE_SUBNET, 0x05, .soft_roce = true } },
};

static const struct design pod = {
    "pod",
    "verbs",
    4,
    { { "net", 4, 400, PORT_ROCE, SUBNET_EACH, 1, .by_gpu = true, .in_pod = true },
      { "eth", 1, 10, PORT_ETHERNET, ROUTED_EACH, .bus = 0x05 } },
};

enum fault {
    HEALTHY,
    DOWN,        /* an interface keeps its address and routes */
    UNADDRESSED, /* down, and it has lost those */
    SLOW,
    GONE,   /* from the bus */
    DENIED, /* its device file is not there */
    FAULTS
};

struct cluster {
    const struct design *design;
    char roots[NODES][PATH_BYTES];
    struct machine machine;
    struct placement placement;
    enum fault faults[NODES];
    int faulty[NODES]; /* a port of the first group */
    struct step step;
};

__attribute__((format(printf, 3, 4))) static void put(const char *root, const char *text,
                                                      const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;

    va_start(arguments, path_format);
    vsnprintf(path, sizeof(path), path_format, arguments);
    va_end(arguments);
    scratch_write(root, path, text);
}

/* Gives the function's PCI address, and its folder under sys/devices. */
static const char *function_locate(int gpu, int bus, int function, char folder[PATH_BYTES])
{
    if (gpu < 0)
        snprintf(folder, PATH_BYTES, "pci0000:00/0000:00:01.%d/0000:%02x:00.%d", bus % 8, bus,
                 function);
    else
        snprintf(folder, PATH_BYTES, "pci0000:00/0000:00:%02x.0/0000:f%x:00.0/0000:%02x:00.0",
                 2 + gpu, gpu, GPU_SWITCH_BUS * (1 + gpu) + bus);
    return strrchr(folder, '/') + 1;
}

static int gpu_of(const struct design *design, const struct group *group, int index)
{
    return group->count < design->gpus ? index : index / (group->count / design->gpus);
}

static const char *nic_locate(const struct design *design, const struct group *group, int index,
                              char folder[PATH_BYTES])
{
    int per_gpu = group->count < design->gpus ? 1 : group->count / design->gpus;

    if (group->by_gpu)
        return function_locate(gpu_of(design, group, index), group->bus + index % per_gpu, 0,
                               folder);
    return group->internal ? function_locate(-1, group->bus, index, folder)
                           : function_locate(-1, group->bus + 0x40 * index, 0, folder);
}

static void link_put(const char *root, const char *link, const char *folder)
{
    char path[PATH_MAX], target[PATH_MAX];

    put(root, "", "%.*s/.keep", (int)(strrchr(link, '/') - link), link);
    snprintf(path, sizeof(path), "%s/%s", root, link);
    snprintf(target, sizeof(target), "%s/sys/devices/%s", root, folder);
    assert_int_equal(symlink(target, path), 0);
}

static void function_put(const char *root, const char *folder, const char *class,
                         const char *vendor)
{
    char link[PATH_MAX];

    put(root, class, "sys/devices/%s/class", folder);
    put(root, vendor, "sys/devices/%s/vendor", folder);
    snprintf(link, sizeof(link), "sys/bus/pci/devices%s", strrchr(folder, '/'));
    link_put(root, link, folder);
}

static bool has_device(const struct group *group)
{
    return group->kind != PORT_ETHERNET && group->kind != PORT_SLINGSHOT;
}

#define PORT "sys/class/infiniband/r%s/ports/1/"

/* What changes when the port fails. */
static void state_put(const char *root, const struct group *group, int index, enum fault fault)
{
    bool down = fault == DOWN || fault == UNADDRESSED;
    char name[32], rate[32], path[PATH_MAX], hidden[PATH_MAX];

    snprintf(name, sizeof(name), "%s%d", group->name, index);
    snprintf(rate, sizeof(rate), "%d Gb/sec\n", down ? 10 : group->gbps / (fault == SLOW ? 2 : 1));
    snprintf(path, sizeof(path), "%s/sys/class/infiniband/r%s", root, name);
    snprintf(hidden, sizeof(hidden), "%s/sys/class/infiniband/.r%s", root, name);
    (void)rename(hidden, path);
    put(root, rate, PORT "rate", name);
    put(root, down ? "1: DOWN\n" : "4: ACTIVE\n", PORT "state", name);
    put(root, group->kind == PORT_INFINIBAND && fault != UNADDRESSED ? "0x1\n" : "0x0\n",
        PORT "sm_lid", name);
    put(root, "", "dev/infiniband/uverbs-%s", name);
    if (fault == GONE)
        assert_int_equal(rename(path, hidden), 0);
    snprintf(path, sizeof(path), "%s/dev/infiniband/uverbs-%s", root, name);
    if (fault == DENIED)
        assert_int_equal(unlink(path), 0);
}

static void nic_put(const char *root, const struct design *design, const struct group *group,
                    int index, int node)
{
    char folder[PATH_BYTES], name[32], text[PATH_BYTES];
    bool manages = group->internal && index == 0;

    nic_locate(design, group, index, folder);
    snprintf(name, sizeof(name), "%s%d", group->name, index);
    function_put(root, folder, "0x020000\n", group->kind == PORT_EFA ? "0x1d0f\n" : "0x15b3\n");
    if (group->kind == PORT_SLINGSHOT)
        put(root, "", "sys/class/net/%s/device/cxi/cxi0/uevent", name);
    if (group->soft_roce && index == 0) {
        put(root, "Ethernet\n", PORT "link_layer", name);
        put(root, name, PORT "gid_attrs/ndevs/0", name);
    }
    if (!has_device(group))
        return;
    snprintf(text, sizeof(text), "sys/class/infiniband/r%s/device", name);
    link_put(root, text, folder);
    snprintf(text, sizeof(text), "r%s\n", name);
    put(root, text, "sys/class/infiniband_verbs/uverbs-%s/ibdev", name);
    put(root,
        group->kind == PORT_ROCE  ? "Ethernet\n"
        : group->kind == PORT_EFA ? "Unknown\n"
                                  : "InfiniBand\n",
        PORT "link_layer", name);
    snprintf(text, sizeof(text), "fe80::%x:%x:%x\n", node, group->bus, index);
    put(root, text, PORT "gids/0", name);
    put(root, manages ? "0x1\n" : "0x7\n", PORT "lid", name);
    put(root, manages ? "0xa751e84a\n" : "0xa751e848\n", PORT "cap_mask", name);
    for (int entry = 0; entry < 6 && group->kind == PORT_ROCE; entry++)
        put(root, entry < 4 && group->in_pod ? "" : name, PORT "gid_attrs/ndevs/%d", name, entry);
    state_put(root, group, index, HEALTHY);
}

static void cluster_create(struct cluster *cluster, const struct design *design,
                           const char *scratch)
{
    static const struct shape cores = { 1, 1, 8, .threads = 1 };
    char folder[PATH_BYTES];
    struct error error;

    *cluster = (struct cluster){ .design = design };
    for (int node = 0; node < NODES; node++) {
        char *root = cluster->roots[node];

        snprintf(folder, sizeof(folder), "%s%d/.keep", design->name, node);
        scratch_write(scratch, folder, "");
        snprintf(root, PATH_BYTES, "%s/%s%d", scratch, design->name, node);
        for (int gpu = 0; gpu < design->gpus; gpu++) {
            function_locate(gpu, 0, 0, folder);
            function_put(root, folder, "0x030200\n", "0x10de\n");
        }
        for (int g = 0; g < MAX_GROUPS; g++)
            for (int index = 0; index < design->groups[g].count; index++)
                nic_put(root, design, &design->groups[g], index, node);
    }
    shape_load(&cores, &cluster->machine);
    assert_int_equal(machine_add_sysfs_devices(&cluster->machine, cluster->roots[0], &error), 0);
    cluster->placement = place_checked(&cluster->machine, cluster->machine.allowed, BIND_AUTO,
                                       design->gpus, all_gpus(&cluster->machine));
}

static void cluster_destroy(struct cluster *cluster)
{
    step_destroy(&cluster->step);
    placement_destroy(&cluster->placement);
    machine_destroy(&cluster->machine);
}

static void interface_add(const struct design *design, int g, int index, int node, enum fault fault)
{
    const struct group *group = &design->groups[g];
    char name[32], subnet[ADDRESS_TEXT_BYTES], folder[PATH_BYTES];
    bool down = fault == DOWN || fault == UNADDRESSED;

    snprintf(name, sizeof(name), "%s%d", group->name, index);
    snprintf(subnet, sizeof(subnet), "10.%d.%d.%d/%d", g, index, 2 * node,
             group->wiring == ONE_SUBNET    ? 16
             : group->wiring == SUBNET_EACH ? 24
                                            : 31);
    struct port *port = fault == UNADDRESSED ? port_add(&ports, name) : interface(name, subnet, 0);

    port->nodeinfo.mbps = down ? 0 : group->gbps * 1000 / (fault == SLOW ? 2 : 1);
    port->nodeinfo.state = down ? PORT_DOWN : PORT_USABLE;
    if (fault != UNADDRESSED && group->wiring == ROUTED_EACH)
        port->nodeinfo.flags = PORT_ROUTED;
    if (!group->in_pod)
        text_copy(port->pci, sizeof(port->pci), nic_locate(design, group, index, folder));
}

static void cluster_plan(struct cluster *cluster, const char *filter)
{
    const struct design *design = cluster->design;

    step_destroy(&cluster->step);
    cluster->step =
        (struct step){ filter, .machine = &cluster->machine, .placement = &cluster->placement,
                       .modules = 1 << FABRIC_VERBS | 1 << FABRIC_OFI };
    for (int node = 0; node < NODES; node++) {
        const char *root = cluster->roots[node];
        bool in_sysfs = cluster->faults[node] != HEALTHY && has_device(design->groups);

        for (int g = 0; g < MAX_GROUPS; g++) {
            for (int index = 0; index < design->groups[g].count; index++) {
                enum fault fault =
                    g == 0 && index == cluster->faulty[node] ? cluster->faults[node] : HEALTHY;

                if (design->groups[g].wiring != NO_ADDRESS && fault != GONE)
                    interface_add(design, g, index, node, fault);
            }
        }
        if (in_sysfs)
            state_put(root, design->groups, cluster->faulty[node], cluster->faults[node]);
        ports_add_rdma(&ports, root);
        if (in_sysfs)
            state_put(root, design->groups, cluster->faulty[node], HEALTHY);
        step_add_node(&cluster->step, node);
    }
    if (step_make_plan(&cluster->step) < 0)
        fail_msg("%s", cluster->step.error.text);
}

/* The port's number in the first group, or -1 if it is of another. */
static int data_port(const struct cluster *cluster, const struct rails *rails, int node, int rail)
{
    const struct group *group = cluster->design->groups;
    const char *name =
        nodeinfo_string(rails->node_map->nodeinfos[node], rail_port(rails, node, rail)->name);

    name += group->wiring == NO_ADDRESS;
    if (strncmp(name, group->name, strlen(group->name)) != 0)
        return -1;
    return (int)strtol(name + strlen(group->name), NULL, 10);
}

static uint64_t data_ports(const struct cluster *cluster, const struct rails *rails, int node,
                           uint64_t set)
{
    uint64_t numbers = 0;

    for (; set; set &= set - 1) {
        int number = data_port(cluster, rails, node, bits_first(set));

        assert_in_range(number, 0, cluster->design->groups->count - 1);
        numbers |= number < 0 ? 0 : bit(number);
    }
    return numbers;
}

/* A routed port that is slow counts to another network. */
static uint64_t ports_working(const struct cluster *cluster, int node)
{
    const struct group *group = cluster->design->groups;
    enum fault fault = cluster->faults[node];
    bool stays = fault == HEALTHY || (fault == SLOW && group->wiring != ROUTED_EACH) ||
                 (fault == DENIED && !has_device(group));

    return (bit(group->count) - 1) & ~(stays ? 0 : bit(cluster->faulty[node]));
}

static void node_check(const struct cluster *cluster, int node)
{
    const struct design *design = cluster->design;
    const struct transport_choice *transport = &cluster->step.step_plan.transport;
    const struct table_fabric *fabric = table_fabric(cluster->step.step_plan.table);
    uint64_t working = ports_working(cluster, node), named[MAX_LOCAL_TASKS];
    int next = (node + 1) % NODES;

    assert_int_equal(data_ports(cluster, transport->rails, node, transport->usable[node]), working);
    uint64_t common = transport->usable[node] & transport->usable[next];

    assert_int_equal(bits_count(common), bits_count(working & ports_working(cluster, next)));
    for (; common; common &= common - 1)
        assert_int_equal(data_port(cluster, transport->rails, node, bits_first(common)),
                         data_port(cluster, transport->rails, next, bits_first(common)));
    assert_ptr_equal(transport->rdma_rails, transport->rails);
    transport_share_rdma(transport, node, named);
    for (int task = 0; task < design->gpus; task++) {
        uint64_t rails = fabric ? fabric->rails[node * design->gpus + task] : 0, own = 0;

        for (int index = 0; index < design->groups->count; index++)
            own |= gpu_of(design, design->groups, index) == task ? bit(index) & working : 0;
        assert_int_equal(named[task], rails);
        assert_int_not_equal(rails, 0);
        if (own)
            assert_int_equal(data_ports(cluster, transport->rails, node, rails), own);
    }
}

static void cluster_check(struct cluster *cluster)
{
    struct error warnings;

    cluster_plan(cluster, NULL);
    assert_string_equal(cluster->step.step_plan.transport.name, cluster->design->transport);
    step_plan_warnings(&cluster->step.step_plan, &cluster->step.settings, &warnings);
    bool is_down = false;

    for (int node = 0; node < NODES; node++)
        is_down |= cluster->faults[node] == DOWN || cluster->faults[node] == UNADDRESSED;
    if (is_down ? !strstr(warnings.text, "because it is down") || strchr(warnings.text, '\n')[1]
                : warnings.text[0])
        fail_msg("the warnings are: %s", warnings.text);
    for (int node = 0; node < NODES; node++)
        node_check(cluster, node);
}

static bool warns_of_a_down_port(struct cluster *cluster, const char *filter)
{
    struct error warnings;

    cluster_plan(cluster, filter);
    step_plan_warnings(&cluster->step.step_plan, &cluster->step.settings, &warnings);
    return strstr(warnings.text, "because it is down");
}

/* One port is down on every node. On InfiniBand, so is a port without a cable. */
static void switch_off_check(struct cluster *cluster)
{
    const struct group *group = cluster->design->groups;
    const char *device = group->wiring == NO_ADDRESS ? "r" : "";
    char filter[64];

    for (int node = 0; node < NODES; node++) {
        cluster->faults[node] = DOWN;
        cluster->faulty[node] = 0;
    }
    assert_int_equal(warns_of_a_down_port(cluster, NULL), group->kind != PORT_INFINIBAND);
    snprintf(filter, sizeof(filter), "%s%s*,%s0", device, group->name,
             group[group->kind == PORT_INFINIBAND ? 2 : 1].name);
    assert_true(warns_of_a_down_port(cluster, filter));
    snprintf(filter, sizeof(filter), "^%s%s0", device, group->name);
    assert_false(warns_of_a_down_port(cluster, filter));
}

static void design_check(const struct design *design, const char *scratch)
{
    int count = design->groups->count;
    struct cluster cluster;

    cluster_create(&cluster, design, scratch);
    cluster_check(&cluster);
    for (enum fault fault = DOWN; fault < FAULTS; fault++) {
        for (int port = 0; port < count; port += 1 + count / 16) {
            memset(cluster.faults, 0, sizeof(cluster.faults));
            cluster.faults[port % NODES] = fault;
            cluster.faulty[port % NODES] = port;
            cluster_check(&cluster);
        }
    }
    /* No node is whole. */
    for (int node = 0; node < NODES; node++) {
        cluster.faults[node] = UNADDRESSED;
        cluster.faulty[node] = node;
    }
    cluster_check(&cluster);
    switch_off_check(&cluster);
    cluster_destroy(&cluster);
}

static void an_hgx_uses_its_roce_rails_and_no_other_rdma_port(void **scratch)
{
    design_check(&hgx_with_roce, *scratch);
}

static void a_dgx_keeps_off_its_storage_fabric(void **scratch)
{
    design_check(&dgx_with_storage, *scratch);
}

static void a_p5_gives_each_gpu_four_efas_and_no_advice_on_arp(void **scratch)
{
    design_check(&p5, *scratch);
}

static void slingshot_is_not_taken_for_its_soft_roce(void **scratch)
{
    design_check(&slingshot, *scratch);
}

static void a_pod_finds_roce_and_its_gpus_through_macvlans(void **scratch)
{
    design_check(&pod, *scratch);
}

/* Why the report says that the first node's port is unused; empty if it is used. */
static const char *reason_of(const struct cluster *cluster, const char *name)
{
    static struct error reason;
    json_t *report = report_build(&cluster->step.step_plan, &cluster->step.settings, NULL, 0);
    json_t *unused = json_object_get(report, "unused");

    reason.text[0] = '\0';
    for (size_t i = 0; i < json_array_size(unused); i++) {
        const char *node, *port, *text;

        assert_int_equal(json_unpack(json_array_get(unused, i), "{s:s, s:s, s:s}", "node", &node,
                                     "interface", &port, "reason", &text),
                         0);
        if (!strcmp(node, "n0") && !strcmp(port, name))
            error_format(&reason, "%s", text);
    }
    json_decref(report);
    return reason.text;
}

static void the_report_says_why_and_the_user_can_overrule_it(void **scratch)
{
    struct cluster cluster;

    cluster_create(&cluster, &hgx_with_roce, *scratch);
    cluster.faults[0] = DOWN;
    cluster_plan(&cluster, NULL);
    assert_string_equal(reason_of(&cluster, "rail0"), "it is down");
    assert_string_equal(reason_of(&cluster, "front0"), "it seems to be for storage or management");
    assert_string_equal(reason_of(&cluster, "rswitch2:1"), "its subnet ends inside the node");
    assert_string_equal(reason_of(&cluster, "rstore0:1"), "the machine has NICs of a faster kind");
    cluster_plan(&cluster, "10.0.0.0/8");
    assert_string_equal(reason_of(&cluster, "front0"), "");
    cluster_destroy(&cluster);
}

static void ports_that_manage_switches_are_no_network(void **scratch)
{
    static const struct design without_rdma = {
        "plain",
        "tcp",
        2,
        { { "eth", 1, 25, PORT_ETHERNET, ONE_SUBNET, .bus = 0x06 },
          { "switch", 4, 100, PORT_INFINIBAND, NO_ADDRESS, 0x05, .internal = true } },
    };
    struct cluster cluster;

    cluster_create(&cluster, &without_rdma, *scratch);
    cluster_plan(&cluster, NULL);
    assert_string_equal(cluster.step.step_plan.transport.name, "tcp");
    assert_string_equal(cluster.step.step_plan.transport.downgrade.text, "");
    assert_string_equal(chosen_names(&cluster.step.step_plan.fabric, 0), "");
    cluster_destroy(&cluster);
}

#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, scratch_create, scratch_remove)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(an_hgx_uses_its_roce_rails_and_no_other_rdma_port),
        SCRATCH_TEST(a_dgx_keeps_off_its_storage_fabric),
        SCRATCH_TEST(a_p5_gives_each_gpu_four_efas_and_no_advice_on_arp),
        SCRATCH_TEST(slingshot_is_not_taken_for_its_soft_roce),
        SCRATCH_TEST(a_pod_finds_roce_and_its_gpus_through_macvlans),
        SCRATCH_TEST(the_report_says_why_and_the_user_can_overrule_it),
        SCRATCH_TEST(ports_that_manage_switches_are_no_network),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
