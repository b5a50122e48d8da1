/* Keeps the descriptors of links within the node's budget, by closing those that are idle. */
#include <sys/param.h>

#include "launch/agent/ranks/link_parts.h"
#include "proto/frame.h"

enum {
    MAX_LOOKS = 64,
    /* After this long, a link may be closed although it has not yet done its work. */
    TENURE_MS = 1000,
};

/* A socket that its rank has not taken cannot be closed, so ranks that compute could use up the
 * budget. Each may hold its share of a quarter, and as much again in order to retransmit. What
 * waits for a later program does not count against the present one. */
int handover_quota(const struct links *links)
{
    return MAX(links->budget / 4 / links->tasks->rank_count, 1);
}

bool rank_may_get_link(struct link *link)
{
    int left = handover_quota(link->links) * (stream_has_backlog(&link->monitor) ? 2 : 1);
    const struct handover *handover;

    TAILQ_FOREACH (handover, &link->rank->handovers, others)
        left -= handover->link->key.epoch <= link->key.epoch;
    return left > 0 || link->retired;
}

/* A link must have carried a frame before it is closed, or two nodes that are short of descriptors
 * might do nothing but dial. */
static bool link_is_dispensable(struct link *link, int64_t now_ms)
{
    uint64_t before = link->traffic;

    link->traffic = stream_socket_traffic(link->watch.fd);
    if (link->untaken || link->traffic != before)
        return false;
    return now_ms - link->changed_ms >= TENURE_MS ||
           (link->traffic - link->traffic_at_open >= sizeof(struct frame) &&
            stream_check(&link->monitor, now_ms) == STREAM_IDLE);
}

/* True if one more descriptor may be used. The open links take turns, and one that has had traffic
 * since its last turn is spared. */
bool descriptor_make_room(struct links *links)
{
    for (int looks = 0; links->descriptors >= links->budget; looks++) {
        struct link *link = TAILQ_FIRST(&links->open);

        if (!link || looks == MAX_LOOKS)
            return false;
        TAILQ_REMOVE(&links->open, link, queued);
        TAILQ_INSERT_TAIL(&links->open, link, queued);
        if (link_is_dispensable(link, links_now(links)))
            link_close(link, "closed, because its descriptor is needed");
    }
    return true;
}
