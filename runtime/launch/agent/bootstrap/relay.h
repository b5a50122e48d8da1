/* The second half of the direct exchange: gcoll-meet gives all the node infos to the first node
 * only, and each node passes them on to its children, over the rails. */
#pragma once

#include "launch/agent/overlay/handshake.h"

/* The node infos must last. A child that cannot be reached is the tree's to report. */
void relay_start(const void *nodeinfos, size_t size);

/* For node infos that came over a wire, which does not keep them. */
void relay_take(const void *nodeinfos, size_t size);

enum reply relay_check(const struct greeting *greeting);
void relay_adopt(const struct greeting *greeting, int fd);
