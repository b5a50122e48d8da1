#include <stdio.h>
#include <string.h>

#include "tests/unit/rails_fixture.h"
#include "util/bits.h"

enum {
    TRIALS = 2000,
    MAX_TEST_NODES = 7,
    MAX_LINKS = 5
};

static const char *subnet_of(int network, int node, int prefix)
{
    static char text[ADDRESS_TEXT_BYTES];

    snprintf(text, sizeof(text), "10.%d.%d.%d/%d", network / 256, network % 256, node + 1, prefix);
    return text;
}

static void a_bond_and_its_vlans_are_one_rail(void **state)
{
    static const char *const names[] = { "bond0", "bond0.7", "bond0.8" };
    struct step step = { 0 };

    (void)state;
    for (int node = 0; node < 2; node++) {
        for (int i = 0; i < 3; i++)
            text_copy(interface(names[i], subnet_of(i, node, 24), 50000)->link_name,
                      RDMA_NAME_BYTES, "bond0");
        step_add_node(&step, node);
    }
    assert_int_equal(step_make_plan(&step), 0);
    assert_string_equal(chosen_names(&step.step_plan.ip, 1), "bond0");
    assert_int_equal(rails_port_state(&step.step_plan.ip, 1, 2), PORT_SAME_LINK);
    step_destroy(&step);
}

static void a_port_of_unknown_speed_ousts_no_nic(void **state)
{
    struct step step = { 0 };

    (void)state;
    for (int node = 0; node < 2; node++) {
        interface("eth0", subnet_of(0, node, 24), 1000);
        interface("virtio0", subnet_of(1, node, 24), 0);
        step_add_node(&step, node);
    }
    assert_int_equal(step_make_plan(&step), 0);
    assert_string_equal(chosen_names(&step.step_plan.ip, 0), "eth0,virtio0");
    step_destroy(&step);
}

static void a_tunnel_serves_only_the_node_that_needs_it(void **state)
{
    struct step step = { 0 };

    (void)state;
    for (int node = 0; node < 3; node++) {
        if (node < 2)
            interface("eth0", subnet_of(0, node, 24), 1000);
        interface("tun0", subnet_of(1, node, 24), 10000)->nodeinfo.flags = PORT_TUNNEL;
        step_add_node(&step, node);
    }
    assert_int_equal(step_make_plan(&step), 0);
    assert_string_equal(chosen_names(&step.step_plan.ip, 0), "eth0");
    assert_string_equal(chosen_names(&step.step_plan.ip, 2), "tun0");
    assert_int_equal(table_pair_rails(step.step_plan.table, 0, TASKS_PER_NODE),
                     step.step_plan.ip.chosen[0]);
    assert_int_equal(table_pair_rails(step.step_plan.table, 0, 2 * TASKS_PER_NODE),
                     step.step_plan.ip.chosen[2]);
    step_destroy(&step);
}

static void slurms_addresses_make_up_for_a_wrong_pairing(void **state)
{
    struct step step = { 0 };
    struct rails *rails = &step.step_plan.ip;

    (void)state;
    for (int node = 0; node < 2; node++) {
        interface("public", subnet_of(node ? 1 : 4, node, 24), 1000)->nodeinfo.flags = PORT_ROUTED;
        interface("inner", subnet_of(2 + node, node, 24), 1000)->nodeinfo.flags =
            PORT_ROUTED | PORT_PRIMARY;
        step_add_node(&step, node);
    }
    assert_int_equal(step_make_plan(&step), 0);
    assert_int_equal(rails->count, 3);
    assert_int_equal(rails->allowed[0], bit(0) | bit(1));
    rails->silent[0] = rails->silent[1] = bit(0) | bit(1);
    rails_choose(rails);
    for (int node = 0; node < 2; node++)
        assert_string_equal(chosen_names(rails, node), "inner");
    step_destroy(&step);
}

static void no_library_is_moved_to_a_network_slower_than_slurms(void **state)
{
    (void)state;
    for (uint32_t mbps = 1000; mbps <= 100000; mbps *= 100) {
        struct step step = { 0 };

        for (int node = 0; node < 2; node++) {
            interface("second", subnet_of(0, node, 24), 25000)->nodeinfo.flags = PORT_PRIMARY;
            interface("first", subnet_of(1, node, 24), mbps)->nodeinfo.flags = PORT_FIRST;
            step_add_node(&step, node);
        }
        assert_int_equal(step_make_plan(&step), 0);
        assert_int_equal(rails_for_names(&step.step_plan.ip), mbps > 25000 ? bit(0) : 0);
        step_destroy(&step);
    }
}

static void routed_networks_keep_apart_by_speed(void **state)
{
    struct step step = { 0 };

    (void)state;
    for (int node = 0; node < 4; node++) {
        interface("mgmt", subnet_of(node / 2, node, 24), 1000)->nodeinfo.flags = PORT_ROUTED;
        if (node < 3)
            interface("fast", subnet_of(8 + node, node, 31), 100000)->nodeinfo.flags = PORT_ROUTED;
        step_add_node(&step, node);
    }
    assert_int_equal(step_make_plan(&step), 0);
    assert_string_equal(chosen_names(&step.step_plan.ip, 2), "fast");
    assert_string_equal(chosen_names(&step.step_plan.ip, 3), "mgmt");
    assert_int_equal(step.step_plan.ip.chosen[3] & step.step_plan.ip.chosen[0], 0);
    step_destroy(&step);
}

static void one_cut_costs_two_nodes_the_rail_and_two_cost_all(void **state)
{
    (void)state;
    for (int failures = 0; failures <= 4; failures++) {
        struct step step = { 0 };

        for (int node = 0; node < 4; node++) {
            interface("fast", subnet_of(0, node, 24), 100000);
            interface("slow", subnet_of(1, node, 24), 1000);
            step_add_node(&step, node);
        }
        assert_int_equal(step_make_plan(&step), 0);
        /* The islands are nodes 0 and 1, and nodes 2 and 3. */
        for (int node = 0; node < failures; node++)
            step.step_plan.ip.unreached[node % 2 ? RING_NEXT : RING_PREVIOUS][node] = bit(0);
        rails_choose(&step.step_plan.ip);
        assert_string_equal(chosen_names(&step.step_plan.ip, 0), failures < 4 ? "fast" : "slow");
        assert_string_equal(chosen_names(&step.step_plan.ip, 1), failures < 3 ? "fast" : "slow");
        step_destroy(&step);
    }
}

static void wi_fi_is_no_rail_beside_a_cable(void **state)
{
    struct step step = { 0 };

    (void)state;
    for (int node = 0; node < 2; node++) {
        interface("eth0", subnet_of(0, node, 24), 1000);
        interface("wlan0", subnet_of(1, node, 24), 0)->nodeinfo.flags = PORT_WIRELESS;
        step_add_node(&step, node);
    }
    assert_int_equal(step_make_plan(&step), 0);
    assert_string_equal(chosen_names(&step.step_plan.ip, 0), "eth0");
    assert_int_equal(rails_port_state(&step.step_plan.ip, 0, 1), PORT_OUTRANKED);
    step_destroy(&step);
}

static void a_virtual_port_that_is_down_keeps_its_slot(void **state)
{
    static const char *const names[] = { "a", "b", "c" };
    struct step step = { 0 };

    (void)state;
    for (int node = 0; node < 2; node++) {
        for (int i = 0; i < 3; i++) {
            struct port *port = interface(names[i], subnet_of(8 * i + node, 0, 24), 10000);

            port->nodeinfo.flags = PORT_ROUTED;
            port->nodeinfo.state = node == 1 && i == 0 ? PORT_DOWN : PORT_USABLE;
        }
        step_add_node(&step, node);
    }
    assert_int_equal(step_make_plan(&step), 0);
    for (int node = 0; node < 2; node++)
        assert_string_equal(chosen_names(&step.step_plan.ip, node), "b,c");
    step_destroy(&step);
}

static void cables_are_crossed(struct rails *ip)
{
    for (int rail = 0; rail < ip->count; rail++)
        if (ip->rails[rail].link_local && !ip->rails[rail].crossed)
            ip->silent[0] = ip->silent[1] |= bit(rail);
}

static void the_other_pairing_counts_only_where_the_first_fails(void **state)
{
    (void)state;
    for (int crossed = 0; crossed < 2; crossed++) {
        struct step step = { .probe = crossed ? cables_are_crossed : NULL };

        for (int node = 0; node < 2; node++) {
            interface("a", subnet_of(0, node, 16), 10000)->nodeinfo.flags = PORT_HAS_LINK_LOCAL;
            interface("b", subnet_of(1, node, 16), 10000)->nodeinfo.flags = PORT_HAS_LINK_LOCAL;
            step_add_node(&step, node);
        }
        assert_int_equal(step_make_plan(&step), 0);
        assert_string_equal(chosen_names(&step.step_plan.ip, 0), "a,b");
        assert_string_equal(chosen_names(&step.step_plan.ip, 1), crossed ? "b,a" : "a,b");
        assert_int_equal(bits_count(step.step_plan.ip.present[0]), crossed ? 6 : 4);
        step_destroy(&step);
    }
}

/* `disguise` draws the names, and the order of ports and node infos; `seed` draws all the rest. */
static struct port *disguised(const char *subnet, uint32_t mbps, unsigned *disguise)
{
    char name[RDMA_NAME_BYTES];

    snprintf(name, sizeof(name), "e%dx%d", random_below(disguise, 100), ports.count);
    return interface(name, subnet, mbps);
}

static void node_generate(int node, unsigned step_seed, unsigned *disguise)
{
    static const uint32_t speeds[] = { 0, 1000, 25000, 100000, 100000 };
    unsigned own_seed = step_seed + 977 * (node + 1);
    bool one_subnet = random_below(&step_seed, 3) == 0, on_bus = random_below(&step_seed, 2);
    bool has_ipv6 = random_below(&own_seed, 6) > 0;

    disguised(subnet_of(0, node, 24), 1000, disguise);
    if (random_below(&own_seed, 4))
        disguised(node < 2 ? "172.17.0.1/16" : "172.17.0.2/16", 400000, disguise);
    for (int link = random_below(&step_seed, MAX_LINKS); link > 0; link--) {
        uint32_t mbps = speeds[random_below(&step_seed, 5)];
        bool has_vlan = random_below(&step_seed, 3) == 0;

        if (random_below(&own_seed, 8) == 0)
            continue;
        struct port *port =
            disguised(subnet_of(256 + link, node, one_subnet ? 16 : 24), mbps, disguise);

        port->nodeinfo.flags = has_ipv6 ? PORT_HAS_LINK_LOCAL : 0;
        port->nodeinfo.state = random_below(&own_seed, 10) ? PORT_USABLE : PORT_DOWN;
        if (on_bus)
            snprintf(port->pci, sizeof(port->pci), "0000:%02x:00.0", (uint8_t)link);
        if (has_vlan) {
            struct port *vlan = disguised(subnet_of(512 + link, node, 24), mbps, disguise);

            memcpy(vlan->link_name, port->link_name, sizeof(vlan->link_name));
            memcpy(vlan->pci, port->pci, sizeof(vlan->pci));
        }
    }
}

static void step_generate(struct step *step, unsigned seed, unsigned disguise)
{
    int nodes = 2 + random_below(&seed, MAX_TEST_NODES - 1), first = random_below(&disguise, nodes);

    *step = (struct step){ 0 };
    for (int i = 0; i < nodes; i++) {
        node_generate((first + i) % nodes, seed, &disguise);
        step_add_node(step, (first + i) % nodes);
    }
    assert_int_equal(step_make_plan(step), 0);
}

static void names_and_order_change_nothing(void **state)
{
    struct step a, b;

    (void)state;
    for (unsigned seed = 1; seed <= TRIALS; seed++) {
        step_generate(&a, seed, seed);
        step_generate(&b, seed, ~seed);
        assert_memory_equal(a.step_plan.table, b.step_plan.table, a.step_plan.table->bytes);
        for (int node = 0; node < a.step_plan.node_map.node_count; node++)
            for (uint64_t set = a.step_plan.ip.allowed[node]; set; set &= set - 1)
                assert_memory_equal(&rail_port(&a.step_plan.ip, node, bits_first(set))->address,
                                    &rail_port(&b.step_plan.ip, node, bits_first(set))->address,
                                    sizeof(struct address));
        step_destroy(&a);
        step_destroy(&b);
    }
}

static int nodes_with(const struct node_map *node_map, const struct address *address)
{
    int count = 0;

    for (int node = 0; node < node_map->node_count; node++)
        for (int i = 0; i < node_map->nodeinfos[node]->port_count; i++)
            count += !memcmp(&nodeinfo_ports(node_map->nodeinfos[node])[i].address, address,
                             sizeof(*address));
    return count;
}

/* Each must be up, on a link of its own, and have an address that is the node's alone. */
static void ports_check(const struct rails *rails, int node, uint64_t set)
{
    uint64_t links = 0;

    assert_int_equal(set & ~rails->present[node], 0);
    for (; set; set &= set - 1) {
        const struct nodeinfo_port *port = rail_port(rails, node, bits_first(set));

        assert_int_equal(port->state, PORT_USABLE);
        assert_int_equal(nodes_with(rails->node_map, &port->address), 1);
        assert_false(bits_have(links, port->link));
        links |= bit(port->link);
    }
}

static void every_pair_has_sound_rails_that_both_ends_agree_on(void **state)
{
    struct step step;

    (void)state;
    for (unsigned seed = 1; seed <= TRIALS; seed++) {
        step_generate(&step, seed, seed);
        const struct step_table *table = step.step_plan.table;

        for (int a = 0; a < step.step_plan.node_map.rank_count; a++) {
            ports_check(&step.step_plan.ip, a / TASKS_PER_NODE,
                        step.step_plan.ip.chosen[a / TASKS_PER_NODE]);
            for (int b = 0; b < a / TASKS_PER_NODE * TASKS_PER_NODE; b++) {
                uint64_t rails = table_pair_rails(table, a, b);

                assert_int_not_equal(rails, 0);
                assert_int_equal(rails, table_pair_rails(table, b, a));
                assert_int_equal(table_pair_first_rail(table, a, b),
                                 table_pair_first_rail(table, b, a));
                for (uint64_t set = rails; set; set &= set - 1) {
                    ports_check(&step.step_plan.ip, a / TASKS_PER_NODE, set & -set);
                    ports_check(&step.step_plan.ip, b / TASKS_PER_NODE, set & -set);
                }
            }
        }
        step_destroy(&step);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bond_and_its_vlans_are_one_rail),
        cmocka_unit_test(a_port_of_unknown_speed_ousts_no_nic),
        cmocka_unit_test(a_tunnel_serves_only_the_node_that_needs_it),
        cmocka_unit_test(slurms_addresses_make_up_for_a_wrong_pairing),
        cmocka_unit_test(no_library_is_moved_to_a_network_slower_than_slurms),
        cmocka_unit_test(routed_networks_keep_apart_by_speed),
        cmocka_unit_test(one_cut_costs_two_nodes_the_rail_and_two_cost_all),
        cmocka_unit_test(wi_fi_is_no_rail_beside_a_cable),
        cmocka_unit_test(a_virtual_port_that_is_down_keeps_its_slot),
        cmocka_unit_test(the_other_pairing_counts_only_where_the_first_fails),
        cmocka_unit_test(names_and_order_change_nothing),
        cmocka_unit_test(every_pair_has_sound_rails_that_both_ends_agree_on),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
