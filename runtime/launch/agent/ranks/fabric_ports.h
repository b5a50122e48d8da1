/* Judges this node's fabric ports, from the notes about lanes that pass through the agent.
 * Publishes the judgement, and has one rank print it.
 *
 * A failed lane has two ends. This one is to blame if its kernel says that the port is down, or if
 * lanes to two other nodes do not reopen. If a lane does not reopen and neither end is to blame in
 * that way, the higher node names both. */
#pragma once

#include "launch/agent/overlay/port_states.h"
#include "launch/agent/task.h"
#include "proto/relay.h"

struct fabric_port {
    struct fabric_ports *ports;
    int unreached; /* a node to which a lane does not reopen, or -1 */
    struct timer verdict;
    bool is_named; /* a line has said that it does not work */
};

struct fabric_ports {
    struct port_states *states;
    const struct tasks *tasks;
    struct fabric_port by_rail[MAX_RAILS];
};

void fabric_ports_init(struct fabric_ports *ports, struct port_states *states,
                       const struct tasks *tasks);

/* Takes any note between a rank here and one on that node. */
void fabric_ports_take_note(struct fabric_ports *ports, int node, enum relay_kind kind,
                            const struct relay_note *note);
