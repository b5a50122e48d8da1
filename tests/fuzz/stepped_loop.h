/* The agent's loop, run by hand and on a clock of its own. */
#pragma once

#include "util/loop.h"

/* For the start of an input. Forgets the timers that are set. */
void loop_reset(void);

/* Returns once no descriptor is ready. */
void loop_drain(void);

/* Skips to the next timer, if there is one, and runs it. */
void loop_skip(void);

/* Both ends are non-blocking. Returns one. */
int socket_pair(int *other);
