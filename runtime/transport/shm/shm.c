/* Writes messages into the inboxes of the node's other ranks, and reads this rank's (inbox.h). Each
 * rank has one that all others write to, so polling and memory do not grow with the number of
 * peers, and a sleeping rank holds up only those who write to it. */
#include "transport/shm/shm.h"

#include <stdlib.h>
#include <string.h>

#include "transport/shm/shm_copy.h"
#include "transport/shm/skipped.h"
#include "util/bits.h"
#include "util/clock.h"

enum {
    FRAGMENT_BYTES = 32 << 10,
    SPIN_POLLS = 32,
    SPIN_TURNS = 1024, /* about as long as a system call */
    PEEK_TURNS = 2048, /* about a microsecond: a message's flight between distant cores */
    BLOCKED_SLEEP_MS = 20,
    SKIPPED_SLEEP_MS = 100,
};

struct shm_endpoint {
    struct endpoint endpoint;
    struct shm *shm;
    struct inbox *inbox;
    uint64_t known_head;
    uint32_t known_skipped;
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
    struct inbox_shape shape;
    uint64_t head, sleeps;
    struct skipped skipped;
    int64_t tail_read_ns;
    int local, local_count;
    LIST_HEAD(, shm_endpoint) blocked;
    struct shm_endpoint endpoints[];
};

static void head_learn(struct shm_endpoint *to)
{
    /* Pairs with the release in head_move(): the owner has done with the room, and marked what it
     * has skipped. */
    to->known_head = atomic_load_explicit(&to->inbox->head, memory_order_acquire);
    to->known_skipped = atomic_load_explicit(&to->inbox->skipped_count, memory_order_relaxed);
}

/* How many of the wanted cells a writer may take at the tail, or 0 if it must wait for room. A run
 * ends with the ring. */
static inline uint32_t run_allowed(const struct shm_endpoint *to, uint64_t tail, uint32_t wanted)
{
    uint32_t cells = to->shm->shape.cells;
    uint64_t used = tail - to->known_head;

    if (wanted > 1) {
        uint32_t left = cells - cell_index(to->shm->shape, tail);
        uint32_t run = wanted < left ? wanted : left;
        uint32_t needed = run + to->known_skipped + to->shm->local_count;

        /* Otherwise even an empty inbox has no room for the run. */
        if (needed <= cells)
            return used + needed <= cells ? run : 0;
    }
    return used < cells;
}

static uint32_t run_before_skipped(const struct shm_endpoint *to, uint64_t tail, uint32_t run)
{
    const _Atomic uint8_t *marks = &to->inbox->skipped[cell_index(to->shm->shape, tail)];
    uint32_t clear = 0;

    while (clear < run && !atomic_load_explicit(&marks[clear], memory_order_relaxed))
        clear++;
    return clear;
}

/* Returns how many cells it has reserved from `*tail` on: from 1 to `wanted`, or 0 without room. */
__attribute__((always_inline)) static inline uint32_t run_reserve(struct shm_endpoint *to,
                                                                  uint32_t wanted, uint64_t *tail)
{
    for (;;) {
        *tail = atomic_load_explicit(&to->inbox->tail, memory_order_relaxed);
        uint32_t run = run_allowed(to, *tail, wanted);

        if (run == 0) {
            head_learn(to);
            *tail = atomic_load_explicit(&to->inbox->tail, memory_order_relaxed);
            if ((run = run_allowed(to, *tail, wanted)) == 0)
                return 0;
        }
        if (to->known_skipped)
            run = run_before_skipped(to, *tail, run);
        atomic_store_explicit(&to->shm->state->writing, to->local + 1, memory_order_release);
        /* A skipped cell at the tail is reserved and left as it is. */
        if (atomic_compare_exchange_weak(&to->inbox->tail, tail, *tail + (run ? run : 1)) && run)
            return run;
    }
}

static inline void cell_publish(const struct shm *shm, struct cell *cell, uint64_t position,
                                const struct frame *frame)
{
    cell->writer = (uint16_t)shm->local;
    cell->kind = (uint8_t)frame->kind;
    cell->envelope = frame->envelope;
    /* cell_is_stamped() holds the matching acquire. */
    atomic_store_explicit(&cell->stamp, stamp_for(position), memory_order_release);
}

static bool inline_write(struct shm_endpoint *to, struct outgoing *outgoing)
{
    struct frame *frame = &outgoing->frame;
    uint64_t tail;

    if (!run_reserve(to, 1, &tail))
        return false;
    struct cell *cell = &to->inbox->cells[cell_index(to->shm->shape, tail)];

    memcpy(cell->payload, outgoing->data, frame->total);
    cell->inline_length = (uint8_t)frame->total;
    cell_publish(to->shm, cell, tail, frame);
    frame->offset = frame->total;
    return true;
}

static bool fragment_write(struct shm_endpoint *to, struct outgoing *outgoing)
{
    struct inbox_shape shape = to->shm->shape;
    struct frame *frame = &outgoing->frame;
    uint64_t left = outgoing->data ? frame->total - frame->offset : 0, tail;
    uint32_t length = left < FRAGMENT_BYTES ? (uint32_t)left : FRAGMENT_BYTES;
    uint32_t room = run_reserve(to, run_for(shape, length), &tail) << shape.share_bits;

    if (room == 0)
        return false;
    struct cell *cell = &to->inbox->cells[cell_index(shape, tail)];
    char *data = cell_data(to->inbox, shape, tail);

    if (length > room)
        length = room;
    if (length >= MIN_TIMED_BYTES)
        timed_copy(&to->mode, data, outgoing->data + frame->offset, length);
    else if (length > 0)
        memcpy(data, outgoing->data + frame->offset, length);
    cell->fragment.total = frame->total;
    cell->fragment.offset = frame->offset;
    cell->fragment.length = length;
    cell->fragment.id = frame->id;
    cell->inline_length = IN_DATA_AREA;
    cell_publish(to->shm, cell, tail, frame);
    frame->offset += length;
    return true;
}

/* An owner that this finds awake will see the tail that this rank has moved: see shm_arm(). */
static void owner_wake(struct shm_endpoint *to)
{
    uint64_t sleep = atomic_load(&to->inbox->sleep);

    /* Only after a ring that has worked may other writers spare themselves theirs. */
    if (sleep && to->shm->host->ring(to->shm->host->context, to->local))
        atomic_compare_exchange_strong(&to->inbox->sleep, &sleep, 0);
}

/* False if some of the message found no room. */
static bool message_write(struct shm_endpoint *to, struct outgoing *outgoing)
{
    const struct frame *frame = &outgoing->frame;
    bool rides_inline = outgoing->data && frame->total <= INLINE_BYTES && frame->id == 0, written;

    do {
        written = rides_inline ? inline_write(to, outgoing) : fragment_write(to, outgoing);
        atomic_store_explicit(&to->shm->state->writing, 0, memory_order_release);
        /* Also without room, which writers may have taken that stopped before they could ring. */
        owner_wake(to);
    } while (written && outgoing->data && frame->offset < frame->total);
    return written;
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

static void blocked_wake(struct shm *shm)
{
    shm->inbox->wants_room = 0;
    for (int first = 0; first < shm->local_count; first += 64) {
        uint64_t set = atomic_exchange(&shm->inbox->blocked.words[first / 64], 0);

        for (; set; set &= set - 1)
            shm->host->ring(shm->host->context, first + bits_first(set));
    }
}

static inline void head_move(struct shm *shm, uint64_t head)
{
    shm->head = head;
    atomic_store_explicit(&shm->inbox->head, head, memory_order_release);
    /* No fence: a writer that this misses does not sleep for long. */
    if (atomic_load_explicit(&shm->inbox->wants_room, memory_order_relaxed))
        blocked_wake(shm);
}

static const struct cell *cell_at(const struct shm *shm, uint64_t position)
{
    return &shm->inbox->cells[cell_index(shm->shape, position)];
}

static inline bool head_await(const struct shm *shm, int turns)
{
    uint64_t head = shm->head;
    const struct cell *cell = cell_at(shm, head);

    while (!cell_is_stamped(cell, head))
        if (--turns <= 0)
            return false;
    return true;
}

static const char *payload_at(const struct shm *shm, uint64_t position)
{
    const struct cell *cell = cell_at(shm, position);

    return cell->inline_length == IN_DATA_AREA ? cell_data(shm->inbox, shm->shape, position)
                                               : cell->payload;
}

static void head_consume(struct shm *shm)
{
    head_move(shm, shm->head + cell_run(shm->shape, cell_at(shm, shm->head)));
}

static void shm_consume(struct endpoint *endpoint)
{
    head_consume(((struct shm_endpoint *)endpoint)->shm);
}

static inline int late_find(const struct shm *shm)
{
    return shm->skipped.count ? skipped_find_stamped(&shm->skipped) : -1;
}

static const char *shm_peek(struct endpoint *endpoint, const struct envelope *envelope,
                            size_t bytes)
{
    const struct shm_endpoint *from = (struct shm_endpoint *)endpoint;
    const struct shm *shm = from->shm;
    const struct cell *cell = cell_at(shm, shm->head);

    if (!head_await(shm, PEEK_TURNS) || cell->kind != FRAME_EAGER || cell->writer != from->local ||
        memcmp(&cell->envelope, envelope, sizeof(*envelope)) != 0)
        return NULL;
    bool is_whole = cell->inline_length == IN_DATA_AREA
                        ? cell->fragment.length == bytes && cell->fragment.total == bytes
                        : cell->inline_length == bytes;

    return is_whole && late_find(shm) < 0 ? payload_at(shm, shm->head) : NULL;
}

static void cell_deliver(struct shm *shm, uint64_t position)
{
    const struct cell *cell = cell_at(shm, position);
    struct frame frame = { .envelope = cell->envelope, .kind = cell->kind };

    if (cell->inline_length == IN_DATA_AREA) {
        frame.total = cell->fragment.total;
        frame.offset = cell->fragment.offset;
        frame.id = cell->fragment.id;
        frame.length = cell->fragment.length;
    } else {
        frame.total = frame.length = cell->inline_length;
    }
    shm->host->deliver(shm->host, (int)shm->ranks[cell->writer], &frame, payload_at(shm, position));
}

/* Moves the head past the cells that are reserved and not stamped. True if there were any. */
static bool unstamped_skip(struct shm *shm)
{
    uint64_t head = skipped_add(&shm->skipped, shm->head);

    if (head == shm->head)
        return false;
    head_move(shm, head);
    return true;
}

/* Only the tail tells an empty inbox from one with a stalled writer. Reading it costs the next
 * writer a cache miss, so that is done once in a tick of the clock, or where a cell was skipped on
 * the last lap. */
static bool stall_check(struct shm *shm)
{
    int64_t now_ns = clock_coarse_ns();
    const _Atomic uint8_t *mark = &shm->inbox->skipped[cell_index(shm->shape, shm->head)];

    if (now_ns == shm->tail_read_ns)
        return atomic_load_explicit(mark, memory_order_relaxed) && unstamped_skip(shm);
    shm->tail_read_ns = now_ns;
    if (shm->skipped.count)
        skipped_release_abandoned(&shm->skipped, shm->memory, shm->local_count, shm->local);
    return unstamped_skip(shm);
}

static bool receive_one(struct shm *shm)
{
    bool has_next = head_await(shm, 1);
    int late = late_find(shm);

    if (late >= 0) {
        uint64_t position = shm->skipped.awaited[late];

        cell_deliver(shm, position);
        skipped_release(&shm->skipped, late, (int)cell_run(shm->shape, cell_at(shm, position)));
    } else if (has_next) {
        cell_deliver(shm, shm->head);
        head_consume(shm);
    } else {
        return stall_check(shm);
    }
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
    head_await((struct shm *)transport, SPIN_TURNS);
}

static bool inbox_is_empty(const struct shm *shm)
{
    return atomic_load(&shm->inbox->tail) == shm->head && late_find(shm) < 0;
}

static int shm_arm(struct transport *transport)
{
    struct shm *shm = (struct shm *)transport;
    struct shm_endpoint *to;

    LIST_FOREACH (to, &shm->blocked, blocked) {
        local_set_add(&to->inbox->blocked, shm->local);
        to->inbox->wants_room = 1;
    }
    if (blocked_write(shm))
        return 0;
    /* Writers move the tail and then read `sleep`. This does the reverse, so one side notices. */
    shm->inbox->sleep = ++shm->sleeps;
    if (!inbox_is_empty(shm)) {
        shm->inbox->sleep = 0;
        unstamped_skip(shm);
        return 0;
    }
    /* No fence follows a move of the head or a late stamp, so the rings for those may be missed. */
    return !LIST_EMPTY(&shm->blocked) ? BLOCKED_SLEEP_MS
           : shm->skipped.count       ? SKIPPED_SLEEP_MS
                                      : -1;
}

static void shm_disarm(struct transport *transport)
{
    struct shm *shm = (struct shm *)transport;

    shm->inbox->sleep = 0;
    for (int first = 0; first < shm->local_count; first += 64)
        shm->state->awaited.words[first / 64] = 0;
}

/* Asking also has the agent end this rank's next sleep when the peer ends. */
static bool shm_has_ended(struct endpoint *endpoint)
{
    struct shm_endpoint *to = (struct shm_endpoint *)endpoint;
    struct shm *shm = to->shm;

    local_set_add(&shm->state->awaited, to->local);
    /* In this order: whatever the peer wrote before it ended is then seen in the inbox. */
    return atomic_load(&shared_state(shm->memory, to->local)->ended) && inbox_is_empty(shm);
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
    head_learn(to);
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
    struct inbox *inbox = shared_inbox(memory, (int)node->count, local);
    struct inbox_shape shape = inbox_shape_for((int)node->count);
    /* The positions of skipped cells follow the endpoints. */
    struct shm *shm = calloc(1, sizeof(*shm) + node->count * sizeof(shm->endpoints[0]) +
                                    shape.cells * sizeof(*shm->skipped.awaited));

    if (shm)
        *shm = (struct shm){
            .transport = { &shm_ops, "shared memory", SPIN_POLLS },
            .host = host,
            .memory = memory,
            .ranks = table_order(host->table) + node->first,
            .inbox = inbox,
            .shape = shape,
            .skipped = { inbox, shape, .awaited = (uint64_t *)(shm->endpoints + node->count) },
            .state = shared_state(memory, local),
            .local = local,
            .local_count = (int)node->count,
        };
    return (struct transport *)shm;
}
