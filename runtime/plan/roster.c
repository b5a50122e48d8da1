#include "plan/roster.h"

#include <arpa/inet.h>
#include <stdlib.h>

static uint32_t first_rank_of(const struct card *card)
{
    return card_tasks(card)[0].rank;
}

static int card_compare(const void *first, const void *second)
{
    return (int)first_rank_of(*(const struct card *const *)first) -
           (int)first_rank_of(*(const struct card *const *)second);
}

static int cards_count(struct roster *roster, const char *cards, size_t size, struct error *error)
{
    for (size_t at = 0; at < size; roster->node_count++) {
        const struct card *card = (const struct card *)(cards + at);

        if (card_check(card, size - at, error) < 0)
            return -1;
        at += card->bytes;
        roster->rank_count += card->task_count;
        if (roster->node_count == MAX_NODES || roster->rank_count > MAX_RANKS)
            return error_set(error, "gcoll takes at most %d nodes and %d tasks in a step",
                             MAX_NODES, MAX_RANKS);
    }
    return roster->node_count ? 0 : error_set(error, "the exchange brought no cards");
}

static int ranks_check(const struct roster *roster, struct error *error)
{
    bool *seen = calloc(roster->rank_count, sizeof(bool));
    int result = seen ? 0 : error_set(error, "out of memory");

    for (int node = 0; node < roster->node_count && result == 0; node++) {
        const struct card *card = roster->cards[node];

        for (int i = 0; i < card->task_count && result == 0; i++) {
            uint32_t rank = card_tasks(card)[i].rank;

            if (rank >= (uint32_t)roster->rank_count || seen[rank])
                result = error_set(error,
                                   "node %s claims rank %u, which does not fit a step of %d; "
                                   "leave SLURM_PROCID as Slurm sets it",
                                   card->name, rank, roster->rank_count);
            else
                seen[rank] = true;
        }
    }
    free(seen);
    return result;
}

static int nodes_check(const struct roster *roster, struct error *error)
{
    for (int node = 0; node < roster->node_count; node++)
        if (roster->cards[node]->problem)
            return error_set(error, "on node %s, %s", roster->cards[node]->name,
                             card_string(roster->cards[node], roster->cards[node]->problem));
    for (int node = 1; node < roster->node_count; node++)
        if (roster->cards[node]->settings_id != roster->cards[0]->settings_id)
            return error_set(error,
                             "nodes %s and %s have different tuning tables or settings; give "
                             "them the same tuning file and gcoll.conf",
                             roster->cards[0]->name, roster->cards[node]->name);
    return 0;
}

int roster_init(struct roster *roster, const void *cards, size_t size, struct error *error)
{
    const char *next = cards;

    *roster = (struct roster){ 0 };
    if (cards_count(roster, cards, size, error) < 0)
        return -1;
    if (!(roster->cards = calloc(roster->node_count, sizeof(*roster->cards))))
        return error_set(error, "out of memory");
    for (int node = 0; node < roster->node_count; node++) {
        roster->cards[node] = (const struct card *)next;
        next += roster->cards[node]->bytes;
    }
    qsort(roster->cards, roster->node_count, sizeof(*roster->cards), card_compare);
    return nodes_check(roster, error) < 0 ? -1 : ranks_check(roster, error);
}

void roster_destroy(struct roster *roster)
{
    free(roster->cards);
    *roster = (struct roster){ 0 };
}

int roster_find(const struct roster *roster, uint32_t first_rank)
{
    for (int node = 0; node < roster->node_count; node++)
        if (first_rank_of(roster->cards[node]) == first_rank)
            return node;
    return -1;
}

void port_address_text(const struct card_port *port, struct address address,
                       char text[ADDRESS_TEXT_BYTES])
{
    inet_ntop(port->family == PORT_IPV4 ? AF_INET : AF_INET6, address.bytes, text,
              ADDRESS_TEXT_BYTES);
}

static void card_describe(const struct card *card, bool offer, struct error *error)
{
    enum {
        MAX_LISTED = 10
    };
    char address[ADDRESS_TEXT_BYTES];
    int listed = 0;

    error_append(error, "%s (", card->name);
    for (int i = 0; i < card->port_count && listed <= MAX_LISTED; i++) {
        const struct card_port *port = &card_ports(card)[i];

        if (port->family == PORT_NO_ADDRESS)
            continue;
        error_append(error, "%s%s", listed ? ", " : "",
                     listed < MAX_LISTED ? card_string(card, port->name) : "...");
        if (listed++ == MAX_LISTED)
            break;
        port_address_text(port, address_masked(port->address, port->prefix), address);
        if (port->family != PORT_FABRIC)
            error_append(error, " %s/%d", address, port->prefix);
        if (offer && port->family != PORT_FABRIC && port->rdma)
            error_append(error, " %s", card_string(card, port->rdma));
        if (port->state == PORT_DOWN || (port->state != PORT_USABLE && !offer))
            error_append(error, port->state == PORT_DOWN ? " down" : " excluded");
    }
    error_append(error, "%s)", listed ? "" : "no addresses");
}

void roster_describe(const struct roster *roster, int node, struct error *error)
{
    card_describe(roster->cards[node], false, error);
}

void roster_offer(const struct roster *roster, int node, struct error *error)
{
    card_describe(roster->cards[node], true, error);
}
