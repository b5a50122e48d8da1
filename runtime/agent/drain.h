/* Links whose rank has gone. Closing a socket with input unread would reset it and lose what is
 * still to be sent, so the agent keeps it open, and reads and discards. */
#pragma once

#include <stdbool.h>

/* Takes over the socket. The peer sees its end after all that was written. */
void drain_add(int fd);

/* Whether all that was written has arrived, or never will. */
bool drain_is_done(void);
