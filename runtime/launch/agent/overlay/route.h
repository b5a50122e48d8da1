/* The agent's TCP sockets. Each is bound to a rail's address, and if need be to its NIC, so that
 * traffic takes that rail. */
#pragma once

#include "launch/agent/agent.h"

/* Begins to connect to a node's agent over a rail that both have. Returns -1 with errno. */
int route_connect(int node, int rail);

/* Likewise, with packets so small that they pass a wrong MTU, which nobody may know of yet. */
int route_connect_cautiously(int node, int rail);

/* Likewise, to another port of that node. */
int route_connect_port(int node, int rail, uint16_t port);

/* Listens on a port of the kernel's choice, at the address of a connected socket. */
int route_listen_beside(int connected, uint16_t *port);

/* Whether a socket that binds no address would take the rail to that node as well. */
bool route_is_default(int node, int rail);

/* Ties an accepted socket to its rail, where that is needed and safe. */
void route_adopt(int fd, uint32_t rail);

/* Sets TCP_NODELAY for small messages, and keepalive so that a cut-off peer is noticed. */
void socket_tune(int fd);
