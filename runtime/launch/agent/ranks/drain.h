/* Draining the links of a rank that has ended. Closing a socket with input unread would reset it
 * and lose what is still to be sent, so the agent keeps it open, and reads and discards. */
#pragma once

#include <stdbool.h>

#include "util/sealed.h"

/* Takes over the socket, and `owed`: allocated bytes that are still to be written to it. The
 * peer sees the end of the stream after those. */
void drain_add(int fd, struct bytes owed);

/* Whether all that was written has arrived, or never will. */
bool drain_is_done(void);
