/* Whom `gcoll check` names, on made-up nodes: ports that are on no rail, what ports state of
 * themselves, whole nodes, and InfiniBand. */
#include <stdlib.h>

#include "cli/check/result.h"
#include "plan/json_at.h"
#include "tests/unit/rails_fixture.h"
#include "tests/unit/step_fixture.h"

enum {
    MOST_NODES = 5,
    MOST_RAILS = 4,
    ODD = 1 /* the node that differs */
};

static struct {
    int nodes;
    const char *filter;
    void (*spoil)(void);            /* changes the odd node's ports */
    void (*spoil_all)(void);        /* and every node's */
    bool has_infiniband, is_dead;   /* the second, of all the odd node's ports */
    uint32_t mtu;                   /* of the odd node's eth1; 0 for the usual */
    struct error named, text, note; /* the result: "NODE/INTERFACE " of each problem, and so on */
} trial;

static struct port *port_named(const char *name)
{
    for (int i = 0; i < ports.count; i++)
        if (!strcmp(ports.ports[i].name, name))
            return &ports.ports[i];
    abort();
}

static void fabric_port_add(const char *name, const char *pci, enum port_state state)
{
    struct port *port = port_add(&ports, name);

    text_copy(port->rdma, sizeof(port->rdma), name);
    text_copy(port->pci, sizeof(port->pci), pci);
    port->nodeinfo = (struct nodeinfo_port){
        .family = PORT_FABRIC, .kind = PORT_INFINIBAND, .prefix = 64, .mbps = 400000, .state = state
    };
}

/* Each has ports that are idle on purpose. */
static void node_add(struct step *step, int node)
{
    char subnet[32];

    for (int i = 0; i < 3; i++) {
        snprintf(subnet, sizeof(subnet), "10.%d.0.%d/24", i, node + 1);
        interface((const char *[]){ "eth0", "eth1", "eth2" }[i], subnet, i ? 100000 : 1000);
    }
    interface("docker0", "172.17.0.1/16", 0)->nodeinfo.state = node ? PORT_DOWN : PORT_USABLE;
    port_add(&ports, "eth3")->nodeinfo.state = PORT_DOWN;
    if (trial.has_infiniband) {
        fabric_port_add("mlx5_0:1", "0000:10:00.0", PORT_USABLE);
        fabric_port_add("mlx5_1:1", "0000:20:00.0", PORT_USABLE);
        fabric_port_add("mlx5_2:1", "0000:30:00.0", PORT_DOWN);
    }
    if (trial.spoil && node == ODD)
        trial.spoil();
    if (trial.spoil_all)
        trial.spoil_all();
    step_add_node(step, node);
}

static void rail_measure(const struct check *check, struct checked_rail *rail)
{
    struct evidence *evidence = &rail->evidence;

    for (int node = 0; node < trial.nodes; node++) {
        bool has_mtu =
            trial.mtu && node == ODD && !strcmp(rail_name(&check->plan->ip, rail->rail), "eth1");

        if (check->plan->ip.present[node] >> rail->rail & 1) {
            rail->mtus[evidence->port_count] = has_mtu ? trial.mtu : rail->usual_mtu;
            rail->nodes[evidence->port_count++] = node;
        }
    }
    while (evidence->rounds < ROUNDS && pairs_choose(evidence) > 0) {
        for (int i = 0; i < evidence->port_count; i++) {
            struct trial *each = &evidence->ports[i].trials[evidence->rounds];
            bool odd = rail->nodes[i] == ODD ||
                       (each->partner != NO_PARTNER && rail->nodes[each->partner] == ODD);

            each->figures = (struct figures){ !(odd && trial.is_dead), 20, 1000, 0, 9e4, 9e4 };
        }
        evidence->rounds++;
        evidence_judge(evidence, check->scratch);
    }
}

static void result_take(json_t *result)
{
    json_t *item;
    size_t i;

    trial.named = trial.text = trial.note = (struct error){ "" };
    json_array_foreach (json_object_get(result, "problems"), i, item) {
        error_append(&trial.named, "%s/%s ", json_text_at(item, "node"),
                     json_text_at(item, "interface"));
        error_append(&trial.text, "%s\n", json_text_at(item, "text"));
    }
    json_array_foreach (json_object_get(result, "notes"), i, item)
        error_append(&trial.note, "%s\n", json_string_value(item));
    json_decref(result);
}

static void assert_named(const char *named, const char *text)
{
    struct port_evidence evidence[MOST_RAILS][MOST_NODES] = { 0 };
    int nodes[MOST_RAILS][MOST_NODES];
    uint32_t mtus[MOST_RAILS][MOST_NODES];
    double scratch[2 * MOST_NODES];
    struct step step = { .filter = trial.filter };

    for (int node = 0; node < trial.nodes; node++)
        node_add(&step, node);
    assert_int_equal(step_make_plan(&step), 0);
    struct check check = { &step.step_plan, trial.filter ? trial.filter : "", 1,
                           inventory_rails(&step.step_plan.ip, step.step_plan.ip.chosen[0]),
                           .scratch = scratch };

    for (uint64_t set = check.rail_set; set; set &= set - 1) {
        int i = check.rail_count++;

        assert_in_range(i, 0, MOST_RAILS - 1);
        check.rails[i] = (struct checked_rail){
            __builtin_ctzll(set), nodes[i], mtus[i], 9000, { .ports = evidence[i] }
        };
        rail_measure(&check, &check.rails[i]);
    }
    result_take(result_build(&check));
    step_destroy(&step);
    assert_string_equal(trial.named.text, named);
    assert_says(&trial.text, text);
}

static int trial_reset(void **state)
{
    (void)state;
    memset(&trial, 0, sizeof(trial));
    trial.nodes = MOST_NODES;
    return 0;
}

static void goes_down(void)
{
    port_named("eth1")->nodeinfo.state = PORT_DOWN;
}

static void loses_its_address(void)
{
    port_named("eth1")->nodeinfo = (struct nodeinfo_port){ .state = PORT_UNADDRESSED };
}

static void is_in_another_subnet(void)
{
    port_named("eth1")->nodeinfo.address.bytes[1] = 99;
}

static void takes_the_address_of_n0(void)
{
    port_named("eth1")->nodeinfo.address.bytes[3] = 1;
}

static void vanishes(void)
{
    *port_named("eth1") = ports.ports[--ports.count];
}

static void links_slowly(void)
{
    port_named("eth1")->nodeinfo.mbps = 25000;
}

static void has_a_strange_name(void)
{
    goes_down();
    text_copy(port_named("eth1")->name, RDMA_NAME_BYTES, "e\033[2J\xff");
}

static void fabric_goes_down(void)
{
    port_named("mlx5_0:1")->nodeinfo.state = PORT_DOWN;
}

static void fabric_links_slowly(void)
{
    port_named("mlx5_1:1")->nodeinfo.mbps = 100000;
}

static void ports_that_are_idle_on_purpose_are_no_problem(void **state)
{
    (void)state;
    for (trial.nodes = 1; trial.nodes <= MOST_NODES; trial.nodes++) {
        assert_named("", "");
        assert_int_equal(strstr(trial.note.text, "nothing was measured") != NULL, trial.nodes == 1);
    }
}

static void a_port_that_is_on_no_rail_is_named_once_with_the_cause(void **state)
{
    (void)state;
    for (trial.nodes = 2; trial.nodes <= MOST_NODES; trial.nodes++) {
        trial.spoil = goes_down;
        assert_named("n1/eth1 ", "is down");
        trial.spoil = loses_its_address;
        assert_named("n1/eth1 ", "has no address");
        trial.spoil = has_a_strange_name;
        assert_named("n1/e?[2J? ", "e?[2J? on n1 is down");
        if (trial.nodes == 2)
            continue;
        trial.spoil = is_in_another_subnet;
        assert_named("n1/eth1 ", "another subnet");
        trial.spoil = vanishes;
        assert_named("n1/eth1 ", "is missing");
    }
    trial.nodes = MOST_NODES;
    trial.spoil = takes_the_address_of_n0;
    assert_named("n0/eth1 n1/eth1 ", "another node has too");
}

static void a_rail_that_is_down_everywhere_is_named_unless_it_is_excluded(void **state)
{
    (void)state;
    trial.nodes = 3;
    trial.spoil_all = goes_down;
    assert_named("n0/eth1 n1/eth1 n2/eth1 ", "is down");
    trial.filter = "^eth1";
    assert_named("", "");
}

static void what_a_port_states_is_compared(void **state)
{
    (void)state;
    for (trial.nodes = 2; trial.nodes <= MOST_NODES; trial.nodes++) {
        trial.mtu = 0;
        trial.spoil = links_slowly;
        assert_named("n1/eth1 ", "a link of 25000 Mbit/s, and the rail's other ports of 100000");
        trial.spoil = NULL;
        trial.mtu = 1500;
        if (trial.nodes == 2)
            assert_named("/eth1 ", "differ in their MTU");
        else
            assert_named("n1/eth1 ", "MTU 1500, and the rail's other ports 9000");
    }
}

static void a_node_whose_ports_all_fail_is_one_problem(void **state)
{
    (void)state;
    trial.is_dead = true;
    assert_named("n1/ ", "all ports of n1 carry nothing");
    trial.nodes = 2;
    trial.filter = "eth1";
    assert_named("/eth1 ", "on 2 of its 2 nodes (n0, n1) carry nothing");
}

static void infiniband_is_compared_and_said_to_be_untried(void **state)
{
    (void)state;
    trial.has_infiniband = true;
    assert_named("", "");
    assert_says(&trial.note, "RDMA itself was not tried");
    trial.spoil = fabric_goes_down;
    assert_named("n1/mlx5_0:1 ", "is down");
    trial.spoil = fabric_links_slowly;
    assert_named("n1/mlx5_1:1 ", "a link of 100000 Mbit/s");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(ports_that_are_idle_on_purpose_are_no_problem, trial_reset),
        cmocka_unit_test_setup(a_port_that_is_on_no_rail_is_named_once_with_the_cause, trial_reset),
        cmocka_unit_test_setup(a_rail_that_is_down_everywhere_is_named_unless_it_is_excluded,
                               trial_reset),
        cmocka_unit_test_setup(what_a_port_states_is_compared, trial_reset),
        cmocka_unit_test_setup(a_node_whose_ports_all_fail_is_one_problem, trial_reset),
        cmocka_unit_test_setup(infiniband_is_compared_and_said_to_be_untried, trial_reset),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
