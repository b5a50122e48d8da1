/* Tells the ports whose failure costs the step a rail from those that it has no use for. */
#include "plan/dead_ports.h"

#include <string.h>

#include "util/bits.h"

/* The names under which some node uses each rail, and those of the fast ports that it would use
 * if they had a partner. */
struct used_names {
    const char *by_rail[MAX_RAILS], *alone[MAX_RAILS];
};

static bool name_is_among(const char *const names[MAX_RAILS], const char *name)
{
    for (int i = 0; i < MAX_RAILS; i++)
        if (names[i] && !strcmp(names[i], name))
            return true;
    return false;
}

/* A port with under half the speed of the node's rails would not have been chosen. */
static bool port_is_fast(const struct rails *rails, int node, const struct nodeinfo_port *port)
{
    return 2 * (uint64_t)port_mbps(port) >= rails_fastest(rails, node, rails->chosen[node]);
}

static void alone_names_add(const struct rails *rails, enum rail_class class,
                            struct used_names *names)
{
    int count = 0;

    for (int node = 0; node < rails->node_map->node_count; node++) {
        const struct nodeinfo *nodeinfo = rails->node_map->nodeinfos[node];

        for (int i = 0; i < nodeinfo->port_count && count < MAX_RAILS; i++) {
            const struct nodeinfo_port *port = &nodeinfo_ports(nodeinfo)[i];
            const char *name = nodeinfo_string(nodeinfo, port->name);

            if (port_class(port) == class && port_is_fast(rails, node, port) &&
                !(port->flags & (PORT_TUNNEL | PORT_WIRELESS)) &&
                rails_port_state(rails, node, i) == PORT_ALONE &&
                !name_is_among(names->alone, name))
                names->alone[count++] = name;
        }
    }
}

static struct used_names used_names_find(const struct rails *rails)
{
    struct used_names names = { { NULL }, { NULL } };

    for (int node = 0; node < rails->node_map->node_count; node++)
        for (uint64_t set = rails->chosen[node]; set; set &= set - 1)
            names.by_rail[bits_first(set)] = nodeinfo_string(
                rails->node_map->nodeinfos[node], rail_port(rails, node, bits_first(set))->name);
    return names;
}

/* A port that is down may have no address, so its name says where it belongs. If it is down on all
 * nodes, as when its switch is off, it must be told from one that was never cabled. */
static bool down_port_is_missed(const struct used_names *names, const struct nodeinfo *nodeinfo,
                                const struct nodeinfo_port *port, bool is_for_data)
{
    const char *name = nodeinfo_string(nodeinfo, port->name);
    bool is_meant = port->flags & PORT_ASKED_FOR || port->kind == PORT_EFA ||
                    (port->family == PORT_IPV4 && *nodeinfo_string(nodeinfo, port->pci));

    return name_is_among(names->by_rail, name) || (is_for_data && !(port->flags & PORT_LEFT_OUT) &&
                                                   (is_meant || name_is_among(names->alone, name)));
}

/* Where no node uses the rail, its switch may be dead. But a route through a gateway is only a
 * guess, a tunnel or a slow port would not have been chosen, and beside a fabric no data needs it.
 */
static bool port_is_missed(const struct rails *rails, const struct used_names *names, int node,
                           const struct nodeinfo_port *port, bool is_for_data)
{
    bool is_candidate = false;

    for (uint64_t set = rails->present[node]; set; set &= set - 1) {
        int rail = bits_first(set);
        const struct nodeinfo_port *other = rail_port(rails, node, rail);

        if (other == port && names->by_rail[rail])
            return true;
        is_candidate |= other == port && !rails->rails[rail].routed && !rails->rails[rail].primary;
    }
    return is_for_data && is_candidate && port_is_fast(rails, node, port) &&
           !(port->flags & PORT_TUNNEL);
}

static void class_visit(const struct rails *rails, enum rail_class class, bool is_for_data,
                        dead_port_visitor *visit, void *context)
{
    struct used_names names = used_names_find(rails);

    alone_names_add(rails, class, &names);
    for (int node = 0; node < rails->node_map->node_count; node++) {
        const struct nodeinfo *nodeinfo = rails->node_map->nodeinfos[node];
        const char *last = ""; /* the addresses of one interface are adjacent */

        for (int i = 0; i < nodeinfo->port_count; i++) {
            const struct nodeinfo_port *port = &nodeinfo_ports(nodeinfo)[i];
            const char *name = nodeinfo_string(nodeinfo, port->name);

            if (port_class(port) != class || !strcmp(name, last))
                continue;
            enum port_state state = rails_port_state(rails, node, i);
            bool has_failed = state == PORT_SILENT || state == PORT_SPLIT || state == PORT_LOSSY;

            if (state == PORT_DOWN
                    ? down_port_is_missed(&names, nodeinfo, port, is_for_data)
                    : has_failed && port_is_missed(rails, &names, node, port, is_for_data))
                visit(context, nodeinfo->name, last = name, state);
        }
    }
}

void dead_ports_visit(const struct step_plan *plan, dead_port_visitor *visit, void *context)
{
    if (plan->node_map.node_count == 1)
        return;
    bool has_fabric = plan->transport.kind != FABRIC_NONE && plan->transport.rails == &plan->fabric;

    if (has_fabric)
        class_visit(&plan->fabric, RAILS_FABRIC, true, visit, context);
    class_visit(&plan->ip, RAILS_IP, !has_fabric, visit, context);
}

struct tally {
    int count;
    const char *node, *port; /* the first */
    enum port_state state;
};

static void tally_add(void *context, const char *node, const char *port, enum port_state state)
{
    struct tally *tally = context;

    if (state != PORT_LOSSY && tally->count++ == 0)
        *tally = (struct tally){ 1, node, port, state };
}

void dead_ports_warn(const struct step_plan *plan, struct error *lines)
{
    struct tally tally = { 0 };

    dead_ports_visit(plan, tally_add, &tally);
    if (tally.count == 0)
        return;
    error_append(lines, "port %s on %s is not used, because %s", tally.port, tally.node,
                 port_state_reason(tally.state));
    if (tally.count > 1)
        error_append(lines, "; --gcoll-report names %d more", tally.count - 1);
    error_append(lines, "; have it checked, or leave it out with --gcoll-rails=^%s\n", tally.port);
}
