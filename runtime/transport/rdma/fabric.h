/* The transport between nodes over an RDMA fabric, through the module of verbs or libfabric.
 *
 * A pair of ranks meets on its TCP link, where they trade addresses. The link then stays idle: it
 * tells when the peer has gone, and brings what the peer's agent found in the peer's journal. */
#pragma once

#include "proto/table.h"
#include "transport/transport.h"
#include "util/error.h"

struct fabric;

struct fabric_host {
    const struct transport_host *engine;
    /* The whole target of the frame's message, if its bytes may be put there by the NIC. */
    bool (*target)(int rank, const struct frame *frame, char **target, struct held_buffer *buffer);
    /* Hands the agent the descriptor of proto/journal.h. */
    void (*journal_made)(int fd);
    /* TCP is used in the fabric's place, which the user has not ruled out. */
    void (*fell_back)(const char *cause);
};

/* NULL without memory. The table must have a fabric. */
struct fabric *fabric_create(const struct fabric_host *host, const struct step_table *table,
                             int rank, int epoll_fd);

/* Loads the module and opens the rank's nearest rails. If that fails, all endpoints use TCP. */
int fabric_open(struct fabric *fabric, struct error *error);

/* NULL without memory. `link` is the TCP endpoint to the same rank. */
struct endpoint *fabric_endpoint_create(struct fabric *fabric, struct endpoint *link);

/* What the link delivers, and has sent, goes through here. True if it was the fabric's own. */
bool fabric_link_deliver(struct endpoint *endpoint, const struct frame *frame, const char *payload);
bool fabric_link_sent(struct outgoing *outgoing);

/* True if anything moved. */
bool fabric_poll(struct fabric *fabric);

/* Whether some endpoint waits for its link, or uses it for data. */
bool fabric_needs_links(const struct fabric *fabric);

/* Sees to it that the epoll set wakes in time. False if something moved instead. */
bool fabric_arm(struct fabric *fabric);

/* Returns once no NIC stores anything more in the holder's buffers. */
void fabric_rget_cancel(struct fabric *fabric, const void *holder);

/* The holder's buffers may be unmapped from now on. */
void fabric_release(struct fabric *fabric, const void *holder);
