/* Tells gcoll-meet that this node will have no agent, so that the other nodes do not wait for it
 * until their deadline. */
#pragma once

#include "launch/task/task_start.h"

/* Takes at most a second, and does nothing in a step without a meeting. */
void withdrawal_send(const struct task_args *args, char *const *environment, const char *cause);
