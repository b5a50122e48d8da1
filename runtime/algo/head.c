/* Votes on the head of an alltoallv. Padding stays within a constant factor of the call's data, so
 * a sparse call, or one in which a few ranks have all the data, keeps a short head. */
#include "algo/head.h"

/* A vote is a length rounded up to four significant bits. */
enum {
    STEPS = 8, /* from one power of two to the next */
    VOTES = 38 * STEPS,
    MAX_PADDING = 4
};

static size_t vote_length(unsigned vote)
{
    return vote < STEPS ? vote : (size_t)(STEPS + vote % STEPS) << (vote / STEPS - 1);
}

static unsigned vote_for(size_t length)
{
    if (length <= STEPS)
        return (unsigned)length;
    int shift = 60 - __builtin_clzll(length);
    size_t vote = (size_t)shift * STEPS + ((length - 1) >> shift) + 1;

    return vote < VOTES ? (unsigned)vote : VOTES - 1;
}

unsigned head_vote(const struct shape *shape)
{
    const struct layout *layout = shape->layout;
    int spare = (layout->pair_budget - layout->nodes) / layout->max_local / 2;
    int peers[VOTES] = { 0 }, remote = 0;
    unsigned vote = VOTES - 1;
    size_t sum = 0;

    for (int at = 0; at < layout->size; at++) {
        if (at >= layout->node_start[layout->node] && at < layout->node_start[layout->node + 1])
            continue;
        int rank = layout_rank_at(layout, at);
        size_t in = shape->in.counts[rank], out = shape->out.counts[rank];
        unsigned needed = vote_for(in > out ? in : out);

        peers[needed]++;
        sum += vote_length(needed);
        remote++;
    }
    while (vote > 0 && (peers[vote] == 0 || (spare -= peers[vote]) >= 0))
        vote--;
    unsigned limit = vote_for(remote ? MAX_PADDING * sum / remote : 0);

    /* A head that ends no block would save no link. */
    while (vote > 0 && (vote > limit || peers[vote] == 0))
        vote--;
    return vote;
}

void votes_add(struct votes *votes, unsigned vote)
{
    size_t length = vote_length(vote < VOTES ? vote : 0);

    votes->count++;
    votes->sum += length;
    votes->most = length > votes->most ? length : votes->most;
}

size_t votes_result(const struct votes *votes)
{
    size_t limit = 2 * votes->sum / votes->count;

    return votes->most < limit ? votes->most : limit;
}
