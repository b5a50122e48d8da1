/* Judges this node's fabric ports, from the notes about lanes that pass through the agent.
 * Publishes the judgement, and has one rank print it.
 *
 * A failed lane has two ends. This one is to blame if its kernel says that the port is down, or if
 * lanes to two other nodes do not reopen. If a lane does not reopen and neither end is to blame in
 * that way, the lower node names both. When a switch fails, the lowest of its nodes speaks for all.
 */
#pragma once

#include "launch/agent/overlay/port_states.h"
#include "launch/agent/task.h"
#include "proto/relay.h"

struct fabric_port {
    struct fabric_ports *ports;
    int unreached;      /* a node to which a lane does not reopen, or -1 */
    int unreached_rail; /* of that lane, at that node's end */
    struct timer verdict;
    int64_t lower_down_ms; /* when a lower node last said that its port on this rail is down */
    enum port_line {
        PORT_UNNAMED,
        PORT_NAMED,
        PORT_PATH_NAMED
    } line; /* what has been said to be down */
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

/* Takes an EVENT_PORTS_CHANGED. */
void fabric_ports_take_event(struct fabric_ports *ports, const struct event *event);
