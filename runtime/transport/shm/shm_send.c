/* The send side of the shared-memory transport: writes messages into channels, and queues those
 * that find no room. */
#include <string.h>
#include <sys/param.h>

#include "transport/shm/shm_parts.h"

enum {
    MAX_DATA_AREA_RUN = 16,
    /* A channel holds so many bytes' worth of cells that point to slots. */
    SLOT_WINDOW_BYTES = 512 << 10,
    /* Slots usually return soon, but a rank that is outside gcoll may keep them for hours. */
    SLOT_PATIENCE = 1000,
};

static inline bool has_room(struct shm_endpoint *to, uint32_t run)
{
    /* The acquire pairs with head_move(): the reader has done with the room. */
    if (to->tail + run - to->known_head > to->cells)
        to->known_head = atomic_load_explicit(&to->out->head, memory_order_acquire);
    return to->tail + run - to->known_head <= to->cells;
}

static inline struct cell *tail_cell(const struct shm_endpoint *to)
{
    return cell_at(to->out, to->cells, to->tail);
}

static inline void cell_publish(struct shm_endpoint *to, const struct frame *frame,
                                enum payload_place place, uint32_t run)
{
    struct cell *cell = tail_cell(to);

    cell->kind = (uint8_t)frame->kind;
    cell->place = (uint8_t)place;
    cell->run = (uint8_t)run;
    cell->envelope = frame->envelope;
    /* next_is_stamped() holds the matching acquire. */
    atomic_store_explicit(&cell->stamp, stamp_for(to->tail), memory_order_release);
    to->tail += run;
    /* No fence but the compiler's: see shm_arm(). */
    atomic_signal_fence(memory_order_seq_cst);
    if (!atomic_load_explicit(&to->out->reader_awake, memory_order_relaxed) &&
        !atomic_exchange(&to->out->reader_awake, 1))
        to->shm->host->ring(to->shm->host->context, to->local);
}

static void fragment_publish(struct shm_endpoint *to, struct frame *frame, enum payload_place place,
                             uint32_t run, uint32_t length)
{
    struct cell *cell = tail_cell(to);

    cell->fragment.length = length;
    cell->fragment.id = frame->id;
    cell->fragment.total = frame->total;
    cell->fragment.offset = frame->offset;
    cell_publish(to, frame, place, run);
    frame->offset += length;
}

static bool inline_write(struct shm_endpoint *to, struct outgoing *outgoing)
{
    struct frame *frame = &outgoing->frame;

    if (!has_room(to, 1))
        return false;
    memcpy(tail_cell(to)->payload, outgoing->data, frame->total);
    tail_cell(to)->inline_length = (uint8_t)frame->total;
    cell_publish(to, frame, IN_CELL, 1);
    frame->offset = frame->total;
    return true;
}

static bool fragment_write(struct shm_endpoint *to, struct outgoing *outgoing)
{
    struct frame *frame = &outgoing->frame;
    uint32_t cells = to->cells,
             longest = to->is_second ? SHARED_SLOT_BYTES / SHARE_BYTES
                                     : MIN(cells / 4, MAX_DATA_AREA_RUN),
             run;
    uint64_t left = outgoing->data ? frame->total - frame->offset : 0;

    /* Slots are few, and the host returns them to the first channel. */
    if (left > longest * SHARE_BYTES && !to->is_second) {
        uint32_t length = MIN(left, SHARED_SLOT_BYTES);

        if (!has_room(to, run = howmany(length * cells, SLOT_WINDOW_BYTES)))
            return false;
        int slot = slot_share(to, outgoing->data + frame->offset, length, outgoing->round);

        if (slot >= 0) {
            to->slot_misses = 0;
            tail_cell(to)->ticket = (uint8_t)slot;
            fragment_publish(to, frame, IN_SLOT, run, length);
            return true;
        }
        if (to->slot_misses < SLOT_PATIENCE) {
            to->slot_misses++;
            return false;
        }
    }
    /* A run ends with the ring. */
    run = MIN(MIN(howmany(left + !left, SHARE_BYTES), longest), cells - (to->tail & (cells - 1)));
    if (!has_room(to, run))
        return false;
    left = MIN(left, run * SHARE_BYTES);
    if (left > 0)
        memcpy(cell_data(to->out, cells, to->tail), outgoing->data + frame->offset, left);
    fragment_publish(to, frame, IN_DATA_AREA, run, (uint32_t)left);
    return true;
}

/* False if some of the message is left. A message that is lent stays with the transport, and
 * is `taken`. */
static inline bool message_write(struct shm_endpoint *to, struct outgoing *outgoing)
{
    struct frame *frame = &outgoing->frame;

    if (outgoing->data && frame->total <= INLINE_BYTES && frame->id == 0)
        return inline_write(to, outgoing);
    if (outgoing->lending) {
        if (!has_room(to, 1))
            return false;
        if (loan_make(to, outgoing, tail_cell(to))) {
            fragment_publish(to, frame, outgoing->lending == LEND_HEAP ? IN_HEAP : IN_PROCESS, 1,
                             (uint32_t)frame->total);
            return outgoing->taken = true;
        }
        outgoing->lending = LEND_NOTHING;
    }
    /* One lap at most, or a reader that keeps up would hold the writer from all else. */
    for (uint64_t end = to->tail + to->cells; to->tail < end && fragment_write(to, outgoing);)
        if (!outgoing->data || frame->offset == frame->total)
            return true;
    return false;
}

static void busy_update(struct shm_endpoint *to)
{
    bool is_busy = !TAILQ_EMPTY(&to->queue) || !TAILQ_EMPTY(&to->loans);

    if (is_busy && !to->is_busy)
        LIST_INSERT_HEAD(&to->shm->busy, to, busy);
    else if (!is_busy && to->is_busy)
        LIST_REMOVE(to, busy);
    to->is_busy = is_busy;
}

/* The program's messages keep their order among themselves, and need none with the others. */
static inline struct shm_endpoint *channel_choose(struct endpoint *endpoint,
                                                  const struct outgoing *outgoing)
{
    struct shm_endpoint *to = (struct shm_endpoint *)endpoint;

    return outgoing->frame.envelope.round_id == ROUND_POINT_TO_POINT && outgoing->ordered
               ? shm_endpoint_to(to->shm, to->local, true)
               : to;
}

bool shm_send(struct endpoint *endpoint, struct outgoing *outgoing)
{
    struct shm_endpoint *to = channel_choose(endpoint, outgoing);

    if (!TAILQ_EMPTY(&to->queue) || !message_write(to, outgoing))
        TAILQ_INSERT_TAIL(&to->queue, outgoing, queued);
    else if (outgoing->taken)
        TAILQ_INSERT_TAIL(&to->loans, outgoing, queued);
    else
        return true;
    busy_update(to);
    return false;
}

void shm_cancel(struct endpoint *endpoint, struct outgoing *outgoing)
{
    struct shm_endpoint *to = channel_choose(endpoint, outgoing);

    if (outgoing->taken)
        loan_revoke(to, outgoing);
    else
        TAILQ_REMOVE(&to->queue, outgoing, queued);
    busy_update(to);
}

static bool queue_write(struct shm_endpoint *to)
{
    uint64_t tail = to->tail;

    for (struct outgoing *first; (first = TAILQ_FIRST(&to->queue)) && message_write(to, first);) {
        TAILQ_REMOVE(&to->queue, first, queued);
        if (first->taken)
            TAILQ_INSERT_TAIL(&to->loans, first, queued);
        else
            first->sent(first);
    }
    return to->tail != tail;
}

bool busy_advance(struct shm *shm, bool insists)
{
    bool moved = false;

    for (struct shm_endpoint *to = LIST_FIRST(&shm->busy), *next; to; to = next) {
        next = LIST_NEXT(to, busy);
        if (insists)
            to->slot_misses = SLOT_PATIENCE;
        moved |= to->loans_out && loans_collect(to);
        moved |= queue_write(to);
        busy_update(to);
    }
    return moved;
}
