/* Choosing among the rails that work, and sharing them among a node's tasks. */
#include <stdlib.h>

#include "place/nic_share.h"
#include "place/rails.h"
#include "step/bits.h"

/* Few distinct sets occur, so only those are compared. */
bool rails_pair_is_apart(const struct rails *rails, const uint64_t *sets, int pair[2])
{
    enum {
        MAX_DISTINCT = 1024
    };
    int examples[MAX_DISTINCT], distinct = 0;

    for (int node = 0; node < rails->roster->node_count; node++) {
        bool known = false;

        for (int i = 0; i < distinct; i++) {
            pair[0] = examples[i];
            pair[1] = node;
            if (!(sets[examples[i]] & sets[node]))
                return true;
            known |= sets[examples[i]] == sets[node];
        }
        if (!known && distinct < MAX_DISTINCT)
            examples[distinct++] = node;
    }
    return false;
}

int rails_check_joined(const struct rails *rails, const uint64_t *sets, struct error *error)
{
    int pair[2];

    if (!rails_pair_is_apart(rails, sets, pair))
        return 0;
    error_format(error, "nodes ");
    roster_describe(rails->roster, pair[0], error);
    error_append(error, " and ");
    roster_describe(rails->roster, pair[1], error);
    error_append(error, " have no %snetwork in common; choose other nodes, or widen --gcoll-rails",
                 rails->present[pair[0]] & rails->present[pair[1]] ? "working " : "");
    return -1;
}

int rail_neighbour(const struct rails *rails, int rail, int node, enum ring_side side)
{
    int nodes = rails->roster->node_count;

    do
        node = (node + (side == RING_NEXT ? 1 : nodes - 1)) % nodes;
    while (!bits_have(rails->present[node], rail));
    return node;
}

/* One subnet on two unjoined switches cuts the ring twice, in both directions. Less than that may
 * be a lost packet, which must not cost a large step a whole rail. */
static uint64_t splits_find(const struct rails *rails)
{
    uint64_t cut_once = 0, cut_twice = 0;

    for (int node = 0; node < rails->roster->node_count; node++) {
        for (uint64_t set = rails->unreached[RING_NEXT][node] & rails->present[node]; set;
             set &= set - 1) {
            int rail = bits_first(set), next = rail_neighbour(rails, rail, node, RING_NEXT);
            uint64_t cut = rails->unreached[RING_PREVIOUS][next] & bit(rail);

            cut_twice |= cut_once & cut;
            cut_once |= cut;
        }
    }
    return cut_twice;
}

static uint64_t rails_working(const struct rails *rails, int node)
{
    return rails->present[node] & ~rails->silent[node];
}

/* One rail for each physical link, and none that has under half the speed of the fastest. Only a
 * stated speed counts as the fastest: a tunnel states none, and must not oust the NIC under it. */
static uint64_t node_choose(const struct rails *rails, int node)
{
    bool link_taken[MAX_PORTS + 1] = { false };
    uint32_t fastest = 0;
    uint64_t chosen = 0;

    for (uint64_t set = rails_working(rails, node); set; set &= set - 1) {
        uint32_t mbps = rail_port(rails, node, bits_first(set))->mbps;

        fastest = mbps > fastest ? mbps : fastest;
    }
    for (uint64_t set = rails_working(rails, node); set; set &= set - 1) {
        const struct card_port *port = rail_port(rails, node, bits_first(set));

        if (!link_taken[port->link] && 2 * (uint64_t)port_mbps(port) >= fastest) {
            link_taken[port->link] = true;
            chosen |= bit(bits_first(set));
        }
    }
    return chosen;
}

void rails_choose(struct rails *rails)
{
    uint64_t chosen_anywhere = 0;
    int pair[2];

    rails->split = splits_find(rails);
    for (int node = 0; node < rails->roster->node_count; node++)
        rails->silent[node] |= rails->split & rails->present[node];
    for (int node = 0; node < rails->roster->node_count; node++)
        chosen_anywhere |= rails->allowed[node] = rails->chosen[node] = node_choose(rails, node);
    /* A node that lacks the fast rails must still be reached. */
    for (int attempt = 0; attempt < 2 && rails_pair_is_apart(rails, rails->allowed, pair);
         attempt++)
        for (int node = 0; node < rails->roster->node_count; node++)
            rails->allowed[node] =
                rails_working(rails, node) & (attempt ? UINT64_MAX : chosen_anywhere);
}

int rails_share(const struct rails *rails, int node, uint64_t *by_task, struct error *error)
{
    const struct card *card = rails->roster->cards[node];
    uint64_t chosen = rails->chosen[node];
    int count = bits_count(chosen);
    uint8_t *distances = malloc((size_t)card->task_count * count + 1);

    if (!distances)
        return error_set(error, "out of memory");
    for (int i = 0; i < count; i++, chosen &= chosen - 1) {
        int port = rails->ports[node * rails->count + bits_first(chosen)];

        for (int task = 0; task < card->task_count; task++)
            distances[task * count + i] = card_distances(card)[task * card->port_count + port];
    }
    if (count > 0)
        nic_share(card->task_count, count, distances, by_task);
    for (int task = 0; task < card->task_count; task++) {
        uint64_t share = count > 0 ? by_task[task] : 0;

        for (by_task[task] = 0; share; share &= share - 1)
            by_task[task] |= bit(bits_nth(rails->chosen[node], bits_first(share)));
    }
    free(distances);
    return 0;
}

enum port_state rails_port_state(const struct rails *rails, int node, int index)
{
    const struct card_port *port = &card_ports(rails->roster->cards[node])[index];
    bool link_used = false;
    uint64_t own = 0;

    if (port->state != PORT_USABLE)
        return port->state;
    if (rails->duplicate[rails->first_port[node] + index])
        return PORT_DUPLICATE;
    for (uint64_t set = rails->present[node]; set; set &= set - 1) {
        const struct card_port *other = rail_port(rails, node, bits_first(set));

        own |= other == port ? bit(bits_first(set)) : 0;
        link_used |= other->link == port->link && bits_have(rails->allowed[node], bits_first(set));
    }
    if (own & rails->allowed[node])
        return PORT_USABLE;
    if (link_used)
        return PORT_SAME_LINK;
    if (own & rails->split)
        return PORT_SPLIT;
    return !own ? PORT_ALONE : own & rails_working(rails, node) ? PORT_SLOW : PORT_SILENT;
}

const char *port_state_reason(enum port_state state)
{
    static const char *const reasons[PORT_STATES] = {
        [PORT_DOWN] = "it is down",
        [PORT_EXCLUDED] = "--gcoll-rails leaves it out",
        [PORT_UNADDRESSED] = REASON_UNADDRESSED,
        [PORT_LESSER] = "the machine has NICs of a faster kind",
        [PORT_DUPLICATE] = "another node has the same address",
        [PORT_ALONE] = "no other node has a port to pair with it",
        [PORT_SILENT] = "no other node answered on it",
        [PORT_SPLIT] = "some nodes in its subnet cannot reach each other",
        [PORT_SLOW] = "it has under half the speed of the fastest rail",
        [PORT_SAME_LINK] = "its physical link is already a rail",
    };

    return reasons[state];
}
