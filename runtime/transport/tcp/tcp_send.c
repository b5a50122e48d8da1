/* The send side of the TCP transport: queues messages, and hands their fragments to links. stripe.h
 * says how a large message is spread over the rails. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "transport/tcp/tcp_link.h"
#include "util/clock.h"

enum {
    MIN_STRIPED_BYTES = 32 << 10
};

/* True once the link's fragment is all written. */
static bool link_flush(struct link *link)
{
    struct link_output *output = &link->output;
    int cause = fragment_write(
        link->fd, &link->rate, (struct iovec){ &output->frame, sizeof(output->frame) },
        (struct iovec){ (char *)output->payload, output->frame.length }, &output->written);

    if (cause) {
        /* What the peer sent before is still to be read; reading finds the end, and the cause. */
        link->unwritable = true;
        link->write_error = cause;
    }
    output->busy = link->rate.unwritten > 0;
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

    for (struct link *link = endpoint->links; link < endpoint->links + endpoint->link_count; link++)
        if (link->state == LINK_OPEN)
            busy |= rail_rate_measure(&link->rate, link->fd, now_ns);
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

static struct link *link_choose(struct tcp_endpoint *endpoint, size_t bytes)
{
    const struct rail_rate *rates[MAX_RAILS];

    for (int i = 0; i < endpoint->link_count; i++)
        rates[i] = endpoint->links[i].state == LINK_OPEN ? &endpoint->links[i].rate : NULL;
    int best = stripe_soonest(rates, endpoint->link_count, endpoint->stripes++, bytes);

    return best < 0 ? endpoint->primary : &endpoint->links[best];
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

/* Hands the message to links. True once they have taken all of it. */
static bool message_dispatch(struct tcp_endpoint *endpoint, struct outgoing *outgoing)
{
    struct frame *frame = &outgoing->frame;
    bool striped = message_is_striped(endpoint, outgoing);
    size_t limit =
        striped ? stripe_bytes(frame->total, endpoint->link_count) : TCP_MAX_FRAGMENT_BYTES;

    do {
        size_t left = outgoing->data ? frame->total - frame->offset : 0;
        size_t length = left < limit ? left : limit;
        struct link *link = striped ? link_choose(endpoint, length) : endpoint->primary;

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
