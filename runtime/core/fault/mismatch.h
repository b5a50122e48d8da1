/* Detects ranks that make different calls, so that they get an error, not a hang or wrong data.
 *
 * Every message of a collective carries the signature of its call, and a digest of the signatures
 * of all earlier collectives on the communicator. A receive takes only a message that agrees in
 * both, so a result is made of the data of ranks that agree, and a rank that only sent in one
 * collective is found out in the next.
 *
 * Ranks that disagree may also wait for messages that nobody sends. So a waiting rank compares its
 * unexpected messages with its own calls, and from time to time sends a query to each rank that it
 * waits for. A call that does not wait pays for neither. */
#pragma once

#include "core/p2p/transfer.h"

/* Each of these three fails the request's communicator. `rank` is a world rank. */

/* The envelope belongs to another call, or to the same call with another length. */
void mismatch_in_call(const struct gcoll_request *request, int rank, const struct envelope *theirs);
/* The envelope belongs to the same call, but the earlier collectives differed. */
void mismatch_in_history(const struct gcoll_request *request, int rank);
/* For a block of an alltoallv. */
void mismatch_in_count(const struct gcoll_request *request, int rank, size_t sent, size_t expected);

/* Compares all unexpected messages of collectives with this rank's calls.
 * Returns how many peers and messages it has looked at. */
size_t mismatch_audit(const struct context *context);

/* Handles a query from a peer that waits for the message `awaited`. `up_to_date` says that the peer
 * has received all that this rank ever sent it. */
void mismatch_answer_query(const struct peer *peer, const struct envelope *awaited,
                           bool up_to_date);
