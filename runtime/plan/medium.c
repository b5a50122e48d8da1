/* Finds the rails of each medium, ranks the media by their speed, and says why one is of no use. */
#include "plan/medium.h"

#include "util/bits.h"

/* At equal speed, the earlier is preferred. */
const struct medium media[MEDIA] = {
    { "Slingshot", TIER_HARDWARE, RAILS_IP, PORT_SLINGSHOT, false, "cxi" },
    { "EFA", TIER_HARDWARE, RAILS_FABRIC, PORT_EFA, false, "efa" },
    { "InfiniBand", TIER_HARDWARE, RAILS_FABRIC, PORT_INFINIBAND, true, "verbs" },
    { "Omni-Path", TIER_HARDWARE, RAILS_FABRIC, PORT_OMNIPATH, true, "opx" },
    { "RoCE", TIER_HARDWARE, RAILS_IP, PORT_ROCE, true, "verbs" },
    { "RoCE", TIER_SOFTWARE, RAILS_IP, PORT_ROCE, true, "verbs" },
    { "IP", TIER_SOCKETS, RAILS_IP, PORT_KINDS, false, "tcp" },
};

static bool port_is_on(const struct medium *medium, const struct nodeinfo_port *port)
{
    return port_class(port) == medium->class &&
           (medium->kind == PORT_KINDS || port->kind == medium->kind) &&
           !(medium->tier == TIER_HARDWARE && port->flags & PORT_SOFT_RDMA);
}

static bool port_is_denied(const struct medium *medium, const struct nodeinfo_port *port)
{
    return medium->tier != TIER_SOCKETS && port->flags & PORT_RDMA_DENIED;
}

static bool link_is_among(const struct rails *rails, int node, int rail, uint64_t set)
{
    while (set &&
           rail_port(rails, node, bits_first(set))->link != rail_port(rails, node, rail)->link)
        set &= set - 1;
    return set;
}

/* TCP's choice of IP rails binds RDMA only in that a port with under half of TCP's speed is not
 * worth having. A NIC's own RDMA bypasses the firewalls and VRFs that keep TCP off a rail. */
static uint64_t candidates_find(const struct medium *medium, const struct rails *rails, int node)
{
    uint64_t working = rails_working(rails, node), found = 0;
    uint64_t more = medium->tier == TIER_SOCKETS ? 0 : working;
    uint32_t least_mbps =
        medium->class == RAILS_IP ? rails_fastest(rails, node, rails->chosen[node]) / 2 : 0;

    if (medium->tier == TIER_HARDWARE)
        for (uint64_t set = rails->filtered[node]; set; set &= set - 1)
            more |= link_is_among(rails, node, bits_first(set), working) ? 0 : set & -set;
    for (uint64_t set = rails->allowed[node] | (more & ~rails->lossy[node]); set; set &= set - 1) {
        const struct nodeinfo_port *port = rail_port(rails, node, bits_first(set));

        if (port_is_on(medium, port) && !port_is_denied(medium, port) &&
            (port_mbps(port) >= least_mbps || bits_have(rails->allowed[node], bits_first(set))))
            found |= set & -set;
    }
    return found;
}

static const char *owner_find(const struct medium *medium, const struct rails *rails)
{
    for (int node = 0; node < rails->node_map->node_count; node++) {
        const struct nodeinfo *nodeinfo = rails->node_map->nodeinfos[node];

        for (int i = 0; i < nodeinfo->port_count; i++)
            if (port_is_on(medium, &nodeinfo_ports(nodeinfo)[i]) &&
                !(medium->class == RAILS_FABRIC && rails->duplicate[node][i]))
                return nodeinfo->name;
    }
    return NULL;
}

uint32_t offer_fastest_port(const struct offer *offer)
{
    const struct node_map *node_map = offer->rails->node_map;
    uint32_t fastest = 0;

    for (int node = 0; offer->owner && node < node_map->node_count; node++) {
        for (int i = 0; i < node_map->nodeinfos[node]->port_count; i++) {
            const struct nodeinfo_port *port = &nodeinfo_ports(node_map->nodeinfos[node])[i];

            if (port_mbps(port) > fastest && port_is_on(offer->medium, port) &&
                (port->state == PORT_USABLE || port->state == PORT_FORBIDDEN) &&
                !offer->rails->duplicate[node][i])
                fastest = port_mbps(port);
        }
    }
    return fastest;
}

static struct offer offer_make(const struct medium *medium, struct rails *rails, uint64_t *sets)
{
    size_t nodes = rails->node_map->node_count;
    struct offer offer = { medium, rails, sets + nodes, sets + 2 * nodes,
                           .owner = owner_find(medium, rails) };

    for (size_t node = 0; node < nodes; node++)
        sets[node] = offer.owner ? candidates_find(medium, rails, (int)node) : 0;
    rails_select(rails, sets, medium->tier == TIER_HARDWARE, offer.chosen, offer.usable);
    for (size_t node = 0; node < nodes; node++)
        for (uint64_t set = offer.chosen[node]; set; set &= set - 1)
            offer.mbps += port_mbps(rail_port(rails, (int)node, bits_first(set)));
    return offer;
}

void offers_make(struct offer offers[MEDIA], struct rails *ip, struct rails *fabric, uint64_t *sets)
{
    for (int i = 0; i < MEDIA;
         i++, sets += (size_t)OFFER_WORDS / MEDIA * ip->node_map->node_count) {
        struct offer offer = offer_make(&media[i], media[i].class == RAILS_IP ? ip : fabric, sets);
        int at = i;

        for (; at > 0 && offers[at - 1].medium->tier == media[i].tier &&
               offers[at - 1].mbps < offer.mbps;
             at--)
            offers[at] = offers[at - 1];
        offers[at] = offer;
    }
}

/* The most telling state among the node's ports on the medium; PORT_STATES if it has none. */
static enum port_state node_state(const struct offer *offer, int node)
{
    const struct nodeinfo *nodeinfo = offer->rails->node_map->nodeinfos[node];
    enum port_state best = PORT_STATES;

    for (int i = 0; i < nodeinfo->port_count; i++) {
        const struct nodeinfo_port *port = &nodeinfo_ports(nodeinfo)[i];

        if (!port_is_on(offer->medium, port))
            continue;
        enum port_state state = port_is_denied(offer->medium, port)
                                    ? PORT_FORBIDDEN
                                    : rails_port_state(offer->rails, node, i);

        if (state != PORT_INTERNAL && (best == PORT_STATES || state != PORT_DOWN))
            best = state;
    }
    return best;
}

/* Says why a node cannot use the medium. If its port only lacks a partner, blames a node that has
 * no port at all. */
static void absence_explain(const struct offer *offer, int node, struct error *why)
{
    const struct node_map *node_map = offer->rails->node_map;

    for (int other = node; other < node_map->node_count; other++)
        if (!offer->usable[other] && node_state(offer, node) == PORT_ALONE)
            node = other;
    enum port_state state = node_state(offer, node);
    const char *name = node_map->nodeinfos[node]->name;

    if (state == PORT_STATES)
        error_format(why, "%s has no %s port", name, offer->medium->name);
    else
        error_format(why, "the %s port of %s is unused, as %s", offer->medium->name, name,
                     port_state_reason(state));
}

bool offer_joins(const struct offer *offer, struct error *why)
{
    const struct node_map *node_map = offer->rails->node_map;
    int pair[2];

    for (int node = 0; node < node_map->node_count; node++) {
        if (!offer->usable[node]) {
            absence_explain(offer, node, why);
            return false;
        }
    }
    if (!sets_are_apart(node_map->node_count, offer->usable, pair))
        return true;
    error_format(why, "%s and %s have no %s network in common", node_map->nodeinfos[pair[0]]->name,
                 node_map->nodeinfos[pair[1]]->name, offer->medium->name);
    return false;
}
