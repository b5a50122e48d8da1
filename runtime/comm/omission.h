/* A pairwise alltoallv sends nothing for an empty block, so that a sparse exchange stays cheap. A
 * rank that expects data there would wait for ever, so the sender remembers what it left out. */
#pragma once

#include "comm/lane.h"

/* For an alltoallv that starts. */
void omissions_note(const struct gcoll_request *request);

/* Fails the communicator if that world rank waits for a block that one of the last calls left out.
 */
void omissions_check(int rank, const struct envelope *awaited);
