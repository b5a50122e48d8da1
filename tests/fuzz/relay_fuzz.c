/* What an agent's relay gets from its rank and from another agent. The streams between agents and
 * the rank's socket are replaced. */
#include "launch/agent/client.h"
#include "launch/agent/ranks/relay.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stepped_loop.h"
#include "tests/unit/table_fixture.h"

enum action {
    FROM_AGENT, /* a struct relay_record and its data */
    FROM_RANK,  /* a struct message */
    ATTACH_OR_END,
    ACTION_COUNT
};

enum {
    NODE_COUNT = 3, /* with a rank each; this is the first */
    PEER = 1,
};

static struct relay relay;
static struct rank rank;
static bool given;

void fuzz_seeds(void)
{
    for (uint32_t kind = RELAY_HELLO; kind <= RELAY_PORTS; kind++) {
        struct {
            struct relay_record record;
            struct relay_note note;
        } theirs = { { .kind = kind, .from_rank = PEER }, { .failures = 2 } };
        struct message own = {
            .kind = MESSAGE_RELAY, .code = sizeof(theirs.note), .rank = PEER, .rail = kind
        };

        seed_append_record(FROM_AGENT, &theirs, sizeof(theirs));
        seed_append_record(ATTACH_OR_END, "", 0);
        seed_append_record(FROM_RANK, &own, offsetof(struct message, text) + own.code);
        seed_append_record(ATTACH_OR_END, "", 0);
        seed_append_record(FROM_AGENT, &theirs, sizeof(theirs));
        seed_end();
    }
}

void relay_streams_init(struct relay_streams *streams, enum purpose purpose, size_t max_bytes)
{
    (void)purpose;
    (void)max_bytes;
    assert(streams == &relay.streams);
}

void relay_stream_send(struct relay_streams *streams, int node, struct relay_record record,
                       const void *data, size_t bytes)
{
    assert(streams == &relay.streams && node > 0 && node < NODE_COUNT && record.from_rank == 0);
    bytes_touch(data, bytes);
}

void relay_stream_give_up(struct relay_streams *streams, int node)
{
    assert(streams == &relay.streams && node < NODE_COUNT);
}

void client_send(struct client *client, const struct message *message, int fd)
{
    assert(client == rank.program && fd < 0 && message->rank == PEER &&
           (uint32_t)message->code <= RELAY_PIECE_BYTES && message->rail < RELAY_PORTS);
    given = true;
}

void client_warn(struct client *client, const char *text)
{
    assert(client);
    text_touch(text);
}

void tree_publish(struct tree *tree, const struct event *event)
{
    assert(tree && event->kind == EVENT_PORTS_CHANGED && event->ports.node < NODE_COUNT);
}

static bool action_take(struct record record)
{
    static struct client program;
    struct message message = { 0 };

    if (record.kind % ACTION_COUNT == FROM_AGENT && record.size >= sizeof(struct relay_record)) {
        relay.streams.received(&relay.streams, PEER, record.data,
                               record.size - sizeof(struct relay_record));
    } else if (record.kind % ACTION_COUNT == FROM_RANK && rank.program) {
        memcpy(&message, record.data,
               record.size < sizeof(message) ? record.size : sizeof(message));
        relay_take_message(&relay, &rank, &message, -1);
    } else if (record.kind % ACTION_COUNT == ATTACH_OR_END) {
        rank.program = rank.program ? NULL : &program;
        rank.programs += rank.program != NULL;
        (rank.program ? relay_hand_over : relay_rank_ended)(&relay, &rank);
    }
    return given;
}

bool fuzz_input(void *data, size_t size)
{
    static uint64_t usable[NODE_COUNT] = { 3, 3, 3 };
    static struct step step;
    static struct tree tree = { .step = &step };
    struct port_states ports = { .tree = &tree };
    struct task task = { 0 };
    struct rank *ranks[] = { &rank };
    struct tasks tasks = { .rank_count = 1, .ranks = ranks };

    step.loop = loop_reset();
    step.plan.table = table_make(NODE_COUNT, 1);
    step.plan.transport.usable = usable;
    rank = (struct rank){ .task = &task };
    given = false;
    relay_init(&relay, &ports, &tasks);
    bool accepted = records_each(data, size, action_take);

    task.exited = true;
    rank.program = NULL;
    relay_rank_ended(&relay, &rank);
    assert(TAILQ_EMPTY(&relay.early));
    free(step.plan.table);
    return accepted;
}
