/* Moves a flow's data: stripes sends over its links, and reads fragments into posted receives. */
#include "nccl_net/flow.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "util/clock.h"

enum {
    HEADER_BYTES = sizeof(struct net_fragment),
    /* What a sender needs after an outage to find a rail and dial. */
    REDIAL_MS = 3000,
    /* Time in which this process was stopped does not count against its peer. */
    MAX_TEST_PAUSE_MS = 500,
    /* A send waits this long for its acknowledgement, to save the copy into the backlog. */
    LOAN_NS = 10000000,
    /* With more than this left to deliver, the home rail is the bottleneck. */
    HOME_BACKLOG_NS = 250000,
};

struct net_flow *net_flow_create(bool sends, int link_count, void *owner)
{
    struct net_flow *flow = calloc(1, sizeof(*flow) + link_count * sizeof(flow->links[0]));
    void *pool = flow ? mmap(NULL, STREAM_POOL_FIRST_BYTES, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                      : MAP_FAILED;

    if (pool == MAP_FAILED) {
        free(flow);
        return NULL;
    }
    /* The pools of many flows adjoin, and a huge page would make each cost its whole size. */
    madvise(pool, STREAM_POOL_FIRST_BYTES, MADV_NOHUGEPAGE);
    flow->sends = sends;
    flow->owner = owner;
    flow->home = -1;
    pthread_mutex_init(&flow->lock, NULL);
    flow->pool = stream_pool_of(pool, STREAM_POOL_MAX_BYTES);
    flow->link_count = link_count;
    /* A fresh pool has room for these. */
    for (int i = 0; i < link_count; i++)
        stream_adopt(&flow->links[i].stream, &flow->pool, (struct stream_socket){ .fd = -1 });
    return flow;
}

static int link_fd(const struct net_link *link)
{
    return link->stream.socket.fd;
}

/* Closes a receiving link's socket, and goes on to the next if there is one. A forked worker may
 * have a copy, so only the shutdown is sure to tell the peer. */
static void link_advance(struct net_link *link)
{
    struct net_successor *next = link->successors;

    shutdown(link_fd(link), SHUT_WR);
    close(link_fd(link));
    link->stream.socket.fd = -1;
    if (next) {
        stream_adopt(&link->stream, link->stream.pool, next->socket);
        link->successors = next->next;
        free(next);
    }
}

void net_flow_destroy(struct net_flow *flow)
{
    if (!flow)
        return;
    for (int i = 0; i < flow->link_count; i++)
        while (link_fd(&flow->links[i]) >= 0)
            link_advance(&flow->links[i]);
    munmap(flow->pool.base, flow->pool.mapped);
    pthread_mutex_destroy(&flow->lock);
    free(flow);
}

/* A socket without data is dropped at once, or those of an idle flow would pile up. */
static bool link_take_socket(struct net_link *link, struct stream_socket socket, struct iovec reply)
{
    struct net_successor **end = &link->successors, *next = malloc(sizeof(*next));
    struct stream_socket *last = &link->stream.socket;
    int unread;

    for (; *end; end = &(*end)->next)
        last = &(*end)->socket;
    if (!next || socket.serial <= last->serial ||
        send(socket.fd, reply.iov_base, reply.iov_len, MSG_NOSIGNAL) != (ssize_t)reply.iov_len) {
        free(next);
        return false;
    }
    if (last->fd >= 0)
        stream_socket_retire(last->fd);
    if (last->fd >= 0 && (ioctl(last->fd, FIONREAD, &unread) < 0 || unread > 0)) {
        *next = (struct net_successor){ socket, NULL };
        *end = next;
        return true;
    }
    free(next);
    if (last->fd >= 0)
        close(last->fd);
    if (link->successors)
        *last = socket;
    else
        stream_adopt(&link->stream, link->stream.pool, socket);
    return true;
}

static void peer_note(struct net_flow *flow, int fd)
{
    union socket_address peer = { 0 };

    if (getpeername(fd, &peer.any, &(socklen_t){ sizeof(peer) }) < 0)
        return;
    const struct in6_addr *ipv6 = &peer.ipv6.sin6_addr;

    if (peer.any.sa_family == AF_INET)
        inet_ntop(AF_INET, &peer.ipv4.sin_addr, flow->peer, sizeof(flow->peer));
    else if (peer.any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(ipv6))
        inet_ntop(AF_INET, &ipv6->s6_addr32[3], flow->peer, sizeof(flow->peer));
    else if (peer.any.sa_family == AF_INET6)
        inet_ntop(AF_INET6, ipv6, flow->peer, sizeof(flow->peer));
}

bool net_flow_take_socket(struct net_flow *flow, int index, struct stream_socket socket,
                          struct iovec reply)
{
    pthread_mutex_lock(&flow->lock);
    bool taken = link_take_socket(&flow->links[index], socket, reply);

    if (taken && !flow->peer[0])
        peer_note(flow, socket.fd);
    pthread_mutex_unlock(&flow->lock);
    return taken;
}

void net_link_set_socket(struct net_link *link, struct stream_socket socket, uint32_t mbps,
                         bool displaced)
{
    stream_adopt(&link->stream, link->stream.pool, socket);
    rail_rate_init(&link->rate, mbps);
    link->cause = 0;
    link->displaced = displaced;
    link->loans_are_due = link->loans_ended != link->loans_made;
}

bool net_flow_has_loans(const struct net_flow *flow)
{
    for (int i = 0; i < flow->link_count; i++)
        if (flow->links[i].loans_ended != flow->links[i].loans_made)
            return true;
    return false;
}

bool net_flow_was_used(struct net_flow *flow)
{
    bool was_used = flow->was_posted_to || flow->dispatched != flow->posted;

    for (int i = 0; i < flow->link_count; i++)
        was_used |= flow->links[i].busy;
    flow->was_posted_to = false;
    return was_used;
}

enum nccl_result net_flow_report_loss(struct net_flow *flow)
{
    const char *on = flow->peer[0] ? " on " : "";

    if (flow->failure || !flow->loss)
        return flow->failure;
    errno = flow->loss_cause;
    if (flow->loss == NET_LOSS_DESCRIPTORS)
        flow->failure = net_fail_in_system("connect", "the rails");
    else if (flow->loss == NET_LOSS_CLOSED)
        flow->failure = net_fail(NCCL_REMOTE_ERROR,
                                 "a peer%s%s has closed its connection or has died; check the "
                                 "other ranks",
                                 on, flow->peer);
    else
        flow->failure =
            net_fail(NCCL_REMOTE_ERROR,
                     "no path to a peer%s%s has worked for %g s (%s); check the node "
                     "and the network, or raise GCOLL_PEER_TIMEOUT",
                     on, flow->peer, net_peer_timeout_ms() / 1000.0, strerror(flow->loss_cause));
    return flow->failure;
}

static struct net_request *request_of(struct net_flow *flow, uint32_t message)
{
    return &flow->requests[message % NET_MAX_REQUESTS];
}

static void flow_fail(struct net_flow *flow, const char *cause)
{
    flow->failure =
        net_fail(NCCL_REMOTE_ERROR,
                 "a connection failed (%s); check the other ranks and the network", cause);
}

static void fragment_end(struct net_flow *flow, struct net_link *link)
{
    struct net_request *request = request_of(flow, link->fragment.message);

    request->moved += link->fragment.length;
    request->fragments--;
    link->busy = false;
    link->moved = 0;
}

static bool link_is_writable(const struct net_link *link)
{
    return link_fd(link) >= 0 && !link->cause;
}

/* Ends the loans that are due, and if it can, those up to the `awaited` send, which may be NULL. */
static void loans_end(struct net_link *link, const struct net_request *awaited)
{
    for (; link->loans_ended != link->loans_made; link->loans_ended++) {
        struct net_loan *oldest = &link->loans[link->loans_ended % NET_MAX_LOANS];

        if (!link->loans_are_due &&
            (!awaited || (int32_t)(oldest->request->message - awaited->message) > 0))
            return;
        if (!stream_loan_end(&link->stream, &oldest->loan,
                             link->loans_are_due || clock_ns() - oldest->made_ns > LOAN_NS))
            return;
        oldest->request->fragments--;
    }
    link->loans_are_due = false;
}

static void loan_add(struct net_link *link, struct net_request *request, struct stream_loan loan)
{
    struct net_loan *last = &link->loans[(link->loans_made - 1) % NET_MAX_LOANS];

    if (link->loans_ended != link->loans_made && last->request == request &&
        last->loan.position + last->loan.bytes == loan.position) {
        last->loan.bytes += loan.bytes;
        return;
    }
    link->loans[link->loans_made++ % NET_MAX_LOANS] =
        (struct net_loan){ loan, request, clock_ns() };
    request->fragments++;
}

static void link_write(struct net_flow *flow, struct net_link *link)
{
    struct net_fragment *fragment = &link->fragment;
    struct net_request *request = request_of(flow, fragment->message);
    struct stream_loan loan = { 0 };
    char *data = request->data;
    struct iovec payload = { data ? data + fragment->offset : NULL, fragment->length };

    link->stream.loan = link->loans_made - link->loans_ended < NET_MAX_LOANS ? &loan : NULL;
    link->cause = fragment_write(&link->stream, &link->rate,
                                 (struct iovec){ fragment, HEADER_BYTES }, payload, &link->moved);
    link->stream.loan = NULL;
    if (loan.bytes)
        loan_add(link, request, loan);
    if (link->rate.unwritten == 0)
        fragment_end(flow, link);
}

static void links_measure(struct net_flow *flow)
{
    int64_t now_ns = clock_ns();

    if (flow->link_count == 2 || now_ns - flow->measured_ns < MEASURE_INTERVAL_NS)
        return;
    flow->measured_ns = now_ns;
    for (struct net_link *link = flow->links; link < flow->links + flow->link_count; link++)
        if (link_is_writable(link))
            rail_rate_measure(&link->rate, link_fd(link), now_ns);
}

/* Sets the rates of the links that take fragments now, and returns their number. */
static int links_choose(const struct net_flow *flow, const struct rail_rate **rates)
{
    int count = 0;

    for (int displaced = 0; displaced <= 1 && count == 0; displaced++) {
        for (int i = 0; i < flow->link_count - 1; i++) {
            const struct net_link *link = &flow->links[i];

            rates[i] = link_is_writable(link) && link->displaced == displaced ? &link->rate : NULL;
            count += rates[i] != NULL;
        }
    }
    return count;
}

static struct net_link *link_choose(struct net_flow *flow, const struct rail_rate **rates,
                                    uint32_t bytes)
{
    int home = flow->home;

    if (home >= 0 && rates[home] && !flow->links[home].busy &&
        rail_rate_finish_ns(rates[home], 0) < HOME_BACKLOG_NS)
        return &flow->links[home];
    return &flow->links[stripe_soonest(rates, flow->link_count - 1, ++flow->stripes, bytes)];
}

static void sends_advance(struct net_flow *flow, const struct net_request *awaited)
{
    const struct rail_rate *rates[NET_MAX_LINKS];

    for (int i = 0; i < flow->link_count; i++) {
        loans_end(&flow->links[i], awaited);
        if (flow->links[i].busy && link_is_writable(&flow->links[i]))
            link_write(flow, &flow->links[i]);
    }
    links_measure(flow);
    for (int count; flow->dispatched != flow->posted && (count = links_choose(flow, rates));) {
        struct net_request *request = request_of(flow, flow->dispatched);
        uint32_t share = (uint32_t)stripe_bytes(request->total, count);
        uint32_t length = MIN(share, request->total - request->assigned);
        struct net_link *link = link_choose(flow, rates, length);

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

/* The sender ends a socket in good order only when it closes the flow, or dies. Its kernel may
 * still deliver on the other links, but one on a dead rail should now fail soon. */
static void peer_end(struct net_flow *flow)
{
    for (int i = 0; i < flow->link_count && !flow->peer_has_ended; i++) {
        int fd = link_fd(&flow->links[i]);

        for (const struct net_successor *each = flow->links[i].successors; each; each = each->next)
            fd = each->socket.fd;
        if (fd >= 0)
            socket_tune(fd, 0);
    }
    flow->peer_has_ended = true;
}

/* True if all `wanted` bytes came. */
static bool link_take(struct net_flow *flow, struct net_link *link, char *place, size_t wanted)
{
    if (link_fd(link) < 0)
        return false;
    ssize_t bytes = stream_read(&link->stream, place, wanted);

    if (bytes > 0) {
        link->moved += bytes;
    } else if (bytes < 0 && errno == EPROTO) {
        flow_fail(flow, "bytes that were acknowledged have not come");
    } else if (bytes == 0 || errno != EAGAIN) {
        if (bytes == 0 && !link->successors)
            peer_end(flow);
        link_advance(link);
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
        flow_fail(flow, "it carried a fragment of no message");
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

/* The sender keeps a socket under every link, so a receiver without any has no path to it. With one
 * that `stands`, though it holds a later message, the sender may only be stopped. */
static void receive_starve(struct net_flow *flow, bool stands)
{
    int64_t now_ms = clock_ms();

    flow->starved_ms =
        stands ? 0 : flow->starved_ms + MIN(now_ms - flow->tested_ms, MAX_TEST_PAUSE_MS);
    flow->tested_ms = now_ms;
    if (flow->peer_has_ended) {
        flow->loss = NET_LOSS_CLOSED;
    } else if (flow->starved_ms > (int64_t)net_peer_timeout_ms() + REDIAL_MS) {
        flow->loss = NET_LOSS_TIMEOUT;
        flow->loss_cause = ETIMEDOUT;
    }
}

static void receives_advance(struct net_flow *flow, const struct net_request *awaited)
{
    struct pollfd watched[NET_MAX_LINKS];
    bool more_can_come = false, any_stands = false;

    for (int i = 0; i < flow->link_count; i++)
        watched[i] =
            (struct pollfd){ .fd = link_fd(&flow->links[i]), .events = POLLIN | POLLRDHUP };
    poll(watched, flow->link_count, 0);
    for (int i = 0; i < flow->link_count && !flow->failure; i++) {
        struct net_link *link = &flow->links[i];

        if (watched[i].revents || (link->moved == HEADER_BYTES && !link->busy))
            link_read(flow, link);
        more_can_come |= link_fd(link) >= 0 && !link_is_unexpected(flow, link);
        any_stands |= link_fd(link) >= 0 && !(watched[i].revents & ~POLLIN);
    }
    if (more_can_come || request_is_done(awaited))
        flow->starved_ms = 0;
    else
        receive_starve(flow, any_stands);
}

enum nccl_result net_flow_post(struct net_flow *flow, void *data, int size, void **request)
{
    *request = NULL;
    if (size < 0)
        return net_fail(NCCL_INTERNAL_ERROR, "a message cannot have %d bytes", size);
    pthread_mutex_lock(&flow->lock);
    struct net_request *next = request_of(flow, flow->posted);
    enum nccl_result result = net_flow_report_loss(flow);

    if (!next->flow && result == NCCL_SUCCESS) {
        *next = (struct net_request){ flow, data, size, .message = flow->posted,
                                      .total = flow->sends ? size : 0 };
        flow->posted++;
        flow->was_posted_to = true;
        *request = next;
        if (flow->sends)
            sends_advance(flow, NULL);
    }
    pthread_mutex_unlock(&flow->lock);
    return result;
}

enum nccl_result net_flow_test(void *request, int *done, int *size)
{
    struct net_request *tested = request;
    struct net_flow *flow = tested->flow;

    pthread_mutex_lock(&flow->lock);
    if (!request_is_done(tested) && flow->sends)
        sends_advance(flow, tested);
    else if (!request_is_done(tested))
        receives_advance(flow, tested);
    *done = request_is_done(tested);
    enum nccl_result result = *done ? NCCL_SUCCESS : net_flow_report_loss(flow);

    if (*done && size)
        *size = (int)tested->total;
    if (*done)
        tested->flow = NULL;
    pthread_mutex_unlock(&flow->lock);
    return result;
}
