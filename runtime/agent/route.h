/* The agent's TCP sockets: where they listen, and how one is tied to a rail. */
#pragma once

#include "agent/agent.h"

/* These return a descriptor, or -1 with errno. */

/* On all addresses, of both families where there are both. */
int route_listen(uint16_t *port);

/* Keeps a port free for the application, which may bind it while the agent holds it. */
int route_reserve(uint16_t *port);

/* Begins to connect to a node's agent over a rail that both have. */
int route_connect(int node, int rail);

/* Ties an accepted socket to its rail, where that is needed and safe. */
void route_adopt(int fd, uint32_t rail);

/* No delay for small messages, and a cut-off peer is noticed. */
void socket_tune(int fd);
