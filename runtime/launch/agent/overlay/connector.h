/* The connector: connects to another agent over whichever of several paths works. A path
 * (`struct way`) is a node and a rail. The first attempt gets a head start, so that a healthy
 * network costs one connection. If it fails or gets no answer in that time, all others start in
 * parallel. The first to complete the handshake is kept, and the rest are cancelled. */
#pragma once

#include "launch/agent/overlay/handshake.h"

struct way {
    int node, rail;
};

struct connector;

/* Calls back once: with the first connection, or with the last failure. */
struct connector *connector_start(enum purpose purpose, const struct way *ways, int count,
                                  int timeout_ms, dial_callback *done, void *context);

/* Connects over the rails that both nodes have, preferring those that answered a probe. */
struct connector *connector_to_node(enum purpose purpose, int node, int timeout_ms,
                                    dial_callback *done, void *context);

/* Whether any attempt has had an answer from the peer's kernel. */
bool connector_is_connected(const struct connector *connector);

/* Accepts NULL. */
void connector_cancel(struct connector *connector);
