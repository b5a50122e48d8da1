/* Groups the nodes' ports into candidate rails. Ports are matched by their network and never by
 * their name, since names can differ from node to node. */
#include <stdlib.h>
#include <string.h>

#include "plan/rails.h"
#include "util/bits.h"

/* Compared as bytes. */
struct network {
    uint8_t family, routed, prefix, kind;
    uint32_t mbps; /* only where there is no subnet to tell networks apart */
    struct address address;
};

struct entry {
    struct network network;
    const struct nodeinfo_port *port;
    const char *pci;
    int node;
    int index; /* of the port, in the node info */
    int slot;  /* -1 for a further address of one physical link */
};

struct matching {
    struct rails *rails;
    struct entry *entries;
    size_t count;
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
        (order = strcmp(a->pci, b->pci)) ||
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

static void subnets_sort(struct matching *m)
{
    size_t kept = 0;

    for (size_t i = 0; i < m->count; i++) {
        struct entry entry = m->entries[i];
        const struct nodeinfo_port *port = entry.port;

        if (port->state != PORT_USABLE || m->rails->duplicate[entry.node][entry.index])
            continue;
        entry.network = (struct network){
            .family = port->family,
            .prefix = port->prefix,
            .kind = port->family == PORT_FABRIC ? port->kind : 0,
            .address = address_masked(port->address, port->prefix),
        };
        m->entries[kept++] = entry;
    }
    m->count = kept;
    qsort(m->entries, m->count, sizeof(*m->entries), entry_compare);
}

/* Subnets that hold only some nodes, a rack's say, become one network if they have routes. Tunnels,
 * and addresses with no NIC, pair only with their like. */
static void routed_merge(struct matching *m, bool by_speed)
{
    bool merged = false;

    for (size_t first = 0, end; first < m->count; first = end) {
        bool routed = true;
        int nodes = 0;

        end = network_end(m, first);
        for (size_t i = first; i < end; i++) {
            nodes += i == first || m->entries[i].node != m->entries[i - 1].node;
            routed &= (m->entries[i].port->flags & PORT_ROUTED) != 0;
        }
        for (size_t i = first; i < end && routed && nodes < m->rails->node_map->node_count; i++) {
            const struct nodeinfo_port *port = m->entries[i].port;

            m->entries[i].network =
                (struct network){ .family = port->family,
                                  .routed = true,
                                  .kind = port->flags & (PORT_TUNNEL | PORT_FLOATING),
                                  .mbps = by_speed ? port_mbps(port) : 0 };
            merged = true;
        }
    }
    if (merged)
        qsort(m->entries, m->count, sizeof(*m->entries), entry_compare);
}

static bool entry_is_on(const struct entry *entry, const struct rail *rail)
{
    return entry->slot == rail->slot &&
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

/* Splits a network into rails: a node's nth physical link pairs with the other nodes' nth. */
static void network_split(struct matching *m, size_t first, size_t end)
{
    const struct network *network = &m->entries[first].network;
    struct rail rail = { network->address, network->family, network->prefix,
                         .routed = network->routed };
    bool shares_subnet = false;
    int slots = 0, link_node[MAX_PORTS + 1];

    memset(link_node, -1, sizeof(link_node));
    for (size_t i = first, slot = 0; i < end; i++) {
        struct entry *entry = &m->entries[i];

        if (i > first && entry->node != entry[-1].node)
            slot = 0;
        entry->slot = link_node[entry->port->link] == entry->node ? -1 : (int)slot++;
        link_node[entry->port->link] = entry->node;
        slots = entry->slot >= slots ? entry->slot + 1 : slots;
        shares_subnet |= (entry->port->flags & PORT_SHARES_SUBNET) != 0;
    }
    for (; rail.slot < slots; rail.slot++)
        for (int link_local = 0; link_local <= (shares_subnet && !rail.routed); link_local++) {
            rail.link_local = link_local;
            candidate_add(m, (struct candidate){ rail, first, end });
        }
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

        if (entry.port->flags & PORT_PRIMARY &&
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

    rails->present = calloc((6 + 2 * RING_SIDES) * nodes, sizeof(uint64_t));
    rails->duplicate = calloc(nodes, sizeof(*rails->duplicate));
    for (size_t node = 0; node < nodes; node++)
        total += rails->node_map->nodeinfos[node]->port_count;
    m->entries = calloc(total + nodes, sizeof(*m->entries));
    if (!rails->present || !rails->duplicate || !m->entries)
        return error_set(error, "out of memory");
    rails->silent = rails->present + nodes;
    rails->chosen = rails->silent + nodes;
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
                m->entries[m->count++] =
                    (struct entry){ .port = port,
                                    .pci = nodeinfo_string(nodeinfo, port->pci),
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
        subnets_sort(&m);
        /* Speed tells a fast routed network from a slow one, unless it leaves nodes apart. */
        routed_merge(&m, true);
        routed_merge(&m, false);
        for (size_t first = 0, end; first < m.count; first = end)
            network_split(&m, first, end = network_end(&m, first));
        primaries_add(&m);
        result = candidates_publish(&m, error);
    }
    free(m.entries);
    return result;
}

void rails_destroy(struct rails *rails)
{
    free(rails->ports);
    free(rails->present);
    free(rails->duplicate);
}
