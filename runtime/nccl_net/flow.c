/* Moves a flow's data: stripes sends over its links, and reads fragments into posted receives. */
#include "nccl_net/flow.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "util/clock.h"

enum {
    HEADER_BYTES = sizeof(struct net_fragment)
};

struct net_flow *net_flow_create(bool sends)
{
    struct net_flow *flow = calloc(1, sizeof(*flow) + net_rails.count * sizeof(flow->links[0]));

    void *pool = flow ? mmap(NULL, STREAM_POOL_FIRST_BYTES, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                      : MAP_FAILED;

    if (pool == MAP_FAILED) {
        free(flow);
        return NULL;
    }
    flow->sends = sends;
    flow->pool = stream_pool_of(pool, STREAM_POOL_MAX_BYTES);
    return flow;
}

void net_flow_add(struct net_flow *flow, const struct net_rail *rail, int fd)
{
    struct net_link *link = &flow->links[flow->link_count++];

    *link = (struct net_link){ .rail = rail, .fd = fd };
    stream_adopt(&link->stream, &flow->pool, (struct stream_socket){ fd, 1 });
    rail_rate_init(&link->rate, rail->mbps);
}

bool net_flow_has(const struct net_flow *flow, const struct net_rail *rail)
{
    for (int i = 0; i < flow->link_count; i++)
        if (flow->links[i].rail == rail)
            return true;
    return false;
}

void net_flow_destroy(struct net_flow *flow)
{
    for (int i = 0; flow && i < flow->link_count; i++)
        if (flow->links[i].fd >= 0)
            close(flow->links[i].fd);
    if (flow)
        munmap(flow->pool.base, flow->pool.mapped);
    free(flow);
}

static struct net_request *request_of(struct net_flow *flow, uint32_t message)
{
    return &flow->requests[message % NET_MAX_REQUESTS];
}

static void link_fail(struct net_flow *flow, const struct net_link *link, const char *cause)
{
    flow->failure = net_fail(NCCL_REMOTE_ERROR,
                             "a link on %s failed (%s); check the other ranks and the network",
                             link->rail->interface, cause);
}

static void fragment_end(struct net_flow *flow, struct net_link *link)
{
    struct net_request *request = request_of(flow, link->fragment.message);

    request->moved += link->fragment.length;
    request->fragments--;
    link->busy = false;
    link->moved = 0;
}

static void link_write(struct net_flow *flow, struct net_link *link)
{
    struct net_fragment *fragment = &link->fragment;
    char *data = request_of(flow, fragment->message)->data;
    struct iovec payload = { data ? data + fragment->offset : NULL, fragment->length };
    int cause = fragment_write(&link->stream, &link->rate, (struct iovec){ fragment, HEADER_BYTES },
                               payload, &link->moved);

    if (cause)
        link_fail(flow, link, strerror(cause));
    else if (link->rate.unwritten == 0)
        fragment_end(flow, link);
}

static void links_measure(struct net_flow *flow)
{
    int64_t now_ns = clock_ns();

    if (flow->link_count == 1 || now_ns - flow->measured_ns < MEASURE_INTERVAL_NS)
        return;
    flow->measured_ns = now_ns;
    for (struct net_link *link = flow->links; link < flow->links + flow->link_count; link++)
        rail_rate_measure(&link->rate, link->fd, now_ns);
}

static void sends_advance(struct net_flow *flow)
{
    const struct rail_rate *rates[MAX_RAILS];

    for (int i = 0; i < flow->link_count && !flow->failure; i++) {
        rates[i] = &flow->links[i].rate;
        if (flow->links[i].busy)
            link_write(flow, &flow->links[i]);
    }
    links_measure(flow);
    while (flow->dispatched != flow->posted && !flow->failure) {
        struct net_request *request = request_of(flow, flow->dispatched);
        uint32_t share = (uint32_t)stripe_bytes(request->total, flow->link_count);
        uint32_t length = MIN(share, request->total - request->assigned);
        struct net_link *link =
            &flow->links[stripe_soonest(rates, flow->link_count, ++flow->stripes, length)];

        if (link->busy)
            return;
        link->fragment =
            (struct net_fragment){ flow->dispatched, request->total, request->assigned, length };
        link->busy = request->begun = true;
        request->fragments++;
        request->assigned += length;
        flow->dispatched += request->assigned == request->total;
        link_write(flow, link);
    }
}

static bool request_is_done(const struct net_request *request)
{
    return request->begun && request->fragments == 0 && request->moved == request->total;
}

/* True if all `wanted` bytes came. */
static bool link_take(struct net_flow *flow, struct net_link *link, char *place, size_t wanted)
{
    ssize_t bytes = stream_read(&link->stream, place, wanted);

    if (bytes > 0) {
        link->moved += bytes;
    } else if (bytes == 0 && link->moved == 0) {
        close(link->fd);
        link->fd = -1;
    } else if (bytes == 0 || (errno != EAGAIN && errno != EINTR)) {
        link_fail(flow, link, bytes ? strerror(errno) : "it was closed within a message");
    }
    return bytes == (ssize_t)wanted;
}

/* Whether the link's next fragment is unexpected: its receive is not posted yet. A link's messages
 * ascend, so leaving the fragment unread holds up no earlier message. */
static bool link_is_unexpected(const struct net_flow *flow, const struct net_link *link)
{
    return !link->busy && link->moved == HEADER_BYTES &&
           (int32_t)(link->fragment.message - flow->posted) >= 0;
}

static bool fragment_admit(struct net_flow *flow, struct net_link *link)
{
    const struct net_fragment *fragment = &link->fragment;
    struct net_request *request = request_of(flow, fragment->message);

    if (flow->posted - fragment->message > NET_MAX_REQUESTS || !request->flow ||
        request_is_done(request) || (request->begun && fragment->total != request->total) ||
        fragment->offset > fragment->total ||
        fragment->length > fragment->total - fragment->offset ||
        fragment->length > fragment->total - request->assigned) {
        link_fail(flow, link, "it carried a fragment of no message");
    } else if (fragment->total > request->room) {
        flow->failure = net_fail(NCCL_INVALID_USAGE,
                                 "a message of %u bytes came for a receive of %u; make all ranks "
                                 "call the same, with the same NCCL_* settings",
                                 fragment->total, request->room);
    } else {
        link->busy = request->begun = true;
        request->total = fragment->total;
        request->assigned += fragment->length;
        request->fragments++;
    }
    return link->busy;
}

static void link_read(struct net_flow *flow, struct net_link *link)
{
    const struct net_fragment *fragment = &link->fragment;

    for (;;) {
        if (link->moved < HEADER_BYTES &&
            !link_take(flow, link, (char *)fragment + link->moved, HEADER_BYTES - link->moved))
            return;
        if (!link->busy && (link_is_unexpected(flow, link) || !fragment_admit(flow, link)))
            return;
        size_t got = link->moved - HEADER_BYTES;

        if (got < fragment->length &&
            !link_take(flow, link,
                       request_of(flow, fragment->message)->data + fragment->offset + got,
                       fragment->length - got))
            return;
        fragment_end(flow, link);
    }
}

static void receives_advance(struct net_flow *flow, const struct net_request *awaited)
{
    struct pollfd watched[MAX_RAILS];
    bool more_can_come = false;

    for (int i = 0; i < flow->link_count; i++)
        watched[i] = (struct pollfd){ .fd = flow->links[i].fd, .events = POLLIN };
    poll(watched, flow->link_count, 0);
    for (int i = 0; i < flow->link_count && !flow->failure; i++) {
        struct net_link *link = &flow->links[i];

        if (watched[i].revents || (link->moved == HEADER_BYTES && !link->busy))
            link_read(flow, link);
        more_can_come |= link->fd >= 0 && !link_is_unexpected(flow, link);
    }
    if (!more_can_come && !flow->failure && !request_is_done(awaited))
        link_fail(flow, flow->links, "the peer has closed it");
}

enum nccl_result net_flow_post(struct net_flow *flow, void *data, int size, void **request)
{
    struct net_request *next = request_of(flow, flow->posted);

    *request = NULL;
    if (size < 0)
        return net_fail(NCCL_INTERNAL_ERROR, "a message cannot have %d bytes", size);
    if (next->flow || flow->failure)
        return flow->failure;
    *next = (struct net_request){ flow, data, size, .total = flow->sends ? size : 0 };
    flow->posted++;
    *request = next;
    if (flow->sends)
        sends_advance(flow);
    return flow->failure;
}

enum nccl_result net_flow_test(void *request, int *done, int *size)
{
    struct net_request *tested = request;
    struct net_flow *flow = tested->flow;

    if (!request_is_done(tested) && flow->sends)
        sends_advance(flow);
    else if (!request_is_done(tested))
        receives_advance(flow, tested);
    *done = request_is_done(tested);
    if (!*done)
        return flow->failure;
    if (size)
        *size = (int)tested->total;
    tested->flow = NULL;
    return NCCL_SUCCESS;
}
