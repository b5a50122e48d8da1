/* Groups the nodes' ports into candidate rails. Ports are matched by their network and never by
 * their name, since names can differ from node to node. */
#include <stdlib.h>
#include <string.h>

#include "plan/rails_slots.h"
#include "util/bits.h"

enum {
    /* Every pairing of two nodes' links is a candidate only up to this many links. */
    MAX_CROSSED_SLOTS = 4
};

struct matching {
    struct rails *rails;
    struct entry *entries;
    size_t count;
    uint64_t *scratch; /* a word for each node */
    /* The candidates so far, the preferred first, each with its network's range of entries. */
    struct candidate {
        struct rail rail;
        size_t first, end;
    } candidates[MAX_RAILS];
};

static int compare(long a, long b)
{
    return (a > b) - (a < b);
}

/* Sorts a node's ports by speed, bus position and address: identical nodes agree on those, but not
 * on names. */
static int entry_compare(const void *first, const void *second)
{
    const struct entry *a = first, *b = second;
    int order = memcmp(&a->network, &b->network, sizeof(a->network));

    if (order || (order = compare(a->node, b->node)) ||
        (order = compare(port_mbps(b->port), port_mbps(a->port))) ||
        (order = (a->position > b->position) - (a->position < b->position)) ||
        (order = memcmp(&a->port->address, &b->port->address, sizeof(struct address))))
        return order;
    return compare(a->index, b->index);
}

static size_t network_end(const struct matching *m, size_t first)
{
    size_t end = first;

    while (end < m->count &&
           !memcmp(&m->entries[end].network, &m->entries[first].network, sizeof(struct network)))
        end++;
    return end;
}

/* An address seen on two nodes cannot identify either. Two components of a step on one node may
 * share an address. */
static void duplicates_mark(struct matching *m)
{
    const struct nodeinfo *const *nodeinfos = m->rails->node_map->nodeinfos;

    for (size_t i = 0; i < m->count; i++)
        m->entries[i].network = (struct network){ .family = m->entries[i].port->family,
                                                  .address = m->entries[i].port->address };
    qsort(m->entries, m->count, sizeof(*m->entries), entry_compare);
    for (size_t first = 0, end; first < m->count; first = end) {
        bool duplicate = false;

        end = network_end(m, first);
        for (size_t i = first + 1; i < end; i++)
            duplicate |= strcmp(nodeinfos[m->entries[i].node]->name,
                                nodeinfos[m->entries[first].node]->name) != 0;
        for (size_t i = first; i < end; i++)
            m->rails->duplicate[m->entries[i].node][m->entries[i].index] = duplicate;
    }
}

/* Marks the ports of the manager's adapter that are in its subnet, or in none. */
static void adapter_mark(struct matching *m, const struct entry *manager)
{
    const struct nodeinfo *nodeinfo = m->rails->node_map->nodeinfos[manager->node];

    for (int i = 0; i < nodeinfo->port_count; i++) {
        const struct nodeinfo_port *port = &nodeinfo_ports(nodeinfo)[i];

        m->rails->duplicate[manager->node][i] |=
            port_class(port) == RAILS_FABRIC &&
            (port_position(nodeinfo, i) ^ manager->position) >> POSITION_ADAPTER_SHIFT == 0 &&
            (port->manager_lid == manager->port->manager_lid || port->state == PORT_DOWN);
    }
}

/* A subnet has one manager. If several nodes each have one on the same port, their subnets end
 * inside those nodes, as the subnet does by which a host manages its GPUs' switches. */
static void internals_mark(struct matching *m)
{
    for (struct entry *entry = m->entries; entry < m->entries + m->count; entry++) {
        entry->network = (struct network){ .kind = entry->port->manages && entry->position };
        memcpy(entry->network.address.bytes, &entry->position, sizeof(entry->position));
    }
    qsort(m->entries, m->count, sizeof(*m->entries), entry_compare);
    for (size_t first = 0, end; first < m->count; first = end) {
        bool several = false;

        end = network_end(m, first);
        for (size_t i = first + 1; i < end && m->entries[first].network.kind; i++)
            several |= memcmp(&m->entries[i].port->address, &m->entries[first].port->address,
                              sizeof(struct address)) != 0;
        for (size_t i = first; i < end && several; i++)
            adapter_mark(m, &m->entries[i]);
    }
}

/* Ports that are down stay, to keep the others in their slots. Most InfiniBand subnets have the
 * default prefix, so their managers' LIDs help to tell them apart. */
static void subnets_sort(struct matching *m)
{
    size_t kept = 0;

    for (size_t i = 0; i < m->count; i++) {
        struct entry entry = m->entries[i];
        const struct nodeinfo_port *port = entry.port;

        if ((port->state != PORT_USABLE && port->state != PORT_DOWN) ||
            m->rails->duplicate[entry.node][entry.index])
            continue;
        entry.network = (struct network){
            .family = port->family,
            .prefix = port->prefix,
            .kind = port->family == PORT_FABRIC ? port->kind : 0,
            .mark = port->family == PORT_FABRIC ? port->manager_lid : 0,
            .address = address_masked(port->address, port->prefix),
        };
        m->entries[kept++] = entry;
    }
    m->count = kept;
    qsort(m->entries, m->count, sizeof(*m->entries), entry_compare);
}

static int nodes_count(const struct matching *m, size_t first, size_t end)
{
    int nodes = 0;

    for (size_t i = first; i < end; i++)
        nodes += i == first || m->entries[i].node != m->entries[i - 1].node;
    return nodes;
}

/* A port that is down may have lost its routes. */
static bool network_is_routed(const struct matching *m, size_t first, size_t end)
{
    bool routed = false;

    for (size_t i = first; i < end; i++) {
        if (m->entries[i].port->flags & PORT_ROUTED)
            routed = true;
        else if (m->entries[i].port->state == PORT_USABLE)
            return false;
    }
    return routed;
}

/* Subnets that hold only some nodes, a rack's say, become one network if they have routes. Tunnels,
 * and addresses with no NIC, pair only with their like. */
static void routed_merge(struct matching *m, bool by_speed)
{
    bool merged = false;

    for (size_t first = 0, end; first < m->count; first = end) {
        end = network_end(m, first);
        if (nodes_count(m, first, end) == m->rails->node_map->node_count ||
            !network_is_routed(m, first, end))
            continue;
        for (size_t i = first; i < end; i++) {
            const struct nodeinfo_port *port = m->entries[i].port;

            m->entries[i].network =
                (struct network){ .family = port->family,
                                  .routed = true,
                                  .kind = port->flags & (PORT_TUNNEL | PORT_FLOATING),
                                  .mark = by_speed ? port_mbps(port) : 0 };
        }
        merged = true;
    }
    if (merged)
        qsort(m->entries, m->count, sizeof(*m->entries), entry_compare);
}

static bool entry_is_on(const struct entry *entry, const struct rail *rail)
{
    bool crossed = rail->crossed && entry->node == rail->crossed_node;

    return entry->slot == (crossed ? rail->crossed_slot : rail->slot) &&
           (!rail->link_local || entry->port->flags & PORT_HAS_LINK_LOCAL);
}

static bool rail_is_better(const struct rail *a, const struct rail *b)
{
    if (a->tunnel != b->tunnel)
        return b->tunnel;
    if (a->primary != b->primary)
        return b->primary;
    if (a->speed_stated != b->speed_stated)
        return a->speed_stated;
    if (a->mbps != b->mbps)
        return a->mbps > b->mbps;
    if (a->node_count != b->node_count)
        return a->node_count > b->node_count;
    return a->link_local > b->link_local;
}

static void candidate_add(struct matching *m, struct candidate candidate)
{
    struct rail *rail = &candidate.rail;
    int at = m->rails->count;

    for (size_t i = candidate.first; i < candidate.end; i++) {
        const struct nodeinfo_port *port = m->entries[i].port;

        if (entry_is_on(&m->entries[i], rail)) {
            rail->node_count++;
            rail->kind = port->kind;
            rail->tunnel |= (port->flags & PORT_TUNNEL) != 0;
            rail->speed_stated |= port->mbps > 0;
            rail->mbps = port_mbps(port) > rail->mbps ? port_mbps(port) : rail->mbps;
        }
    }
    if (rail->node_count < (m->rails->node_map->node_count > 1 ? 2 : 1))
        return;
    for (; at > 0 && rail_is_better(rail, &m->candidates[at - 1].rail); at--)
        if (at < MAX_RAILS)
            m->candidates[at] = m->candidates[at - 1];
    if (at < MAX_RAILS)
        m->candidates[at] = candidate;
    m->rails->surplus += m->rails->count == MAX_RAILS;
    m->rails->count += m->rails->count < MAX_RAILS;
}

/* Splits a network into rails: the links in one slot pair with each other. */
static void network_split(struct matching *m, size_t first, size_t end)
{
    const struct network *network = &m->entries[first].network;
    struct rail rail = { network->address, network->family, network->prefix,
                         .routed = network->routed };
    int slots = slots_number(m->rails->node_map, m->entries + first, m->entries + end, m->scratch);
    bool shares_subnet = false;

    for (size_t i = first; i < end; i++)
        shares_subnet |= m->entries[i].slot >= 0 && m->entries[i].port->flags & PORT_SHARES_SUBNET;
    for (; rail.slot < slots; rail.slot++)
        for (int link_local = 0; link_local <= (shares_subnet && !rail.routed); link_local++) {
            rail.link_local = link_local;
            candidate_add(m, (struct candidate){ rail, first, end });
        }
}

/* Adds the other pairings of a subnet that only two nodes are in, while there is room. */
static void crossed_add(struct matching *m, size_t first, size_t end)
{
    const struct network *network = &m->entries[first].network;
    struct rail rail = { network->address, network->family, network->prefix, .crossed = true,
                         .crossed_node = m->entries[end - 1].node };

    if (network->routed || nodes_count(m, first, end) != 2)
        return;
    for (size_t i = first; i < end; i++)
        if (m->entries[i].slot >= MAX_CROSSED_SLOTS)
            return;
    for (int link_local = 1; link_local >= 0; link_local--) {
        rail.link_local = link_local;
        for (rail.slot = 0; rail.slot < MAX_CROSSED_SLOTS; rail.slot++)
            for (rail.crossed_slot = 0; rail.crossed_slot < MAX_CROSSED_SLOTS; rail.crossed_slot++)
                if (rail.slot != rail.crossed_slot && m->rails->count < MAX_RAILS)
                    candidate_add(m, (struct candidate){ rail, first, end });
    }
}

/* The straight rails over either port of a crossed one. Any NIC may answer for an IPv4 address, so
 * only a link-local rail shows that the cables of a link-local one are straight. */
static uint64_t straight_rails_find(const struct matching *m, const struct candidate *crossed)
{
    uint64_t found = 0;

    for (int r = 0; r < m->rails->count; r++) {
        const struct rail *rail = &m->candidates[r].rail;

        if (!rail->crossed && m->candidates[r].first == crossed->first &&
            rail->link_local >= crossed->rail.link_local &&
            (rail->slot == crossed->rail.slot || rail->slot == crossed->rail.crossed_slot))
            found |= bit(r);
    }
    return found;
}

static size_t primaries_count(const struct matching *m, const struct candidate *candidate)
{
    size_t count = 0;

    for (size_t i = candidate->first; i < candidate->end; i++)
        count += m->entries[i].port->flags & PORT_PRIMARY &&
                 entry_is_on(&m->entries[i], &candidate->rail) && !candidate->rail.link_local;
    return count;
}

/* Adds a fallback rail of the addresses that Slurm uses, which most likely reach each other.
 * Subnets and routes do not show every way that a site joins its nodes: their masks may differ, or
 * the wrong ports may have been paired. */
static void primaries_add(struct matching *m)
{
    struct candidate all = { { .routed = true, .primary = true }, m->count, m->count };

    for (size_t i = 0; i < m->count; i++) {
        struct entry entry = m->entries[i];

        if (entry.port->flags & PORT_PRIMARY && entry.port->state == PORT_USABLE &&
            entry.port == nodeinfo_primary_port(m->rails->node_map->nodeinfos[entry.node]) &&
            (!all.rail.family || all.rail.family == entry.port->family)) {
            all.rail.family = entry.port->family;
            entry.slot = 0;
            m->entries[all.end++] = entry;
        }
    }
    for (int r = 0; r < m->rails->count; r++)
        if (primaries_count(m, &m->candidates[r]) >= all.end - all.first)
            return;
    candidate_add(m, all);
}

static int candidates_publish(struct matching *m, struct error *error)
{
    struct rails *rails = m->rails;
    size_t bytes = (size_t)rails->node_map->node_count * rails->count;

    if (!(rails->ports = malloc(bytes + 1)))
        return error_set(error, "out of memory");
    memset(rails->ports, NO_PORT, bytes);
    for (int r = 0; r < rails->count; r++) {
        rails->rails[r] = m->candidates[r].rail;
        if (rails->rails[r].crossed)
            rails->rails[r].instead_of = straight_rails_find(m, &m->candidates[r]);
        for (size_t i = m->candidates[r].first; i < m->candidates[r].end; i++) {
            const struct entry *entry = &m->entries[i];

            if (entry_is_on(entry, &rails->rails[r])) {
                rails->ports[entry->node * rails->count + r] = (uint8_t)entry->index;
                rails->present[entry->node] |= bit(r);
            }
        }
    }
    return 0;
}

static int entries_collect(struct matching *m, enum rail_class class, struct error *error)
{
    struct rails *rails = m->rails;
    size_t nodes = rails->node_map->node_count, total = 0;

    rails->present = calloc((8 + 2 * RING_SIDES) * nodes, sizeof(uint64_t));
    rails->duplicate = calloc(nodes, sizeof(*rails->duplicate));
    for (size_t node = 0; node < nodes; node++)
        total += rails->node_map->nodeinfos[node]->port_count;
    m->entries = calloc(total + nodes, sizeof(*m->entries));
    m->scratch = calloc(nodes, sizeof(*m->scratch));
    if (!rails->present || !rails->duplicate || !m->entries || !m->scratch)
        return error_set(error, "out of memory");
    rails->silent = rails->present + nodes;
    rails->filtered = rails->silent + nodes;
    rails->rdma = rails->filtered + nodes;
    rails->chosen = rails->rdma + nodes;
    rails->allowed = rails->chosen + nodes;
    rails->split = rails->allowed + nodes;
    rails->lossy = rails->split + nodes;
    for (size_t side = 0; side < RING_SIDES; side++) {
        rails->unreached[side] = rails->lossy + (1 + 2 * side) * nodes;
        rails->lossy_to[side] = rails->unreached[side] + nodes;
    }
    for (size_t node = 0; node < nodes; node++) {
        const struct nodeinfo *nodeinfo = rails->node_map->nodeinfos[node];

        for (int i = 0; i < nodeinfo->port_count; i++) {
            const struct nodeinfo_port *port = &nodeinfo_ports(nodeinfo)[i];

            if (port->family != PORT_NO_ADDRESS && port_class(port) == class)
                m->entries[m->count++] = (struct entry){ .port = port,
                                                         .position = port_position(nodeinfo, i),
                                                         .node = (int)node,
                                                         .index = i };
        }
    }
    return 0;
}

int rails_match(struct rails *rails, const struct node_map *node_map, enum rail_class class,
                struct error *error)
{
    struct matching m = { .rails = rails };

    *rails = (struct rails){ .node_map = node_map };
    int result = entries_collect(&m, class, error);

    if (result == 0) {
        if (class == RAILS_IP)
            duplicates_mark(&m);
        else
            internals_mark(&m);
        subnets_sort(&m);
        /* Speed tells a fast routed network from a slow one, unless it leaves nodes apart. */
        routed_merge(&m, true);
        routed_merge(&m, false);
        for (size_t first = 0, end; first < m.count; first = end)
            network_split(&m, first, end = network_end(&m, first));
        primaries_add(&m);
        for (size_t first = 0, end; first < m.count && class == RAILS_IP; first = end)
            crossed_add(&m, first, end = network_end(&m, first));
        result = candidates_publish(&m, error);
    }
    free(m.entries);
    free(m.scratch);
    return result;
}

void rails_destroy(struct rails *rails)
{
    free(rails->ports);
    free(rails->present);
    free(rails->duplicate);
}
