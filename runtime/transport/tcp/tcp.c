/* The life of links. One opens on first use; the pair's other rails follow when a message is large
 * enough to stripe. */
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

static struct link *link_on_rail(struct channel *base, int rail)
{
    struct tcp_channel *channel = (struct tcp_channel *)base;

    for (int i = 0; i < channel->link_count; i++)
        if (channel->links[i].rail == rail && channel->links[i].state <= LINK_WANTED)
            return &channel->links[i];
    return NULL;
}

static void link_ask(struct link *link)
{
    if (link && link->state == LINK_UNASKED) {
        link->state = LINK_WANTED;
        link->channel->tcp->host->link_wanted(link->channel->channel.rank, link->rail);
    }
}

void channel_ask_first(struct tcp_channel *channel)
{
    const struct tcp *tcp = channel->tcp;

    link_ask(link_on_rail(&channel->channel,
                          table_pair_first_rail(tcp->table, tcp->rank, channel->channel.rank)));
}

void channel_ask_all(struct tcp_channel *channel)
{
    for (int i = 0; i < channel->link_count && !channel->all_asked; i++)
        link_ask(&channel->links[i]);
    channel->all_asked = true;
}

static int links_in_state(const struct tcp_channel *channel, enum link_state state)
{
    int count = 0;

    for (int i = 0; i < channel->link_count; i++)
        count += channel->links[i].state == state;
    return count;
}

static void channel_break(struct tcp_channel *channel, int cause)
{
    char text[160];

    snprintf(text, sizeof(text), "its link failed (%s); check the node and the network",
             strerror(cause));
    channel->tcp->host->broken(channel->channel.rank, text);
}

/* The peer may have sent its last messages on rails that this rank has not yet been given. */
void link_close(struct link *link, int cause)
{
    struct tcp_channel *channel = link->channel;

    epoll_ctl(channel->tcp->epoll_fd, EPOLL_CTL_DEL, link->fd, NULL);
    close(link->fd);
    link->state = LINK_CLOSED;
    link->unwritable = true;
    channel_ask_all(channel);
    if (cause != 0 && cause != ECONNRESET && cause != EPIPE)
        channel_break(channel, cause);
}

void link_watch_output(struct link *link, bool wanted)
{
    struct epoll_event event = { EPOLLIN | (wanted ? EPOLLOUT : 0), { .ptr = &link->watcher } };

    if (link->watching_output != wanted)
        epoll_ctl(link->channel->tcp->epoll_fd, EPOLL_CTL_MOD, link->fd, &event);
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

void tcp_link_opened(struct channel *base, int rail, int fd)
{
    struct tcp_channel *channel = (struct tcp_channel *)base;
    struct link *link = link_on_rail(base, rail);
    struct epoll_event event = { EPOLLIN, { .ptr = link } };

    if (!link) {
        close(fd);
        return;
    }
    link->fd = fd;
    link->state = LINK_OPEN;
    if (epoll_ctl(channel->tcp->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0) {
        link_close(link, errno);
        return;
    }
    if (!channel->primary)
        channel->primary = channel->latest = link;
    channel_pump(channel);
}

void tcp_link_ended(struct channel *base, int rail)
{
    struct link *link = link_on_rail(base, rail);

    if (link) {
        link->state = LINK_CLOSED;
        channel_ask_all(link->channel);
    }
}

void tcp_link_failed(struct channel *base, int rail, const char *cause)
{
    struct link *link = link_on_rail(base, rail);

    if (!link)
        return;
    link->state = LINK_FAILED;
    channel_ask_all(link->channel);
    if (links_in_state(link->channel, LINK_FAILED) == link->channel->link_count)
        link->channel->tcp->host->broken(base->rank, cause);
}

static void tcp_expect(struct channel *base)
{
    struct tcp_channel *channel = (struct tcp_channel *)base;

    channel->tcp->expected = channel;
    if (!channel->primary)
        channel_ask_first(channel);
}

static bool tcp_has_ended(struct channel *base)
{
    const struct tcp_channel *channel = (struct tcp_channel *)base;
    int closed = links_in_state(channel, LINK_CLOSED);

    return closed > 0 && closed + links_in_state(channel, LINK_FAILED) == channel->link_count;
}

int tcp_ordered_rail(const struct channel *channel)
{
    return ((const struct tcp_channel *)channel)->primary->rail;
}

int tcp_poll_expected(struct tcp *tcp)
{
    const struct tcp_channel *channel = tcp->expected;

    if (!channel || !channel->latest || channel->latest->state != LINK_OPEN)
        return -1;
    return link_read(channel->latest);
}

static const struct channel_ops tcp_ops = {
    .send = tcp_send,
    .cancel = tcp_cancel,
    .expect = tcp_expect,
    .has_ended = tcp_has_ended,
};

struct channel *tcp_channel_create(struct tcp *tcp, int rank)
{
    uint64_t rails = table_pair_rails(tcp->table, tcp->rank, rank);
    struct tcp_channel *channel =
        calloc(1, sizeof(*channel) + bits_count(rails) * sizeof(channel->links[0]));

    if (!channel)
        return NULL;
    channel->channel =
        (struct channel){ &tcp_ops, rank, bits_count(rails) > 1 ? MAX_ORDERED_BYTES : SIZE_MAX,
                          false };
    channel->tcp = tcp;
    TAILQ_INIT(&channel->queue);
    for (; rails; rails &= rails - 1) {
        struct link *link = &channel->links[channel->link_count++];

        link->watcher.ready = link_ready;
        link->channel = channel;
        link->rail = bits_first(rails);
        rail_rate_init(&link->rate, tcp->table->rail_mbps[link->rail]);
    }
    LIST_INSERT_HEAD(&tcp->channels, channel, all);
    return &channel->channel;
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
    struct tcp_channel *channel;

    LIST_FOREACH (channel, &tcp->channels, all)
        for (int i = 0; i < channel->link_count; i++)
            if (channel->links[i].state == LINK_OPEN)
                close(channel->links[i].fd);
}

void tcp_forget_links(struct tcp *tcp)
{
    struct tcp_channel *channel;

    tcp->epoll_fd = -1;
    LIST_FOREACH (channel, &tcp->channels, all) {
        for (int i = 0; i < channel->link_count; i++) {
            channel->links[i].state = LINK_FAILED;
            channel->links[i].unwritable = true;
        }
    }
}
