/* Rail probes: they find out which of this node's candidate rails lead to other nodes, and which
 * of them other libraries could use. On each rail the agent dials at most three of the step's
 * own agents: its two neighbours in the rail's ring, and a distant one. What it finds reaches
 * all nodes as events, so that they agree on the rails. */
#pragma once

#include "launch/agent/overlay/event.h"
#include "launch/agent/overlay/handshake.h"

/* Calls back once the findings are announced. */
void probes_start(void (*done)(void));

/* Notes what a node, this one included, has found. */
void probes_hear(const struct event *event);

enum reply probe_check(const struct greeting *greeting);
void probe_adopt(const struct greeting *greeting, int fd);
