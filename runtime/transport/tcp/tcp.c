/* Creates TCP endpoints, and asks the agent for their lanes' links. The first lane gets one on
 * first use; the pair's other lanes follow when a message is large enough to stripe. */
#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "transport/tcp/tcp_lane.h"
#include "util/bits.h"

enum {
    MAX_ORDERED_BYTES = 64 << 10,
    SPIN_POLLS = 32
};

static void agent_tell(const struct tcp_lane *lane, enum message_kind kind, int32_t code)
{
    const struct transport_host *host = lane->endpoint->tcp->host;
    struct message message = { .kind = kind,
                               .code = code,
                               .rank = lane->endpoint->endpoint.rank,
                               .rail = lane->rail,
                               .comm = lane->stream.socket.serial };

    host->tell_agent(host->context, &message, -1);
}

void tcp_lane_ask(struct tcp_lane *lane, enum link_need need)
{
    if (!lane->open && lane->asked < need && !lane->endpoint->ended && !lane->endpoint->broken) {
        lane->asked = need;
        agent_tell(lane, MESSAGE_LINK_WANTED, need);
    }
}

static void link_drop(struct tcp_lane *lane)
{
    if (lane->open) {
        epoll_ctl(lane->endpoint->tcp->epoll_fd, EPOLL_CTL_DEL, lane->stream.socket.fd, NULL);
        close(lane->stream.socket.fd);
    }
    lane->stream.socket.fd = -1;
    lane->open = lane->writable = lane->watching_output = false;
}

void tcp_endpoint_break(struct tcp_endpoint *endpoint, const char *cause)
{
    if (endpoint->broken)
        return;
    endpoint->broken = true;
    for (int i = 0; i < endpoint->lane_count; i++)
        link_drop(&endpoint->lanes[i]);
    endpoint->tcp->host->broken(endpoint->tcp->host->context, endpoint->endpoint.rank, cause);
}

void tcp_lane_close(struct tcp_lane *lane, int cause)
{
    link_drop(lane);
    if (cause == EPROTO)
        tcp_endpoint_break(lane->endpoint, "its link has lost or changed data; check for a proxy "
                                           "between the nodes");
    if (lane->output.busy)
        tcp_lane_ask(lane, LINK_TO_SEND);
    endpoint_pump(lane->endpoint);
}

void tcp_lane_watch_output(struct tcp_lane *lane, bool wanted)
{
    struct epoll_event event = { EPOLLIN | (wanted ? EPOLLOUT : 0), { .ptr = &lane->watcher } };

    if (lane->watching_output != wanted)
        epoll_ctl(lane->endpoint->tcp->epoll_fd, EPOLL_CTL_MOD, lane->stream.socket.fd, &event);
    lane->watching_output = wanted;
}

static void lane_ready(struct watcher *watcher, uint32_t events)
{
    struct tcp_lane *lane = (struct tcp_lane *)watcher;

    if (lane->open && events & ~(uint32_t)EPOLLOUT)
        tcp_lane_read(lane);
    if (lane->writable && events & EPOLLOUT)
        tcp_lane_writable(lane);
}

static void lane_drain(struct tcp_lane *lane)
{
    while (lane->open && tcp_lane_read(lane))
        continue;
}

static void link_adopt(struct tcp_lane *lane, const struct message *message, int fd)
{
    struct tcp_endpoint *endpoint = lane->endpoint;
    struct epoll_event event = { EPOLLIN, { .ptr = lane } };

    /* The previous link may still hold data, and reading that to its end must not ask for another.
     */
    lane->asked = LINK_TO_SEND;
    lane_drain(lane);
    link_drop(lane);
    lane->asked = LINK_UNNEEDED;
    lane->open = lane->writable =
        stream_adopt(&lane->stream, &endpoint->tcp->pool,
                     (struct stream_socket){ fd, message->comm }) &&
        !endpoint->broken && epoll_ctl(endpoint->tcp->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0;
    lane->displaced = message->code;
    lane->stream.socket.serial = message->comm;
    agent_tell(lane, MESSAGE_LINK_TAKEN, (int32_t)lane->stream.backlog);
    if (lane->open) {
        tcp_lane_writable(lane);
    } else {
        close(fd);
        tcp_endpoint_break(endpoint, "out of memory; ask for more with --mem");
    }
}

static void tcp_link_changed(struct endpoint *base, const struct message *message, int fd)
{
    struct tcp_endpoint *endpoint = (struct tcp_endpoint *)base;

    endpoint->ended |= message->kind == MESSAGE_LINK_ENDED;
    for (struct tcp_lane *lane = endpoint->lanes; lane < endpoint->lanes + endpoint->lane_count;
         lane++) {
        if (message->kind != MESSAGE_LINK)
            lane_drain(lane);
        else if ((uint32_t)lane->rail == message->rail)
            link_adopt(lane, message, fd);
    }
    if (message->kind == MESSAGE_LINK_FAILED)
        tcp_endpoint_break(endpoint, message->text);
}

static void tcp_expect(struct endpoint *base)
{
    struct tcp_endpoint *endpoint = (struct tcp_endpoint *)base;

    endpoint->tcp->expected = endpoint;
}

/* A link ends for many reasons. Only the answer to a request for another tells of the peer. */
static bool tcp_has_ended(struct endpoint *base)
{
    struct tcp_endpoint *endpoint = (struct tcp_endpoint *)base;

    tcp_lane_ask(endpoint->primary, LINK_TO_WATCH);
    return endpoint->ended;
}

static const struct endpoint_ops endpoint_ops = { .send = tcp_send,
                                                  .cancel = tcp_cancel,
                                                  .has_ended = tcp_has_ended,
                                                  .expect = tcp_expect,
                                                  .link_changed = tcp_link_changed };

static struct endpoint *tcp_connect(struct transport *transport, int rank)
{
    struct tcp *tcp = (struct tcp *)transport;
    uint64_t rails = table_pair_rails(tcp->host->table, tcp->host->rank, rank);
    int first_rail = table_pair_first_rail(tcp->host->table, tcp->host->rank, rank);
    struct tcp_endpoint *endpoint =
        calloc(1, sizeof(*endpoint) + bits_count(rails) * sizeof(endpoint->lanes[0]));

    if (!endpoint)
        return NULL;
    endpoint->endpoint =
        (struct endpoint){ &endpoint_ops, rank,
                           bits_count(rails) > 1 ? MAX_ORDERED_BYTES : SIZE_MAX, false };
    endpoint->tcp = tcp;
    TAILQ_INIT(&endpoint->queue);
    for (; rails; rails &= rails - 1) {
        struct tcp_lane *lane = &endpoint->lanes[endpoint->lane_count++];

        lane->watcher.ready = lane_ready;
        lane->endpoint = endpoint;
        lane->rail = bits_first(rails);
        rail_rate_init(&lane->rate, tcp->host->table->rail_mbps[lane->rail]);
        if (lane->rail == first_rail)
            endpoint->primary = endpoint->latest = lane;
    }
    LIST_INSERT_HEAD(&tcp->endpoints, endpoint, all);
    return &endpoint->endpoint;
}

/* With one transfer pending, its lane is mostly read without asking epoll first, which saves a
 * system call. */
static bool tcp_poll(struct transport *transport, int pending)
{
    struct tcp *tcp = (struct tcp *)transport;
    struct tcp_lane *likely =
        pending == 1 && ++tcp->polls % 8 && tcp->expected ? tcp->expected->latest : NULL;

    tcp_measure(tcp);
    return likely && likely->open ? tcp_lane_read(likely)
                                  : tcp->host->poll_watchers(tcp->host->context);
}

static int tcp_arm(struct transport *transport)
{
    return tcp_measure((struct tcp *)transport) ? 1 : -1;
}

static void tcp_abandon(struct transport *transport, bool closes)
{
    struct tcp *tcp = (struct tcp *)transport;
    struct tcp_endpoint *endpoint;

    tcp->epoll_fd = -1;
    LIST_FOREACH (endpoint, &tcp->endpoints, all) {
        endpoint->broken = true;
        for (int i = 0; i < endpoint->lane_count; i++) {
            endpoint->lanes[i].open &= closes;
            link_drop(&endpoint->lanes[i]);
        }
    }
}

static const struct transport_ops tcp_ops = {
    .connect = tcp_connect, .poll = tcp_poll, .arm = tcp_arm, .abandon = tcp_abandon
};

struct transport *tcp_create(const struct transport_host *host)
{
    struct tcp *tcp = calloc(1, sizeof(*tcp));

    if (tcp) {
        tcp->transport = (struct transport){ &tcp_ops, "tcp", SPIN_POLLS };
        tcp->host = host;
        tcp->epoll_fd = host->epoll_fd;
        tcp->pool = host->stream_pool;
    }
    return (struct transport *)tcp;
}
