/* Keeps each node's newest EVENT_PORTS_CHANGED, and publishes this node's. */
#include "launch/agent/overlay/port_states.h"

#include "util/bits.h"

uint64_t ports_down(const struct port_states *states, int node, enum rail_class class)
{
    return states->by_node ? states->by_node[node].down[class] : 0;
}

void port_state_set(struct port_states *states, enum rail_class class, int rail, bool up)
{
    int node = states->tree->step->node;
    struct event event = { .kind = EVENT_PORTS_CHANGED };

    if (bits_have(ports_down(states, node, class), rail) != up)
        return;
    if (states->by_node)
        event.ports = states->by_node[node];
    event.ports.node = node;
    event.ports.version++;
    event.ports.down[class] ^= bit(rail);
    tree_publish(states->tree, &event);
}

void port_states_take_event(struct port_states *states, const struct event *event)
{
    if (event->kind != EVENT_PORTS_CHANGED)
        return;
    if (!states->by_node) {
        size_t bytes = states->tree->step->plan.node_map.node_count * sizeof(*states->by_node);

        states->by_node = allocate(bytes);
        states->ever_by_node = allocate(bytes);
    }
    for (int class = RAILS_IP; class <= RAILS_FABRIC; class ++)
        states->ever_by_node[event->ports.node].down[class] |= event->ports.down[class];
    if (event->ports.version > states->by_node[event->ports.node].version)
        states->by_node[event->ports.node] = event->ports;
}
