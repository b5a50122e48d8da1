/* Choosing among the rails that work, for gcoll and for other libraries, and sharing them among a
 * node's tasks. */
#include "placement/nic_share.h"
#include "plan/rails.h"
#include "util/bits.h"

/* Few distinct sets of rails occur, so each node is compared with one example of each. */
bool sets_are_apart(int count, const uint64_t *sets, int pair[2])
{
    enum {
        MAX_DISTINCT = 1024
    };
    int examples[MAX_DISTINCT], distinct = 0;

    for (int node = 0; node < count; node++) {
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

    if (!sets_are_apart(rails->node_map->node_count, sets, pair))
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

/* A crossed rail is a guess. One that is wrong or needless is no rail, not even a dead one. */
static void crossed_settle(struct rails *rails)
{
    for (int r = 0; r < rails->count; r++) {
        if (!rails->rails[r].crossed || !bits_have(rails->present[rails->rails[r].crossed_node], r))
            continue;
        int a = rails->rails[r].crossed_node, b = rail_neighbour(rails, r, a, RING_NEXT);
        uint64_t working = rails_working(rails, a) & rails_working(rails, b);

        if (!bits_have(working, r) || working & rails->rails[r].instead_of) {
            rails->present[a] &= ~bit(r);
            rails->present[b] &= ~bit(r);
        }
    }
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

/* A port that can only receive learns its neighbours' addresses too. So a rail counts as filtered
 * only if several nodes find it so, and TCP passes between none. */
static void filtered_confirm(struct rails *rails)
{
    uint64_t once = 0, twice = 0, working = 0;

    for (int node = 0; node < rails->node_map->node_count; node++) {
        twice |= once & rails->filtered[node];
        once |= rails->filtered[node];
        working |= rails_working(rails, node);
    }
    for (int node = 0; node < rails->node_map->node_count; node++)
        rails->filtered[node] &= twice & ~working & rails->present[node];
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

/* Those `among` these that have that grade or a better one. */
static uint64_t rails_graded(const struct rails *rails, int node, uint64_t among, int grade)
{
    uint64_t graded = 0;

    for (uint64_t set = among; set; set &= set - 1) {
        int rail = bits_first(set), flags = rail_port(rails, node, rail)->flags;
        int own = bits_have(rails->lossy[node], rail)     ? GRADE_LOSSY
                  : flags & (PORT_TUNNEL | PORT_WIRELESS) ? GRADE_TUNNEL
                  : rails->rails[rail].primary            ? GRADE_PRIMARY
                                                          : GRADE_NIC;

        graded |= own <= grade ? bit(rail) : 0;
    }
    return graded;
}

uint32_t rails_fastest(const struct rails *rails, int node, uint64_t set)
{
    uint32_t fastest = 0;

    for (; set; set &= set - 1) {
        uint32_t mbps = rail_port(rails, node, bits_first(set))->mbps;

        fastest = mbps > fastest ? mbps : fastest;
    }
    return fastest;
}

/* The rails that were built for a job's traffic are the fastest, sit beside the GPUs if any do, and
 * outnumber those for storage and management. A rail's speed is that of its best port, so a port
 * that has come up slow stays. */
static uint64_t auxiliaries_drop(const struct rails *rails, int node, uint64_t chosen, bool rdma)
{
    uint64_t fastest = 0, by_gpu = 0, asked_for = 0;
    uint32_t top_mbps = 0;

    for (uint64_t set = chosen; set; set &= set - 1) {
        int rail = bits_first(set), flags = rail_port(rails, node, rail)->flags;

        if (rails->rails[rail].mbps > top_mbps) {
            top_mbps = rails->rails[rail].mbps;
            fastest = 0;
        }
        fastest |= rails->rails[rail].mbps == top_mbps ? bit(rail) : 0;
        by_gpu |= flags & PORT_BY_GPU ? bit(rail) : 0;
        asked_for |= flags & PORT_ASKED_FOR ? bit(rail) : 0;
    }
    uint64_t compute = by_gpu || !rdma ? fastest & by_gpu : fastest;

    return 2 * bits_count(compute) > bits_count(chosen) ? compute | asked_for : chosen;
}

/* Of the best grade `among` these: one rail for each physical link, and none that has under half
 * the speed of the fastest. */
static uint64_t node_choose(const struct rails *rails, int node, uint64_t among, bool rdma)
{
    bool link_taken[MAX_PORTS + 1] = { false };
    uint64_t best = 0, chosen = 0;

    for (int grade = 0; grade < GRADES && !best; grade++)
        best = rails_graded(rails, node, among, grade);
    uint32_t fastest = rails_fastest(rails, node, best);

    for (uint64_t set = best; set; set &= set - 1) {
        const struct nodeinfo_port *port = rail_port(rails, node, bits_first(set));

        if (!link_taken[port->link] && 2 * (uint64_t)port_mbps(port) >= fastest) {
            link_taken[port->link] = true;
            chosen |= bit(bits_first(set));
        }
    }
    return auxiliaries_drop(rails, node, chosen, rdma);
}

static uint64_t rails_among(const struct rails *rails, const uint64_t *among, int node)
{
    return among ? among[node] : rails_working(rails, node);
}

void rails_select(const struct rails *rails, const uint64_t *among, bool rdma, uint64_t *chosen,
                  uint64_t *allowed)
{
    uint64_t chosen_anywhere = 0;
    int nodes = rails->node_map->node_count, pair[2];

    for (int node = 0; node < nodes; node++) {
        allowed[node] = chosen[node] =
            node_choose(rails, node, rails_among(rails, among, node), rdma);
        chosen_anywhere |= chosen[node];
    }
    /* A node that lacks the fast rails must still be reached: by the rails that it has chosen, or
     * else by any rails of the best grade that joins all nodes. */
    for (int grade = -1; grade < GRADES && sets_are_apart(nodes, allowed, pair); grade++)
        for (int node = 0; node < nodes; node++)
            allowed[node] |= rails_graded(rails, node, rails_among(rails, among, node),
                                          grade < 0 ? GRADE_TUNNEL : grade) &
                             (grade < 0 ? chosen_anywhere : UINT64_MAX);
}

void rails_choose(struct rails *rails)
{
    int nodes = rails->node_map->node_count;

    crossed_settle(rails);
    filtered_confirm(rails);
    uint64_t trunks = lossy_trunks_find(rails);

    splits_find(rails);
    for (int node = 0; node < nodes; node++)
        rails->lossy[node] |= trunks & rails->present[node];
    rails_select(rails, NULL, false, rails->chosen, rails->allowed);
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

        suited &= rails_graded(rails, node, rails_working(rails, node), GRADE_PRIMARY) |
                  rails->allowed[node];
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
        best &= node_choose(rails, node, among & rails_working(rails, node), false);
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
    uint64_t own = 0, used = rails->allowed[node] | rails->rdma[node];

    if (port->state != PORT_USABLE)
        return port->state;
    if (rails->duplicate[node][index])
        return port_class(port) == RAILS_IP ? PORT_DUPLICATE : PORT_INTERNAL;
    for (uint64_t set = rails->present[node]; set; set &= set - 1) {
        const struct nodeinfo_port *other = rail_port(rails, node, bits_first(set));

        own |= other == port ? bit(bits_first(set)) : 0;
        link_used |= other->link == port->link && bits_have(used, bits_first(set));
    }
    if (own & used)
        return PORT_USABLE;
    if (own & rails->lossy[node])
        return PORT_LOSSY;
    if (own & rails_working(rails, node) && port->flags & (PORT_TUNNEL | PORT_WIRELESS))
        return PORT_OUTRANKED;
    if (link_used)
        return PORT_SAME_LINK;
    if (own & rails->split[node])
        return PORT_SPLIT;
    if (!(own & rails_working(rails, node)))
        return own ? PORT_SILENT : PORT_ALONE;
    if (port_class(port) == RAILS_FABRIC &&
        (!used || rail_port(rails, node, bits_first(used))->kind != port->kind))
        return PORT_LESSER;
    return 2 * (uint64_t)port_mbps(port) < rails_fastest(rails, node, used) ? PORT_SLOW
                                                                            : PORT_AUXILIARY;
}

const char *port_state_reason(enum port_state state)
{
    static const char *const reasons[PORT_STATES] = {
        [PORT_DOWN] = "it is down",
        [PORT_EXCLUDED] = "--gcoll-rails leaves it out",
        [PORT_UNADDRESSED] = REASON_UNADDRESSED,
        [PORT_FORBIDDEN] = "the job may not open its file in /dev/infiniband",
        [PORT_LESSER] = "the machine has NICs of a faster kind",
        [PORT_DUPLICATE] = "another node has the same address",
        [PORT_INTERNAL] = "its subnet ends inside the node",
        [PORT_ALONE] = "no other node has a port to pair with it",
        [PORT_SILENT] = "no other node answered on it",
        [PORT_SPLIT] = "some nodes in its subnet cannot reach each other",
        [PORT_LOSSY] = "it loses packets of full size",
        [PORT_OUTRANKED] = "it is a tunnel or Wi-Fi, and the nodes are joined without it",
        [PORT_SLOW] = "it has under half the speed of the fastest rail",
        [PORT_AUXILIARY] = "it seems to be for storage or management",
        [PORT_SAME_LINK] = "its physical link is already a rail",
    };

    return reasons[state];
}
