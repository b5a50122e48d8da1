/* Chooses the transport between nodes, and fills in the step table's fabric.
 *
 * The choice tries each medium, the fastest first, and takes the first that the user allows, that
 * joins all the nodes, and whose module every node has. */
#include "plan/transport.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "util/bits.h"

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
            return word_is(core, medium->provider) || (word_is(core, "verbs") && medium->has_verbs);
    return true;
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

static bool offer_take(struct transport_choice *choice, const struct offer *offer,
                       const struct transport_setting *wanted, struct error *why)
{
    const struct medium *medium = offer->medium;
    const struct node_map *node_map = offer->rails->node_map;
    bool may_verbs = medium->has_verbs && wanted->kind != TRANSPORT_OFI;
    /* Omni-Path does verbs in the kernel's software, so its own provider comes first. */
    bool verbs_first =
        may_verbs && (wanted->kind == TRANSPORT_VERBS || !strcmp(medium->provider, "verbs"));
    struct error second;

    if (!offer_joins(offer, why))
        return false;
    bool has_verbs = may_verbs && module_is_everywhere(node_map, FABRIC_VERBS, why);
    bool has_ofi = wanted->kind != TRANSPORT_VERBS &&
                   module_is_everywhere(node_map, FABRIC_OFI, verbs_first ? &second : why);

    if (has_verbs && (verbs_first || !has_ofi)) {
        choice->kind = FABRIC_VERBS;
        text_copy(choice->name, sizeof(choice->name), "verbs");
    } else if (has_ofi) {
        choice->kind = FABRIC_OFI;
        text_copy(choice->provider, sizeof(choice->provider),
                  wanted->provider[0] ? wanted->provider : medium->provider);
        snprintf(choice->name, sizeof(choice->name), "ofi:%s", choice->provider);
    } else {
        return false;
    }
    choice->medium = medium;
    choice->rails = offer->rails;
    choice->chosen = offer->chosen;
    choice->usable = offer->usable;
    return true;
}

/* A management port with RDMA would otherwise stand in for a broken fabric unnoticed. */
static void slower_medium_note(struct transport_choice *choice, const struct offer *offers,
                               const struct offer *taken, const struct transport_setting *wanted)
{
    uint64_t mbps = offer_fastest_port(taken);
    struct error why;

    for (const struct offer *offer = offers; offer->medium->tier == TIER_HARDWARE; offer++)
        if (offer_fastest_port(offer) > 2 * mbps &&
            !offer_take(&(struct transport_choice){ 0 }, offer, wanted, &why))
            error_format(&choice->downgrade,
                         "data between nodes goes over %s though %s has faster %s, because %s; "
                         "--gcoll-transport=%s accepts that",
                         taken->medium->name, offer->owner, offer->medium->name, why.text,
                         choice->name);
}

/* The launch does not probe by RDMA, so the medium that it has taken may yet carry nothing. */
static void backup_find(struct transport_choice *choice, const struct offer *taken)
{
    if (choice->kind != FABRIC_VERBS || choice->rails->count == MAX_RAILS)
        return;
    for (const struct offer *offer = taken + 1;
         !choice->backup && offer->medium->tier == TIER_HARDWARE; offer++) {
        uint64_t common = offer->medium->has_verbs ? UINT64_MAX : 0;

        for (int node = 0; node < offer->rails->node_map->node_count; node++)
            common &= offer->usable[node];
        choice->backup_rails = offer->rails;
        choice->backup = common << choice->rails->count;
    }
}

static int offers_try(struct transport_choice *choice, const struct offer *offers,
                      const struct transport_setting *wanted, struct error *error)
{
    const struct offer *missed = NULL;
    struct error why = { "" }, other;

    for (const struct offer *offer = offers; offer < offers + MEDIA; offer++) {
        if (!offer->owner || !setting_allows(wanted, offer->medium))
            continue;
        if (offer_take(choice, offer, wanted, missed ? &other : &why)) {
            if (wanted->kind == TRANSPORT_AUTO && offer->medium->tier == TIER_HARDWARE)
                slower_medium_note(choice, offers, offer, wanted);
            backup_find(choice, offer);
            break;
        }
        missed = missed ? missed : offer;
    }
    if (choice->kind == FABRIC_NONE && wanted->kind != TRANSPORT_AUTO)
        return error_set(error,
                         "--gcoll-transport=%s%s%s cannot be met, because %s; choose other nodes, "
                         "or use --gcoll-transport=auto",
                         wanted->kind == TRANSPORT_VERBS ? "verbs" : "ofi",
                         wanted->provider[0] ? ":" : "", wanted->provider,
                         missed ? why.text : "no node has a port for it");
    enum medium_tier tier = choice->medium ? choice->medium->tier : TIER_SOCKETS;

    if (missed && !wanted->provider[0] &&
        (tier == TIER_SOCKETS || (tier == TIER_SOFTWARE && wanted->kind == TRANSPORT_AUTO)))
        error_format(&choice->downgrade,
                     "data between nodes goes over %s though %s has %s, because %s; "
                     "--gcoll-transport=%s accepts that",
                     tier == TIER_SOCKETS ? "TCP" : "software RDMA", missed->owner,
                     missed->medium->name, why.text, tier == TIER_SOCKETS ? "tcp" : choice->name);
    return 0;
}

/* The RDMA medium to name to users and other libraries: the transport's, else the best that joins
 * all nodes, else the best that any have. NULL if there is none. */
static const struct offer *leader_find(const struct transport_choice *choice,
                                       const struct offer *offers)
{
    const struct offer *leader = NULL;
    int leader_merit = 0;
    struct error unused;

    for (const struct offer *offer = offers; offer->medium->tier != TIER_SOCKETS; offer++) {
        int merit = !offer->mbps                      ? 0
                    : offer->medium == choice->medium ? 3
                    : offer_joins(offer, &unused)     ? 2
                                                      : 1;

        if (merit > leader_merit) {
            leader = offer;
            leader_merit = merit;
        }
    }
    return leader;
}

int transport_choose(struct transport_choice *choice, struct rails *ip, struct rails *fabric,
                     const struct transport_setting *wanted, struct error *error)
{
    size_t nodes = ip->node_map->node_count, bytes = nodes * sizeof(uint64_t);
    struct offer offers[MEDIA];

    *choice = (struct transport_choice){ .rdma_rails = fabric, .sets = calloc(OFFER_WORDS, bytes) };
    text_copy(choice->name, sizeof(choice->name), nodes == 1 ? "shm" : "tcp");
    if (!choice->sets)
        return error_set(error, "out of memory");
    offers_make(offers, ip, fabric, choice->sets);
    if (nodes > 1 && wanted->kind != TRANSPORT_TCP && offers_try(choice, offers, wanted, error) < 0)
        return -1;
    const struct offer *leader = leader_find(choice, offers);

    choice->rdma_chosen = leader ? leader->chosen : fabric->chosen;
    if (leader) {
        choice->rdma_rails = leader->rails;
        memcpy(leader->rails->rdma, leader->usable, bytes);
        /* Fabric ports serve nothing but RDMA. */
        for (size_t node = 0; node < nodes; node++) {
            fabric->chosen[node] = leader->rails == fabric ? leader->chosen[node] : 0;
            fabric->allowed[node] = fabric->rdma[node];
        }
    }
    return 0;
}

void transport_share_rdma(const struct transport_choice *choice, int node, uint64_t *by_task)
{
    rails_share(choice->rdma_rails, node, choice->rdma_chosen[node], by_task);
}

uint64_t transport_rails(const struct transport_choice *choice, int node)
{
    return choice->kind ? choice->usable[node] | choice->backup : 0;
}

const struct nodeinfo_port *transport_port(const struct transport_choice *choice, int node,
                                           int rail)
{
    if (bits_have(choice->backup, rail))
        return rail_port(choice->backup_rails, node, rail - choice->rails->count);
    return choice->kind && bits_have(choice->usable[node], rail)
               ? rail_port(choice->rails, node, rail)
               : NULL;
}

bool transport_is_link_local(const struct transport_choice *choice, int rail)
{
    if (bits_have(choice->backup, rail))
        return choice->backup_rails->rails[rail - choice->rails->count].link_local;
    return choice->kind == FABRIC_VERBS && choice->rails->rails[rail].link_local;
}

void transport_plan(const struct transport_choice *choice, const struct settings *settings,
                    struct step_table *table)
{
    struct table_fabric *plan = table_fabric(table);
    uint64_t by_task[MAX_LOCAL_TASKS];

    plan->kind = choice->kind;
    plan->backup = choice->backup;
    plan->required = settings->transport.kind != TRANSPORT_AUTO;
    plan->peer_timeout_ms = settings->peer_timeout_ms;
    memcpy(plan->name, choice->name, sizeof(plan->name));
    memcpy(plan->provider, choice->provider, sizeof(plan->provider));
    for (uint32_t node = 0; node < table->node_count; node++) {
        const struct nodeinfo *nodeinfo = choice->rails->node_map->nodeinfos[node];

        rails_share(choice->rails, (int)node, choice->chosen[node], by_task);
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
    for (uint64_t set = transport_rails(choice, node); set; set &= set - 1) {
        const struct nodeinfo *nodeinfo = choice->rails->node_map->nodeinfos[node];
        const struct nodeinfo_port *port = transport_port(choice, node, bits_first(set));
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
        if (transport_is_link_local(choice, bits_first(set))) {
            entry->family = AF_INET6;
            memcpy(entry->address, port->link_local.bytes, sizeof(entry->address));
        }
    }
}
