/* A probe is a request that ends once some rank's message with its tag is unexpected, and tells the
 * rank. It receives nothing, so matching needs no wildcard. Until then, its one batch is pending.
 */
#pragma once

#include "core/p2p/transfer.h"

/* True if such a message is here already. */
bool probe_start(struct gcoll_request *request, struct batch *batch);

/* For a message that has just become unexpected. */
void probes_notify(struct peer *peer, const struct envelope *envelope);

/* Takes any request that is being cancelled. */
void probe_withdraw(struct gcoll_request *request);
