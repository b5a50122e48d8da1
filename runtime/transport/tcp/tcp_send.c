/* The send side of the TCP transport: queues messages, and hands their fragments to lanes. stripe.h
 * says how a large message is spread over the rails. */
#include <stdlib.h>
#include <string.h>

#include "transport/tcp/tcp_lane.h"
#include "util/clock.h"

enum {
    MIN_STRIPED_BYTES = 32 << 10
};

/* True once the lane's fragment is all written. */
static bool lane_flush(struct tcp_lane *lane)
{
    struct lane_output *output = &lane->output;
    int cause = fragment_write(
        &lane->stream, &lane->rate, (struct iovec){ &output->frame, sizeof(output->frame) },
        (struct iovec){ (char *)output->payload, output->frame.length }, &output->written);

    /* The link is closed once it has been read to its end. */
    if (cause)
        lane->writable = false;
    output->busy = lane->rate.unwritten > 0;
    tcp_lane_watch_output(lane, output->busy && lane->writable);
    if (output->busy)
        return false;
    if (output->owner)
        output->owner->writing--;
    else
        free((char *)output->payload);
    return true;
}

/* Returns whether any lane still has a backlog worth watching. */
static bool endpoint_measure(struct tcp_endpoint *endpoint, int64_t now_ns)
{
    bool busy = false;

    for (struct tcp_lane *lane = endpoint->lanes; lane < endpoint->lanes + endpoint->lane_count;
         lane++)
        if (lane->open)
            busy |= rail_rate_measure(&lane->rate, lane->stream.socket.fd, now_ns);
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

/* A displaced lane would only compete with the lane whose rail it has borrowed. */
static struct tcp_lane *lane_choose(struct tcp_endpoint *endpoint, size_t bytes)
{
    const struct rail_rate *rates[MAX_RAILS];

    for (int i = 0; i < endpoint->lane_count; i++)
        rates[i] = endpoint->lanes[i].writable && !endpoint->lanes[i].displaced
                       ? &endpoint->lanes[i].rate
                       : NULL;
    int best = stripe_soonest(rates, endpoint->lane_count, endpoint->stripes++, bytes);

    return best < 0 ? endpoint->primary : &endpoint->lanes[best];
}

static bool message_is_striped(struct tcp_endpoint *endpoint, const struct outgoing *outgoing)
{
    if (endpoint->lane_count == 1 || outgoing->ordered || !outgoing->data ||
        outgoing->frame.total < MIN_STRIPED_BYTES)
        return false;
    for (int i = 0; i < endpoint->lane_count; i++)
        tcp_lane_ask(&endpoint->lanes[i], LINK_TO_SEND);
    if (!endpoint->measuring)
        LIST_INSERT_HEAD(&endpoint->tcp->measured, endpoint, measured);
    endpoint->measuring = true;
    endpoint_measure(endpoint, clock_ns());
    return true;
}

/* Hands the message to lanes. True once they have taken all of it. */
static bool message_dispatch(struct tcp_endpoint *endpoint, struct outgoing *outgoing)
{
    struct frame *frame = &outgoing->frame;
    bool striped = message_is_striped(endpoint, outgoing);
    size_t limit =
        striped ? stripe_bytes(frame->total, endpoint->lane_count) : TCP_MAX_FRAGMENT_BYTES;

    do {
        size_t left = outgoing->data ? frame->total - frame->offset : 0;
        size_t length = left < limit ? left : limit;
        struct tcp_lane *lane = striped ? lane_choose(endpoint, length) : endpoint->primary;

        if (lane->output.busy || !lane->writable) {
            tcp_lane_ask(lane, LINK_TO_SEND);
            return false;
        }
        frame->length = (uint32_t)length;
        lane->output = (struct lane_output){
            .frame = *frame,
            .payload = length ? outgoing->data + frame->offset : NULL,
            .owner = outgoing,
        };
        frame->offset += length;
        outgoing->writing++;
        lane_flush(lane);
    } while (outgoing->data && frame->offset < frame->total);
    outgoing->taken = true;
    return true;
}

bool tcp_send(struct endpoint *base, struct outgoing *outgoing)
{
    struct tcp_endpoint *endpoint = (struct tcp_endpoint *)base;

    outgoing->writing = 0;
    outgoing->taken = false;
    if (TAILQ_EMPTY(&endpoint->queue) && message_dispatch(endpoint, outgoing))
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

void tcp_lane_writable(struct tcp_lane *lane)
{
    struct outgoing *owner = lane->output.owner;

    if (lane->output.busy && lane_flush(lane) && owner && owner->taken && owner->writing == 0)
        owner->sent(owner);
    endpoint_pump(lane->endpoint);
}

/* A fragment that has begun must be finished, or the lane would lose its framing. */
void tcp_cancel(struct endpoint *base, struct outgoing *outgoing)
{
    struct tcp_endpoint *endpoint = (struct tcp_endpoint *)base;

    if (!outgoing->taken)
        TAILQ_REMOVE(&endpoint->queue, outgoing, queued);
    for (int i = 0; i < endpoint->lane_count; i++) {
        struct tcp_lane *lane = &endpoint->lanes[i];
        struct lane_output *output = &lane->output;

        if (!output->busy || output->owner != outgoing)
            continue;
        char *copy = malloc(output->frame.length + 1);

        if (copy && output->frame.length > 0)
            memcpy(copy, output->payload, output->frame.length);
        output->payload = copy;
        output->owner = NULL;
        if (!copy)
            tcp_endpoint_break(endpoint, "out of memory; ask for more with --mem");
    }
}
