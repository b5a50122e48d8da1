/* The store (keys.h) as the agent serves it: its ranks' connections, the streams to other agents,
 * and its lifetime. Every node has a part of the keys, so an agent whose tasks have succeeded stays
 * until those of all nodes have ended. The store fails once any agent has left. */
#pragma once

#include "launch/agent/ranks/relay_stream.h"
#include "launch/agent/store/keys.h"

struct store {
    struct keys keys;
    struct relay_streams streams;
    bool is_used; /* by a rank of this node */
    int idle_nodes;
};

void store_init(struct store *store, struct port_states *ports);

/* Takes a copy of the descriptor of a MESSAGE_STORE. */
void store_connect(struct store *store, uint32_t epoch, int fd);

/* Takes any event. */
void store_take_event(struct store *store, const struct event *event);

/* The node's tasks have ended. */
void store_retire(struct store *store);

/* Whether other nodes' ranks may still ask this one. */
bool store_is_needed(const struct store *store);
