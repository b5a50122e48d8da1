/* Finding out which of this node's candidate rails lead to other nodes. Only the step's own agents
 * are dialled, a few for each rail. */
#pragma once

#include "agent/handshake.h"

/* Calls back with the rails on which nobody answered, perhaps before it returns. */
void probes_start(void (*done)(uint64_t silent));

enum verdict probe_judge(const struct greeting *greeting);
void probe_adopt(const struct greeting *greeting, int fd);
