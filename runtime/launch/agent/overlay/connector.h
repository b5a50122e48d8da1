/* The connector: connects to another agent over whichever rail works. The first attempt gets a head
 * start, so that a healthy network costs one connection. If it fails or gets no answer in that
 * time, all others start in parallel. The first to complete the handshake is kept, and the rest are
 * cancelled. */
#pragma once

#include "launch/agent/overlay/handshake.h"

/* Failures that only the connector reports. */
enum {
    CONNECTOR_UNANSWERED = -EBUSY,           /* the node's kernel answered, but not its agent */
    CONNECTOR_PARTLY_REFUSED = -ECONNABORTED /* -ECONNREFUSED means that every rail refused */
};

/* Connects for the tree over the rails that both nodes have, beginning with one that answered a
 * probe. Calls back once: with the first connection, or with the most telling failure. */
void connector_start(struct handshake *handshake, int node, uint32_t timeout_ms,
                     dial_callback *done, void *context);

/* The same for another purpose. */
void connector_start_for(enum purpose purpose, struct handshake *handshake, int node,
                         uint32_t timeout_ms, dial_callback *done, void *context);
