/* A node whose ranks send numbered messages to rank 0 over the real shared-memory transport. Rank 0
 * checks the order and every byte of what arrives. A writer may be a thread or a forked process. */
#pragma once

#include "proto/shared.h"
#include "transport/transport.h"

enum {
    MAX_MESSAGE_BYTES = 100 << 10,
    MAX_USED_RANKS = 64
};

struct node_rank {
    struct transport_host host;
    struct node *node;
    struct transport *transport;
    struct endpoint *to_receiver;
    struct outgoing outgoing;
    bool sending;
    uint32_t sent;

    /* Rank 0's view of this rank. */
    struct endpoint *from;
    uint32_t received;
    uint64_t received_bytes; /* of the next message */
};

struct node {
    struct step_table *table;
    void *memory;
    _Atomic unsigned *rings; /* by rank, in memory that children share */
    int used;
    struct node_rank ranks[MAX_USED_RANKS];
};

/* A node of `size` ranks, of which the first `used` take part. */
struct node *node_open(int size, int used);
void node_close(struct node *node);

/* What a rank's message of that number holds. */
const char *message_data(int rank, uint32_t number);

/* Starts the rank's next message, from `data` unless that is NULL. */
void send_start(struct node_rank *rank, size_t bytes, const char *data);
/* Polls until it has left. */
void send_finish(struct node_rank *rank);

/* Rank 0 peeks for that message, and takes it if the transport offers it. */
bool receiver_take(struct node *node, int rank, uint32_t number, size_t bytes);

/* Rank 0 takes all that it can and prepares to sleep. Returns the limit for that sleep. */
int receiver_drain(struct node *node);

/* The rank sends messages of random sizes that go round its channel at least once. They must all
 * arrive, though rank 0 polls only after a ring. It is asleep before and after. */
void lap_send(struct node *node, int rank, uint64_t *dice);
