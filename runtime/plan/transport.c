/* Chooses the transport between nodes, and fills in the step table's fabric.
 *
 * The choice tries each kind of network (a "medium"), the fastest first, and takes the first that
 * the user allows, that joins all the nodes, and whose module every node has. */
#include "plan/transport.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "util/bits.h"

/* The fastest first. */
static const struct medium {
    const char *name;
    enum rail_class class;
    enum port_kind kind; /* PORT_KINDS for any */
    const char *provider;
    bool has_verbs;
} media[] = {
    { "Slingshot", RAILS_IP, PORT_SLINGSHOT, "cxi", false },
    { "EFA", RAILS_FABRIC, PORT_EFA, "efa", false },
    { "InfiniBand", RAILS_FABRIC, PORT_INFINIBAND, "verbs", true },
    { "RoCE", RAILS_IP, PORT_ROCE, "verbs", true },
    { "IP", RAILS_IP, PORT_KINDS, "tcp", false },
};

enum {
    MEDIA = sizeof(media) / sizeof(media[0]),
    FABRIC_MEDIA = MEDIA - 1
};

static bool port_is_on(const struct medium *medium, const struct nodeinfo_port *port)
{
    return port_class(port) == medium->class &&
           (medium->kind == PORT_KINDS || port->kind == medium->kind);
}

/* A provider that is not known here may run on anything, and is offered the best that there is. */
static bool setting_allows(const struct transport_setting *wanted, const struct medium *medium)
{
    struct word rest = word_of(wanted->provider), core;

    if (wanted->kind != TRANSPORT_OFI)
        return wanted->kind == TRANSPORT_VERBS ? medium->has_verbs : medium->kind != PORT_KINDS;
    word_split(&rest, ';', &core);
    if (word_is(core, "sockets") || word_is(core, "udp") || word_is(core, "net"))
        core = word_of("tcp");
    for (int i = 0; i < MEDIA; i++)
        if (word_is(core, media[i].provider))
            return word_is(core, medium->provider);
    return true;
}

/* The best state among the node's ports on the medium; PORT_STATES if it has none. */
static enum port_state node_state(const struct rails *rails, int node, const struct medium *medium)
{
    const struct nodeinfo *nodeinfo = rails->node_map->nodeinfos[node];
    enum port_state best = PORT_STATES;

    for (int i = 0; i < nodeinfo->port_count; i++) {
        const struct nodeinfo_port *port = &nodeinfo_ports(nodeinfo)[i];
        enum port_state state =
            port_is_on(medium, port) ? rails_port_state(rails, node, i) : PORT_STATES;

        if (state != PORT_STATES && best != PORT_USABLE &&
            (best == PORT_STATES || state != PORT_DOWN))
            best = state;
    }
    return best;
}

/* Says why a node cannot use the medium. If its port only lacks a partner, blames a node that has
 * no port at all. */
static void absence_explain(const struct rails *rails, const struct medium *medium, int node,
                            const uint64_t *usable, struct error *why)
{
    for (int other = node; other < rails->node_map->node_count; other++)
        if (!usable[other] && node_state(rails, node, medium) == PORT_ALONE)
            node = other;
    enum port_state state = node_state(rails, node, medium);
    const char *name = rails->node_map->nodeinfos[node]->name;

    if (state == PORT_STATES)
        error_format(why, "%s has no %s port", name, medium->name);
    else
        error_format(why, "the %s port of %s is unused, as %s", medium->name, name,
                     port_state_reason(state));
}

static bool medium_joins(const struct medium *medium, const struct rails *rails, uint64_t *usable,
                         struct error *why)
{
    const struct node_map *node_map = rails->node_map;
    int pair[2];

    for (int node = 0; node < node_map->node_count; node++) {
        usable[node] = 0;
        for (uint64_t set = rails->allowed[node]; set; set &= set - 1)
            if (port_is_on(medium, rail_port(rails, node, bits_first(set))))
                usable[node] |= bit(bits_first(set));
    }
    for (int node = 0; node < node_map->node_count; node++) {
        if (!usable[node]) {
            absence_explain(rails, medium, node, usable, why);
            return false;
        }
    }
    if (!rails_pair_is_apart(rails, usable, pair))
        return true;
    error_format(why, "%s and %s have no %s network in common", node_map->nodeinfos[pair[0]]->name,
                 node_map->nodeinfos[pair[1]]->name, medium->name);
    return false;
}

static bool module_is_everywhere(const struct node_map *node_map, enum fabric_kind kind,
                                 struct error *why)
{
    for (int node = 0; node < node_map->node_count; node++) {
        if (!bits_have(node_map->nodeinfos[node]->modules, kind)) {
            error_format(why, "gcoll on %s lacks its module for %s, %s",
                         node_map->nodeinfos[node]->name,
                         kind == FABRIC_VERBS ? "libibverbs" : "libfabric",
                         kind == FABRIC_VERBS ? VERBS_MODULE : OFI_MODULE);
            return false;
        }
    }
    return true;
}

/* The first node that has a port on the medium, or NULL. */
static const char *medium_owner(const struct node_map *node_map, const struct medium *medium)
{
    for (int node = 0; node < node_map->node_count; node++)
        for (int i = 0; i < node_map->nodeinfos[node]->port_count; i++)
            if (port_is_on(medium, &nodeinfo_ports(node_map->nodeinfos[node])[i]))
                return node_map->nodeinfos[node]->name;
    return NULL;
}

static bool medium_take(struct transport_choice *choice, const struct medium *medium,
                        const struct transport_setting *wanted, struct error *why)
{
    const struct node_map *node_map = choice->rails->node_map;
    bool verbs_first = medium->has_verbs && wanted->kind != TRANSPORT_OFI;
    bool ofi_too = wanted->kind != TRANSPORT_VERBS;
    struct error second;

    if (!medium_joins(medium, choice->rails, choice->usable, why))
        return false;
    if (verbs_first && module_is_everywhere(node_map, FABRIC_VERBS, why)) {
        choice->kind = FABRIC_VERBS;
        text_copy(choice->name, sizeof(choice->name), "verbs");
    } else if (ofi_too && module_is_everywhere(node_map, FABRIC_OFI, verbs_first ? &second : why)) {
        choice->kind = FABRIC_OFI;
        text_copy(choice->provider, sizeof(choice->provider),
                  wanted->provider[0] ? wanted->provider : medium->provider);
        snprintf(choice->name, sizeof(choice->name), "ofi:%s", choice->provider);
    }
    return choice->kind != FABRIC_NONE;
}

int transport_choose(struct transport_choice *choice, const struct rails *ip,
                     const struct rails *fabric, const struct transport_setting *wanted,
                     struct error *error)
{
    const struct node_map *node_map = ip->node_map;
    const struct medium *missed = NULL;
    struct error why = { "" }, other;

    *choice = (struct transport_choice){ 0 };
    text_copy(choice->name, sizeof(choice->name), node_map->node_count == 1 ? "shm" : "tcp");
    if (node_map->node_count == 1 || wanted->kind == TRANSPORT_TCP)
        return 0;
    if (!(choice->usable = calloc(node_map->node_count, sizeof(*choice->usable))))
        return error_set(error, "out of memory");
    for (const struct medium *medium = media; medium < media + MEDIA; medium++) {
        if (!setting_allows(wanted, medium) || !medium_owner(node_map, medium))
            continue;
        choice->rails = medium->class == RAILS_IP ? ip : fabric;
        if (medium_take(choice, medium, wanted, missed ? &other : &why)) {
            missed = medium < media + FABRIC_MEDIA ? NULL : missed;
            break;
        }
        missed = missed ? missed : medium;
    }
    if (choice->kind == FABRIC_NONE && wanted->kind != TRANSPORT_AUTO)
        return error_set(error,
                         "--gcoll-transport=%s%s%s cannot be met, because %s; choose other nodes, "
                         "or use --gcoll-transport=auto",
                         wanted->kind == TRANSPORT_VERBS ? "verbs" : "ofi",
                         wanted->provider[0] ? ":" : "", wanted->provider,
                         missed ? why.text : "no node has a port for it");
    if (missed && !wanted->provider[0])
        error_format(&choice->downgrade,
                     "data between nodes goes over TCP though %s has %s, because %s; "
                     "--gcoll-transport=tcp accepts that",
                     medium_owner(node_map, missed), missed->name, why.text);
    return 0;
}

void transport_plan(const struct transport_choice *choice, const struct settings *settings,
                    struct step_table *table)
{
    struct table_fabric *plan = table_fabric(table);
    uint64_t by_task[MAX_LOCAL_TASKS];

    plan->kind = choice->kind;
    plan->required = settings->transport.kind != TRANSPORT_AUTO;
    plan->peer_timeout_ms = settings->peer_timeout_ms;
    memcpy(plan->name, choice->name, sizeof(plan->name));
    memcpy(plan->provider, choice->provider, sizeof(plan->provider));
    for (uint32_t node = 0; node < table->node_count; node++) {
        const struct nodeinfo *nodeinfo = choice->rails->node_map->nodeinfos[node];
        uint64_t fast = choice->usable[node] & choice->rails->chosen[node];

        rails_share(choice->rails, (int)node, fast ? fast : choice->usable[node], by_task);
        plan->rails[table->rank_count + node] = choice->usable[node];
        for (int local = 0; local < nodeinfo->rank_count; local++)
            plan->rails[nodeinfo_ranks(nodeinfo)[local].rank] = by_task[local];
    }
}

/* A fabric's own port has no address, but libfabric may know it by that of its IP interface. */
static const struct nodeinfo_port *addressed_port(const struct nodeinfo *nodeinfo,
                                                  const struct nodeinfo_port *port)
{
    for (int i = 0; i < nodeinfo->port_count && port->family == PORT_FABRIC; i++) {
        const struct nodeinfo_port *other = &nodeinfo_ports(nodeinfo)[i];

        if ((other->family == PORT_IPV4 || other->family == PORT_IPV6) &&
            other->state != PORT_DOWN &&
            !strcmp(nodeinfo_string(nodeinfo, other->rdma), nodeinfo_string(nodeinfo, port->rdma)))
            return other;
    }
    return port;
}

void transport_plan_ports(const struct transport_choice *choice, int node, struct step_table *table)
{
    for (uint64_t set = choice->kind ? choice->usable[node] : 0; set; set &= set - 1) {
        const struct nodeinfo *nodeinfo = choice->rails->node_map->nodeinfos[node];
        const struct nodeinfo_port *port = rail_port(choice->rails, node, bits_first(set));
        const struct nodeinfo_port *addressed = addressed_port(nodeinfo, port);
        struct table_port *entry = &table_fabric(table)->ports[bits_first(set)];
        const char *rdma = nodeinfo_string(nodeinfo, port->rdma), *colon = strrchr(rdma, ':');

        text_copy(entry->name, sizeof(entry->name), nodeinfo_string(nodeinfo, port->name));
        text_copy(entry->pci, sizeof(entry->pci), nodeinfo_string(nodeinfo, port->pci));
        if (colon) {
            snprintf(entry->device, sizeof(entry->device), "%.*s", (int)(colon - rdma), rdma);
            entry->number = (uint32_t)strtol(colon + 1, NULL, 10);
        }
        entry->family = addressed->family == PORT_IPV4   ? AF_INET
                        : addressed->family == PORT_IPV6 ? AF_INET6
                                                         : AF_UNSPEC;
        memcpy(entry->address, addressed->address.bytes, sizeof(entry->address));
    }
}
