/* Derives the step plan from the node infos, fills in the step table, and words the warnings. */
#include "plan/step_plan.h"

#include <stdlib.h>
#include <string.h>

#include "plan/dead_ports.h"
#include "proto/table_check.h"
#include "util/bits.h"

/* Describes the first term of the given kind that no node matched. */
static bool term_is_unmatched(const struct node_map *node_map, const struct settings *settings,
                              bool excluding, struct error *text)
{
    struct rail_filter filter;
    struct error unused;
    uint64_t matched = 0;

    if (rail_filter_parse(settings->rails, &filter, &unused) < 0)
        return false;
    for (int node = 0; node < node_map->node_count; node++)
        matched |= node_map->nodeinfos[node]->matched_terms;
    for (int t = 0; t < filter.count; t++) {
        if (bits_have(matched, t) || filter.terms[t].excludes != excluding)
            continue;
        error_append(text, "'%.*s' in %s matches nothing on any node; choose from those of ",
                     filter.terms[t].text.length, filter.terms[t].text.start,
                     settings->rails_are_the_sites ? "the site's setting rails" : "--gcoll-rails");
        node_map_offer(node_map, 0, text);
        return true;
    }
    return false;
}

int step_plan_begin(struct step_plan *step_plan, const void *nodeinfos, size_t size,
                    const struct settings *settings, struct error *error)
{
    *step_plan = (struct step_plan){ 0 };
    *error = (struct error){ "" };
    if (node_map_init(&step_plan->node_map, nodeinfos, size, error) < 0 ||
        term_is_unmatched(&step_plan->node_map, settings, false, error) ||
        rails_match(&step_plan->ip, &step_plan->node_map, RAILS_IP, error) < 0 ||
        rails_match(&step_plan->fabric, &step_plan->node_map, RAILS_FABRIC, error) < 0)
        return -1;
    return rails_check_joined(&step_plan->ip, step_plan->ip.present, error);
}

static void nodes_fill(const struct step_plan *step_plan)
{
    struct step_table *table = step_plan->table;
    uint64_t by_task[MAX_LOCAL_TASKS];
    uint32_t first = 0;

    for (uint32_t node = 0; node < table->node_count; node++) {
        const struct nodeinfo *nodeinfo = step_plan->node_map.nodeinfos[node];
        struct table_node *entry = &table_nodes(table)[node];
        uint32_t budget = table_link_budget(nodeinfo->file_limit, nodeinfo->rank_count);

        *entry = (struct table_node){ first, nodeinfo->rank_count, nodeinfo->cpus,
                                      .rails = step_plan->ip.allowed[node] };
        memcpy(entry->name, nodeinfo->name, sizeof(entry->name));
        if (budget < table->link_budget)
            table->link_budget = budget;
        rails_share(&step_plan->ip, (int)node, step_plan->ip.chosen[node], by_task);
        for (uint32_t local = 0; local < nodeinfo->rank_count; local++) {
            uint32_t rank = nodeinfo_ranks(nodeinfo)[local].rank;

            table_ranks(table)[rank] =
                (struct table_rank){ node, local, local / nodeinfo->ranks_per_task,
                                     .rails = by_task[local] };
            table_order(table)[first++] = rank;
        }
    }
}

static void settings_fill(struct step_table *table, const struct settings *settings)
{
    struct error problem;

    table->log_level = settings->log;
    table->progress_thread = settings->progress == PROGRESS_THREAD;
    text_copy(table->algorithm, sizeof(table->algorithm), settings->algorithm);
    text_copy(table->nccl_prebuild, sizeof(table->nccl_prebuild), settings->nccl_prebuild);
    table->collective_timeout_ms = settings->collective_timeout_ms;
    table->mesh = settings->mesh;
    if (mesh_fit(&table->mesh, table->rank_count, &problem) < 0) {
        table->mesh.axis_count = 0;
        text_copy(table->mesh_problem, sizeof(table->mesh_problem), problem.text);
    }
}

int step_plan_finish(struct step_plan *step_plan, const struct settings *settings,
                     struct tuning tuning, uint64_t id, struct error *error)
{
    struct step_table header =
        table_header(step_plan->node_map.rank_count, step_plan->node_map.node_count, tuning.count);

    rails_choose(&step_plan->ip);
    rails_choose(&step_plan->fabric);
    if (rails_check_joined(&step_plan->ip, step_plan->ip.allowed, error) < 0 ||
        transport_choose(&step_plan->transport, &step_plan->ip, &step_plan->fabric,
                         &settings->transport, error) < 0)
        return -1;
    if (step_plan->transport.kind != FABRIC_NONE)
        table_header_add_fabric(&header);
    struct step_table *table = step_plan->table = calloc(1, header.bytes);

    if (!table)
        return error_set(error, "out of memory");
    *table = header;
    table->id = id;
    for (int rail = 0; rail < step_plan->ip.count; rail++)
        table->rail_mbps[rail] = step_plan->ip.rails[rail].mbps;
    for (uint32_t i = 0; i < tuning.count; i++)
        table_rules(table)[i] = tuning.rules[i];
    settings_fill(table, settings);
    if (table_fabric(table))
        transport_plan(&step_plan->transport, settings, table);
    nodes_fill(step_plan);
    if (!table_is_sound(table, table->bytes, 0))
        return error_set(
            error,
            "the step table is damaged; check the nodes' gcoll installations with `gcoll doctor`");
    return 0;
}

void step_plan_destroy(struct step_plan *step_plan)
{
    free(step_plan->table);
    free(step_plan->transport.sets);
    rails_destroy(&step_plan->fabric);
    rails_destroy(&step_plan->ip);
    node_map_destroy(&step_plan->node_map);
    *step_plan = (struct step_plan){ 0 };
}

/* Describes the first rail whose traffic may all pass through one NIC of its subnet. That concerns
 * only the transports that find a peer's NIC by its IP address. */
static void shared_subnet_warn(const struct step_plan *step_plan, struct error *text)
{
    const struct transport_choice *transport = &step_plan->transport;
    const struct medium *medium = transport->medium;
    const struct rails *rails = &step_plan->ip;
    bool roce = medium && medium->kind == PORT_ROCE;

    if (medium && !roce && medium->tier != TIER_SOCKETS)
        return;
    for (int node = 0; node < rails->node_map->node_count; node++) {
        const struct nodeinfo *nodeinfo = rails->node_map->nodeinfos[node];

        for (uint64_t set = roce ? transport->chosen[node] : rails->chosen[node]; set;
             set &= set - 1) {
            const struct nodeinfo_port *port = rail_port(rails, node, bits_first(set));
            bool link_local = rails->rails[bits_first(set)].link_local;

            if ((roce ? transport_is_link_local(transport, bits_first(set)) : link_local) ||
                !(port->flags & PORT_SHARES_SUBNET) ||
                port->flags & (PORT_STRICT_ARP | PORT_SOURCE_ROUTED))
                continue;
            error_append(
                text,
                "%s on %s shares its subnet with another NIC, and IPv6 link-local addresses "
                "do not work %s, so one NIC may carry everything; on every node, run "
                "`sysctl net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2 "
                "net.ipv4.conf.all.rp_filter=2`%s\n",
                nodeinfo_string(nodeinfo, port->name), nodeinfo->name,
                link_local ? "with libfabric" : "there",
                port->flags & PORT_HAS_LINK_LOCAL
                    ? ""
                    : ", or `sysctl net.ipv6.conf.all.disable_ipv6=0`");
            return;
        }
    }
}

/* Describes a path that loses large packets: from a port that is to blame, if there is one. */
static void lossy_path_warn(const struct rails *rails, struct error *text)
{
    for (int node = 0; node < rails->node_map->node_count; node++) {
        for (int side = 0; side < RING_SIDES; side++) {
            uint64_t lossy =
                rails->lossy[node] & rails->lossy_to[side][node] & rails->present[node];

            if (!lossy)
                continue;
            const struct nodeinfo *nodeinfo = rails->node_map->nodeinfos[node];
            int rail = bits_first(lossy), other = rail_neighbour(rails, rail, node, side);

            error_append(text,
                         "%s on %s loses packets of full size to or from %s, so gcoll %s; give the "
                         "NICs and their switch ports the same MTU\n",
                         nodeinfo_string(nodeinfo, rail_port(rails, node, rail)->name),
                         nodeinfo->name, rails->node_map->nodeinfos[other]->name,
                         bits_have(rails->allowed[node], rail)
                             ? "sends small ones, and other libraries may hang"
                             : "does not use it");
            return;
        }
    }
}

/* Adds the warnings that are new. All nodes word one problem alike up to its first value, so only
 * that prefix is compared. */
static void warnings_merge(const char *more, struct error *lines)
{
    struct word rest = word_of(more), line;

    while (word_split(&rest, '\n', &line) && line.length > 0) {
        size_t stem = strcspn(line.start, "=0123456789\n");
        bool known = false;

        for (const char *at = lines->text; at && !known; at = strchr(at, '\n')) {
            at += *at == '\n';
            known = strncmp(at, line.start, stem) == 0;
        }
        if (!known)
            error_append(lines, "%.*s\n", line.length, line.start);
    }
}

void step_plan_warnings(const struct step_plan *step_plan, const struct settings *settings,
                        struct error *lines)
{
    const struct node_map *node_map = &step_plan->node_map;

    *lines = (struct error){ "" };
    if (step_plan->transport.downgrade.text[0])
        error_append(lines, "%s\n", step_plan->transport.downgrade.text);
    for (int node = 0; node < node_map->node_count; node++)
        warnings_merge(
            nodeinfo_string(node_map->nodeinfos[node], node_map->nodeinfos[node]->warning), lines);
    /* A site excludes for all its nodes, of which these may be another kind. */
    if (!settings->rails_are_the_sites && term_is_unmatched(node_map, settings, true, lines))
        error_append(lines, "\n");
    if (node_map->node_count > 1 &&
        (step_plan->transport.medium ? step_plan->transport.rails : &step_plan->ip)->surplus)
        error_append(lines,
                     "the nodes share more than %d rails, and only the best %d are considered; "
                     "choose among them with --gcoll-rails\n",
                     MAX_RAILS, MAX_RAILS);
    dead_ports_warn(step_plan, lines);
    lossy_path_warn(&step_plan->ip, lines);
    if (node_map->node_count > 1)
        shared_subnet_warn(step_plan, lines);
}
