/* Ranks that run the real RDMA transport over the fabric in memory, with a plain model of the
 * engine above it and of the agents beside it. A rank sleeps for as long as its transport allows.
 * Every byte must arrive exactly once, and ordered messages in order. */
#pragma once

#include "tests/unit/rdma_network.h"
#include "transport/rdma/fabric.h"

enum {
    PEER_TIMEOUT_MS = 20000
};

struct letter {
    struct outgoing outgoing;
    int from, to;
    uint32_t turn;  /* among the pair's ordered messages */
    char *data;     /* overwritten as soon as the send has ended */
    char *target;   /* where a read may place it; or NULL */
    uint8_t *marks; /* for each 16 bytes, whether they have come */
    size_t bytes, received;
    bool is_sent, has_arrived, is_cancelled;
};

struct context {
    struct transport_host host;
    struct transport *transport;
    struct endpoint *endpoints[NETWORK_NODES];
    int sending[NETWORK_NODES], awaiting[NETWORK_NODES];
    uint32_t turns_sent[NETWORK_NODES], turns_received[NETWORK_NODES];
    int64_t computes_until_ms, sleeps_until_ms;
    int64_t broken_ms; /* or 0 */
    STAILQ_HEAD(, note) inbox;
    const char *journal;
    size_t journal_bytes;
};

struct ranks {
    int count;
    struct context each[NETWORK_NODES];
    int64_t ip_dead_until_ms;
    uint64_t lockable_bytes;
    uint64_t backup; /* some of the rails */
    bool may_break;
    int unfinished; /* sends and receives */
    long retransmitted;
};

extern struct ranks ranks;

/* `nearest` has each rank's set of rails. */
void ranks_start(int count, int rails, const uint64_t *nearest);

/* With `reads`, the buffer is offered for RDMA reads. */
struct letter *letter_send(int from, int to, size_t bytes, bool ordered, bool reads);
void letter_cancel(struct letter *letter);

/* Lets a few milliseconds pass. */
void ranks_step(void);
void ranks_run_for(int ms);

/* Runs until everything has been sent and received, which must be within that time. */
void ranks_finish(int within_ms);

bool rank_is_in_gcoll(int rank);
void rank_exit(int rank);
