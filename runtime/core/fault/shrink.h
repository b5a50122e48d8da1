/* The rank's side of gcoll_comm_shrink(). The agents agree (launch/agent/ranks/agreement.h), so the
 * rank only gives its agent the members and waits for the answer. */
#pragma once

#include "core/comm.h"

/* May release the lock meanwhile. */
int shrink_run(struct gcoll_comm *comm, struct gcoll_comm **survivors);

/* Takes MESSAGE_LEFT_OUT or MESSAGE_SHRUNK. */
void shrink_take_message(struct context *context, const struct message *message);
