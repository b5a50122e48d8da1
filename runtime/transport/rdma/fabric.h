/* The RDMA transport, between ranks on different nodes, through the verbs or libfabric module.
 *
 * Two ranks exchange fabric addresses over their TCP link and probe each rail. If that fails, they
 * fall back to the link, unless the fabric is required. A fragment is either copied into a packet,
 * or read by the receiver from the sender's buffer (RDMA-read rendezvous, `rget`). The link then
 * carries no data: it tells when the peer has gone, and brings the unacknowledged packets that the
 * peer's agent found in the peer's journal. */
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
    /* Reports a fallback to TCP, which the user has not ruled out. */
    void (*fell_back)(const char *cause);
};

/* NULL without memory. The table must have a fabric. */
struct fabric *fabric_create(const struct fabric_host *host, const struct step_table *table,
                             int rank, int epoll_fd);

/* Loads the module and opens the rank's nearest rails. If that fails, all endpoints use TCP. */
int fabric_open(struct fabric *fabric, struct error *error);

/* NULL without memory. `link` is the TCP endpoint to the same rank. */
struct endpoint *fabric_endpoint_create(struct fabric *fabric, struct endpoint *link);

/* Call these for all that the link delivers or has sent. True for the fabric's own messages. */
bool fabric_link_deliver(struct endpoint *endpoint, const struct frame *frame, const char *payload);
bool fabric_link_sent(struct outgoing *outgoing);

/* True if anything moved. */
bool fabric_poll(struct fabric *fabric);

/* Whether some endpoint waits for its link, or uses it for data. */
bool fabric_needs_links(const struct fabric *fabric);

/* Prepares for sleep, so that the epoll set wakes in time. False if something moved instead. */
bool fabric_arm(struct fabric *fabric);

/* Returns once no NIC stores anything more in the holder's buffers. */
void fabric_rget_cancel(struct fabric *fabric, const void *holder);

/* Drops the holder's memory registrations. Its buffers may be unmapped from now on. */
void fabric_release(struct fabric *fabric, const void *holder);
