/* Which ports of the step's nodes are down at present. Each agent judges its own ports, and
 * publishes every change, so that no other node has to wait on a dead port to find out. A port that
 * is down is only tried last: the judgement may be wrong or out of date. */
#pragma once

#include "launch/agent/overlay/tree.h"

/* What one of this node's ports has been through. */
struct port_use {
    uint64_t bytes;                     /* that it has sent */
    uint32_t retransmissions, failures; /* of TCP's packets; of links or lanes */
    uint64_t failed_node;               /* at the other end of the last failure */
};

struct port_states {
    struct tree *tree;
    struct ports_changed *by_node;      /* NULL until the first change */
    struct ports_changed *ever_by_node; /* likewise; the ports that have been down at any time */
    struct port_use use[2]
                       [MAX_RAILS]; /* by enum rail_class; without open links and running epochs */
};

/* The node's rails of that class whose ports are down. */
uint64_t ports_down(const struct port_states *states, int node, enum rail_class class);

/* Publishes the state of one of this node's ports, if it has changed. */
void port_state_set(struct port_states *states, enum rail_class class, int rail, bool up);

/* A link or lane to that node has failed. */
static inline void port_count_failure(struct port_use *use, int node)
{
    use->failures++;
    use->failed_node = node;
}

/* Takes any event. */
void port_states_take_event(struct port_states *states, const struct event *event);
