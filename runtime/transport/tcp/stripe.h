/* Stripes messages over TCP links, for the TCP transport and for NCCL's network plugin. A message
 * is cut into fragments, and each goes to the link on which it would arrive first. So the rails
 * share a large message in proportion to what they deliver, and finish it together.
 *
 * A link's bandwidth is estimated from how its backlog drains. What the interface reports is only
 * the first guess: a veth, a virtual NIC or a congested path misstates it. */
#pragma once

#include "proto/stream.h"

#define MEASURE_INTERVAL_NS 250000

struct rail_rate {
    uint64_t written, acknowledged; /* bytes so far; `acknowledged` as of the last sample */
    uint64_t backlog;               /* at the last sample */
    uint64_t unwritten;             /* of the fragment that is being written */
    int64_t looked_ns, moved_ns;
    double bytes, ns; /* a decaying sum of samples */
    double nominal_ns_per_byte;
};

void rail_rate_init(struct rail_rate *rate, uint32_t nominal_mbps);

/* Takes note that `backlog` of the written bytes are unacknowledged. */
void rail_rate_observe(struct rail_rate *rate, uint64_t backlog, int64_t now_ns);

/* Samples the backlog of the link's socket. True while it is large and drains, so that more samples
 * are worth taking. */
bool rail_rate_measure(struct rail_rate *rate, int fd, int64_t now_ns);

/* How long after the last sample `bytes` more would have arrived. */
static inline double rail_rate_finish_ns(const struct rail_rate *rate, uint64_t bytes)
{
    return (double)(rate->written + rate->unwritten - rate->acknowledged + bytes) * rate->ns /
           rate->bytes;
}

/* The length of the fragments of a message of `total` bytes. */
size_t stripe_bytes(size_t total, int link_count);

/* The index of the link on which `bytes` more would arrive first, or -1. Links whose rate is NULL
 * are left out. The search begins at `start`, which the caller advances so that ties break evenly.
 */
int stripe_soonest(const struct rail_rate *const *rates, int count, unsigned start, size_t bytes);

/* Writes more of a fragment without blocking. `*written` counts header and payload together.
 * Returns 0, or the errno with which the stream's socket has failed. */
int fragment_write(struct stream *stream, struct rail_rate *rate, struct iovec header,
                   struct iovec payload, size_t *written);
