/* The inboxes of the shared-memory transport. Each rank has one that all others write to, so
 * polling and memory do not grow with the number of peers, and a sleeping rank holds up only those
 * who write to it.
 *
 * An inbox is a ring of cells and a ring of data. A writer reserves its place in both with one
 * compare-and-swap, fills them, and stamps the cell. Small payloads go inline in the cell. */
#include "transport/shm/shm.h"

#include <stdlib.h>
#include <string.h>

#include "proto/shared.h"
#include "transport/shm/shm_copy.h"

enum {
    CELL_COUNT = 512,
    INLINE_BYTES = 80,
    DATA_BYTES = 512 << 10,
    FRAGMENT_BYTES = 32 << 10,
    LINE_BYTES = 64,
    IN_DATA_RING = 255, /* as a cell's inline length */
    SPIN_POLLS = 32,
    SPIN_TURNS = 1024, /* about as long as a system call */
    PEEK_TURNS = 2048, /* about a microsecond: a message's flight between distant cores */
    BLOCKED_SLEEP_MS = 20,
};

struct cell {
    _Atomic uint32_t stamp;
    uint16_t writer;
    uint8_t kind, inline_length;
    struct envelope envelope;
    union {
        char payload[INLINE_BYTES]; /* a whole message */
        struct {
            uint64_t total, offset;
            uint32_t length, id;
        } fragment;
    };
};

/* A position counts cells in its upper half and data bytes in its lower. Both wrap round. The
 * lowest bit of the tail says that the owner sleeps. */
struct inbox {
    _Alignas(4096) _Atomic uint64_t tail;
    /* On its own page, where a writer's prefetcher does not take it from the owner. */
    _Alignas(4096) _Atomic uint64_t head;
    _Atomic uint32_t wants_room; /* the doorbells of writers that wait for room */
    _Alignas(4096) struct cell cells[CELL_COUNT];
    char data[DATA_BYTES];
};

enum {
    ASLEEP = 1
};

_Static_assert(sizeof(struct cell) == 128, "a cell is two cache lines");
_Static_assert(sizeof(struct inbox) <= SHARED_INBOX_BYTES, "the inbox outgrew its room");

struct shm_endpoint {
    struct endpoint endpoint;
    struct shm *shm;
    struct inbox *inbox;
    uint64_t known_head;
    int local;
    struct store_mode mode;
    struct outgoing_queue queue;
    LIST_ENTRY(shm_endpoint) blocked;
};

struct shm {
    struct transport transport;
    const struct transport_host *host;
    void *memory;
    const uint32_t *ranks;
    struct inbox *inbox;
    struct rank_state *state;
    uint64_t head;
    int local, local_count;
    LIST_HEAD(, shm_endpoint) blocked;
    struct shm_endpoint endpoints[];
};

static uint32_t position_cells(uint64_t position)
{
    return (uint32_t)(position >> 32);
}

static uint32_t position_bytes(uint64_t position)
{
    return (uint32_t)position & ~(uint32_t)ASLEEP;
}

/* Where data of this length goes: it never straddles the ring's end. */
static uint32_t data_start(uint64_t position, uint32_t length)
{
    uint32_t bytes = position_bytes(position), left = DATA_BYTES - bytes % DATA_BYTES;

    return length > left ? bytes + left : bytes;
}

static uint64_t position_after(uint64_t position, uint32_t length)
{
    uint32_t end = data_start(position, length) + ((length + LINE_BYTES - 1) & -LINE_BYTES);

    return (uint64_t)(position_cells(position) + 1) << 32 | end;
}

static bool position_fits(uint64_t tail, uint64_t head)
{
    return position_cells(tail) - position_cells(head) <= CELL_COUNT &&
           position_bytes(tail) - position_bytes(head) <= DATA_BYTES;
}

/* On success, `*tail` is the place taken. */
static bool place_take(struct shm_endpoint *to, uint32_t length, uint64_t *tail)
{
    uint64_t after;

    *tail = atomic_load_explicit(&to->inbox->tail, memory_order_relaxed);
    do {
        after = position_after(*tail, length);
        if (!position_fits(after, to->known_head)) {
            /* Pairs with the release in cell_consume(): the owner has done with the room. */
            to->known_head = atomic_load_explicit(&to->inbox->head, memory_order_acquire);
            *tail = atomic_load_explicit(&to->inbox->tail, memory_order_relaxed);
            after = position_after(*tail, length);
            if (!position_fits(after, to->known_head))
                return false;
        }
    } while (!atomic_compare_exchange_weak(&to->inbox->tail, tail, after));
    return true;
}

static bool fragment_write(struct shm_endpoint *to, struct outgoing *outgoing)
{
    struct shm *shm = to->shm;
    struct frame *frame = &outgoing->frame;
    uint64_t left = outgoing->data ? frame->total - frame->offset : 0, tail;
    bool rides_inline = outgoing->data && frame->total <= INLINE_BYTES && frame->id == 0;
    uint32_t length = left < FRAGMENT_BYTES ? (uint32_t)left : FRAGMENT_BYTES;

    atomic_store_explicit(&shm->state->writing, to->local + 1, memory_order_relaxed);
    if (!place_take(to, rides_inline ? 0 : length, &tail)) {
        atomic_store_explicit(&shm->state->writing, 0, memory_order_relaxed);
        return false;
    }
    struct cell *cell = &to->inbox->cells[position_cells(tail) % CELL_COUNT];

    if (rides_inline) {
        memcpy(cell->payload, outgoing->data, length);
    } else {
        char *data = to->inbox->data + data_start(tail, length) % DATA_BYTES;

        if (length >= MIN_TIMED_BYTES)
            timed_copy(&to->mode, data, outgoing->data + frame->offset, length);
        else if (length > 0)
            memcpy(data, outgoing->data + frame->offset, length);
        cell->fragment.total = frame->total;
        cell->fragment.offset = frame->offset;
        cell->fragment.length = length;
        cell->fragment.id = frame->id;
    }
    cell->writer = (uint16_t)shm->local;
    cell->kind = (uint8_t)frame->kind;
    cell->inline_length = rides_inline ? (uint8_t)length : IN_DATA_RING;
    cell->envelope = frame->envelope;
    /* Publishes the cell and its data; cell_await() holds the matching acquire. */
    atomic_store_explicit(&cell->stamp, position_cells(tail) + 1, memory_order_release);
    atomic_store_explicit(&shm->state->writing, 0, memory_order_release);
    if (tail & ASLEEP)
        shm->host->ring(shm->host->context, to->local % MAX_DOORBELLS);
    frame->offset += length;
    return true;
}

static bool message_write(struct shm_endpoint *to, struct outgoing *outgoing)
{
    while (fragment_write(to, outgoing))
        if (!outgoing->data || outgoing->frame.offset == outgoing->frame.total)
            return true;
    return false;
}

static bool shm_send(struct endpoint *endpoint, struct outgoing *outgoing)
{
    struct shm_endpoint *to = (struct shm_endpoint *)endpoint;

    if (TAILQ_EMPTY(&to->queue)) {
        if (message_write(to, outgoing))
            return true;
        LIST_INSERT_HEAD(&to->shm->blocked, to, blocked);
    }
    TAILQ_INSERT_TAIL(&to->queue, outgoing, queued);
    return false;
}

static void shm_cancel(struct endpoint *endpoint, struct outgoing *outgoing)
{
    struct shm_endpoint *to = (struct shm_endpoint *)endpoint;

    TAILQ_REMOVE(&to->queue, outgoing, queued);
    if (TAILQ_EMPTY(&to->queue))
        LIST_REMOVE(to, blocked);
}

static bool blocked_write(struct shm *shm)
{
    bool moved = false;

    for (struct shm_endpoint *to = LIST_FIRST(&shm->blocked), *next; to; to = next) {
        struct outgoing *outgoing = TAILQ_FIRST(&to->queue);
        uint64_t offset = outgoing->frame.offset;

        next = LIST_NEXT(to, blocked);
        if (message_write(to, outgoing)) {
            shm_cancel(&to->endpoint, outgoing);
            outgoing->sent(outgoing);
            return true;
        }
        moved |= outgoing->frame.offset != offset;
    }
    return moved;
}

static void room_wake(struct shm *shm)
{
    for (uint32_t set = atomic_exchange(&shm->inbox->wants_room, 0); set; set &= set - 1)
        shm->host->ring(shm->host->context, __builtin_ctz(set));
}

static const struct cell *cell_next(const struct shm *shm)
{
    return &shm->inbox->cells[position_cells(shm->head) % CELL_COUNT];
}

static inline bool cell_await(const struct shm *shm, int turns)
{
    const struct cell *cell = cell_next(shm);
    uint32_t stamp = position_cells(shm->head) + 1;

    while (atomic_load_explicit(&cell->stamp, memory_order_acquire) != stamp)
        if (--turns <= 0)
            return false;
    return true;
}

static uint32_t cell_data_bytes(const struct cell *cell)
{
    return cell->inline_length == IN_DATA_RING ? cell->fragment.length : 0;
}

static const char *cell_payload(const struct shm *shm, const struct cell *cell)
{
    return cell->inline_length == IN_DATA_RING
               ? shm->inbox->data + data_start(shm->head, cell->fragment.length) % DATA_BYTES
               : cell->payload;
}

static void cell_consume(struct shm *shm)
{
    shm->head = position_after(shm->head, cell_data_bytes(cell_next(shm)));
    atomic_store_explicit(&shm->inbox->head, shm->head, memory_order_release);
    /* No fence: a writer that this misses does not sleep for long. */
    if (atomic_load_explicit(&shm->inbox->wants_room, memory_order_relaxed))
        room_wake(shm);
}

static void shm_consume(struct endpoint *endpoint)
{
    cell_consume(((struct shm_endpoint *)endpoint)->shm);
}

static const char *shm_peek(struct endpoint *endpoint, const struct envelope *envelope,
                            size_t bytes)
{
    const struct shm_endpoint *from = (struct shm_endpoint *)endpoint;
    const struct cell *cell = cell_next(from->shm);

    if (!cell_await(from->shm, PEEK_TURNS) || cell->kind != FRAME_EAGER ||
        cell->writer != from->local || memcmp(&cell->envelope, envelope, sizeof(*envelope)) != 0)
        return NULL;
    bool is_whole = cell->inline_length == IN_DATA_RING
                        ? cell->fragment.length == bytes && cell->fragment.total == bytes
                        : cell->inline_length == bytes;

    return is_whole ? cell_payload(from->shm, cell) : NULL;
}

static bool receive_one(struct shm *shm)
{
    const struct cell *cell = cell_next(shm);

    if (!cell_await(shm, 1))
        return false;
    struct frame frame = { .envelope = cell->envelope, .kind = cell->kind };

    if (cell->inline_length == IN_DATA_RING) {
        frame.total = cell->fragment.total;
        frame.offset = cell->fragment.offset;
        frame.id = cell->fragment.id;
        frame.length = cell->fragment.length;
    } else {
        frame.total = frame.length = cell->inline_length;
    }
    shm->host->deliver(shm->host, (int)shm->ranks[cell->writer], &frame, cell_payload(shm, cell));
    cell_consume(shm);
    return true;
}

/* Delivers at most one fragment, and sends what there is room for. */
static bool shm_poll(struct transport *transport, int pending)
{
    struct shm *shm = (struct shm *)transport;
    bool moved = receive_one(shm);

    (void)pending;
    return (!LIST_EMPTY(&shm->blocked) && blocked_write(shm)) || moved;
}

static void shm_spin(struct transport *transport)
{
    cell_await((struct shm *)transport, SPIN_TURNS);
}

static int shm_arm(struct transport *transport)
{
    struct shm *shm = (struct shm *)transport;
    uint64_t empty = shm->head;
    struct shm_endpoint *to;

    LIST_FOREACH (to, &shm->blocked, blocked)
        atomic_fetch_or(&to->inbox->wants_room, 1U << shm->local % MAX_DOORBELLS);
    /* The next writer's compare-and-swap clears the bit, and so sees it. */
    if (blocked_write(shm) ||
        !atomic_compare_exchange_strong(&shm->inbox->tail, &empty, shm->head | ASLEEP))
        return 0;
    /* The doorbell for room may come late. */
    return LIST_EMPTY(&shm->blocked) ? -1 : BLOCKED_SLEEP_MS;
}

static void shm_disarm(struct transport *transport)
{
    atomic_fetch_and(&((struct shm *)transport)->inbox->tail, ~(uint64_t)ASLEEP);
}

static bool shm_has_ended(struct endpoint *endpoint)
{
    struct shm_endpoint *to = (struct shm_endpoint *)endpoint;
    struct shm *shm = to->shm;

    /* In this order: whatever the peer wrote before it ended is then counted in the tail. */
    return atomic_load(&shared_state(shm->memory, to->local)->ended) &&
           atomic_load(&shm->inbox->tail) >> 32 == position_cells(shm->head);
}

static const struct endpoint_ops endpoint_ops = { .send = shm_send,
                                                  .cancel = shm_cancel,
                                                  .has_ended = shm_has_ended,
                                                  .peek = shm_peek,
                                                  .consume = shm_consume };

static struct endpoint *shm_connect(struct transport *transport, int rank)
{
    struct shm *shm = (struct shm *)transport;
    int local = (int)table_ranks(shm->host->table)[rank].local;
    struct shm_endpoint *to = &shm->endpoints[local];

    to->endpoint = (struct endpoint){ &endpoint_ops, rank, SIZE_MAX, false };
    to->shm = shm;
    to->local = local;
    to->inbox = shared_inbox(shm->memory, shm->local_count, local);
    to->known_head = atomic_load_explicit(&to->inbox->head, memory_order_acquire);
    TAILQ_INIT(&to->queue);
    return &to->endpoint;
}

static const struct transport_ops shm_ops = {
    .connect = shm_connect, .poll = shm_poll, .arm = shm_arm, .disarm = shm_disarm, .spin = shm_spin
};

struct transport *shm_create(const struct transport_host *host, void *memory)
{
    const struct table_node *node = table_node_of(host->table, host->rank);
    int local = (int)table_ranks(host->table)[host->rank].local;
    struct shm *shm = calloc(1, sizeof(*shm) + node->count * sizeof(shm->endpoints[0]));

    if (shm)
        *shm = (struct shm){
            .transport = { &shm_ops, "shared memory", SPIN_POLLS },
            .host = host,
            .memory = memory,
            .ranks = table_order(host->table) + node->first,
            .inbox = shared_inbox(memory, (int)node->count, local),
            .state = shared_state(memory, local),
            .local = local,
            .local_count = (int)node->count,
        };
    return (struct transport *)shm;
}
