/* Sends and takes what the agents relay between the two ends of an RDMA endpoint; see
 * proto/relay.h. Keeps what the step knows of dead ports. */
#include <stdlib.h>
#include <string.h>

#include "transport/rdma/fabric_parts.h"
#include "util/bits.h"

enum {
    /* For this long after a note, an answer is likely. */
    EAGER_POLLS = 256
};

struct down_ports {
    struct id_entry entry;
    uint64_t rails;
};

_Static_assert(sizeof(struct relay_note) + sizeof(struct fabric_address) <= RELAY_PIECE_BYTES &&
                   (int)RELAY_PIECE_BYTES < (int)ERROR_TEXT_BYTES,
               "a note must fit into one message");

void note_send(struct fabric_endpoint *endpoint, enum relay_kind kind, const struct lane *lane,
               const void *more, size_t more_bytes)
{
    const struct transport_host *host = endpoint->fabric->host;
    struct relay_note note = { .key = endpoint->own_key };
    struct message message = { .kind = MESSAGE_RELAY,
                               .code = (int32_t)(sizeof(note) + more_bytes),
                               .rank = endpoint->endpoint.rank,
                               .rail = kind };

    if (lane)
        note = (struct relay_note){
            note.key,       lane->rail_index,           lane->peer_rail,     lane->generation,
            lane->failures, lane->state > LANE_GREETED, .reads = lane->reads
        };
    for (int i = 0; i < endpoint->sequence_count; i++)
        note.received[i] = endpoint->sequences[i].received;
    memcpy(message.text, &note, sizeof(note));
    if (more_bytes > 0)
        memcpy(message.text + sizeof(note), more, more_bytes);
    if (kind == RELAY_HELLO || kind == RELAY_PROVEN)
        endpoint->fabric->eager_polls = EAGER_POLLS;
    host->tell_agent(host->context, &message, -1);
}

static uint64_t node_id(const struct fabric *fabric, uint32_t rank)
{
    return id_derive(0, table_ranks(fabric->host->table)[rank].node);
}

/* The rails at this end of the lanes that have one of `peer_rails` at the other. */
static uint64_t rails_facing(const struct fabric_endpoint *endpoint, uint64_t peer_rails)
{
    uint64_t rails = 0;

    for (int i = 0; peer_rails && i < endpoint->lane_count; i++)
        if (bits_have(peer_rails, endpoint->lanes[i].peer_rail))
            rails |= bit(endpoint->lanes[i].rail_index);
    return rails;
}

uint64_t endpoint_down_rails(const struct fabric_endpoint *endpoint)
{
    struct fabric *fabric = endpoint->fabric;
    const struct down_ports *own =
        id_map_find(&fabric->down_ports, node_id(fabric, fabric->host->rank));
    const struct down_ports *other =
        id_map_find(&fabric->down_ports, node_id(fabric, endpoint->endpoint.rank));

    return (own ? own->rails : 0) | rails_facing(endpoint, other ? other->rails : 0);
}

/* Without memory, each pair finds the dead port by itself. */
static void ports_take(struct fabric *fabric, uint32_t rank, uint64_t rails)
{
    uint64_t id = node_id(fabric, rank);
    struct down_ports *ports = id_map_find(&fabric->down_ports, id);
    struct fabric_endpoint *endpoint;

    if (!ports) {
        if (!(ports = calloc(1, sizeof(*ports))))
            return;
        ports->entry.id = id;
        id_map_add(&fabric->down_ports, &ports->entry);
    }
    uint64_t changed = ports->rails ^ rails;

    ports->rails = rails;
    SLIST_FOREACH (endpoint, &fabric->all, all)
        if (id == node_id(fabric, fabric->host->rank))
            lanes_avoid_down_ports(endpoint, changed);
        else if (id == node_id(fabric, endpoint->endpoint.rank))
            lanes_avoid_down_ports(endpoint, rails_facing(endpoint, changed));
}

/* The pieces of one packet come together. False without memory. */
static bool piece_take(struct fabric *fabric, const struct message *message)
{
    size_t bytes = (size_t)message->code;

    if (fabric->assembled == 0)
        fabric->assembly = malloc(RELAY_MAX_BYTES);
    bool fits = fabric->assembly && fabric->assembled + bytes <= RELAY_MAX_BYTES;

    if (fits)
        memcpy(fabric->assembly + fabric->assembled, message->text, bytes);
    fabric->assembled += bytes;
    if (message->comm > 0 && bytes > 0)
        return fits;
    if (fits)
        packet_take(fabric, NULL, fabric->assembly, fabric->assembled);
    free(fabric->assembly);
    fabric->assembly = NULL;
    fabric->assembled = 0;
    return fits;
}

static void refusal_take(struct fabric_endpoint *endpoint, const char *cause, size_t bytes)
{
    struct error text;

    error_format(&text, "on %s, %.*s",
                 table_node_of(endpoint->fabric->host->table, endpoint->endpoint.rank)->name,
                 (int)bytes, cause);
    endpoint_give_up(endpoint, text.text);
}

static void note_take(struct fabric_endpoint *endpoint, enum relay_kind kind, const char *data,
                      size_t more_bytes)
{
    struct fabric_address address;
    struct relay_note note;

    memcpy(&note, data, sizeof(note));
    memcpy(&address, data + sizeof(note), sizeof(address));
    struct lane *lane = lane_on_rail(endpoint, note.peer_rail);

    endpoint->heard = true;
    for (int i = 0; i < endpoint->sequence_count; i++)
        sequence_confirm(&endpoint->sequences[i], note.received[i]);
    switch (kind) {
    case RELAY_HELLO:
        endpoint->peer_key = note.key;
        if (lane && more_bytes == sizeof(address) && address.length <= FABRIC_ADDRESS_BYTES)
            lane_take_hello(lane, &note, &address);
        else
            endpoint_refuse(endpoint, "the peer's greeting is malformed");
        break;
    case RELAY_CLOSE:
        if (lane)
            lane_take_close(lane, &note);
        break;
    case RELAY_PROVEN:
        endpoint_prove(endpoint, false);
        break;
    case RELAY_REFUSAL:
        refusal_take(endpoint, data + sizeof(note), more_bytes);
        break;
    case RELAY_PING:
        endpoint_take_ping(endpoint);
        note_send(endpoint, RELAY_PONG, NULL, NULL, 0);
        break;
    case RELAY_PONG:
        endpoint->answered = true;
        endpoint->pinged = endpoint->closing = false;
        endpoint_make_busy(endpoint);
        break;
    default:
        break;
    }
}

static void endpoint_take(struct fabric_endpoint *endpoint, const struct message *message)
{
    enum relay_kind kind = message->rail;
    size_t bytes = (size_t)message->code;

    if (kind == RELAY_ENDED) {
        endpoint_end(endpoint);
    } else if (kind == RELAY_ALIVE) {
        endpoint->silent_ms = 0;
        endpoint->queried = false;
    } else if (kind == RELAY_RETRANSMIT) {
        if (!piece_take(endpoint->fabric, message))
            endpoint_fail(endpoint, "out of memory");
    } else if (bytes >= sizeof(struct relay_note)) {
        if (endpoint->state == ENDPOINT_NEW && kind == RELAY_REFUSAL)
            endpoint->state = ENDPOINT_OPENING;
        else if (endpoint->state == ENDPOINT_NEW)
            endpoint_begin(endpoint);
        if (endpoint_is_live(endpoint))
            note_take(endpoint, kind, message->text, bytes - sizeof(struct relay_note));
    }
}

void fabric_relayed(struct transport *transport, const struct message *message)
{
    struct fabric *fabric = (struct fabric *)transport;
    const struct transport_host *host = fabric->host;
    struct endpoint *endpoint;
    uint64_t rails;

    if ((uint32_t)message->code > RELAY_PIECE_BYTES)
        return;
    if (message->rail == RELAY_PORTS) {
        memcpy(&rails, message->text, sizeof(rails));
        ports_take(fabric, message->rank, rails);
    } else if ((endpoint = fabric_connect(transport, (int)message->rank))) {
        endpoint_take((struct fabric_endpoint *)endpoint, message);
    } else {
        host->broken(host->context, (int)message->rank, "out of memory");
    }
}
