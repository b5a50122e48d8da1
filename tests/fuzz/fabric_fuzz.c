/* What a rank hears of a fabric: its agent's messages, and packets. Notes, lanes and the receive
 * side are real. What would send a packet, read memory or touch a NIC is replaced. */
#include <errno.h>

#include "tests/fuzz/fuzz.h"
#include "tests/unit/table_fixture.h"
#include "transport/rdma/fabric_parts.h"

enum {
    PEER = 1,
    KEY = 77,
    RAILS = 2,
    /* Below this, a record's kind is that of a relayed message. From here on, it names a rail. */
    ON_FABRIC = RELAY_PORTS + 1,
};

static struct fabric fabric;
static struct fabric_endpoint *endpoint;
static struct nic nic = { .receive_count = 4, .reads = true, .acknowledges = true };
static struct rail rails[RAILS];
static bool delivered;

void fuzz_seeds(void)
{
    struct {
        struct relay_note note;
        struct fabric_address address;
    } hello = { .note = { .generation = 1, .connected = true, .reads = true } };
    struct {
        struct packet_header header;
        struct rget_note note;
    } packet = { { KEY, PEER, .generation = 1, .arrived = 1 },
                 { .frame = { .total = 8, .length = 8 } } };
    const size_t sizes[PACKET_PONG + 1] = { sizeof(struct frame) + 8, sizeof(struct rget_note), 8 };

    seed_append_record(RELAY_HELLO, &hello, sizeof(hello));
    seed_append_record(RELAY_PROVEN, &hello, sizeof(hello.note));
    for (int kind = PACKET_PONG; kind >= PACKET_FRAGMENT; kind--) {
        packet.header.number = packet.header.kind = kind;
        seed_append_record(ON_FABRIC, &packet, sizeof(packet.header) + sizes[kind]);
    }
    seed_append_record(RELAY_RETRANSMIT, &packet, PACKET_OVERHEAD_BYTES + 8);
    seed_append_record(RELAY_PORTS, &(uint64_t){ 1 }, sizeof(uint64_t));
    seed_append_record(RELAY_ENDED, "", 0);
    seed_end();
    for (int kind = RELAY_QUERY; kind >= RELAY_HELLO; kind--)
        seed_append_record(kind, &hello, sizeof(hello));
    seed_end();
}

bool fabric_send(struct endpoint *to, struct outgoing *outgoing)
{
    return to && outgoing;
}

void fabric_cancel(struct endpoint *to, struct outgoing *outgoing)
{
    assert(to && outgoing);
}

void sequence_confirm(struct sequence *sequence, uint32_t acknowledged)
{
    sequence->confirmed = acknowledged;
}

void get_add(struct sequence *sequence, const struct rget_note *note)
{
    assert(++sequence->get_count <= SEQUENCE_RGETS && note->frame.length <= RGET_BYTES &&
           note->lane < RAILS);
    bytes_touch(note, sizeof(*note));
}

void rget_returned(struct sequence *sequence, const struct rget_return *result)
{
    assert(sequence->endpoint == endpoint);
    bytes_touch(result, sizeof(*result));
}

void gets_abandon(struct sequence *sequence)
{
    sequence->get_count = 0;
}

void rgets_abandon(struct sequence *sequence)
{
    sequence->rgets = 0;
}

struct rail *rail_get(struct fabric *of, int index, struct error *error)
{
    assert(of == &fabric && index >= 0 && index < RAILS && error);
    return &rails[index];
}

int descriptors_reserve(int count, struct error *error)
{
    return count == 0 ? 0 : error_set(error, "too many");
}

int registration_fail(struct error *error)
{
    return error_set(error, "no memory");
}

static struct connection *connection_prepare(struct nic *of, struct fabric_address *own,
                                             struct error *error)
{
    assert(of == &nic && own && error);
    return malloc(sizeof(struct connection));
}

static int connection_make(struct connection *connection, const struct fabric_address *theirs,
                           struct error *error)
{
    assert(connection && theirs->length <= sizeof(theirs->bytes));
    errno = theirs->bytes[1] ? ENETDOWN : EINVAL;
    return theirs->bytes[0] ? error_set(error, "it does not answer") : 0;
}

static void connection_end(struct connection *connection)
{
    assert(connection->lane);
}

static void fragment_deliver(const struct transport_host *host, int rank, const struct frame *frame,
                             const char *payload)
{
    assert(host == fabric.host && rank == PEER && frame_is_within(frame) &&
           endpoint->state == ENDPOINT_OPEN);
    bytes_touch(payload, frame->length);
    delivered = true;
}

static void peer_broken(struct context *context, int rank, const char *cause)
{
    assert(!context && rank == PEER);
    text_touch(cause);
}

static void agent_tell(struct context *context, struct message *message, int fd)
{
    assert(!context && fd < 0 && message->rank == PEER && message->code <= RELAY_PIECE_BYTES);
}

static bool record_take(struct record record)
{
    struct message message = { .kind = MESSAGE_RELAY,
                               .code = (int32_t)record.size,
                               .rank = PEER,
                               .rail = record.kind % 128,
                               .comm = record.kind / 128 };

    memcpy(message.text, record.data,
           record.size < sizeof(message.text) ? record.size : sizeof(message.text));
    if (message.rail >= ON_FABRIC)
        packet_take(&fabric, &rails[record.kind % RAILS], record.data, record.size);
    else
        fabric_relayed(&fabric.transport, &message);
    return delivered;
}

bool fuzz_input(void *data, size_t size)
{
    static const struct log log = { .level = LEVEL_WARN };
    static struct transport_host host = {
        .log = &log, .deliver = fragment_deliver, .broken = peer_broken, .tell_agent = agent_tell
    };
    static const struct fabric_driver driver = { .prepare = connection_prepare,
                                                 .connect = connection_make,
                                                 .disconnect = connection_end };
    struct step_table *table = table_make(3, 1);

    host.table = table;
    table_fabric(table)->required = true;
    for (int i = 0; i < 6; i++)
        table_fabric(table)->rails[i] = (1 << RAILS) - 1;
    for (int i = 0; i < RAILS; i++)
        rails[i] = (struct rail){ .fabric = &fabric, .index = i, .nic = &nic };
    fabric = (struct fabric){ .host = &host, .plan = table_fabric(table), .driver = &driver };
    TAILQ_INIT(&fabric.busy);
    TAILQ_INIT(&fabric.disconnected);
    endpoint = (struct fabric_endpoint *)fabric_connect(&fabric.transport, PEER);
    endpoint_begin(endpoint);
    endpoint->own_key = KEY;
    delivered = false;
    records_each(data, size, record_take);
    endpoint_end(endpoint);
    for (struct connection *each = TAILQ_FIRST(&fabric.disconnected), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        free(each);
    }
    id_map_remove(&fabric.endpoints, &endpoint->entry);
    id_map_free(&fabric.endpoints);
    id_map_free(&fabric.down_ports);
    free(fabric.assembly);
    free(endpoint->failure);
    free(endpoint);
    free(table);
    return delivered;
}
