/* Creates TCP endpoints, and opens and closes their links. One link opens on first use; the pair's
 * other rails follow when a message is large enough to stripe. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "transport/tcp/tcp_link.h"
#include "util/bits.h"

enum {
    MAX_ORDERED_BYTES = 64 << 10,
    SPIN_POLLS = 32
};

static struct link *link_on_rail(struct endpoint *base, int rail)
{
    struct tcp_endpoint *endpoint = (struct tcp_endpoint *)base;

    for (int i = 0; i < endpoint->link_count; i++)
        if (endpoint->links[i].rail == rail && endpoint->links[i].state <= LINK_WANTED)
            return &endpoint->links[i];
    return NULL;
}

static void link_ask(struct link *link)
{
    if (link && link->state == LINK_UNASKED) {
        const struct transport_host *host = link->endpoint->tcp->host;
        struct message wanted = { .kind = MESSAGE_LINK_WANTED,
                                  .rank = link->endpoint->endpoint.rank,
                                  .rail = link->rail };

        link->state = LINK_WANTED;
        host->tell_agent(host->context, &wanted, -1);
    }
}

void endpoint_ask_first(struct tcp_endpoint *endpoint)
{
    const struct transport_host *host = endpoint->tcp->host;

    link_ask(link_on_rail(&endpoint->endpoint,
                          table_pair_first_rail(host->table, host->rank, endpoint->endpoint.rank)));
}

void endpoint_ask_all(struct tcp_endpoint *endpoint)
{
    for (int i = 0; i < endpoint->link_count && !endpoint->all_asked; i++)
        link_ask(&endpoint->links[i]);
    endpoint->all_asked = true;
}

static int links_in_state(const struct tcp_endpoint *endpoint, enum link_state state)
{
    int count = 0;

    for (int i = 0; i < endpoint->link_count; i++)
        count += endpoint->links[i].state == state;
    return count;
}

static void endpoint_break(struct tcp_endpoint *endpoint, int cause)
{
    char text[160];

    snprintf(text, sizeof(text), "its link failed (%s); check the node and the network",
             strerror(cause));
    endpoint->tcp->host->broken(endpoint->tcp->host->context, endpoint->endpoint.rank, text);
}

/* The peer may have sent its last messages on rails that this rank has not yet been given. */
void link_close(struct link *link, int cause)
{
    struct tcp_endpoint *endpoint = link->endpoint;

    epoll_ctl(endpoint->tcp->epoll_fd, EPOLL_CTL_DEL, link->fd, NULL);
    close(link->fd);
    link->state = LINK_CLOSED;
    link->unwritable = true;
    endpoint_ask_all(endpoint);
    if (cause != 0 && cause != ECONNRESET && cause != EPIPE)
        endpoint_break(endpoint, cause);
}

void link_watch_output(struct link *link, bool wanted)
{
    struct epoll_event event = { EPOLLIN | (wanted ? EPOLLOUT : 0), { .ptr = &link->watcher } };

    if (link->watching_output != wanted)
        epoll_ctl(link->endpoint->tcp->epoll_fd, EPOLL_CTL_MOD, link->fd, &event);
    link->watching_output = wanted;
}

static void link_ready(struct watcher *watcher, uint32_t events)
{
    struct link *link = (struct link *)watcher;

    if (link->state == LINK_OPEN && events & ~(uint32_t)EPOLLOUT)
        link_read(link);
    if (link->state == LINK_OPEN && events & EPOLLOUT)
        link_writable(link);
}

static void link_open(struct link *link, int fd)
{
    struct tcp_endpoint *endpoint = link->endpoint;
    struct epoll_event event = { EPOLLIN, { .ptr = link } };

    link->fd = fd;
    link->state = LINK_OPEN;
    if (epoll_ctl(endpoint->tcp->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0) {
        link_close(link, errno);
        return;
    }
    if (!endpoint->primary)
        endpoint->primary = endpoint->latest = link;
    endpoint_pump(endpoint);
}

static void tcp_link_changed(struct endpoint *base, const struct message *message, int fd)
{
    struct tcp_endpoint *endpoint = (struct tcp_endpoint *)base;
    struct link *link = link_on_rail(base, (int)message->rail);

    if (link && message->kind == MESSAGE_LINK) {
        link_open(link, fd);
    } else if (link) {
        link->state = message->kind == MESSAGE_LINK_ENDED ? LINK_CLOSED : LINK_FAILED;
        endpoint_ask_all(endpoint);
        if (links_in_state(endpoint, LINK_FAILED) == endpoint->link_count)
            endpoint->tcp->host->broken(endpoint->tcp->host->context, base->rank, message->text);
    } else if (fd >= 0) {
        close(fd);
    }
}

static void tcp_expect(struct endpoint *base)
{
    struct tcp_endpoint *endpoint = (struct tcp_endpoint *)base;

    endpoint->tcp->expected = endpoint;
    if (!endpoint->primary)
        endpoint_ask_first(endpoint);
}

static bool tcp_has_ended(struct endpoint *base)
{
    const struct tcp_endpoint *endpoint = (struct tcp_endpoint *)base;
    int closed = links_in_state(endpoint, LINK_CLOSED);

    return closed > 0 && closed + links_in_state(endpoint, LINK_FAILED) == endpoint->link_count;
}

int tcp_ordered_rail(const struct endpoint *endpoint)
{
    return ((const struct tcp_endpoint *)endpoint)->primary->rail;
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
    struct tcp_endpoint *endpoint =
        calloc(1, sizeof(*endpoint) + bits_count(rails) * sizeof(endpoint->links[0]));

    if (!endpoint)
        return NULL;
    endpoint->endpoint =
        (struct endpoint){ &endpoint_ops, rank,
                           bits_count(rails) > 1 ? MAX_ORDERED_BYTES : SIZE_MAX, false };
    endpoint->tcp = tcp;
    TAILQ_INIT(&endpoint->queue);
    for (; rails; rails &= rails - 1) {
        struct link *link = &endpoint->links[endpoint->link_count++];

        link->watcher.ready = link_ready;
        link->endpoint = endpoint;
        link->rail = bits_first(rails);
        rail_rate_init(&link->rate, tcp->host->table->rail_mbps[link->rail]);
    }
    LIST_INSERT_HEAD(&tcp->endpoints, endpoint, all);
    return &endpoint->endpoint;
}

/* With one transfer pending, its link is mostly read without asking epoll first, which saves a
 * system call. */
static bool tcp_poll(struct transport *transport, int pending)
{
    struct tcp *tcp = (struct tcp *)transport;
    struct link *likely =
        pending == 1 && ++tcp->polls % 8 && tcp->expected ? tcp->expected->latest : NULL;

    tcp_measure(tcp);
    return likely && likely->state == LINK_OPEN ? link_read(likely)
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
        for (struct link *link = endpoint->links; link < endpoint->links + endpoint->link_count;
             link++) {
            if (closes && link->state == LINK_OPEN)
                close(link->fd);
            link->state = LINK_FAILED;
            link->unwritable = true;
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
    }
    return (struct transport *)tcp;
}
