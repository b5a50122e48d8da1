/* Links: TCP sockets between a rank here and a rank elsewhere, one for each epoch and rail.
 *
 * The agent opens them for its ranks, so that a sleeping rank holds nobody up. It dials the
 * peer's agent, and after the handshake each agent passes the socket to its rank. If both dial
 * at once, the lower rank's connection is kept. The agent keeps a copy of each socket, so that
 * what a rank has written still leaves after the rank has exited. */
#pragma once

#include "launch/agent/overlay/handshake.h"

/* Sends the task's program the link, or why there is none, as soon as that is known. */
void link_want(struct task *task, uint32_t epoch, uint32_t rank, uint32_t rail);

/* Opens the links that the prebuilt communicators use first. Calls back when they are open, or
 * after a moment at most. */
void links_preconnect(void (*done)(void));

/* Gives a program that has just attached the links that are open. */
void links_hand_over(struct task *task);

/* Bytes to write to a link of the program that has just ended, before the link is closed. */
void link_owe(struct task *task, uint32_t rank, uint32_t rail, const void *data, size_t size);

/* Closes the task's side of the links of programs that have ended. */
void links_retire(struct task *task);

enum reply link_check(const struct greeting *greeting);
void link_adopt(const struct greeting *greeting, int fd);
