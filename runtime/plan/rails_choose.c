/* Choosing among the rails that work, for gcoll and for other libraries, and sharing them among a
 * node's tasks. */
#include "placement/nic_share.h"
#include "plan/rails.h"
#include "util/bits.h"

/* Few distinct sets of rails occur, so each node is compared with one example of each. */
bool rails_pair_is_apart(const struct rails *rails, const uint64_t *sets, int pair[2])
{
    enum {
        MAX_DISTINCT = 1024
    };
    int examples[MAX_DISTINCT], distinct = 0;

    for (int node = 0; node < rails->node_map->node_count; node++) {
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
    node_map_describe(rails->node_map, pair[0], error);
    error_append(error, " and ");
    node_map_describe(rails->node_map, pair[1], error);
    error_append(error, " have no %snetwork in common; choose other nodes, or widen --gcoll-rails",
                 rails->present[pair[0]] & rails->present[pair[1]] ? "working " : "");
    return -1;
}

int rail_neighbour(const struct rails *rails, int rail, int node, enum ring_side side)
{
    int nodes = rails->node_map->node_count;

    do
        node = (node + (side == RING_NEXT ? 1 : nodes - 1)) % nodes;
    while (!bits_have(rails->present[node], rail));
    return node;
}

static uint64_t rails_working(const struct rails *rails, int node)
{
    return rails->present[node] & ~rails->silent[node];
}

static void split_note(struct rails *rails, int node, int other, uint64_t rail)
{
    if (rails_working(rails, node) & rail &&
        rails_working(rails, node) & rails_working(rails, other) & ~rail)
        rails->split[node] |= rail;
}

/* Finds the rails that do not join all their nodes. One failed probe may be a lost packet, so each
 * rule takes two. A node that neither neighbour reaches loses the rail, if the node has another. So
 * do two neighbours that do not reach each other, which cuts the ring. One subnet on two unjoined
 * switches cuts the ring twice, and all nodes lose the rail. */
static void splits_find(struct rails *rails)
{
    uint64_t cut_once = 0, cut_twice = 0;

    for (int node = 0; node < rails->node_map->node_count; node++) {
        for (uint64_t set = rails->unreached[RING_NEXT][node] & rails->present[node]; set;
             set &= set - 1) {
            int rail = bits_first(set), next = rail_neighbour(rails, rail, node, RING_NEXT);
            int beyond = rail_neighbour(rails, rail, next, RING_NEXT);
            uint64_t cut = rails->unreached[RING_PREVIOUS][next] & bit(rail);

            cut_twice |= cut_once & cut;
            cut_once |= cut;
            split_note(rails, node, next, cut);
            split_note(rails, next, node,
                       cut | (rails->unreached[RING_PREVIOUS][beyond] & bit(rail)));
        }
    }
    for (int node = 0; node < rails->node_map->node_count; node++) {
        rails->split[node] |= cut_twice & rails->present[node];
        rails->silent[node] |= rails->split[node];
    }
}

/* Where two neighbours lose large packets and neither's own port is to blame, the fault is in a
 * trunk between switches, which any pair of nodes may need. */
static uint64_t lossy_trunks_find(const struct rails *rails)
{
    uint64_t trunks = 0;

    for (int node = 0; node < rails->node_map->node_count; node++) {
        for (uint64_t set = rails->lossy_to[RING_NEXT][node] & rails->present[node]; set;
             set &= set - 1) {
            int rail = bits_first(set), next = rail_neighbour(rails, rail, node, RING_NEXT);

            trunks |= rails->lossy_to[RING_PREVIOUS][next] & bit(rail) &
                      ~(rails->lossy[node] | rails->lossy[next]);
        }
    }
    return trunks;
}

/* A rail is used only where those of a better grade leave nodes apart. A tunnel's stated speed says
 * nothing, and its packets cross a NIC that is most likely a rail itself. */
enum grade {
    GRADE_NIC,
    GRADE_PRIMARY,
    GRADE_TUNNEL,
    GRADE_LOSSY,
    GRADES
};

/* The working rails of that grade or a better one. */
static uint64_t rails_graded(const struct rails *rails, int node, int grade)
{
    uint64_t graded = 0;

    for (uint64_t set = rails_working(rails, node); set; set &= set - 1) {
        int rail = bits_first(set);
        int own = bits_have(rails->lossy[node], rail)                 ? GRADE_LOSSY
                  : rail_port(rails, node, rail)->flags & PORT_TUNNEL ? GRADE_TUNNEL
                  : rails->rails[rail].primary                        ? GRADE_PRIMARY
                                                                      : GRADE_NIC;

        graded |= own <= grade ? bit(rail) : 0;
    }
    return graded;
}

/* Of the best grade `among` these: one rail for each physical link, and none that has under half
 * the speed of the fastest. Only a stated speed counts as the fastest. */
static uint64_t node_choose(const struct rails *rails, int node, uint64_t among)
{
    bool link_taken[MAX_PORTS + 1] = { false };
    uint32_t fastest = 0;
    uint64_t best = 0, chosen = 0;

    for (int grade = 0; grade < GRADES && !best; grade++)
        best = rails_graded(rails, node, grade) & among;
    for (uint64_t set = best; set; set &= set - 1) {
        uint32_t mbps = rail_port(rails, node, bits_first(set))->mbps;

        fastest = mbps > fastest ? mbps : fastest;
    }
    for (uint64_t set = best; set; set &= set - 1) {
        const struct nodeinfo_port *port = rail_port(rails, node, bits_first(set));

        if (!link_taken[port->link] && 2 * (uint64_t)port_mbps(port) >= fastest) {
            link_taken[port->link] = true;
            chosen |= bit(bits_first(set));
        }
    }
    return chosen;
}

void rails_choose(struct rails *rails)
{
    uint64_t chosen_anywhere = 0, trunks = lossy_trunks_find(rails);
    int nodes = rails->node_map->node_count, pair[2];

    splits_find(rails);
    for (int node = 0; node < nodes; node++) {
        rails->lossy[node] |= trunks & rails->present[node];
        rails->allowed[node] = rails->chosen[node] = node_choose(rails, node, UINT64_MAX);
        chosen_anywhere |= rails->chosen[node];
    }
    /* A node that lacks the fast rails must still be reached: by the rails that it has chosen, or
     * else by any rails of the best grade that joins all nodes. */
    for (int grade = -1; grade < GRADES && rails_pair_is_apart(rails, rails->allowed, pair);
         grade++)
        for (int node = 0; node < nodes; node++)
            rails->allowed[node] |= grade < 0
                                        ? rails_graded(rails, node, GRADE_TUNNEL) & chosen_anywhere
                                        : rails_graded(rails, node, grade);
}

const struct nodeinfo_port *nodeinfo_primary_port(const struct nodeinfo *nodeinfo)
{
    for (int i = 0; i < nodeinfo->port_count; i++)
        if (nodeinfo_ports(nodeinfo)[i].flags & PORT_PRIMARY)
            return &nodeinfo_ports(nodeinfo)[i];
    return NULL;
}

/* By default another library most likely takes Slurm's network, so gcoll must not give it a slower
 * one. */
static uint32_t primary_mbps(const struct rails *rails, int node)
{
    const struct nodeinfo_port *port = nodeinfo_primary_port(rails->node_map->nodeinfos[node]);

    return port && port->state == PORT_USABLE && !(port->flags & PORT_TUNNEL) ? port_mbps(port) : 0;
}

/* Other libraries cannot choose by peer, so a rail must suit every node. */
static uint64_t rails_suiting_all(const struct rails *rails, bool by_name)
{
    uint64_t suited = ~rails->unproved;

    for (int node = 0; node < rails->node_map->node_count; node++) {
        uint32_t least_mbps = by_name ? primary_mbps(rails, node) / 2 : 0;

        suited &= rails_graded(rails, node, GRADE_PRIMARY) | rails->allowed[node];
        for (uint64_t set = suited; set; set &= set - 1) {
            const struct nodeinfo_port *port = rail_port(rails, node, bits_first(set));

            if (rails->rails[bits_first(set)].link_local || port_mbps(port) < least_mbps ||
                (by_name && !(port->flags & PORT_FIRST)))
                suited &= ~bit(bits_first(set));
        }
    }
    return suited;
}

static uint64_t rails_best_for_all(const struct rails *rails, uint64_t among)
{
    uint64_t best = among;

    for (int node = 0; node < rails->node_map->node_count; node++)
        best &= node_choose(rails, node, among);
    return best ? best : among & -among;
}

/* Prefers IPv4: scripts write "$MASTER_ADDR:$MASTER_PORT", which an IPv6 address breaks. */
uint64_t rails_for_address(const struct rails *rails)
{
    uint64_t suited = rails_suiting_all(rails, false), ipv4 = 0;

    for (int rail = 0; rail < rails->count; rail++)
        ipv4 |= rails->rails[rail].family == PORT_IPV4 ? bit(rail) : 0;
    return rails_best_for_all(rails, suited & ipv4 ? suited & ipv4 : suited);
}

uint64_t rails_for_names(const struct rails *rails)
{
    return rails_best_for_all(rails, rails_suiting_all(rails, true));
}

void rails_share(const struct rails *rails, int node, uint64_t among, uint64_t *by_task)
{
    static uint8_t distances[MAX_LOCAL_TASKS * MAX_RAILS]; /* too large for a small stack */
    const struct nodeinfo *nodeinfo = rails->node_map->nodeinfos[node];
    int count = bits_count(among);

    for (int i = 0; i < count; i++) {
        int port = rails->ports[node * rails->count + bits_nth(among, i)];

        for (int task = 0; task < nodeinfo->rank_count; task++)
            distances[task * count + i] =
                nodeinfo_distances(nodeinfo)[task * nodeinfo->port_count + port];
    }
    if (count > 0)
        nic_share(nodeinfo->rank_count, count, distances, by_task);
    for (int task = 0; task < nodeinfo->rank_count; task++) {
        uint64_t share = count > 0 ? by_task[task] : 0;

        for (by_task[task] = 0; share; share &= share - 1)
            by_task[task] |= bit(bits_nth(among, bits_first(share)));
    }
}

enum port_state rails_port_state(const struct rails *rails, int node, int index)
{
    const struct nodeinfo_port *port = &nodeinfo_ports(rails->node_map->nodeinfos[node])[index];
    bool link_used = false;
    uint64_t own = 0;

    if (port->state != PORT_USABLE)
        return port->state;
    if (rails->duplicate[node][index])
        return PORT_DUPLICATE;
    for (uint64_t set = rails->present[node]; set; set &= set - 1) {
        const struct nodeinfo_port *other = rail_port(rails, node, bits_first(set));

        own |= other == port ? bit(bits_first(set)) : 0;
        link_used |= other->link == port->link && bits_have(rails->allowed[node], bits_first(set));
    }
    if (own & rails->allowed[node])
        return PORT_USABLE;
    if (own & rails->lossy[node])
        return PORT_LOSSY;
    if (own & rails_working(rails, node) && port->flags & PORT_TUNNEL)
        return PORT_OUTRANKED;
    if (link_used)
        return PORT_SAME_LINK;
    if (own & rails->split[node])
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
        [PORT_LOSSY] = "it loses packets of full size",
        [PORT_OUTRANKED] = "it is a tunnel, and the nodes are joined without it",
        [PORT_SLOW] = "it has under half the speed of the fastest rail",
        [PORT_SAME_LINK] = "its physical link is already a rail",
    };

    return reasons[state];
}
