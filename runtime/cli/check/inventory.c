/* Compares each node's ports with those of the others. Most nodes have ports that are idle on
 * purpose, such as an adapter's second or a container bridge, so a port that is on no rail counts
 * only if other nodes show that it should be. */
#include "cli/check/inventory.h"

#include <string.h>

#include "topo/ports.h"
#include "util/bits.h"

enum {
    SAMPLED_NODES = 16
};

struct inventory {
    const struct step_plan *plan;
    uint64_t checked[2]; /* by enum rail_class */
    absence_f *visit;
    void *context;
};

static const char *port_name(const struct rails *rails, int node, const struct nodeinfo_port *port)
{
    return nodeinfo_string(rails->node_map->nodeinfos[node], port->name);
}

static bool link_is_on(const struct rails *rails, uint64_t among, int node, int link)
{
    for (uint64_t set = among & rails->present[node]; set; set &= set - 1)
        if (rail_port(rails, node, bits_first(set))->link == link)
            return true;
    return false;
}

static bool rail_adds_links(const struct rails *rails, uint64_t taken, int rail)
{
    int fresh = 0;

    for (int node = 0; node < rails->node_map->node_count; node++)
        fresh += bits_have(rails->present[node], rail) &&
                 !link_is_on(rails, taken, node, rail_port(rails, node, rail)->link);
    return 2 * fresh > rails->rails[rail].node_count;
}

uint64_t inventory_rails(const struct rails *rails, uint64_t chosen)
{
    uint64_t taken = 0;

    for (int rail = 0; rail < rails->count; rail++)
        if (bits_have(chosen, rail) && rail_adds_links(rails, taken, rail))
            taken |= bit(rail);
    for (int rail = 0; rail < rails->count; rail++)
        if (!rails->rails[rail].tunnel && !rails->rails[rail].primary &&
            !rails->rails[rail].crossed && rail_adds_links(rails, taken, rail))
            taken |= bit(rail);
    return taken;
}

/* Boyer and Moore's majority vote. */
const char *rail_name(const struct rails *rails, int rail)
{
    const char *leader = "";
    int lead = 0;

    for (int node = 0; node < rails->node_map->node_count; node++) {
        if (!bits_have(rails->present[node], rail))
            continue;
        const char *name = port_name(rails, node, rail_port(rails, node, rail));

        leader = lead ? leader : name;
        lead += strcmp(name, leader) ? -1 : 1;
    }
    return leader;
}

static const struct rails *rails_of(const struct step_plan *plan, enum rail_class class)
{
    return class == RAILS_IP ? &plan->ip : &plan->fabric;
}

static bool port_is_checked(const struct inventory *inventory, int node,
                            const struct nodeinfo_port *port)
{
    return link_is_on(rails_of(inventory->plan, port_class(port)),
                      inventory->checked[port_class(port)], node, port->link);
}

static bool subnet_has(struct address network, int prefix, int family,
                       const struct nodeinfo_port *port)
{
    return port->family == family && (family == PORT_IPV4 || family == PORT_IPV6) &&
           subnet_holds(network, prefix, port->address);
}

/* Whether another node has an address in the port's subnet, or half of them use a port of its
 * name. A large step is sampled, beginning with the node's neighbours. */
static bool port_is_expected(const struct inventory *inventory, int node, int index)
{
    const struct rails *ip = &inventory->plan->ip;
    const struct nodeinfo_port *port = &nodeinfo_ports(ip->node_map->nodeinfos[node])[index];
    int nodes = ip->node_map->node_count, sampled = 0, using = 0;

    for (int step = 1; step < nodes && step <= SAMPLED_NODES; step++, sampled++) {
        int other = (node + (step % 2 ? (step + 1) / 2 : nodes - step / 2)) % nodes;
        const struct nodeinfo *nodeinfo = ip->node_map->nodeinfos[other];
        bool uses = false;

        for (int i = 0; i < nodeinfo->port_count; i++) {
            const struct nodeinfo_port *peer = &nodeinfo_ports(nodeinfo)[i];

            if (ip->duplicate[other][i] || peer->flags & (PORT_TUNNEL | PORT_FLOATING))
                continue;
            if (port->state == PORT_DOWN &&
                subnet_has(port->address, port->prefix, port->family, peer))
                return true;
            /* Two nodes have no rail left once one of them has lost its port. */
            uses |= !strcmp(port_name(ip, node, port), port_name(ip, other, peer)) &&
                    (nodes == 2 && port->state != PORT_USABLE
                         ? peer->state == PORT_USABLE
                         : port_is_checked(inventory, other, peer));
        }
        using += uses;
    }
    return using > 0 && 2 * using >= sampled;
}

/* A port that is down keeps that state under the filter, so the filter is applied afresh. */
static void wanted_find(const struct nodeinfo *nodeinfo, const struct rail_filter *filter,
                        bool wanted[MAX_PORTS])
{
    static struct port_list list; /* too large for a small stack */

    list.count = 0;
    for (int i = 0; i < nodeinfo->port_count; i++) {
        const struct nodeinfo_port *source = &nodeinfo_ports(nodeinfo)[i];
        struct port *port = port_add(&list, nodeinfo_string(nodeinfo, source->name));

        text_copy(port->rdma, sizeof(port->rdma), nodeinfo_string(nodeinfo, source->rdma));
        port->nodeinfo = *source;
        port->nodeinfo.state = PORT_USABLE;
    }
    ports_filter(&list, filter);
    for (int i = 0; i < list.count; i++)
        wanted[i] = list.ports[i].nodeinfo.state == PORT_USABLE;
}

/* NULL if the port is left out on purpose. */
static const char *absence_text(const struct rails *rails, int node, int index)
{
    const struct nodeinfo_port *port = &nodeinfo_ports(rails->node_map->nodeinfos[node])[index];

    if (port->flags & (PORT_TUNNEL | PORT_FLOATING | PORT_WIRELESS) ||
        (port->family == PORT_FABRIC && rails->duplicate[node][index]))
        return NULL;
    if (port->state == PORT_DOWN)
        return "is down; check its cable and its switch port, and that it is switched on";
    if (port->state == PORT_UNADDRESSED)
        return "has no address, unlike those of the other nodes; give it one";
    if (port->state == PORT_FORBIDDEN)
        return "may not be opened; check the mode of its file in /dev/infiniband";
    if (port->state != PORT_USABLE)
        return NULL;
    return rails->duplicate[node][index]
               ? "has an address that another node has too; give each its own"
               : "is in another subnet than those of the other nodes; correct its address or cable";
}

/* The rail from which the port is missing, as a set that may be empty. */
static uint64_t rail_lacking(const struct rails *rails, uint64_t lacked, int node,
                             const struct nodeinfo_port *port)
{
    uint64_t alike = 0;

    for (; lacked; lacked &= lacked - 1) {
        const struct rail *rail = &rails->rails[bits_first(lacked)];

        if (!strcmp(rail_name(rails, bits_first(lacked)), port_name(rails, node, port)))
            return lacked & -lacked;
        if (port->family == PORT_FABRIC
                ? port->kind == rail->kind
                : rail->routed || subnet_has(rail->network, rail->prefix, rail->family, port))
            alike |= lacked & -lacked;
    }
    return alike & -alike;
}

static void node_inspect(const struct inventory *inventory, int node, enum rail_class class,
                         const bool wanted[MAX_PORTS])
{
    const struct rails *rails = rails_of(inventory->plan, class);
    const struct nodeinfo *nodeinfo = rails->node_map->nodeinfos[node];
    uint64_t lacked = inventory->checked[class] & ~rails->present[node];
    bool link_told[MAX_PORTS + 1] = { false };

    for (int i = 0; i < nodeinfo->port_count; i++) {
        const struct nodeinfo_port *port = &nodeinfo_ports(nodeinfo)[i];
        const char *text = absence_text(rails, node, i);

        if (port_class(port) != class || !text || !wanted[i] || link_told[port->link] ||
            port_is_checked(inventory, node, port) || !port_is_expected(inventory, node, i))
            continue;
        link_told[port->link] = true;
        lacked &= ~rail_lacking(rails, lacked, node, port);
        inventory->visit(inventory->context, node, port_name(rails, node, port), text);
    }
    for (; lacked; lacked &= lacked - 1)
        if (2 * rails->rails[bits_first(lacked)].node_count > rails->node_map->node_count)
            inventory->visit(inventory->context, node, rail_name(rails, bits_first(lacked)),
                             "is missing, though most nodes have that rail; check the adapter, "
                             "its driver and its address");
}

void inventory_absences(const struct step_plan *plan, uint64_t ip_rails, const char *filter,
                        absence_f *visit, void *context)
{
    const struct inventory inventory = {
        plan,
        { [RAILS_IP] = ip_rails, [RAILS_FABRIC] = inventory_rails(&plan->fabric, 0) },
        visit,
        context,
    };
    struct rail_filter terms = { 0 };
    bool wanted[MAX_PORTS] = { false };
    struct error unused; /* the launch has taken this text */

    rail_filter_parse(filter, &terms, &unused);
    for (int node = 0; node < plan->node_map.node_count; node++) {
        wanted_find(plan->node_map.nodeinfos[node], &terms, wanted);
        node_inspect(&inventory, node, RAILS_IP, wanted);
        node_inspect(&inventory, node, RAILS_FABRIC, wanted);
    }
}
