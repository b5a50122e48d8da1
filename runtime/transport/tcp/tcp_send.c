/* The send side of the TCP transport. Each fragment of a striped message goes to the link on which
 * it would arrive first, so the rails share a large message in proportion to what they deliver, and
 * finish it together. */
#include <errno.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "transport/tcp/tcp_link.h"
#include "util/clock.h"

enum {
    MIN_STRIPED_BYTES = 32 << 10,
    MIN_FRAGMENT_BYTES = 32 << 10,
    MAX_STRIPE_BYTES = 256 << 10,
    /* Up to here, copying behind the header is cheaper than a second iovec. */
    JOINED_BYTES = 2048,
    MEASURE_INTERVAL_NS = 250000,
    MEASURED_BACKLOG_BYTES = 24 << 10,
};

static ssize_t output_write(int fd, const struct link_output *output)
{
    const int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
    const size_t header = sizeof(output->frame), length = output->frame.length;

    if (output->written >= header)
        return send(fd, output->payload + (output->written - header),
                    header + length - output->written, flags);
    if (length <= JOINED_BYTES) {
        char joined[sizeof(output->frame) + JOINED_BYTES];

        memcpy(joined, &output->frame, header);
        if (length > 0)
            memcpy(joined + header, output->payload, length);
        return send(fd, joined + output->written, header + length - output->written, flags);
    }
    struct iovec parts[] = {
        { (char *)&output->frame + output->written, header - output->written },
        { (char *)output->payload, length },
    };

    return sendmsg(fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, flags);
}

/* True once the link's fragment is all written. */
static bool link_flush(struct link *link)
{
    struct link_output *output = &link->output;
    ssize_t bytes = output_write(link->fd, output);

    if (bytes > 0) {
        output->written += bytes;
        link->rate.written += bytes;
    } else if (errno != EAGAIN && errno != EINTR) {
        /* What the peer sent before is still to be read; reading finds the end, and the cause. */
        link->unwritable = true;
        link->write_error = errno;
    }
    output->busy = output->written < sizeof(output->frame) + output->frame.length;
    link_watch_output(link, output->busy && !link->unwritable);
    if (output->busy)
        return false;
    if (output->owner)
        output->owner->writing--;
    else
        free((char *)output->payload);
    return true;
}

/* Returns whether any link still has a backlog worth watching. */
static bool endpoint_measure(struct tcp_endpoint *endpoint, int64_t now_ns)
{
    bool busy = false;

    for (int i = 0; i < endpoint->link_count; i++) {
        struct link *link = &endpoint->links[i];
        int backlog = 0;

        if (link->state != LINK_OPEN)
            continue;
        if (link->rate.written > link->rate.acknowledged)
            ioctl(link->fd, SIOCOUTQ, &backlog);
        rail_rate_observe(&link->rate, backlog, now_ns);
        busy |= backlog >= MEASURED_BACKLOG_BYTES && rail_rate_is_moving(&link->rate);
    }
    return busy;
}

bool tcp_measure(struct tcp *tcp)
{
    if (LIST_EMPTY(&tcp->measured))
        return false;
    int64_t now_ns = clock_ns();

    if (now_ns - tcp->measured_ns < MEASURE_INTERVAL_NS)
        return true;
    tcp->measured_ns = now_ns;
    for (struct tcp_endpoint *each = LIST_FIRST(&tcp->measured), *next; each; each = next) {
        next = LIST_NEXT(each, measured);
        each->measuring = endpoint_measure(each, now_ns);
        if (!each->measuring)
            LIST_REMOVE(each, measured);
    }
    return !LIST_EMPTY(&tcp->measured);
}

static struct link *link_soonest(struct tcp_endpoint *endpoint, size_t bytes)
{
    struct link *best = endpoint->primary;
    double best_ns = -1;

    /* Starting elsewhere each time breaks ties evenly. */
    for (int i = 0, first = endpoint->stripes++ % endpoint->link_count; i < endpoint->link_count;
         i++) {
        struct link *link = &endpoint->links[(first + i) % endpoint->link_count];
        const struct link_output *output = &link->output;
        size_t unwritten =
            output->busy ? sizeof(output->frame) + output->frame.length - output->written : 0;
        double finish_ns = rail_rate_finish_ns(&link->rate, unwritten + bytes);

        if (link->state == LINK_OPEN && (best_ns < 0 || finish_ns < best_ns)) {
            best = link;
            best_ns = finish_ns;
        }
    }
    return best;
}

static bool message_is_striped(struct tcp_endpoint *endpoint, const struct outgoing *outgoing)
{
    if (endpoint->link_count == 1 || outgoing->ordered || !outgoing->data ||
        outgoing->frame.total < MIN_STRIPED_BYTES)
        return false;
    endpoint_ask_all(endpoint);
    if (!endpoint->measuring)
        LIST_INSERT_HEAD(&endpoint->tcp->measured, endpoint, measured);
    endpoint->measuring = true;
    endpoint_measure(endpoint, clock_ns());
    return true;
}

static size_t stripe_bytes(const struct tcp_endpoint *endpoint, size_t total)
{
    size_t bytes = (total / endpoint->link_count + 63) & ~(size_t)63;

    return bytes < MIN_FRAGMENT_BYTES ? MIN_FRAGMENT_BYTES
           : bytes > MAX_STRIPE_BYTES ? MAX_STRIPE_BYTES
                                      : bytes;
}

/* Hands the message to links. True once they have taken all of it. */
static bool message_dispatch(struct tcp_endpoint *endpoint, struct outgoing *outgoing)
{
    struct frame *frame = &outgoing->frame;
    bool striped = message_is_striped(endpoint, outgoing);
    size_t limit = striped ? stripe_bytes(endpoint, frame->total) : TCP_MAX_FRAGMENT_BYTES;

    do {
        size_t left = outgoing->data ? frame->total - frame->offset : 0;
        size_t length = left < limit ? left : limit;
        struct link *link = striped ? link_soonest(endpoint, length) : endpoint->primary;

        if (link->output.busy || link->unwritable)
            return false;
        frame->length = (uint32_t)length;
        link->output = (struct link_output){
            .frame = *frame,
            .payload = length ? outgoing->data + frame->offset : NULL,
            .owner = outgoing,
        };
        frame->offset += length;
        outgoing->writing++;
        link_flush(link);
    } while (outgoing->data && frame->offset < frame->total);
    outgoing->taken = true;
    return true;
}

bool tcp_send(struct endpoint *base, struct outgoing *outgoing)
{
    struct tcp_endpoint *endpoint = (struct tcp_endpoint *)base;

    outgoing->writing = 0;
    outgoing->taken = false;
    if (!endpoint->primary)
        endpoint_ask_first(endpoint);
    else if (TAILQ_EMPTY(&endpoint->queue) && message_dispatch(endpoint, outgoing))
        return outgoing->writing == 0;
    TAILQ_INSERT_TAIL(&endpoint->queue, outgoing, queued);
    return false;
}

void endpoint_pump(struct tcp_endpoint *endpoint)
{
    struct outgoing *outgoing;

    while ((outgoing = TAILQ_FIRST(&endpoint->queue)) && message_dispatch(endpoint, outgoing)) {
        TAILQ_REMOVE(&endpoint->queue, outgoing, queued);
        if (outgoing->writing == 0)
            outgoing->sent(outgoing);
    }
}

void link_writable(struct link *link)
{
    struct outgoing *owner = link->output.owner;

    if (!link->output.busy || !link_flush(link))
        return;
    if (owner && owner->taken && owner->writing == 0)
        owner->sent(owner);
    endpoint_pump(link->endpoint);
}

/* A fragment that has begun must be finished, or the link would lose its framing. */
void tcp_cancel(struct endpoint *base, struct outgoing *outgoing)
{
    struct tcp_endpoint *endpoint = (struct tcp_endpoint *)base;

    if (!outgoing->taken)
        TAILQ_REMOVE(&endpoint->queue, outgoing, queued);
    for (int i = 0; i < endpoint->link_count; i++) {
        struct link *link = &endpoint->links[i];
        struct link_output *output = &link->output;

        if (!output->busy || output->owner != outgoing)
            continue;
        char *copy = link->unwritable ? NULL : malloc(output->frame.length + 1);

        if (copy && output->frame.length > 0)
            memcpy(copy, output->payload, output->frame.length);
        output->payload = copy;
        output->owner = NULL;
        if (!copy && !link->unwritable) {
            shutdown(link->fd, SHUT_RDWR);
            link->unwritable = true;
            output->busy = false;
        }
    }
}
