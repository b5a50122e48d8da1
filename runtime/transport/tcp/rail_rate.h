/* Estimates a link's real bandwidth from how its backlog drains, so that a sender can stripe. What
 * the interface reports is only the first guess: a veth, a virtual NIC or a congested path
 * misstates it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct rail_rate {
    uint64_t written, acknowledged; /* bytes so far; `acknowledged` as of the last sample */
    uint64_t backlog;               /* at the last sample */
    int64_t looked_ns, moved_ns;
    double bytes, ns; /* a decaying sum of samples */
    double nominal_ns_per_byte;
};

void rail_rate_init(struct rail_rate *rate, uint32_t nominal_mbps);

/* Takes note that `backlog` of the written bytes are unacknowledged. */
void rail_rate_observe(struct rail_rate *rate, uint64_t backlog, int64_t now_ns);

/* False while the peer does not read, which says nothing about the rail. */
bool rail_rate_is_moving(const struct rail_rate *rate);

/* How long after the last sample `bytes` more would have arrived. */
static inline double rail_rate_finish_ns(const struct rail_rate *rate, uint64_t bytes)
{
    return (double)(rate->written - rate->acknowledged + bytes) * rate->ns / rate->bytes;
}
