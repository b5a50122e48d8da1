/* The choice of a transport, on made-up nodes. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "tests/unit/rails_fixture.h"
#include "util/bits.h"

enum {
    BOTH = 1 << FABRIC_VERBS | 1 << FABRIC_OFI
};

static struct port *adapter(const char *name, enum port_kind kind, uint32_t mbps)
{
    struct port *port = port_add(&ports, name);

    text_copy(port->rdma, sizeof(port->rdma), name);
    port->nodeinfo = (struct nodeinfo_port){ .family = PORT_FABRIC, .kind = kind, .mbps = mbps };
    return port;
}

static struct port *addressed(const char *name, int network, int node, enum port_kind kind)
{
    char subnet[ADDRESS_TEXT_BYTES];

    snprintf(subnet, sizeof(subnet), "10.%d.0.%d/24", network, node + 1);
    struct port *port = interface(name, subnet, 100000);

    port->nodeinfo.kind = kind;
    return port;
}

/* Each letter is a port: InfiniBand, the same but down, EFA, Omni-Path, RoCE, the same but denied,
 * slow RoCE for management, soft-RoCE or Slingshot. */
static void node_add(struct step *step, int node, const char *letters, int modules)
{
    size_t start = step->bytes;

    addressed("eth0", 0, node, PORT_ETHERNET);
    if (strpbrk(letters, "Ii"))
        adapter("mlx5_0:1", PORT_INFINIBAND, 200000)->nodeinfo.state =
            strchr(letters, 'i') ? PORT_DOWN : PORT_USABLE;
    if (strchr(letters, 'E'))
        adapter("rdmap0s6:1", PORT_EFA, 100000);
    if (strchr(letters, 'O'))
        adapter("hfi1_0:1", PORT_OMNIPATH, 100000);
    if (strpbrk(letters, "Rr"))
        addressed("eth1", 1, node, PORT_ROCE)->nodeinfo.flags =
            strchr(letters, 'r') ? PORT_RDMA_DENIED : 0;
    if (strchr(letters, 'M'))
        addressed("eth3", 7, node, PORT_ROCE)->nodeinfo.mbps = 50000;
    if (strchr(letters, 'X'))
        addressed("eth2", 3, node, PORT_ROCE)->nodeinfo.flags = PORT_SOFT_RDMA;
    if (strchr(letters, 'S'))
        addressed("hsn0", 2, node, PORT_SLINGSHOT);
    step_add_node(step, node);
    ((struct nodeinfo *)(step->nodeinfos + start))->modules = modules;
}

static void the_best_that_all_share_is_chosen_and_less_is_explained(void **state)
{
    static const struct {
        const char *wanted, *first, *second;
        int second_modules;
        const char *chosen; /* NULL if the launch fails */
        const char *said;
    } cases[] = {
        { "auto", "", "", BOTH, "tcp", "" },
        { "auto", "IR", "IR", BOTH, "verbs", "" },
        { "auto", "R", "R", BOTH, "verbs", "" },
        { "auto", "IR", "R", BOTH, "verbs", "" },
        { "auto", "IM", "IM", BOTH, "verbs", "" },
        { "auto", "IM", "iM", BOTH, "verbs", "over RoCE though n0 has faster InfiniBand" },
        { "verbs", "IM", "iM", BOTH, "verbs", "" },
        { "auto", "E", "E", BOTH, "ofi:efa", "" },
        { "auto", "SR", "SR", BOTH, "ofi:cxi", "" },
        { "auto", "I", "I", 1 << FABRIC_OFI, "ofi:verbs", "" },
        { "auto", "I", "", BOTH, "tcp", "n0 has InfiniBand, because n1 has no InfiniBand port" },
        { "auto", "", "I", BOTH, "tcp", "n1 has InfiniBand, because n0 has no InfiniBand port" },
        { "auto", "I", "i", BOTH, "tcp", "the InfiniBand port of n1 is unused, as it is down" },
        { "auto", "I", "R", BOTH, "tcp", "n1 has no InfiniBand port" },
        { "auto", "I", "I", 0, "tcp", "gcoll on n1 lacks its module for libibverbs" },
        { "auto", "S", "S", 1 << FABRIC_VERBS, "tcp", "on n1 lacks its module for libfabric" },
        { "auto", "EI", "EI", BOTH, "verbs", "" },
        { "auto", "EI", "Ei", BOTH, "ofi:efa", "mlx5_0:1 on n1 is not used, because it is down" },
        { "auto", "SR", "SR", 1 << FABRIC_VERBS, "verbs", "" },
        { "auto", "EX", "EX", BOTH, "ofi:efa", "" },
        { "auto", "X", "X", BOTH, "verbs", "" },
        { "auto", "IX", "X", BOTH, "verbs", "over software RDMA though n0 has InfiniBand" },
        { "auto", "R", "r", BOTH, "tcp", "port of n1 is unused, as the job may not open its file" },
        { "auto", "O", "O", BOTH, "ofi:opx", "" },
        { "auto", "O", "O", 1 << FABRIC_VERBS, "verbs", "" },
        { "auto", "O", "I", BOTH, "tcp", "n0 has no InfiniBand port" },
        { "verbs", "O", "O", BOTH, "verbs", "" },
        { "tcp", "I", "I", BOTH, "tcp", "" },
        { "verbs", "SR", "SR", BOTH, "verbs", "" },
        { "verbs", "I", "", BOTH, NULL, "=verbs cannot be met, because n1 has no InfiniBand" },
        { "verbs", "E", "E", BOTH, NULL, "no node has a port for it" },
        { "verbs", "I", "I", 1 << FABRIC_OFI, NULL, "lacks its module for libibverbs" },
        { "ofi", "I", "I", BOTH, "ofi:verbs", "" },
        { "ofi", "", "", BOTH, "ofi:tcp", "" },
        { "ofi", "S", "", BOTH, "ofi:tcp", "n1 has no Slingshot port" },
        { " OFI : TCP ", "I", "I", BOTH, "ofi:tcp", "" },
        { "ofi:psm3", "I", "I", BOTH, "ofi:psm3", "" },
        { "ofi:verbs;ofi_rxm", "R", "R", BOTH, "ofi:verbs;ofi_rxm", "" },
        { "ofi:efa", "E", "I", BOTH, NULL, "=ofi:efa cannot be met, because n1 has no EFA port" },
    };

    (void)state;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        struct step step = { .transport = cases[i].wanted };

        node_add(&step, 0, cases[i].first, BOTH);
        node_add(&step, 1, cases[i].second, cases[i].second_modules);
        assert_int_equal(step_make_plan(&step), cases[i].chosen ? 0 : -1);
        if (cases[i].chosen) {
            assert_string_equal(step.step_plan.transport.name, cases[i].chosen);
            assert_int_equal(!table_fabric(step.step_plan.table), !strcmp(cases[i].chosen, "tcp"));
            step_plan_warnings(&step.step_plan, &step.settings, &step.error);
        }
        if (cases[i].said[0] ? !strstr(step.error.text, cases[i].said) : step.error.text[0])
            fail_msg("case %zu says: %s", i, step.error.text);
        step_destroy(&step);
    }
}

static void one_node_has_no_fabric_whatever_is_asked(void **state)
{
    struct step step = { .transport = "ofi:cxi" };

    (void)state;
    node_add(&step, 0, "I", 0);
    assert_int_equal(step_make_plan(&step), 0);
    assert_null(table_fabric(step.step_plan.table));
    step_destroy(&step);
}

static void each_node_opens_its_own_device_for_a_rail(void **state)
{
    static const char *const fast[] = { "mlx5_0", "mlx5_1" };
    struct step step = { 0 };

    (void)state;
    for (int node = 0; node < 2; node++) {
        text_copy(addressed("ib0", 1, node, PORT_INFINIBAND)->rdma, RDMA_NAME_BYTES,
                  node ? "mlx5_1:2" : "mlx5_0:2");
        adapter(node ? "mlx5_1:2" : "mlx5_0:2", PORT_INFINIBAND, 400000);
        adapter(node ? "mlx5_0:1" : "mlx5_1:1", PORT_INFINIBAND, 100000);
        node_add(&step, node, "", BOTH);
    }
    assert_int_equal(step_make_plan(&step), 0);
    uint64_t rails = table_pair_fabric_rails(step.step_plan.table, 0, TASKS_PER_NODE);

    assert_int_equal(bits_count(rails), 1);
    for (int node = 0; node < 2; node++) {
        const struct table_port *port =
            &table_fabric(step.step_plan.table)->ports[bits_first(rails)];

        transport_plan_ports(&step.step_plan.transport, node, step.step_plan.table);
        assert_string_equal(port->device, fast[node]);
        assert_int_equal(port->number, 2);
        assert_int_equal(port->family, AF_INET);
        assert_int_equal(port->address[3], node + 1);
    }
    step_destroy(&step);
}

static void the_next_medium_of_verbs_is_the_backup(void **state)
{
    static const struct {
        const char *wanted, *first, *second, *backup;
    } cases[] = {
        { "auto", "IR", "IR", "eth1" },
        { "verbs", "IR", "IR", "eth1" },
        { "auto", "IRM", "IRM", "eth1,eth3" },
        { "auto", "RMO", "RMO", "hfi1_0:1" },
        { "auto", "IR", "I", "" },
        { "auto", "IR", "Ir", "" },
        { "auto", "IX", "IX", "" },
        { "auto", "IE", "IE", "" },
        { "ofi", "IR", "IR", "" },
    };

    (void)state;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        struct step step = { .transport = cases[i].wanted };
        struct error names = { "" };

        node_add(&step, 0, cases[i].first, BOTH);
        node_add(&step, 1, cases[i].second, BOTH);
        assert_int_equal(step_make_plan(&step), 0);
        const struct step_table *table = step.step_plan.table;
        const struct table_fabric *fabric = table_fabric(table);

        transport_plan_ports(&step.step_plan.transport, 1, step.step_plan.table);
        for (uint64_t set = fabric->backup; set; set &= set - 1)
            error_append(&names, "%s%s", names.text[0] ? "," : "",
                         fabric->ports[bits_first(set)].name);
        assert_string_equal(names.text, cases[i].backup);
        assert_int_equal(fabric->backup & fabric->rails[table->rank_count + 1], 0);
        step_destroy(&step);
    }
}

static const char *usable_names(const struct step *step, int node)
{
    struct rails rails = *step->step_plan.transport.rails;

    rails.chosen = step->step_plan.transport.usable;
    return chosen_names(&rails, node);
}

static void the_speeds_of_a_mediums_ports_add_up(void **state)
{
    static const char *const names[] = { "eth1", "eth2", "eth3" };

    (void)state;
    for (int count = 1; count <= 3; count++) {
        struct step step = { 0 };

        for (int node = 0; node < 2; node++) {
            for (int i = 0; i < count; i++)
                addressed(names[i], 4 + i, node, PORT_ROCE);
            node_add(&step, node, "IX", BOTH);
        }
        assert_int_equal(step_make_plan(&step), 0);
        assert_string_equal(usable_names(&step, 0), count < 3 ? "mlx5_0:1" : "eth1,eth2,eth3");
        step_destroy(&step);
    }
}

static void a_slower_port_beside_several_fast_ones_is_for_tcp_alone(void **state)
{
    struct step step = { 0 };

    (void)state;
    for (int node = 0; node < 2; node++) {
        addressed("eth4", 4, node, PORT_ROCE)->nodeinfo.mbps = 200000;
        addressed("eth5", 5, node, PORT_ROCE)->nodeinfo.mbps = 200000;
        node_add(&step, node, "RX", BOTH);
    }
    assert_int_equal(step_make_plan(&step), 0);
    assert_string_equal(usable_names(&step, 0), "eth4,eth5");
    assert_string_equal(chosen_names(&step.step_plan.ip, 0), "eth4,eth5,eth0,eth1,eth2");
    step_destroy(&step);
}

static void second_rail_is_dead(struct rails *ip)
{
    ip->silent[0] = ip->silent[1] = bit(1);
}

static void second_rail_is_filtered(struct rails *ip)
{
    second_rail_is_dead(ip);
    ip->filtered[0] = ip->filtered[1] = bit(1);
}

static void a_nics_own_roce_needs_no_tcp_on_its_port(void **state)
{
    (void)state;
    for (int i = 0; i < 3; i++) {
        struct step step = { .probe = i == 1 ? second_rail_is_dead : second_rail_is_filtered };

        for (int node = 0; node < 2; node++)
            node_add(&step, node, i == 2 ? "X" : "R", BOTH);
        assert_int_equal(step_make_plan(&step), 0);
        assert_string_equal(step.step_plan.transport.name, i == 0 ? "verbs" : "tcp");
        assert_string_equal(chosen_names(&step.step_plan.ip, 0), "eth0");
        assert_int_equal(rails_port_state(&step.step_plan.ip, 0, 1), i ? PORT_SILENT : PORT_USABLE);
        step_destroy(&step);
    }
}

static void roce_in_one_subnet_takes_link_local_addresses_or_warns(void **state)
{
    (void)state;
    for (int verbs = 0; verbs < 2; verbs++) {
        struct step step = { .transport = verbs ? "auto" : "ofi" };

        for (int node = 0; node < 2; node++) {
            for (int i = 0; i < 2; i++) {
                struct port *port = addressed(i ? "eth2" : "eth1", 1, 8 * i + node, PORT_ROCE);

                port->nodeinfo.flags = PORT_HAS_LINK_LOCAL;
                port->nodeinfo.link_local = (struct address){ { 0xfe, 0x80, [14] = i, node } };
            }
            node_add(&step, node, "", BOTH);
        }
        assert_int_equal(step_make_plan(&step), 0);
        assert_string_equal(usable_names(&step, 1), "eth1,eth2");
        transport_plan_ports(&step.step_plan.transport, 1, step.step_plan.table);
        const struct table_port *port =
            &table_fabric(step.step_plan.table)
                 ->ports[bits_first(step.step_plan.transport.usable[1])];

        assert_int_equal(port->family, verbs ? AF_INET6 : AF_INET);
        assert_int_equal(port->address[0], verbs ? 0xfe : 10);
        step_plan_warnings(&step.step_plan, &step.settings, &step.error);
        assert_int_equal(strstr(step.error.text, "arp_ignore=1") == NULL, verbs);
        step_destroy(&step);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_best_that_all_share_is_chosen_and_less_is_explained),
        cmocka_unit_test(the_speeds_of_a_mediums_ports_add_up),
        cmocka_unit_test(a_slower_port_beside_several_fast_ones_is_for_tcp_alone),
        cmocka_unit_test(a_nics_own_roce_needs_no_tcp_on_its_port),
        cmocka_unit_test(roce_in_one_subnet_takes_link_local_addresses_or_warns),
        cmocka_unit_test(the_next_medium_of_verbs_is_the_backup),
        cmocka_unit_test(one_node_has_no_fabric_whatever_is_asked),
        cmocka_unit_test(each_node_opens_its_own_device_for_a_rail),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
