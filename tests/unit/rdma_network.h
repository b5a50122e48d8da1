/* A fabric in memory, under a virtual clock, behind the interface of a fabric's module.
 *
 * It reads and writes memory as late as it may, and aborts at any use of a connection or a region
 * that a NIC would refuse. With `reliable_connections` it is like verbs: it keeps order, reads
 * remote memory, and fails a connection that stays unanswered. Otherwise it is like libfabric's
 * providers: it reorders, refuses sends, moves only while the receiver polls, and holds or loses
 * packets without a word. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "tests/engine/dice.h"
#include "transport/rdma/fabric_driver.h"

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "%s:%d: at %ld ms, %s does not hold\n", __FILE__, __LINE__,    \
                            (long)network.now_ms, #condition),                                     \
                    abort()))

enum {
    NETWORK_NODES = 24, /* with a rank each */
    NETWORK_RAILS = 3,  /* as a rule */
    NETWORK_MAX_RAILS = 12,
    NETWORK_PACKET_BYTES = 16 << 10,
    NETWORK_RECEIVES = 64,
    NETWORK_CONNECTION_RECEIVES = 16,
};

struct port {
    int64_t dead_until_ms;
    bool drops_only_long; /* while it is dead */
    bool tells;           /* its node can see that it is dead */
    bool cannot_read;
    bool cannot_open, cannot_connect; /* for good, though it is not down */
    bool lacks_shared_queue;          /* no effect without `reliable_connections` */
    bool is_open;
    size_t carried_bytes; /* that it has sent, or that were read from it */
};

struct network {
    uint64_t dice;
    int64_t now_ms;
    bool reliable_connections;
    bool joins_all_nics; /* otherwise a NIC reaches only those of its rail */
    int pace;            /* the most operations that a connection ends in one step */
    struct fabric_driver driver;
    struct port ports[NETWORK_NODES][NETWORK_MAX_RAILS];
    bool polling[NETWORK_NODES], gone[NETWORK_NODES];
    int connected[NETWORK_NODES], allocated[NETWORK_NODES], exposed[NETWORK_NODES];
    int registered[NETWORK_NODES];
    long reads, not_ready; /* the latter counts sends that found no receive buffer */
};

extern struct network network;

/* A table_port's `number` is the rail, and its `address[0]` the node. */
void network_start(uint64_t seed, bool reliable_connections);
void network_step(void);

/* Fails or empties one of the node's connections. */
void network_reset(int node);

/* The posted sends never end, as when a connection of ofi_rxm is reset. No effect on verbs. */
void network_forget_sends(void);

/* Whether a NIC of the node would interrupt its sleep. */
bool network_wakes(int node);
