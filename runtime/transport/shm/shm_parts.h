/* Private to the shared-memory transport: the state that its files share. */
#pragma once

#include "transport/shm/channel.h"
#include "transport/shm/shm.h"
#include "transport/shm/shm_copy.h"

/* The engine knows only that of a pair's first channel. */
struct shm_endpoint {
    struct endpoint endpoint;
    struct shm *shm;
    int local;
    uint32_t cells;
    bool is_second, is_connected;

    struct channel *in;
    uint64_t head;
    const struct cell *next; /* at the head */
    unsigned fragments_read;
    bool is_source, is_identified;

    struct channel *out;
    uint64_t tail, known_head;
    struct outgoing_queue queue, loans;
    uint64_t slots_out, slots_seen; /* those that it holds; `slots_returned` as last seen */
    uint64_t loans_out, loans_seen;
    struct store_mode mode;
    unsigned slot_misses, kernel_turns;
    bool is_busy, refuses_heap, refuses_kernel;
    LIST_ENTRY(shm_endpoint) busy, holding;
};

/* What a slot holds, so that other readers of the same bytes can share it. */
struct slot {
    const char *source;
    uint64_t round;
    uint32_t length;
    uint16_t readers, holders; /* all that it was given to, and those that still have it */
};

struct shm {
    struct transport transport;
    const struct transport_host *host;
    void *memory;
    const uint32_t *ranks;
    struct rank_state *state;
    int local, local_count;

    struct shm_endpoint **sources; /* the ranks that have connected to this one */
    int source_count, next_source;
    uint32_t known_writers;

    LIST_HEAD(, shm_endpoint) busy;    /* with a queue or with loans */
    LIST_HEAD(, shm_endpoint) holding; /* with slots */
    uint64_t idle_slots;
    struct slot slots[SHARED_SLOTS];

    char *bounce;                    /* for what the kernel copies to be reduced */
    struct identity identity;        /* its value is 0 where the kernel is not to be asked */
    struct shm_endpoint endpoints[]; /* by local rank, and then the second channels' */
};

/* If so, the cell, its payload and all that its writer wrote before can be read. */
static inline bool next_is_stamped(const struct shm_endpoint *from)
{
    return atomic_load_explicit(&from->next->stamp, memory_order_acquire) == stamp_for(from->head);
}

/* shm.c */
struct shm_endpoint *shm_endpoint_of(struct shm *shm, int local, bool is_second);
/* The same, once the peer has been told to read it. */
struct shm_endpoint *shm_endpoint_to(struct shm *shm, int local, bool is_second);

/* shm_send.c */
bool shm_send(struct endpoint *endpoint, struct outgoing *outgoing);
void shm_cancel(struct endpoint *endpoint, struct outgoing *outgoing);
/* Ends the loans that have returned, and sends what there is room for. True if anything moved. A
 * caller that `insists` waits no longer for slots. */
bool busy_advance(struct shm *shm, bool insists);

/* shm_receive.c */
bool shm_receive(struct shm *shm);
/* Whether a fragment has come, or a new writer. */
bool shm_has_input(const struct shm *shm);
void sources_update(struct shm *shm);
const char *shm_peek(struct endpoint *endpoint, const struct envelope *envelope, size_t bytes);
void shm_consume(struct endpoint *endpoint);
bool shm_release(struct endpoint *endpoint, struct ticket ticket);

/* shm_slots.c: a slot that holds these bytes and counts the peer among its holders, or -1. */
int slot_share(struct shm_endpoint *to, const char *data, uint32_t length, uint64_t round);

/* shm_loan.c */
void identity_make(struct identity *identity);
enum lending shm_lending(struct endpoint *endpoint, const char *data, size_t bytes, bool by_kernel);
/* Describes the loan in the cell. False if the message has to be copied after all. */
bool loan_make(struct shm_endpoint *to, struct outgoing *outgoing, struct cell *cell);
/* Ends the loans that have returned, and queues those again that the peer could not read. */
bool loans_collect(struct shm_endpoint *to);
void loan_revoke(struct shm_endpoint *to, struct outgoing *outgoing);
/* Delivers the loan at the head. */
void loan_take(struct shm_endpoint *from, struct frame *frame);
/* False if the loan had been revoked, so that what was read of it may be anything. */
bool loan_return(struct shm_endpoint *from, int ticket, bool refuses);

/* No fence precedes this: see shm_arm(). */
static inline void writer_wake(const struct shm_endpoint *from)
{
    if (atomic_load_explicit(&from->in->writer_asleep, memory_order_relaxed) &&
        atomic_exchange(&from->in->writer_asleep, 0))
        from->shm->host->ring(from->shm->host->context, from->local);
}
