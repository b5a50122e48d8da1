/* The agent's part in a fabric: it carries notes between its ranks and their peers, and speaks for
 * a rank that computes or has ended, from the rank's journal. See proto/relay.h. */
#pragma once

#include "launch/agent/ranks/fabric_ports.h"
#include "launch/agent/ranks/relay_stream.h"

struct relay {
    struct relay_streams streams;
    struct fabric_ports ports;
    struct tasks *tasks;
    uint32_t *versions_told;          /* by node: of this node's port states; or NULL */
    TAILQ_HEAD(, early_record) early; /* for programs that have yet to attach */
};

void relay_init(struct relay *relay, struct port_states *ports, struct tasks *tasks);

/* A program's MESSAGE_RELAY or MESSAGE_JOURNAL. */
void relay_take_message(struct relay *relay, struct rank *rank, const struct message *message,
                        int fd);

/* Takes any event, after the port states have. */
void relay_take_event(struct relay *relay, const struct event *event);

/* Gives a program that has just attached what has come for it. */
void relay_hand_over(struct relay *relay, struct rank *rank);

/* The rank's program or its task has ended. Retransmits what the program had yet to deliver. */
void relay_rank_ended(struct relay *relay, struct rank *rank);

/* Whether all that was to be sent has reached its node, or never will. */
static inline bool relay_has_drained(const struct relay *relay)
{
    return relay_streams_have_drained(&relay->streams);
}
