/* How the ranks of an alltoallv agree on its head: the part of every block that goes through the
 * leaders. Leaders do not know the counts, so a shorter block is padded to the head, and the tail
 * of a longer one goes straight to its receiver, over a link of its own.
 *
 * Each rank votes for a length, in spare bits of the counts that the first segment carries to
 * every rank. So all ranks see the same votes, at no cost in messages. */
#pragma once

#include <stdint.h>

#include "algo/schedule.h"

enum {
    VOTE_SHIFT = 55 /* a count is below 2^55 */
};

struct votes {
    int count;
    size_t most, sum;
};

/* For the least head that leaves the caller's tails within its share of the links. */
unsigned head_vote(const struct shape *shape);

void votes_add(struct votes *votes, unsigned vote);

/* The head's length in elements. */
size_t votes_result(const struct votes *votes);
