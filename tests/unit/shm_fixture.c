/* Stands in for the engine on both sides of the shared-memory transport. */
#include "tests/unit/shm_fixture.h"

#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "tests/engine/dice.h"
#include "tests/unit/table_fixture.h"
#include "transport/shm/shm.h"

enum {
    OFFSETS = 4093,
    LAP_BYTES = 600 << 10
};

static char pattern[MAX_MESSAGE_BYTES + OFFSETS];

const char *message_data(int rank, uint32_t number)
{
    return pattern + (rank * 977U + number * 13) % OFFSETS;
}

static void deliver(const struct transport_host *host, int rank, const struct frame *frame,
                    const char *payload)
{
    struct node_rank *from = &((const struct node_rank *)host)->node->ranks[rank];

    assert_int_equal(frame->envelope.number, from->received);
    assert_int_equal(frame->envelope.count_word, frame->total);
    assert_int_equal(frame->offset, from->received_bytes);
    assert_true(frame_is_within(frame));
    assert_false(
        memcmp(payload, message_data(rank, from->received) + frame->offset, frame->length));
    from->received_bytes += frame->length;
    if (from->received_bytes == frame->total) {
        from->received++;
        from->received_bytes = 0;
    }
}

static void deliver_whole(const struct transport_host *host, int rank, const struct frame *frame,
                          const char *payload, struct ticket ticket)
{
    struct endpoint *from = ((const struct node_rank *)host)->node->ranks[rank].from;

    deliver(host, rank, frame, payload);
    assert_true(from->ops->release(from, ticket));
}

static void ring(struct context *context, int local)
{
    /* Relaxed, so that it hides no missing order from ThreadSanitizer. */
    atomic_fetch_add_explicit(&((struct node *)context)->rings[local], 1, memory_order_relaxed);
}

static void *shared_map(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    assert_true(memory != MAP_FAILED);
    return memory;
}

struct node *node_open(int size, int used)
{
    static uint64_t dice;
    struct node *node = calloc(1, sizeof(*node));

    if (!node)
        abort();
    if (!dice)
        for (size_t i = 0; i < sizeof(pattern); i++)
            pattern[i] = (char)dice_below(&dice, 256);
    node->table = table_make(1, size);
    node->memory = shared_map(shared_bytes(size));
    node->rings = shared_map(MAX_USED_RANKS * sizeof(*node->rings));
    node->used = used;
    for (int i = 0; i < used; i++) {
        struct node_rank *rank = &node->ranks[i];

        rank->node = node;
        rank->host = (struct transport_host){
            (struct context *)node,         node->table, i, .deliver = deliver,
            .deliver_whole = deliver_whole, .ring = ring
        };
        rank->transport = shm_create(&rank->host, node->memory);
        rank->to_receiver = rank->transport->ops->connect(rank->transport, 0);
        rank->from = rank->transport->ops->connect(node->ranks[0].transport, i);
    }
    return node;
}

void node_close(struct node *node)
{
    for (int i = 0; i < node->used; i++)
        free(node->ranks[i].transport);
    munmap(node->memory, shared_bytes((int)node->table->rank_count));
    munmap((void *)node->rings, MAX_USED_RANKS * sizeof(*node->rings));
    free(node->table);
    free(node);
}

static void sent(struct outgoing *outgoing)
{
    ((struct node_rank *)((char *)outgoing - offsetof(struct node_rank, outgoing)))->sending =
        false;
}

void send_start(struct node_rank *rank, size_t bytes, const char *data)
{
    rank->outgoing = (struct outgoing){
        .sent = sent,
        .frame = { { .number = rank->sent, .count_word = bytes }, .total = bytes },
        .data = data ? data : message_data(rank->host.rank, rank->sent),
    };
    rank->sent++;
    rank->sending = !rank->to_receiver->ops->send(rank->to_receiver, &rank->outgoing);
}

void send_finish(struct node_rank *rank)
{
    while (rank->sending)
        if (!rank->transport->ops->poll(rank->transport, 0))
            sched_yield();
}

bool receiver_take(struct node *node, int rank, uint32_t number, size_t bytes)
{
    struct endpoint *from = node->ranks[rank].from;
    struct frame frame = { { .number = number, .count_word = bytes }, bytes, .length = bytes };
    const char *payload = from->ops->peek(from, &frame.envelope, bytes);

    if (payload) {
        deliver(&node->ranks[0].host, rank, &frame, payload);
        from->ops->consume(from);
    }
    return payload;
}

int receiver_drain(struct node *node)
{
    struct transport *receiver = node->ranks[0].transport;
    int limit_ms = 0;

    receiver->ops->disarm(receiver);
    for (int turns = 0; limit_ms == 0; turns++) {
        assert_true(turns < 10000);
        while (receiver->ops->poll(receiver, 0))
            continue;
        node->rings[0] = 0;
        limit_ms = receiver->ops->arm(receiver);
    }
    return limit_ms;
}

static void receiver_wake(struct node *node)
{
    assert_true(node->rings[0] > 0);
    receiver_drain(node);
}

void lap_send(struct node *node, int rank, uint64_t *dice)
{
    struct node_rank *writer = &node->ranks[rank];

    for (size_t total = 0, bytes; total < LAP_BYTES; total += bytes) {
        bytes = dice_magnitude(dice, 16);
        send_start(writer, bytes, NULL);
        for (int turns = 0; writer->sending; turns++) {
            assert_true(turns < 10000);
            receiver_wake(node);
            writer->transport->ops->arm(writer->transport);
        }
    }
    receiver_wake(node);
    assert_int_equal(writer->received, writer->sent);
}
