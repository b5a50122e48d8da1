/* Adds up each rail's traffic over the nodes, and words the step's faults. */
#include "launch/agent/profile/network.h"

#include "launch/agent/profile/summary.h"
#include "plan/dead_ports.h"
#include "plan/json_at.h"
#include "util/bits.h"

enum {
    LOGGED_RAILS = 4
};

/* TCP is one class of a port's use, and any fabric the other, also one that runs on IP rails. */
static enum rail_class data_class(const struct step *step)
{
    return table_fabric(step->plan.table) ? RAILS_FABRIC : RAILS_IP;
}

static uint64_t rails_present(const struct step *step, enum rail_class class, int node)
{
    return class == RAILS_IP ? step->plan.ip.present[node]
                             : transport_rails(&step->plan.transport, node);
}

static const struct nodeinfo_port *port_of(const struct step *step, enum rail_class class, int node,
                                           int rail)
{
    return class == RAILS_IP ? rail_port(&step->plan.ip, node, rail)
                             : transport_port(&step->plan.transport, node, rail);
}

/* Those that the launch has planned for the node's data. */
static uint64_t rails_planned(const struct step *step, int node)
{
    const struct step_table *table = step->plan.table;

    if (table->node_count == 1)
        return 0;
    return table_fabric(table) ? table_fabric(table)->rails[table->rank_count + node]
                               : table_nodes(table)[node].rails;
}

/* NULL if the node has no port there, whatever its report says. */
static const char *port_name(const struct step *step, enum rail_class class, int node, int rail)
{
    if (!bits_have(rails_present(step, class, node), rail))
        return NULL;
    return nodeinfo_string(step_nodeinfo(step, node), port_of(step, class, node, rail)->name);
}

uint32_t network_mbps(const struct step *step)
{
    uint32_t sum = 0;

    for (uint64_t set = rails_planned(step, step->node); set; set &= set - 1) {
        uint32_t mbps = port_of(step, data_class(step), step->node, bits_first(set))->mbps;

        if (!mbps)
            return 0;
        sum += mbps;
    }
    return sum;
}

/* NULL for a rail that was neither planned nor used. */
static json_t *rail_describe(const struct step *step, struct node_report *const *reports,
                             enum rail_class class, int rail)
{
    const char *name = NULL, *worst = NULL;
    uint64_t bytes = 0, retransmissions = 0, failures = 0, most = 0;

    for (int node = 0; node < step->plan.node_map.node_count; node++) {
        struct port_use use =
            reports && reports[node] ? reports[node]->use[class][rail] : (struct port_use){ 0 };
        bool is_planned = class == data_class(step) && bits_have(rails_planned(step, node), rail);

        if (!name && (is_planned || use.bytes || use.failures))
            name = port_name(step, class, node, rail);
        bytes += use.bytes;
        retransmissions += use.retransmissions;
        failures += use.failures;
        if (use.retransmissions > most) {
            most = use.retransmissions;
            worst = step_nodeinfo(step, node)->name;
        }
    }
    if (!name)
        return NULL;
    return json_pack("{so so sI sI so so}", "interface", json_plain(name), "transport",
                     json_plain(class == RAILS_IP ? "tcp" : step->plan.transport.name), "bytes",
                     json_count(bytes), "failures", json_count(failures), "retransmissions",
                     class == RAILS_IP ? json_integer(json_count(retransmissions)) : json_null(),
                     "most_retransmissions", json_plain(worst));
}

static void fault_add(json_t *faults, const struct error *text)
{
    json_array_append_new(faults, json_plain(text->text));
}

static void dead_port_add(void *faults, const char *node, const char *port, enum port_state state)
{
    struct error text;

    error_format(&text, "port %s on %s was not used, because %s", port, node,
                 port_state_reason(state));
    fault_add(faults, &text);
}

/* A port that went down explains the failures on its rail, at both ends. */
static void port_faults_add(json_t *faults, const struct port_states *ports,
                            struct node_report *const *reports, enum rail_class class)
{
    const struct step *step = ports->tree->step;
    int nodes = step->plan.node_map.node_count;
    uint64_t explained = 0;
    struct error text;

    for (int node = 0; ports->ever_by_node && node < nodes; node++) {
        uint64_t down = ports->ever_by_node[node].down[class] & rails_present(step, class, node);

        for (explained |= down; down; down &= down - 1) {
            error_format(&text, "port %s on %s went down",
                         port_name(step, class, node, bits_first(down)),
                         step_nodeinfo(step, node)->name);
            fault_add(faults, &text);
        }
    }
    for (int node = 0; reports && node < nodes; node++) {
        uint64_t set = reports[node] ? rails_present(step, class, node) & ~explained : 0;

        for (; set; set &= set - 1) {
            const struct port_use *use = &reports[node]->use[class][bits_first(set)];

            if (!use->failures || use->failed_node >= (uint64_t)nodes)
                continue;
            error_format(&text, "port %s on %s lost %u connection%s to %s",
                         port_name(step, class, node, bits_first(set)),
                         step_nodeinfo(step, node)->name, use->failures,
                         use->failures == 1 ? "" : "s, the last",
                         step_nodeinfo(step, (int)use->failed_node)->name);
            fault_add(faults, &text);
        }
    }
}

/* The tree has checked the events' ranks. */
static void event_faults_add(json_t *faults, const struct tree *tree)
{
    const struct step_table *table = tree->step->plan.table;
    const struct kept_event *kept;
    struct error text;

    STAILQ_FOREACH (kept, &tree->events.kept, next) {
        const struct event *event = &kept->event;

        if (event->kind == EVENT_NODE_LOST && !event->node_lost.may_have_finished) {
            error_format(&text, "node %s was lost", table_nodes(table)[event->node_lost.node].name);
            fault_add(faults, &text);
        }
        for (uint64_t set = event->kind == EVENT_RANKS_FAILED ? event->group.ranks : 0; set;
             set &= set - 1) {
            uint32_t rank = table_order(table)[event->group.first + bits_first(set)];

            rank_failure_describe(rank, table_node_of(table, (int)rank)->name, event->group.status,
                                  &text);
            /* The advice is for the ranks' errors. */
            text.text[strcspn(text.text, ";")] = '\0';
            fault_add(faults, &text);
        }
    }
}

/* The network's come first, because they may have caused the others. */
static json_t *faults_list(const struct port_states *ports, struct node_report *const *reports)
{
    const struct step *step = ports->tree->step;
    json_t *faults = json_array();
    struct error text;

    if (step->plan.transport.downgrade.text[0])
        fault_add(faults, &step->plan.transport.downgrade);
    for (int node = 0; reports && node < step->plan.node_map.node_count; node++) {
        if (reports[node] && reports[node]->fell_back) {
            error_format(&text, "ranks on %s used TCP in place of %s",
                         step_nodeinfo(step, node)->name, step->plan.transport.name);
            fault_add(faults, &text);
        }
    }
    dead_ports_visit(&step->plan, dead_port_add, faults);
    for (int class = data_class(step); class >= RAILS_IP && step->plan.node_map.node_count > 1;
         class --)
        port_faults_add(faults, ports, reports, class);
    event_faults_add(faults, ports->tree);
    return faults;
}

json_t *network_describe(const struct port_states *ports, struct node_report *const *reports)
{
    const struct step *step = ports->tree->step;
    json_t *rails = json_array();

    for (int class = data_class(step); class >= RAILS_IP && step->plan.node_map.node_count > 1;
         class --) {
        for (int rail = 0; rail < MAX_RAILS; rail++) {
            json_t *described = rail_describe(step, reports, class, rail);

            if (described)
                json_array_append_new(rails, described);
        }
    }
    return allocated(json_pack("{so so}", "rails", rails, "faults", faults_list(ports, reports)));
}

void network_sum_up(const struct port_states *ports, struct node_report *const *reports,
                    struct error *line)
{
    json_t *network = network_describe(ports, reports), *rail;
    const json_t *rails = json_object_get(network, "rails"),
                 *faults = json_object_get(network, "faults");
    unsigned long long bytes = 0;
    size_t index;

    error_append(line, "transport=%s rails=%s", ports->tree->step->plan.transport.name,
                 json_array_size(rails) ? "" : "none");
    json_array_foreach (rails, index, rail) {
        if (index < LOGGED_RAILS)
            error_append(line, "%s%s", index ? "," : "", json_text_at(rail, "interface"));
        bytes += json_number_at(rail, "bytes");
    }
    if (index > LOGGED_RAILS)
        error_append(line, ",+%zu", index - LOGGED_RAILS);
    if (reports)
        error_append(line, " bytes=%llu", bytes);
    error_append(line, " faults=%zu", json_array_size(faults));
    if (json_array_size(faults) > 0)
        error_append(line, " (%.160s)", json_string_value(json_array_get(faults, 0)));
    json_decref(network);
}
