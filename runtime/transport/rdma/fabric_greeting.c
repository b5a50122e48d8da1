/* The handshake that opens an RDMA endpoint, and the other control messages on its TCP link.
 *
 * Each side sends HELLO with its addresses, connects to the other's, and sends READY. Both then
 * send a probe on each lane, and PROVEN once the probes have crossed. Neither sends data before it
 * has the other's PROVEN, so after an earlier REFUSAL both can still use the link. */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "transport/rdma/fabric_parts.h"
#include "transport/tcp/tcp.h"

struct greeting {
    uint64_t key;
    uint32_t reads, lane_count;
    struct fabric_address addresses[];
};

static size_t greeting_bytes(const struct fabric_endpoint *endpoint)
{
    return sizeof(struct greeting) + endpoint->lane_count * sizeof(struct fabric_address);
}

static void link_sent(struct outgoing *outgoing)
{
    free(outgoing);
}

void link_tell(struct fabric_endpoint *endpoint, enum link_kind kind, const void *data,
               size_t bytes)
{
    struct outgoing *outgoing = malloc(sizeof(*outgoing) + bytes);

    if (!outgoing) {
        endpoint_report_broken(endpoint, "out of memory");
        return;
    }
    *outgoing = (struct outgoing){ .sent = link_sent,
                                   .frame = { .total = bytes, .kind = kind },
                                   .data = bytes ? memcpy(outgoing + 1, data, bytes) : NULL,
                                   .ordered = true };
    if (endpoint->link->ops->send(endpoint->link, outgoing))
        free(outgoing);
}

/* The launch could not know this, so the library has to say it. */
void fallback_tell(const struct fabric *fabric, const char *cause)
{
    const struct log *log = fabric->host->log;

    log_write(log, atomic_exchange(fabric->fallback_told, 1) ? LEVEL_INFO : LEVEL_WARN,
              "%s uses TCP in place of %s, because %s", log->origin, fabric->plan->name, cause);
}

void endpoint_refuse(struct fabric_endpoint *endpoint, const char *cause)
{
    link_tell(endpoint, LINK_REFUSAL, cause, strlen(cause));
    if (!endpoint->fabric->plan->required)
        fallback_tell(endpoint->fabric, cause);
    endpoint_give_up(endpoint, cause);
}

static int greeting_fill(struct fabric_endpoint *endpoint, struct greeting *greeting,
                         struct error *error)
{
    struct fabric *fabric = endpoint->fabric;

    if (!fabric->usable) {
        *error = fabric->problem;
        return -1;
    }
    if (!greeting || getrandom(&endpoint->own_key, sizeof(endpoint->own_key), 0) < 0)
        return error_set(error, "out of memory or of random numbers");
    for (int i = 0; i < endpoint->lane_count; i++) {
        struct lane *lane = &endpoint->lanes[i];

        if (!(lane->rail = rail_get(fabric, lane->rail_index, error)) ||
            !(lane->connection =
                  fabric->driver->prepare(lane->rail->nic, &greeting->addresses[i], error)))
            return -1;
        /* Any lane may carry a fragment, and the NICs may be of different kinds. */
        endpoint->endpoint.exposes &= lane->rail->nic->reads;
    }
    *greeting =
        (struct greeting){ endpoint->own_key, endpoint->endpoint.exposes, endpoint->lane_count };
    return descriptors_reserve(fabric->driver->descriptors * endpoint->lane_count, error);
}

void endpoint_greet(struct fabric_endpoint *endpoint)
{
    struct greeting *greeting = calloc(1, greeting_bytes(endpoint));
    struct error error;

    if (greeting_fill(endpoint, greeting, &error) < 0) {
        endpoint_refuse(endpoint, error.text);
    } else {
        endpoint_set_state(endpoint, ENDPOINT_GREETED);
        link_tell(endpoint, LINK_HELLO, greeting, greeting_bytes(endpoint));
    }
    free(greeting);
}

static void greeting_take(struct fabric_endpoint *endpoint, const struct greeting *greeting,
                          size_t bytes)
{
    struct error error = { "the peer's greeting is malformed" };
    bool sound = bytes == greeting_bytes(endpoint);

    if (endpoint->state == ENDPOINT_NEW)
        endpoint_greet(endpoint);
    if (endpoint->state != ENDPOINT_GREETED)
        return;
    for (int i = 0; i < endpoint->lane_count && sound; i++)
        sound = greeting->addresses[i].length <= FABRIC_ADDRESS_BYTES &&
                endpoint->fabric->driver->connect(endpoint->lanes[i].connection,
                                                  &greeting->addresses[i], &error) == 0;
    if (!sound) {
        endpoint_refuse(endpoint, error.text);
        return;
    }
    endpoint->connected = true;
    endpoint->peer_key = greeting->key;
    endpoint->endpoint.exposes &= greeting->reads != 0;
    endpoint->link_rail = tcp_ordered_rail(endpoint->link);
    endpoint_set_state(endpoint, ENDPOINT_CONNECTED);
    link_tell(endpoint, LINK_READY, NULL, 0);
}

void endpoint_probe(struct fabric_endpoint *endpoint)
{
    if (endpoint->state != ENDPOINT_CONNECTED)
        return;
    for (int i = 0; i < endpoint->lane_count; i++)
        endpoint->lanes[i].must_ack = true;
    endpoint_set_state(endpoint, ENDPOINT_PROBING);
    endpoint->moved = true;
    endpoint_make_busy(endpoint);
}

/* True once the endpoint has opened. */
bool endpoint_prove(struct fabric_endpoint *endpoint)
{
    for (int i = 0; i < endpoint->lane_count; i++)
        if (!endpoint->lanes[i].proven || !endpoint->lanes[i].heard)
            return false;
    if (!endpoint->proven)
        link_tell(endpoint, LINK_PROVEN, NULL, 0);
    endpoint->proven = true;
    if (endpoint->peer_proven) {
        endpoint_set_state(endpoint, ENDPOINT_OPEN);
        endpoint->moved = true;
    }
    return endpoint->peer_proven;
}

static void refusal_take(struct fabric_endpoint *endpoint, const char *cause)
{
    struct error text;

    error_format(&text, "on %s, %s",
                 table_node_of(endpoint->fabric->host->table, endpoint->endpoint.rank)->name,
                 cause);
    if (endpoint->state >= ENDPOINT_CLOSED)
        return;
    if (endpoint->proven && endpoint->peer_proven)
        endpoint_break(endpoint, text.text);
    else
        endpoint_give_up(endpoint, text.text);
}

static void ping_answer(struct fabric_endpoint *endpoint)
{
    for (int i = 0; i < endpoint->lane_count && endpoint->state == ENDPOINT_OPEN; i++)
        endpoint->lanes[i].must_ack = true;
    endpoint_make_busy(endpoint);
    link_tell(endpoint, LINK_PONG, NULL, 0);
}

static void link_message_take(struct fabric_endpoint *endpoint, enum link_kind kind,
                              const char *data, size_t bytes)
{
    switch (kind) {
    case LINK_HELLO:
        greeting_take(endpoint, (const struct greeting *)data, bytes);
        break;
    case LINK_READY:
        endpoint_probe(endpoint);
        break;
    case LINK_PROVEN:
        endpoint->peer_proven = true;
        break;
    case LINK_REFUSAL:
        refusal_take(endpoint, data);
        break;
    case LINK_PING:
        ping_answer(endpoint);
        break;
    case LINK_PONG:
        endpoint->pongs += endpoint->pinged;
        endpoint->pinged = false;
        break;
    case LINK_RETRANSMIT:
        packet_take(endpoint->fabric, data, bytes);
        break;
    }
}

/* The fabric's own messages come whole and in order, though in pieces. */
bool link_frame_take(struct fabric_endpoint *endpoint, const struct frame *frame,
                     const char *payload)
{
    if (frame->kind < LINK_HELLO) {
        /* Data on another rail may overtake the refusal. */
        if (endpoint->state < ENDPOINT_OPEN)
            endpoint_give_up(endpoint, "the peer has refused it");
        return false;
    }
    if (frame->offset == 0 && frame->total <= JOURNAL_CHUNK_BYTES) {
        free(endpoint->assembly);
        endpoint->assembly = calloc(1, frame->total + 1);
        endpoint->assembly_bytes = frame->total;
    }
    if (!endpoint->assembly || frame->total != endpoint->assembly_bytes) {
        endpoint_report_broken(endpoint, "a message on its link was lost");
        return true;
    }
    memcpy(endpoint->assembly + frame->offset, payload, frame->length);
    if (frame->offset + frame->length == frame->total) {
        link_message_take(endpoint, frame->kind, endpoint->assembly, frame->total);
        free(endpoint->assembly);
        endpoint->assembly = NULL;
    }
    return true;
}
