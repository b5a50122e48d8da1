/* What a rank hears of a fabric: its messages on the link, in pieces, and its packets. What would
 * touch a NIC is replaced. */
#include "tests/fuzz/fuzz.h"
#include "tests/unit/table_fixture.h"
#include "transport/rdma/fabric_parts.h"
#include "transport/tcp/tcp.h"

enum {
    PEER = 1,
    KEY = 77,
    LANE_COUNT = 2
};

/* A record of another kind is a frame on the link, and its payload. */
enum {
    ON_FABRIC = 0,
    ON_LINK
};

static struct fabric fabric;
static struct fabric_endpoint *endpoint;
static bool delivered;

static void link_seed(enum link_kind kind, const void *data, size_t bytes)
{
    struct {
        struct frame frame;
        char payload[1024];
    } piece = { .frame = { .total = bytes, .length = bytes, .kind = kind } };

    memcpy(piece.payload, data, bytes);
    seed_append_record(ON_LINK, &piece, sizeof(piece.frame) + bytes);
}

void fuzz_seeds(void)
{
    static const uint64_t greeting[2 + LANE_COUNT * sizeof(struct fabric_address) / 8] = { 5 };
    struct {
        struct packet_header header;
        struct rget_note note;
    } packet = { { .key = KEY, .rank = PEER }, { .frame = { .total = 8, .length = 8 } } };
    const size_t sizes[] = { PACKET_OVERHEAD_BYTES + 8, sizeof(packet), sizeof(packet.header) + 8,
                             sizeof(packet.header) };

    link_seed(LINK_HELLO, greeting, sizeof(greeting));
    link_seed(LINK_READY, "", 0);
    link_seed(LINK_PROVEN, "", 0);
    for (int kind = PACKET_ACK; kind >= PACKET_FRAGMENT; kind--) {
        packet.header.number = packet.header.kind = kind;
        seed_append_record(ON_FABRIC, &packet, sizes[kind]);
    }
    link_seed(LINK_RETRANSMIT, &packet, sizes[PACKET_FRAGMENT]);
    seed_end();
    link_seed(LINK_PING, "", 0);
    link_seed(LINK_REFUSAL, "no device", 9);
    seed_end();
}

void endpoint_set_state(struct fabric_endpoint *of, enum endpoint_state state)
{
    of->state = state;
    of->own_key = KEY;
}

void endpoint_give_up(struct fabric_endpoint *of, const char *cause)
{
    text_touch(cause);
    of->state = ENDPOINT_ON_LINK;
}

void endpoint_break(struct fabric_endpoint *of, const char *cause)
{
    text_touch(cause);
    of->state = ENDPOINT_CLOSED;
}

void endpoint_fail(struct fabric_endpoint *of, const char *cause)
{
    text_touch(cause);
    of->state = ENDPOINT_FAILING;
}

void lane_confirm(struct lane *lane, uint32_t acknowledged)
{
    lane->confirmed = acknowledged;
}

void get_add(struct lane *lane, const struct rget_note *note)
{
    assert(++lane->get_count <= LANE_RGETS && note->frame.length <= RGET_BYTES);
    bytes_touch(note, sizeof(*note));
}

void rget_returned(struct lane *lane, uint64_t index)
{
    (void)index;
    assert(lane->endpoint == endpoint);
}

struct rail *rail_get(struct fabric *of, int index, struct error *error)
{
    static struct nic nic = { .reads = true };
    static struct rail rail = { .nic = &nic };

    assert(of == &fabric && index == 0 && error);
    return &rail;
}

int descriptors_reserve(int count, struct error *error)
{
    return count == 0 ? 0 : error_set(error, "too many");
}

int tcp_ordered_rail(const struct endpoint *link)
{
    return link->rank - PEER;
}

static struct connection *connection_prepare(struct nic *nic, struct fabric_address *own,
                                             struct error *error)
{
    assert(own && error);
    return (struct connection *)nic;
}

static int connection_make(struct connection *connection, const struct fabric_address *theirs,
                           struct error *error)
{
    assert(connection && theirs->length <= sizeof(theirs->bytes));
    bytes_touch(theirs, sizeof(*theirs));
    return theirs->bytes[0] ? error_set(error, "it does not answer") : 0;
}

static bool link_send(struct endpoint *link, struct outgoing *outgoing)
{
    return link && outgoing;
}

static void fragment_deliver(const struct transport_host *host, int rank, const struct frame *frame,
                             const char *payload)
{
    assert(host == fabric.host && rank == PEER && frame->offset <= frame->total &&
           frame->length <= frame->total - frame->offset);
    bytes_touch(payload, frame->length);
    delivered = true;
}

static void link_broken(struct context *context, int rank, const char *cause)
{
    (void)context;
    assert(rank == PEER && *cause);
}

/* TCP has checked a frame on the link before the fabric sees it. */
static bool record_take(struct record record)
{
    const struct frame *frame = record.data;

    if (record.kind == ON_FABRIC)
        packet_take(&fabric, record.data, record.size);
    else if (record.size >= sizeof(*frame) && frame->length <= record.size - sizeof(*frame) &&
             frame_is_within(frame))
        link_frame_take(endpoint, frame, (const char *)(frame + 1));
    return delivered;
}

static void endpoint_make(void)
{
    static const struct log log = { .level = LEVEL_WARN };
    static _Atomic uint32_t fallback_told = 1;
    static struct transport_host host = { .log = &log,
                                          .deliver = fragment_deliver,
                                          .broken = link_broken };
    static const struct fabric_driver driver = { .prepare = connection_prepare,
                                                 .connect = connection_make };
    static const struct endpoint_ops link_ops = { .send = link_send };
    static struct endpoint link = { .ops = &link_ops, .rank = PEER };
    static struct fabric_endpoint *endpoints[3];

    if (!host.table) {
        host.table = table_make(COUNT_OF(endpoints), 1);
        fabric = (struct fabric){ .host = &host,
                                  .fallback_told = &fallback_told,
                                  .plan = table_fabric(host.table),
                                  .driver = &driver,
                                  .usable = true,
                                  .endpoints = endpoints };
    }
    TAILQ_INIT(&fabric.busy);
    endpoint = endpoints[PEER] = calloc(1, sizeof(*endpoint) + LANE_COUNT * sizeof(struct lane));
    assert(endpoint);
    *endpoint = (struct fabric_endpoint){ .endpoint = { .rank = PEER, .exposes = true },
                                          .fabric = &fabric,
                                          .link = &link,
                                          .lane_count = LANE_COUNT };
    for (int i = 0; i < LANE_COUNT; i++)
        endpoint->lanes[i].endpoint = endpoint;
}

bool fuzz_input(void *data, size_t size)
{
    struct held_packet { /* as it begins in fabric_receive.c */
        LIST_ENTRY(held_packet) others;
    };

    endpoint_make();
    delivered = false;
    records_each(data, size, record_take);
    for (int i = 0; i < LANE_COUNT; i++) {
        for (struct held_packet *held = (void *)LIST_FIRST(&endpoint->lanes[i].held), *next; held;
             held = next) {
            next = LIST_NEXT(held, others);
            free(held);
        }
    }
    free(endpoint->assembly);
    free(endpoint);
    return delivered;
}
