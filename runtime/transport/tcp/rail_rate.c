/* The bandwidth estimate of a link: a decaying average of how fast its backlog drains. */
#include "transport/tcp/rail_rate.h"

enum {
    /* A smaller backlog may only be waiting for a delayed acknowledgement. */
    MIN_BUSY_BYTES = 24 << 10,
    GUESS_WEIGHT_NS = 200000,
    MEMORY_NS = 50000000,
    STALL_NS = 50000000,
    UNKNOWN_MBPS = 10000,
    /* Longer pauses between samples mean that no rail had work. */
    MAX_PASSED_OVER_NS = 5000000,
    MAX_EVIDENCE_BYTES = 8 << 20,
};

void rail_rate_init(struct rail_rate *rate, uint32_t nominal_mbps)
{
    double bytes_per_ns = (nominal_mbps ? nominal_mbps : UNKNOWN_MBPS) / 8000.0;

    *rate = (struct rail_rate){ .bytes = bytes_per_ns * GUESS_WEIGHT_NS,
                                .ns = GUESS_WEIGHT_NS,
                                .nominal_ns_per_byte = 1 / bytes_per_ns };
}

bool rail_rate_is_moving(const struct rail_rate *rate)
{
    return rate->looked_ns - rate->moved_ns < STALL_NS;
}

/* A link that gets no data is never measured again, so one bad moment would lose it for good. Its
 * slowness wears off in the time that it would need for the bytes that showed it. */
static void rate_forgive(struct rail_rate *rate, double idle_ns)
{
    uint64_t evidence =
        rate->acknowledged < MAX_EVIDENCE_BYTES ? rate->acknowledged + 1 : MAX_EVIDENCE_BYTES;
    double ns = rate->ns - rate->bytes * idle_ns / (double)evidence;
    double nominal_ns = rate->bytes * rate->nominal_ns_per_byte;

    if (rate->ns > nominal_ns)
        rate->ns = ns > nominal_ns ? ns : nominal_ns;
}

void rail_rate_observe(struct rail_rate *rate, uint64_t backlog, int64_t now_ns)
{
    uint64_t acknowledged = backlog < rate->written ? rate->written - backlog : 0;
    uint64_t drained = acknowledged > rate->acknowledged ? acknowledged - rate->acknowledged : 0;
    double ns = (double)(now_ns - rate->looked_ns);
    bool stayed_busy = rate->backlog >= drained + MIN_BUSY_BYTES;

    if (!stayed_busy || drained > 0)
        rate->moved_ns = now_ns;
    /* A link that ran dry in between shows only that it is at least this fast. */
    if (stayed_busy ? ns < STALL_NS && rail_rate_is_moving(rate)
                    : (double)drained * rate->ns > rate->bytes * ns) {
        double kept = MEMORY_NS / (MEMORY_NS + ns);

        /* The extra byte keeps a stalled link's rate above zero. */
        rate->bytes = rate->bytes * kept + (double)drained + 1;
        rate->ns = rate->ns * kept + ns;
    }
    if (rate->acknowledged == rate->written && ns < MAX_PASSED_OVER_NS)
        rate_forgive(rate, ns);
    rate->acknowledged += drained;
    rate->backlog = backlog;
    rate->looked_ns = now_ns;
}
