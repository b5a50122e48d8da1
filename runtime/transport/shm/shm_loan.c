/* Loans: messages that the reader takes straight from the sender's buffer. It maps a buffer of
 * gcoll_alloc(), and has the kernel copy any other. The send ends when the loan returns.
 *
 * The reader may refuse, as where the kernel forbids the copy, and then gets the message the usual
 * way. A sender whose request fails revokes the loan, so the reader checks that after reading. */
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/uio.h>
#include <unistd.h>

#include "transport/shm/shm_parts.h"
#include "util/bits.h"
#include "util/clock.h"

enum {
    MIN_KERNEL_BYTES = 64 << 10, /* repays the rendezvous and the system call */
    MAX_LOAN_BYTES = 1 << 30,
    MAX_BOUNCED_BYTES = 512 << 10,
    TRIAL_TURNS = 8,
    TURNS_PER_TRIAL = 128,
};

/* A seccomp filter may kill the process for a call, and nothing tells beforehand for which. A
 * thread can get a filter at any time. */
static bool thread_is_unfiltered(void)
{
    int mode = prctl(PR_GET_SECCOMP);

    return mode == 0 || (mode < 0 && errno == EINVAL);
}

void identity_make(struct identity *identity)
{
    *identity = (struct identity){ 0, (uintptr_t)&identity->value, getpid() };
    if (thread_is_unfiltered() &&
        getrandom(&identity->value, sizeof(identity->value), GRND_NONBLOCK) < 0)
        identity->value = 0;
}

/* Which is faster depends on the CPU, on the pages, and on whether the two cores share a cache. So
 * both ways are timed, and the slower is tried again now and then. A trial is several
 * messages long, because the first finds the caches as the other way left them. */
static bool kernel_is_next(struct shm_endpoint *to)
{
    unsigned turn = to->kernel_turns++;
    float slots = to->mode.ns_per_byte[to->mode.streams] + to->out->slot_cost;

    if (turn < 2 * TRIAL_TURNS)
        return turn / TRIAL_TURNS;
    return (to->out->kernel_cost < slots) != (turn % TURNS_PER_TRIAL < TRIAL_TURNS);
}

enum lending shm_lending(struct endpoint *endpoint, const char *data, size_t bytes, bool by_kernel)
{
    struct shm_endpoint *to = (struct shm_endpoint *)endpoint;
    const struct shm *shm = to->shm;
    uint64_t offset;

    if (bytes > MAX_LOAN_BYTES)
        return LEND_NOTHING;
    if (!to->refuses_heap && heap_locate(shm->host->heap, data, bytes, &offset))
        return LEND_HEAP;
    return by_kernel && bytes >= MIN_KERNEL_BYTES && shm->identity.value && !to->refuses_kernel &&
                   kernel_is_next(to)
               ? LEND_PROCESS
               : LEND_NOTHING;
}

bool loan_make(struct shm_endpoint *to, struct outgoing *outgoing, struct cell *cell)
{
    if (to->loans_out == UINT64_MAX)
        return false;
    int ticket = bits_first(~to->loans_out);

    cell->fragment.address = (uintptr_t)outgoing->data;
    cell->fragment.lender = to->shm->identity;
    if (outgoing->lending == LEND_HEAP &&
        !heap_locate(to->shm->host->heap, outgoing->data, outgoing->frame.total,
                     &cell->fragment.address))
        return false;
    cell->ticket = (uint8_t)ticket;
    outgoing->writing = ticket;
    to->loans_out |= bit(ticket);
    return true;
}

bool loans_collect(struct shm_endpoint *to)
{
    struct channel *channel = to->out;
    uint64_t flips = atomic_load_explicit(&channel->loans_returned, memory_order_acquire);
    uint64_t returned = flips ^ to->loans_seen;

    if (!returned)
        return false;
    to->loans_seen = flips;
    to->loans_out &= ~returned;
    if (channel->loans_revoked & returned)
        channel->loans_revoked &= ~returned;
    for (struct outgoing *each = TAILQ_FIRST(&to->loans), *next; each; each = next) {
        next = TAILQ_NEXT(each, queued);
        if (!bits_have(returned, each->writing))
            continue;
        TAILQ_REMOVE(&to->loans, each, queued);
        if (!bits_have(channel->loans_refused, each->writing)) {
            each->sent(each);
            continue;
        }
        *(each->lending == LEND_HEAP ? &to->refuses_heap : &to->refuses_kernel) = true;
        each->lending = LEND_NOTHING;
        each->taken = false;
        each->frame.offset = 0;
        TAILQ_INSERT_TAIL(&to->queue, each, queued);
    }
    return true;
}

void loan_revoke(struct shm_endpoint *to, struct outgoing *outgoing)
{
    TAILQ_REMOVE(&to->loans, outgoing, queued);
    to->out->loans_revoked |= bit(outgoing->writing);
    /* The program may now overwrite the buffer. */
    atomic_thread_fence(memory_order_seq_cst);
}

static bool loan_holds(const struct shm_endpoint *from, int ticket)
{
    atomic_thread_fence(memory_order_acquire);
    return !bits_have(from->in->loans_revoked, ticket);
}

bool loan_return(struct shm_endpoint *from, int ticket, bool refuses)
{
    struct channel *channel = from->in;
    bool holds = loan_holds(from, ticket);
    uint64_t refused = atomic_load_explicit(&channel->loans_refused, memory_order_relaxed);
    uint64_t flips = atomic_load_explicit(&channel->loans_returned, memory_order_relaxed);

    atomic_store_explicit(&channel->loans_refused,
                          refuses ? refused | bit(ticket) : refused & ~bit(ticket),
                          memory_order_relaxed);
    atomic_store_explicit(&channel->loans_returned, flips ^ bit(ticket), memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
    writer_wake(from);
    return holds;
}

/* The lender's identity is read last, so it vouches for all that came before. */
static bool process_read(const struct cell *cell, char *target, size_t bytes)
{
    const struct identity *lender = &cell->fragment.lender;
    uint64_t value = 0;
    struct iovec here[] = { { target, bytes }, { &value, sizeof(value) } };
    struct iovec there[] = { { (void *)cell->fragment.address, bytes },
                             { (void *)lender->address, sizeof(value) } };

    return process_vm_readv((pid_t)lender->pid, here, 2, there, 2, 0) ==
               (ssize_t)(bytes + sizeof(value)) &&
           value == lender->value;
}

/* NULL without memory. */
static char *bounce_buffer(struct shm *shm, size_t bytes)
{
    if (bytes > MAX_BOUNCED_BYTES)
        return NULL;
    return shm->bounce ? shm->bounce : (shm->bounce = aligned_alloc(4096, MAX_BOUNCED_BYTES));
}

/* False to refuse. A message without a target is to be reduced, or dropped. */
static bool kernel_take(struct shm_endpoint *from, const struct frame *frame)
{
    const struct transport_host *host = from->shm->host;
    const struct cell *cell = from->next;
    char *target = host->target(host->context, from->endpoint.rank, frame, NULL);
    char *place = target ? target : bounce_buffer(from->shm, frame->total);

    if (!place || !thread_is_unfiltered() ||
        (!from->is_identified && !process_read(cell, place, 0)))
        return false;
    int64_t began_ns = clock_ns();

    from->is_identified = true;
    if (!process_read(cell, place, frame->total))
        return false;
    if (loan_holds(from, cell->ticket))
        host->deliver(host, from->endpoint.rank, frame, target ? NULL : place);
    float cost = cost_since(began_ns, frame->total);

    /* The first reads meet untouched pages, and trials are rare, so a faster one counts in full. */
    from->in->kernel_cost = MIN(cost, cost_update(from->in->kernel_cost, cost));
    return true;
}

void loan_take(struct shm_endpoint *from, struct frame *frame)
{
    const struct transport_host *host = from->shm->host;
    const struct cell *cell = from->next;
    const char *payload;

    if (cell->place == IN_PROCESS)
        loan_return(from, cell->ticket, !kernel_take(from, frame));
    else if ((payload = heap_reach(host->heap, from->local, cell->fragment.address, frame->total)))
        host->deliver_whole(host, from->endpoint.rank, frame, payload,
                            (struct ticket){ TICKET_LOAN, cell->ticket });
    else
        loan_return(from, cell->ticket, true);
}
