/* The node infos of a step, and all that an agent makes of those that pass: rails, table and
 * report. */
#include "plan/report.h"
#include "proto/table_check.h"
#include "tests/fuzz/fuzz.h"

static void nodeinfo_seed(int node, int node_count, int port_count, bool routed)
{
    static const uint8_t families[] = { PORT_IPV4, PORT_IPV4, PORT_IPV6, PORT_FABRIC };
    struct nodeinfo_draft draft;

    nodeinfo_draft_begin(&draft, (char[]){ 'n', (char)('0' + node), '\0' }, 2, port_count);
    nodeinfo_text cpus = nodeinfo_draft_text(&draft, "0-3"),
                  name = nodeinfo_draft_text(&draft, "eth0");
    nodeinfo_text rdma = nodeinfo_draft_text(&draft, "mlx5_0:1");
    nodeinfo_text warning = nodeinfo_draft_text(&draft, "only 2 CPUs\n");
    struct nodeinfo *nodeinfo = nodeinfo_draft_end(&draft);

    nodeinfo->warning = warning;
    nodeinfo->cpus = 4;
    nodeinfo->modules = 1 << FABRIC_VERBS | 1 << FABRIC_OFI;
    for (int i = 0; i < nodeinfo->rank_count; i++)
        nodeinfo_ranks(nodeinfo)[i] =
            (struct nodeinfo_rank){ node + i * node_count, cpus, cpus, 0 };
    for (int i = 0; i < port_count; i++)
        nodeinfo_ports(nodeinfo)[i] = (struct nodeinfo_port){
            .address = { { 10, i / 2, routed ? node : 0, 1 + 4 * node + i } },
            .link_local = { { 0xfe, 0x80, [15] = 1 + 4 * node + i } },
            .name = name,
            .rdma = i ? rdma : 0,
            .mbps = 25000 * i,
            .family = families[i],
            .prefix = 24,
            .kind = i == 3 ? PORT_INFINIBAND
                    : i    ? PORT_ROCE
                           : PORT_ETHERNET,
            .link = i,
            .flags = routed ? PORT_ROUTED : PORT_SHARES_SUBNET | PORT_HAS_LINK_LOCAL,
        };
    seed_append(nodeinfo, nodeinfo->bytes);
    free(nodeinfo);
}

void fuzz_seeds(void)
{
    for (int node_count = 1; node_count <= 4; node_count++) {
        for (int routed = 0; routed < 2; routed++) {
            for (int node = 0; node < node_count; node++)
                nodeinfo_seed(node, node_count, routed ? 1 : 4, routed);
            seed_end();
        }
    }
}

static void report_make(const struct step_plan *step_plan, const struct settings *settings)
{
    json_t *report = report_build(step_plan, settings, NULL, 0);
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);

    assert(report && stream);
    report_print_table(report, stream);
    fclose(stream);
    assert(!memchr(text, '\033', size));
    free(text);
    json_decref(report);
}

/* The last two bytes of each node info's key, which nothing here reads, say what its probes find.
 */
static void probes_imagine(struct step_plan *step_plan)
{
    for (int node = 0; node < step_plan->node_map.node_count; node++) {
        uint8_t found = step_plan->node_map.nodeinfos[node]->public_key[KEY_BYTES - 1];

        step_plan->ip.silent[node] = found & 3;
        step_plan->ip.unreached[RING_NEXT][node] = found >> 2 & 7;
        step_plan->ip.unreached[RING_PREVIOUS][node] = found >> 5;
        found = step_plan->node_map.nodeinfos[node]->public_key[KEY_BYTES - 2];
        step_plan->ip.lossy[node] = found & 3;
        step_plan->ip.filtered[node] = step_plan->ip.silent[node] & ~found;
        step_plan->ip.lossy_to[RING_NEXT][node] = found >> 2 & 7;
        step_plan->ip.lossy_to[RING_PREVIOUS][node] = found >> 5;
    }
}

bool fuzz_input(void *data, size_t size)
{
    struct settings settings;
    struct step_plan step_plan;
    struct error error;

    settings_init(&settings);
    bool valid = step_plan_begin(&step_plan, data, size, &settings, &error) == 0;

    if (valid) {
        probes_imagine(&step_plan);
        valid = step_plan_finish(&step_plan, &settings, (struct tuning){ 0 }, 1, &error) == 0;
    }
    if (valid) {
        transport_plan_ports(&step_plan.transport, 0, step_plan.table);
        assert(table_is_sound(step_plan.table, step_plan.table->bytes, 0));
        uint64_t told = rails_for_address(&step_plan.ip) | rails_for_names(&step_plan.ip);

        for (int node = 0; node < step_plan.node_map.node_count; node++)
            assert(!(told & ~step_plan.ip.present[node]) && !(told & step_plan.ip.silent[node]));
        step_plan_warnings(&step_plan, &settings, &error);
        report_make(&step_plan, &settings);
    }
    assert(valid || error.text[0]);
    step_plan_destroy(&step_plan);
    return valid;
}
