/* The second half of the direct exchange: gcoll-meet gives all the node infos to the first node
 * only, and each node passes them on to its children, over the rails. */
#pragma once

#include "launch/agent/overlay/handshake.h"

/* Sends the node infos to this node's children; the memory must stay valid. A child that cannot
 * be reached is reported by the tree, not here. */
void relay_start(const void *nodeinfos, size_t size);

/* Copies node infos out of a wire's temporary buffer, and hands them to the launch. */
void relay_take(const void *nodeinfos, size_t size);

enum reply relay_check(const struct greeting *greeting);
void relay_adopt(const struct greeting *greeting, int fd);
