/* RDMA ports, on imitations of sysfs. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/unit/rails_fixture.h"

#define ACTIVE "4: ACTIVE\n"
#define DEFAULT_GID "fe80:0000:0000:0000:0002:c903:0000:0001\n"

struct adapter {
    const char *name, *pci, *layer, *rate, *state, *gid, *vendor, *interface;
};

static void file_put(const char *root, const char *folder, const char *name, const char *file,
                     const char *text)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "sys/%s/%s/%s", folder, name, file);
    if (text)
        scratch_write(root, path, text);
}

static void adapter_put(const char *root, struct adapter adapter)
{
    const char *class = "class/infiniband", *name = adapter.name;
    char link[PATH_MAX], target[PATH_MAX];

    file_put(root, class, name, "ports/1/link_layer", adapter.layer);
    file_put(root, class, name, "ports/1/rate", adapter.rate);
    file_put(root, class, name, "ports/1/state", adapter.state ? adapter.state : ACTIVE);
    file_put(root, class, name, "ports/1/gids/0", adapter.gid ? adapter.gid : DEFAULT_GID);
    file_put(root, class, name, "ports/1/gid_attrs/ndevs/0", adapter.interface);
    if (!adapter.pci)
        return;
    file_put(root, "devices", adapter.pci, "vendor", adapter.vendor ? adapter.vendor : "0x15b3\n");
    snprintf(link, sizeof(link), "%s/sys/%s/%s/device", root, class, name);
    snprintf(target, sizeof(target), "../../../devices/%s", adapter.pci);
    assert_int_equal(symlink(target, link), 0);
}

static struct port *interface_at(const char *name, const char *subnet, const char *pci)
{
    struct port *port = interface(name, subnet, 100000);

    text_copy(port->pci, sizeof(port->pci), pci);
    return port;
}

static void infiniband_is_a_fabric_and_its_interface_a_rail(void **root)
{
    struct step step = { .filter = "ib0" };
    struct port *ib0 = interface_at("ib0", "10.1.0.1/24", "0000:c5:00.0");

    adapter_put(*root, (struct adapter){ "mlx5_0", "0000:c5:00.0", .layer = "InfiniBand\n",
                                         "200 Gb/sec (4X HDR)" });
    adapter_put(
        *root, (struct adapter){ "mlx5_1", "0000:c6:00.0", .layer = "InfiniBand\n", "200 Gb/sec" });
    adapter_put(*root, (struct adapter){ "mlx5_2", "0000:c7:00.0", .layer = "InfiniBand\n",
                                         "2.5 Gb/sec", "1: DOWN\n" });
    ports_add_rdma(&ports, *root);
    assert_int_equal(ports.count, 4);
    assert_string_equal(ib0->rdma, "mlx5_0:1");
    assert_int_equal(ib0->nodeinfo.kind, PORT_INFINIBAND);
    assert_int_equal(ports.ports[1].nodeinfo.mbps, 200000);
    assert_string_equal(ports.ports[1].pci, "0000:c5:00.0");
    assert_int_equal(ports.ports[3].nodeinfo.state, PORT_DOWN);
    step_add_node(&step, 0);
    assert_int_equal(step_make_plan(&step), 0);
    assert_string_equal(chosen_names(&step.step_plan.fabric, 0), "mlx5_0:1");
    step_destroy(&step);
}

static void roce_is_found_by_gid_table_or_by_bus(void **root)
{
    struct step step = { .filter = "mlx5_1" };
    struct port *by_bus = interface_at("eth0", "10.1.0.1/24", "0000:c5:00.0");
    struct port *second_port = interface_at("eth1", "10.2.0.1/24", "0000:c5:00.0");
    struct port *by_table = interface("eth2", "10.3.0.1/24", 100000);

    file_put(*root, "class/net", "eth1", "dev_port", "1\n");
    adapter_put(*root, (struct adapter){ "mlx5_1", "0000:c5:00.0", .layer = "Ethernet\n" });
    adapter_put(*root,
                (struct adapter){ "mlx5_10", NULL, .layer = "Ethernet\n", .interface = "eth2\n" });
    ports_add_rdma(&ports, *root);
    assert_int_equal(ports.count, 3);
    assert_int_equal(by_bus->nodeinfo.kind, PORT_ROCE);
    assert_string_equal(by_bus->rdma, "mlx5_1:1");
    assert_int_equal(second_port->nodeinfo.kind, PORT_ETHERNET);
    assert_string_equal(by_table->rdma, "mlx5_10:1");
    assert_int_equal(by_table->nodeinfo.flags & PORT_SOFT_RDMA, PORT_SOFT_RDMA);
    assert_int_equal(by_bus->nodeinfo.flags & PORT_SOFT_RDMA, 0);
    step_add_node(&step, 0);
    assert_int_equal(step_make_plan(&step), 0);
    assert_string_equal(chosen_names(&step.step_plan.ip, 0), "eth0");
    step_destroy(&step);
}

static void slingshot_efa_and_omni_path_are_told_from_their_likes(void **root)
{
    ports.count = 0;
    interface("hsn0", "10.1.0.1/16", 200000);
    interface("eth0", "10.2.0.1/16", 25000);
    file_put(*root, "class/net", "hsn0", "device/cxi/cxi0/uevent", "");
    adapter_put(*root, (struct adapter){ "rdmap16s27", "0000:10:1b.0", .layer = "Unknown\n",
                                         "100 Gb/sec", .vendor = "0x1d0f\n" });
    adapter_put(*root,
                (struct adapter){ "rxe0", NULL, .layer = "Ethernet\n", .interface = "hsn0\n" });
    adapter_put(*root, (struct adapter){ "z_hfi1_0", "0000:18:00.0", .layer = "InfiniBand\n",
                                         "100 Gb/sec", .vendor = "0x8086\n" });
    ports_add_rdma(&ports, *root);
    assert_int_equal(ports.count, 4);
    assert_int_equal(ports.ports[3].nodeinfo.kind, PORT_OMNIPATH);
    assert_string_equal(ports.ports[0].rdma, "");
    assert_int_equal(ports.ports[0].nodeinfo.kind, PORT_SLINGSHOT);
    assert_int_equal(ports.ports[1].nodeinfo.kind, PORT_ETHERNET);
    assert_int_equal(ports.ports[2].nodeinfo.kind, PORT_EFA);
    ports.count = 0;
}

static void adapters_pair_by_speed_and_subnet_not_by_number(void **scratch)
{
    static const char *const names[2][3] = { { "mlx5_0", "mlx5_1", "mlx5_2" },
                                             { "mlx5_2", "mlx5_0", "mlx5_1" } };
    struct step step = { 0 };
    char root[PATH_MAX], subnet[ADDRESS_TEXT_BYTES];

    for (int node = 0; node < 3; node++) {
        snprintf(root, sizeof(root), "%s/n%d", (char *)*scratch, node);
        assert_int_equal(mkdir(root, 0700), 0);
        snprintf(subnet, sizeof(subnet), "10.0.0.%d/24", node + 1);
        interface("eth0", subnet, 1000);
        if (node < 2) {
            adapter_put(root,
                        (struct adapter){ names[node][0], NULL, .layer = "InfiniBand", "400" });
            adapter_put(root,
                        (struct adapter){ names[node][1], NULL, .layer = "InfiniBand", "100" });
            adapter_put(root, (struct adapter){ names[node][2], NULL, .layer = "InfiniBand", "400",
                                                .gid = "fec0:0:0:1::1\n" });
        }
        ports_add_rdma(&ports, root);
        step_add_node(&step, node);
    }
    assert_int_equal(step_make_plan(&step), 0);
    assert_string_equal(chosen_names(&step.step_plan.fabric, 0), "mlx5_0:1,mlx5_2:1");
    assert_string_equal(chosen_names(&step.step_plan.fabric, 1), "mlx5_2:1,mlx5_1:1");
    assert_string_equal(chosen_names(&step.step_plan.fabric, 2), "");
    assert_string_equal(chosen_names(&step.step_plan.ip, 2), "eth0");
    step_destroy(&step);
}

/* A node has a character for each bus: its port's subnet manager, - if it is down, or a space. */
static void fabric_plan(struct step *step, const char *const nodes[], int count)
{
    char subnet[ADDRESS_TEXT_BYTES];

    for (int node = 0; node < count; node++) {
        snprintf(subnet, sizeof(subnet), "10.0.0.%d/24", node + 1);
        interface("eth0", subnet, 1000);
        for (const char *letter = nodes[node]; *letter; letter++) {
            int bus = (int)(letter - nodes[node]);
            struct port *port =
                *letter == ' ' ? NULL : port_add(&ports, (char[]){ (char)('0' + bus), 0 });

            if (!port)
                continue;
            snprintf(port->pci, sizeof(port->pci), "0000:%02x:00.0", (uint8_t)bus);
            port->nodeinfo =
                (struct nodeinfo_port){ .family = PORT_FABRIC,
                                        .kind = PORT_INFINIBAND,
                                        .state = *letter == '-' ? PORT_DOWN : PORT_USABLE,
                                        .mbps = 100000 };
            port->nodeinfo.manager_lid = *letter == '-' ? 0 : *letter;
        }
        step_add_node(step, node);
    }
    assert_int_equal(step_make_plan(step), 0);
}

static void nodes_that_are_built_or_cabled_differently_pair_too(void **state)
{
    static const struct {
        const char *nodes[3], *first, *second; /* the first two nodes' ports, rail by rail */
    } cases[] = {
        { { "AB", "BA" }, "0,1", "1,0" },
        { { "A-", "-A" }, "0", "1" },
        { { "A-A-", "-A-A" }, "0,2", "1,3" },
        { { "A A ", " A A" }, "0,2", "1,3" },
        { { "-AA", "   AAA", "AAA" }, "1,2", "4,5" },
    };

    (void)state;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        struct step step = { 0 };
        struct rails *rails = &step.step_plan.fabric;

        fabric_plan(&step, cases[i].nodes, cases[i].nodes[2] ? 3 : 2);
        rails->chosen[0] = rails->chosen[1] = rails->chosen[0] & rails->chosen[1];
        assert_string_equal(chosen_names(rails, 0), cases[i].first);
        assert_string_equal(chosen_names(rails, 1), cases[i].second);
        step_destroy(&step);
    }
}

#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, scratch_create, scratch_remove)

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(infiniband_is_a_fabric_and_its_interface_a_rail),
        SCRATCH_TEST(roce_is_found_by_gid_table_or_by_bus),
        SCRATCH_TEST(slingshot_efa_and_omni_path_are_told_from_their_likes),
        cmocka_unit_test(nodes_that_are_built_or_cabled_differently_pair_too),
        SCRATCH_TEST(adapters_pair_by_speed_and_subnet_not_by_number),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
