/* The agent's TCP sockets: how one is tied to a rail. */
#pragma once

#include "agent/agent.h"

/* Begins to connect to a node's agent over a rail that both have. Returns -1 with errno. */
int route_connect(int node, int rail);

/* Ties an accepted socket to its rail, where that is needed and safe. */
void route_adopt(int fd, uint32_t rail);

/* No delay for small messages, and a cut-off peer is noticed. */
void socket_tune(int fd);
