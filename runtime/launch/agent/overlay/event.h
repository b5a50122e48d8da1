/* Events: what agents tell each other, such as a rank's death, a failed communicator or the
 * result of a probe. Each agent keeps every new event, floods it over the tree, and gives it to
 * the local ranks that it concerns. Kept events are replayed to new tree neighbours and to
 * programs that attach later. */
#pragma once

#include "launch/agent/agent.h"

/* Kinds of event for agents only. The others, for ranks, are those of enum message_kind. */
enum {
    EVENT_PROBED = 200, /* rank: the node; epoch: what its probes found; comm: on which rails */
    EVENT_LAUNCH_FAILED,
};

/* As on the wire, where the text ends after its NUL. */
struct event {
    uint32_t kind;
    uint32_t epoch; /* a failed communicator's; otherwise the first that is concerned */
    uint32_t rank;
    int32_t code;
    uint64_t comm;
    char text[ERROR_TEXT_BYTES];
};

static inline size_t event_bytes(const struct event *event)
{
    return offsetof(struct event, text) + strlen(event->text) + 1;
}

void event_announce(int kind, uint32_t epoch, uint32_t rank, uint64_t comm, int code,
                    const char *text);

/* Takes an event from another agent. */
void event_receive(const void *data, size_t bytes);

/* Gives a program that has just attached the events that it has missed. */
void event_hand_over(struct task *task);

void event_each(void (*visit)(const struct event *event, void *context), void *context);
