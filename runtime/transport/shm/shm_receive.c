/* The receive side of the shared-memory transport: takes the fragments of the ranks that write to
 * this one, from each in turn. */
#include <string.h>

#include "transport/shm/shm_parts.h"
#include "util/bits.h"
#include "util/clock.h"

enum {
    PEEK_TURNS = 2048, /* about a microsecond: a message's flight between distant cores */
    FRAGMENTS_PER_SAMPLE = 15,
};

void sources_update(struct shm *shm)
{
    shm->known_writers = shm->state->writer_count;
    for (int i = 0; i < 2 * shm->local_count; i++) {
        int local = i % shm->local_count;
        bool is_second = i >= shm->local_count;

        if (local_set_holds(&shm->state->writers[is_second], local) &&
            !shm->endpoints[i].is_source) {
            shm->sources[shm->source_count++] = shm_endpoint_of(shm, local, is_second);
            shm->endpoints[i].is_source = true;
        }
    }
}

static inline bool has_new_writer(const struct shm *shm)
{
    return atomic_load_explicit(&shm->state->writer_count, memory_order_relaxed) !=
           shm->known_writers;
}

bool shm_has_input(const struct shm *shm)
{
    for (int i = 0; i < shm->source_count; i++)
        if (next_is_stamped(shm->sources[i]))
            return true;
    return has_new_writer(shm);
}

static inline void head_move(struct shm_endpoint *from)
{
    from->head += from->next->run;
    from->next = cell_at(from->in, from->cells, from->head);
    atomic_store_explicit(&from->in->head, from->head, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    writer_wake(from);
}

static inline const char *payload_of(const struct shm_endpoint *from)
{
    const struct shm *shm = from->shm;
    const struct cell *cell = from->next;

    return cell->place == IN_CELL ? cell->payload
           : cell->place == IN_DATA_AREA
               ? cell_data(from->in, from->cells, from->head)
               : shared_slot(shm->memory, shm->local_count, from->local, cell->ticket);
}

static void slot_return(const struct shm_endpoint *from, int slot)
{
    uint64_t flips = atomic_load_explicit(&from->in->slots_returned, memory_order_relaxed);

    atomic_store_explicit(&from->in->slots_returned, flips ^ bit(slot), memory_order_release);
}

bool shm_release(struct endpoint *endpoint, struct ticket ticket)
{
    if (ticket.kind == TICKET_LOAN)
        return loan_return((struct shm_endpoint *)endpoint, ticket.number, false);
    slot_return((struct shm_endpoint *)endpoint, ticket.number);
    return true;
}

void shm_consume(struct endpoint *endpoint)
{
    struct shm_endpoint *from = (struct shm_endpoint *)endpoint;

    if (from->next->place == IN_SLOT)
        slot_return(from, from->next->ticket);
    head_move(from);
}

const char *shm_peek(struct endpoint *endpoint, const struct envelope *envelope, size_t bytes)
{
    const struct shm_endpoint *from = (struct shm_endpoint *)endpoint;
    const struct cell *cell = from->next;

    for (int turns = PEEK_TURNS; !next_is_stamped(from);)
        if (--turns == 0)
            return NULL;
    if (cell->kind != FRAME_EAGER || memcmp(&cell->envelope, envelope, sizeof(*envelope)) != 0)
        return NULL;
    bool is_whole = cell->place == IN_CELL
                        ? cell->inline_length == bytes
                        : cell->place <= IN_SLOT && cell->fragment.length == bytes &&
                              cell->fragment.total == bytes;

    return is_whole ? payload_of(from) : NULL;
}

/* Now and then this is timed, so that the writer can compare it with a read by the kernel. */
static void slot_deliver(struct shm_endpoint *from, const struct frame *frame)
{
    const struct transport_host *host = from->shm->host;
    bool is_timed =
        frame->length == SHARED_SLOT_BYTES && from->fragments_read++ % FRAGMENTS_PER_SAMPLE == 0;
    int64_t began_ns = is_timed ? clock_ns() : 0;

    host->deliver(host, from->endpoint.rank, frame, payload_of(from));
    slot_return(from, from->next->ticket);
    if (is_timed)
        atomic_store_explicit(&from->in->slot_cost,
                              cost_update(from->in->slot_cost, cost_since(began_ns, frame->length)),
                              memory_order_relaxed);
}

static void cell_deliver(struct shm_endpoint *from)
{
    const struct transport_host *host = from->shm->host;
    const struct cell *cell = from->next;
    struct frame frame = { .envelope = cell->envelope, .kind = cell->kind };

    if (cell->place == IN_CELL) {
        frame.total = frame.length = cell->inline_length;
    } else {
        frame.total = cell->fragment.total;
        frame.offset = cell->fragment.offset;
        frame.id = cell->fragment.id;
        frame.length = cell->fragment.length;
    }
    if (cell->place < IN_SLOT)
        host->deliver(host, from->endpoint.rank, &frame, payload_of(from));
    else if (cell->place > IN_SLOT)
        loan_take(from, &frame);
    else if (frame.length < frame.total)
        slot_deliver(from, &frame);
    else
        host->deliver_whole(host, from->endpoint.rank, &frame, payload_of(from),
                            (struct ticket){ TICKET_COPY, cell->ticket });
    head_move(from);
}

bool shm_receive(struct shm *shm)
{
    if (has_new_writer(shm))
        sources_update(shm);
    for (int left = shm->source_count, at = shm->next_source; left > 0; left--) {
        struct shm_endpoint *from = shm->sources[at];

        at = at + 1 < shm->source_count ? at + 1 : 0;
        if (next_is_stamped(from)) {
            shm->next_source = at;
            cell_deliver(from);
            return true;
        }
    }
    return false;
}
