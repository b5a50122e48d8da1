/* Links: TCP sockets between a rank here and a rank elsewhere, one for each epoch and rail.
 *
 * The agent opens them for its ranks, so that a sleeping rank holds nobody up. It dials the
 * peer's agent, and after the handshake each agent passes the socket to its rank. If both dial
 * at once, the lower rank's connection is kept.
 *
 * The agent keeps a copy of each socket, and drains it when the rank's program has ended: it writes
 * what the program's journal still holds, and reads and discards until the peer closes. Closing a
 * socket with input unread would reset it, and lose what is still to be sent. */
#pragma once

#include "launch/agent/overlay/handshake.h"
#include "launch/agent/task.h"

struct links {
    const struct step *step;
    struct handshake *handshake;
    struct tasks *tasks;
    void *by_key;
    LIST_HEAD(, link) draining;
    int preconnecting;
    struct timer *preconnected;
};

void links_init(struct links *links, struct handshake *handshake, struct tasks *tasks);

/* Sends the rank's program the link, or why there is none, as soon as that is known. */
void link_want(struct links *links, struct rank *rank, uint32_t peer, uint32_t rail);

/* Opens the links that the prebuilt communicators use first. Sets `done`, so that it is due when
 * they are open, or after a moment at most. */
void links_preconnect(struct links *links, struct timer *done);

/* Gives a program that has just attached the links that are open. */
void links_hand_over(struct rank *rank);

/* Begins to drain the links of the rank's programs that have ended. */
void links_retire(const struct links *links, struct rank *rank);

/* Whether all that ended programs wrote has arrived, or never will. */
bool links_have_drained(const struct links *links);
