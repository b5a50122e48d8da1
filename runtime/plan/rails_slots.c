/* Numbers the links that nodes have in one network. Like nodes are cabled alike, so a link's slot
 * follows from where its NIC is plugged in, whether or not the links before it work. */
#include "plan/rails_slots.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "util/bits.h"

/* The positions at which any node has a port in the network. A set of them has a bit for each. */
struct positions {
    int count;
    struct position {
        uint64_t value;
        uint32_t mbps; /* the best on any node, so that one slow port changes no order */
    } each[MAX_RAILS];
};

uint64_t port_position(const struct nodeinfo *nodeinfo, int index)
{
    const struct nodeinfo_port *ports = nodeinfo_ports(nodeinfo), *last = &ports[index];
    const char *pci = nodeinfo_string(nodeinfo, last->pci);
    uint64_t digits = 1;
    uint8_t links_before = 0;

    if (!pci[0])
        return 0;
    for (const unsigned char *c = (const unsigned char *)pci; *c; c++)
        if (isxdigit(*c))
            digits = digits << 4 | (isdigit(*c) ? *c - '0' : tolower(*c) - 'a' + 10);
    for (int i = index - 1; i >= 0 && !strcmp(nodeinfo_string(nodeinfo, ports[i].pci), pci); i--) {
        if (port_class(&ports[i]) == port_class(last) && ports[i].link != last->link) {
            last = &ports[i];
            links_before++;
        }
    }
    return digits << 8 | links_before;
}

static struct entry *node_end(struct entry *first, const struct entry *end)
{
    struct entry *entry = first;

    while (entry < end && entry->node == first->node)
        entry++;
    return entry;
}

static void slots_count_off(struct entry *first, const struct entry *end, bool only_usable)
{
    int link_node[MAX_PORTS + 1], slot = 0;

    memset(link_node, -1, sizeof(link_node));
    for (struct entry *entry = first; entry < end; entry++) {
        bool usable = entry->port->state == PORT_USABLE;

        if (entry > first && entry->node != entry[-1].node)
            slot = 0;
        entry->slot = -1;
        if (link_node[entry->port->link] == entry->node || (only_usable && !usable))
            continue;
        link_node[entry->port->link] = entry->node;
        entry->slot = usable ? slot : -1;
        slot++;
    }
}

static int position_find(const struct positions *positions, uint64_t value)
{
    int at = 0;

    while (at < positions->count && positions->each[at].value != value)
        at++;
    return at;
}

static int position_compare(const void *first, const void *second)
{
    const struct position *a = first, *b = second;

    if (a->mbps != b->mbps)
        return a->mbps > b->mbps ? -1 : 1;
    return (a->value > b->value) - (a->value < b->value);
}

/* False if a port has no position, or if there are too many. */
static bool positions_collect(struct positions *positions, const struct entry *first,
                              const struct entry *end)
{
    positions->count = 0;
    for (const struct entry *entry = first; entry < end; entry++) {
        int at = position_find(positions, entry->position);

        if (!entry->position || at == MAX_RAILS)
            return false;
        if (at == positions->count)
            positions->each[positions->count++] = (struct position){ entry->position, 0 };
        if (entry->slot >= 0 && port_mbps(entry->port) > positions->each[at].mbps)
            positions->each[at].mbps = port_mbps(entry->port);
    }
    qsort(positions->each, positions->count, sizeof(*positions->each), position_compare);
    return true;
}

/* A port that is down may have lost its address or its subnet manager, and a routed port that is
 * slow counts to another network. Such a port keeps its position. */
static uint64_t positions_held(const struct positions *positions, const struct nodeinfo *nodeinfo,
                               const struct entry *first, const struct entry *end)
{
    uint64_t held = 0;

    for (const struct entry *entry = first; entry < end; entry++)
        held |= bit(position_find(positions, entry->position));
    for (int i = 0; i < nodeinfo->port_count && bits_count(held) < positions->count; i++) {
        const struct nodeinfo_port *port = &nodeinfo_ports(nodeinfo)[i];
        bool may_belong = port->state == PORT_USABLE
                              ? first->network.routed && port->flags & PORT_ROUTED
                              : port->state != PORT_EXCLUDED;
        int at = may_belong && port_class(port) == port_class(first->port)
                     ? position_find(positions, port_position(nodeinfo, i))
                     : positions->count;

        held |= at < positions->count ? bit(at) : 0;
    }
    return held;
}

/* If one node holds every position, the others are of its model and merely lack some NICs.
 * Otherwise the models differ, and each node counts off the positions that it holds. */
static void slots_take_positions(const struct positions *positions, const struct node_map *node_map,
                                 struct entry *first, const struct entry *end, uint64_t *held)
{
    bool one_model = false;

    for (struct entry *entry = first, *next; entry < end; entry = next) {
        next = node_end(entry, end);
        held[entry->node] =
            positions_held(positions, node_map->nodeinfos[entry->node], entry, next);
        one_model |= bits_count(held[entry->node]) == positions->count;
    }
    for (struct entry *entry = first; entry < end; entry++) {
        int at = position_find(positions, entry->position);

        if (entry->slot >= 0)
            entry->slot = one_model ? at : bits_count(held[entry->node] & (bit(at) - 1));
    }
}

static bool slots_join_all(struct entry *first, const struct entry *end, uint64_t *sets)
{
    int count = 0, pair[2];

    for (struct entry *entry = first; entry < end;) {
        sets[count] = 0;
        for (const struct entry *next = node_end(entry, end); entry < next; entry++)
            sets[count] |= entry->slot >= 0 && entry->slot < MAX_RAILS ? bit(entry->slot) : 0;
        count += sets[count] != 0;
    }
    return !sets_are_apart(count, sets, pair);
}

static int slots_count(const struct entry *first, const struct entry *end)
{
    int count = 0;

    for (const struct entry *entry = first; entry < end; entry++)
        count = entry->slot >= count ? entry->slot + 1 : count;
    return count;
}

int slots_number(const struct node_map *node_map, struct entry *first, struct entry *end,
                 uint64_t *scratch)
{
    struct positions positions;

    slots_count_off(first, end, true);
    if (slots_count(first, end) > 1) {
        if (positions_collect(&positions, first, end))
            slots_take_positions(&positions, node_map, first, end, scratch);
        else
            slots_count_off(first, end, false);
        /* Nodes that use different ports of their NICs are not cabled alike. */
        if (!slots_join_all(first, end, scratch))
            slots_count_off(first, end, true);
    }
    return slots_count(first, end);
}
