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
    MAX_ORDERED_BYTES = 64 << 10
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
        link->state = LINK_WANTED;
        link->endpoint->tcp->host->link_wanted(link->endpoint->endpoint.rank, link->rail);
    }
}

void endpoint_ask_first(struct tcp_endpoint *endpoint)
{
    const struct tcp *tcp = endpoint->tcp;

    link_ask(link_on_rail(&endpoint->endpoint,
                          table_pair_first_rail(tcp->table, tcp->rank, endpoint->endpoint.rank)));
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
    endpoint->tcp->host->broken(endpoint->endpoint.rank, text);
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

void tcp_link_opened(struct endpoint *base, int rail, int fd)
{
    struct tcp_endpoint *endpoint = (struct tcp_endpoint *)base;
    struct link *link = link_on_rail(base, rail);
    struct epoll_event event = { EPOLLIN, { .ptr = link } };

    if (!link) {
        close(fd);
        return;
    }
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

void tcp_link_ended(struct endpoint *base, int rail)
{
    struct link *link = link_on_rail(base, rail);

    if (link) {
        link->state = LINK_CLOSED;
        endpoint_ask_all(link->endpoint);
    }
}

void tcp_link_failed(struct endpoint *base, int rail, const char *cause)
{
    struct link *link = link_on_rail(base, rail);

    if (!link)
        return;
    link->state = LINK_FAILED;
    endpoint_ask_all(link->endpoint);
    if (links_in_state(link->endpoint, LINK_FAILED) == link->endpoint->link_count)
        link->endpoint->tcp->host->broken(base->rank, cause);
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

int tcp_poll_expected(struct tcp *tcp)
{
    const struct tcp_endpoint *endpoint = tcp->expected;

    if (!endpoint || !endpoint->latest || endpoint->latest->state != LINK_OPEN)
        return -1;
    return link_read(endpoint->latest);
}

static const struct endpoint_ops tcp_ops = {
    .send = tcp_send,
    .cancel = tcp_cancel,
    .expect = tcp_expect,
    .has_ended = tcp_has_ended,
};

struct endpoint *tcp_endpoint_create(struct tcp *tcp, int rank)
{
    uint64_t rails = table_pair_rails(tcp->table, tcp->rank, rank);
    struct tcp_endpoint *endpoint =
        calloc(1, sizeof(*endpoint) + bits_count(rails) * sizeof(endpoint->links[0]));

    if (!endpoint)
        return NULL;
    endpoint->endpoint =
        (struct endpoint){ &tcp_ops, rank, bits_count(rails) > 1 ? MAX_ORDERED_BYTES : SIZE_MAX,
                           false };
    endpoint->tcp = tcp;
    TAILQ_INIT(&endpoint->queue);
    for (; rails; rails &= rails - 1) {
        struct link *link = &endpoint->links[endpoint->link_count++];

        link->watcher.ready = link_ready;
        link->endpoint = endpoint;
        link->rail = bits_first(rails);
        rail_rate_init(&link->rate, tcp->table->rail_mbps[link->rail]);
    }
    LIST_INSERT_HEAD(&tcp->endpoints, endpoint, all);
    return &endpoint->endpoint;
}

struct tcp *tcp_create(const struct transport_host *host, const struct step_table *table, int rank,
                       int epoll_fd)
{
    struct tcp *tcp = calloc(1, sizeof(*tcp));

    if (tcp) {
        tcp->host = host;
        tcp->table = table;
        tcp->rank = rank;
        tcp->epoll_fd = epoll_fd;
    }
    return tcp;
}

void tcp_close_links(struct tcp *tcp)
{
    struct tcp_endpoint *endpoint;

    LIST_FOREACH (endpoint, &tcp->endpoints, all)
        for (int i = 0; i < endpoint->link_count; i++)
            if (endpoint->links[i].state == LINK_OPEN)
                close(endpoint->links[i].fd);
}

void tcp_forget_links(struct tcp *tcp)
{
    struct tcp_endpoint *endpoint;

    tcp->epoll_fd = -1;
    LIST_FOREACH (endpoint, &tcp->endpoints, all) {
        for (int i = 0; i < endpoint->link_count; i++) {
            endpoint->links[i].state = LINK_FAILED;
            endpoint->links[i].unwritable = true;
        }
    }
}
