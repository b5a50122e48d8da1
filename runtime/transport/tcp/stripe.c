/* Estimates each link's bandwidth as a decaying average, chooses links, and writes fragments. */
#include "transport/tcp/stripe.h"

#include <errno.h>
#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>

enum {
    MIN_FRAGMENT_BYTES = 32 << 10,
    MAX_FRAGMENT_BYTES = 256 << 10,
    /* Up to here, copying behind the header is cheaper than a second iovec. */
    JOINED_BYTES = 2048 + 64,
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

/* False while the peer does not read, which says nothing about the rail. */
static bool rate_is_moving(const struct rail_rate *rate)
{
    return rate->looked_ns - rate->moved_ns < STALL_NS;
}

/* A link that gets no data is never measured again, so one bad moment would lose it for good. Its
 * slowness wears off in the time that it would need for the bytes that showed it. */
static void rate_recover(struct rail_rate *rate, double idle_ns)
{
    uint64_t evidence = MIN(rate->acknowledged + 1, MAX_EVIDENCE_BYTES);
    double ns = rate->ns - rate->bytes * idle_ns / (double)evidence;
    double nominal_ns = rate->bytes * rate->nominal_ns_per_byte;

    if (rate->ns > nominal_ns)
        rate->ns = MAX(ns, nominal_ns);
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
    if (stayed_busy ? ns < STALL_NS && rate_is_moving(rate)
                    : (double)drained * rate->ns > rate->bytes * ns) {
        double kept = MEMORY_NS / (MEMORY_NS + ns);

        /* The extra byte keeps a stalled link's rate above zero. */
        rate->bytes = rate->bytes * kept + (double)drained + 1;
        rate->ns = rate->ns * kept + ns;
    }
    if (rate->acknowledged == rate->written && ns < MAX_PASSED_OVER_NS)
        rate_recover(rate, ns);
    rate->acknowledged += drained;
    rate->backlog = backlog;
    rate->looked_ns = now_ns;
}

bool rail_rate_measure(struct rail_rate *rate, int fd, int64_t now_ns)
{
    int backlog = 0;

    if (rate->written > rate->acknowledged)
        ioctl(fd, SIOCOUTQ, &backlog);
    rail_rate_observe(rate, backlog, now_ns);
    return backlog >= MIN_BUSY_BYTES && rate_is_moving(rate);
}

/* A multiple of 64, so that no element is cut. */
size_t stripe_bytes(size_t total, int link_count)
{
    size_t share = roundup(howmany(total, link_count), 64);

    return MIN(MAX(share, MIN_FRAGMENT_BYTES), MAX_FRAGMENT_BYTES);
}

int stripe_soonest(const struct rail_rate *const *rates, int count, unsigned start, size_t bytes)
{
    int best = -1;

    for (int i = 0; i < count; i++) {
        int link = (int)((start % count + i) % count);

        if (rates[link] && (best < 0 || rail_rate_finish_ns(rates[link], bytes) <
                                            rail_rate_finish_ns(rates[best], bytes)))
            best = link;
    }
    return best;
}

int fragment_write(struct stream *stream, struct rail_rate *rate, struct iovec header,
                   struct iovec payload, size_t *written)
{
    size_t left = header.iov_len + payload.iov_len - *written;
    char joined[JOINED_BYTES];
    struct iovec parts[2];
    int count = 0;

    if (left <= payload.iov_len) {
        parts[count++] =
            (struct iovec){ (char *)payload.iov_base + (payload.iov_len - left), left };
    } else if (*written + left <= JOINED_BYTES) {
        memcpy(joined, header.iov_base, header.iov_len);
        if (payload.iov_len > 0)
            memcpy(joined + header.iov_len, payload.iov_base, payload.iov_len);
        parts[count++] = (struct iovec){ joined + *written, left };
    } else {
        parts[count++] =
            (struct iovec){ (char *)header.iov_base + *written, header.iov_len - *written };
        parts[count++] = payload;
    }
    ssize_t bytes = stream_write(stream, parts, count);
    size_t moved = MAX(bytes, 0);

    *written += moved;
    rate->written += moved;
    rate->unwritten = left - moved;
    return bytes < 0 && errno != EAGAIN ? errno : 0;
}
