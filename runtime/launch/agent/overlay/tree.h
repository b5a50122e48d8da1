/* The tree of TCP connections among a step's agents.
 *
 * During the launch it is a barrier: READY travels up to the root, and GO comes back down. It
 * also carries events. An agent says GOODBYE before it exits; a connection that ends without
 * that means a lost node. When a node has gone, its children attach further up. */
#pragma once

#include "launch/agent/overlay/event.h"
#include "launch/agent/overlay/handshake.h"

/* Dials this node's children. */
void tree_start(void);

/* This node is ready. Once all are, every agent gets launch_go(), after all earlier events. */
void tree_ready(void);

/* Names a child that has not been reached yet. False if there is none. */
bool tree_explain(struct error *error);

void tree_spread(const struct event *event);

/* Whether events from here may not yet reach every node, because the parent has just gone. */
bool tree_is_closing_up(void);

/* Tells the neighbours that this agent's end is no failure. */
void tree_leave(void);

enum reply tree_check(const struct greeting *greeting);
void tree_adopt(const struct greeting *greeting, int fd);
