/* Dials a sending flow's links, watches them, retransmits their backlogs, and gives a peer up.
 * The static functions run under the flow's lock too. */
#include "nccl_net/sender.h"

#include <stdlib.h>

#include "util/bits.h"
#include "util/clock.h"
#include "util/log.h"

enum {
    /* A flow that has been quiet for this long is left alone, and gives its memory back. */
    IDLE_MS = 1000,
    /* A path is at fault if it resets a socket this soon. */
    SHORT_LIFE_MS = 1000,
    /* At exit, what a receiver has not read for this long is left to the kernel. */
    UNREAD_MS = 2000,
};

static bool link_is_open(const struct net_sender_link *link)
{
    return link->monitor.socket.fd >= 0;
}

static bool link_is_displaced(const struct net_sender_link *link)
{
    return link->cautious || link->rail != link->own_rail;
}

static void link_set_socket(struct net_sender_link *link, int fd)
{
    link->monitor.socket = (struct stream_socket){ fd, link->dial.hello.serial };
    link->monitor.moved_ms = 0;
    net_link_set_socket(link->link, link->monitor.socket, net_rails.each[link->rail].mbps,
                        link_is_displaced(link));
}

static void link_close(struct net_sender_link *link)
{
    link_set_socket(link, -1);
    net_dial_abort(&link->dial);
}

static void links_finish(struct net_sender *sender)
{
    for (int i = 0; i < sender->flow->link_count; i++) {
        link_set_socket(&sender->links[i], -1);
        net_dial_finish(&sender->links[i].dial);
    }
}

/* NCCL hears of it when it next needs the flow. */
static void sender_give_up(struct net_sender *sender, enum net_loss loss, int cause)
{
    sender->flow->loss = loss;
    sender->flow->loss_cause = cause;
    memcpy(sender->flow->peer, sender->node->name, sizeof(sender->flow->peer));
    links_finish(sender);
}

static void link_flush(struct net_sender_link *link)
{
    int cause =
        link->link->cause || link->link->loans_are_due ? 0 : stream_retransmit(&link->monitor);

    if (cause && cause != EAGAIN && cause != ENOMEM && cause != ENOBUFS)
        link->link->cause = cause;
    net_watch_for(&link->dial.watch, EPOLLRDHUP | (cause == EAGAIN ? EPOLLOUT : 0));
}

static void link_open(struct net_sender_link *link, const struct net_reply *reply)
{
    struct net_sender *sender = link->sender;

    for (uint64_t failed = link->tried & ~bit(link->rail); failed; failed &= failed - 1)
        net_path_fail(sender->node, bits_first(failed));
    net_node_name(sender->node, reply);
    if (link_is_displaced(link))
        net_path_bypass(sender->node, link->own_rail, link->rail);
    sender->connected = true;
    link->tried = 0;
    link->opened_ms = clock_ms();
    net_rail_adopt(&net_rails.each[link->rail], link->dial.watch.fd);
    link_set_socket(link, link->dial.watch.fd);
    link_flush(link);
}

/* A firewall refuses as a process that has ended does. So that is final only for a new flow, and
 * an older one learns of the end from its idle link. */
static void dial_fail(struct net_sender_link *link, int cause)
{
    struct net_sender *sender = link->sender;

    net_dial_abort(&link->dial);
    link->only_refused &= cause == ECONNREFUSED;
    if (net_path_is_at_fault(cause))
        net_path_fail(sender->node, link->rail);
    if (!sender->connected && descriptors_ran_out(cause))
        sender_give_up(sender, NET_LOSS_DESCRIPTORS, cause);
    else if (link->tried != sender->rails)
        return;
    else if (!sender->connected && link->only_refused)
        sender_give_up(sender, NET_LOSS_CLOSED, cause);
    else if (link->is_last_round)
        sender_give_up(sender, NET_LOSS_TIMEOUT, cause);
    link->tried = 0;
}

/* Prefers a rail that is up, and then the link's own. Flows spread over the others by their key. */
static int rail_choose(const struct net_sender_link *link)
{
    uint64_t choice = link->sender->rails & ~link->tried;

    if (choice & ~link->sender->node->down)
        choice &= ~link->sender->node->down;
    return bits_have(choice, link->own_rail)
               ? link->own_rail
               : bits_nth(choice, link->dial.hello.key[1] % bits_count(choice));
}

/* The peer is given up only after a whole round that began when the timeout had passed, so that any
 * shorter outage is survived. */
static void link_dial(struct net_sender_link *link, int64_t now_ms)
{
    struct net_sender *sender = link->sender;

    if (!link->failing_ms)
        link->failing_ms = now_ms;
    if (!link->tried) {
        link->only_refused = true;
        link->is_last_round = now_ms - link->failing_ms >= net_peer_timeout_ms();
    }
    do {
        link->rail = rail_choose(link);
        link->tried |= bit(link->rail);
        /* The last resort is a rail that is down, perhaps only for large packets. */
        link->cautious = bits_have(sender->node->down, link->rail);
        link->dial.hello.serial++;
        int cause =
            net_dial_start(&link->dial, &net_rails.each[link->rail],
                           &sender->node->paths[link->rail].address, sender->port, link->cautious);

        if (cause == EINPROGRESS)
            return;
        dial_fail(link, cause);
    } while (link->tried && !sender->flow->loss);
}

static void dial_advance(struct net_sender_link *link)
{
    struct net_reply reply;
    int cause = net_dial_advance(&link->dial, &reply);

    if (cause == 0 && reply.accepted)
        link_open(link, &reply);
    else if (cause == 0)
        sender_give_up(link->sender, NET_LOSS_CLOSED, 0);
    else if (cause != EINPROGRESS)
        dial_fail(link, cause);
}

/* Gives up a socket that has failed. One that opens but carries nothing does not keep a peer. */
static void link_fail(struct net_sender_link *link, int cause, int64_t now_ms)
{
    if (net_path_is_at_fault(cause) || now_ms - link->opened_ms < SHORT_LIFE_MS)
        net_path_fail(link->sender->node, link->rail);
    link_close(link);
    if (link->is_last_round && link->failing_ms && stream_has_backlog(&link->monitor))
        sender_give_up(link->sender, NET_LOSS_TIMEOUT, cause);
}

/* The receiver ends a socket in good order only when it closes the flow, or dies. */
static void link_end(struct net_sender_link *link)
{
    int cause = link->link->cause;

    if (!cause)
        getsockopt(link->dial.watch.fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){ sizeof(int) });
    if (cause == 0 || cause == EPIPE)
        sender_give_up(link->sender, NET_LOSS_CLOSED, 0);
    else
        link_fail(link, cause, clock_ms());
}

static void link_ready(struct net_watch *watch, uint32_t events)
{
    struct net_sender_link *link = container_of(watch, struct net_sender_link, dial.watch);
    struct net_sender *sender = link->sender;

    pthread_mutex_lock(&sender->flow->lock);
    if (!link_is_open(link))
        dial_advance(link);
    else if (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR))
        link_end(link);
    else
        link_flush(link);
    net_ticker_start(&sender->user.ticker);
    pthread_mutex_unlock(&sender->flow->lock);
}

/* Closes an open link if it should be elsewhere. */
static void link_check(struct net_sender_link *link, int64_t now_ms)
{
    struct net_sender *sender = link->sender;
    enum stream_health health = stream_check(&link->monitor, now_ms);
    uint64_t up = sender->rails & ~sender->node->down;

    if (health != STREAM_PENDING && health != STREAM_STALLED)
        link->failing_ms = 0;
    /* A window that opens on a dead rail is noticed only at the kernel's next probe, minutes on. */
    if (health == STREAM_BLOCKED)
        net_path_check(sender->node, link->rail, sender->port);
    if (health == STREAM_STALLED)
        link_fail(link, ETIMEDOUT, now_ms);
    else if (link->link->cause)
        link_end(link);
    else if (!bits_have(up, link->rail) ? up || (health == STREAM_BLOCKED && !link->cautious)
                                        : link_is_displaced(link) && bits_have(up, link->own_rail))
        link_close(link);
    else
        link_flush(link);
}

static void link_tick(struct net_sender_link *link, int64_t now_ms)
{
    struct net_sender *sender = link->sender;

    if (link_is_open(link))
        link_check(link, now_ms);
    else if (link->dial.watch.fd >= 0)
        dial_advance(link);
    if (sender->flow->loss)
        return;
    if (link->dial.watch.fd < 0)
        link_dial(link, now_ms);
    if (bits_have(sender->node->down, link->own_rail))
        net_path_check(sender->node, link->own_rail, sender->port);
}

static void sender_free(struct net_sender *sender)
{
    net_ticker_stop(&sender->user.ticker);
    LIST_REMOVE(&sender->user, others);
    net_flow_destroy(sender->flow);
    free(sender);
}

/* True once the flow has ended for good. */
static bool sender_advance(struct net_sender *sender, int64_t now_ms)
{
    struct net_flow *flow = sender->flow;
    struct net_ticker *ticker = &sender->user.ticker;
    bool has_backlog = false, any_open = false, all_in_place = true;

    ticker->delays_exit = false;
    for (int i = 0; i < flow->link_count && !flow->loss; i++)
        link_tick(&sender->links[i], now_ms);
    for (struct net_sender_link *link = sender->links; link < sender->links + flow->link_count;
         link++) {
        int64_t moved_ms = link->monitor.moved_ms;

        if (stream_has_backlog(&link->monitor)) {
            has_backlog = true;
            ticker->delays_exit |= !moved_ms || now_ms - moved_ms < UNREAD_MS;
        }
        any_open |= link_is_open(link);
        all_in_place &= link_is_open(link) && !link_is_displaced(link) &&
                        !bits_have(sender->node->down, link->rail);
    }
    if (sender->closed && has_backlog && flow->loss == NET_LOSS_TIMEOUT && !flow->failure)
        log_write(&(struct log){ .level = LEVEL_WARN }, LEVEL_WARN,
                  "NCCL's last data from %s has not reached %s; check the node and the network",
                  net_rails.host, sender->node->name);
    if (sender->closed && (flow->loss || (any_open && !has_backlog))) {
        links_finish(sender);
        return true;
    }
    if (net_flow_was_used(flow) || has_backlog)
        sender->active_ms = now_ms;
    if (flow->loss || now_ms - sender->active_ms >= IDLE_MS) {
        stream_pool_shrink(&flow->pool);
        if (flow->loss || all_in_place)
            net_ticker_stop(ticker);
    }
    return false;
}

static void sender_tick(struct net_ticker *ticker)
{
    struct net_sender *sender = container_of(ticker, struct net_sender, user.ticker);

    pthread_mutex_lock(&sender->flow->lock);
    bool has_ended = sender_advance(sender, clock_ms());

    pthread_mutex_unlock(&sender->flow->lock);
    if (has_ended)
        sender_free(sender);
}

struct net_sender *net_sender_create(const struct net_handle *handle, struct net_node *node,
                                     uint64_t rails, int home)
{
    int count = bits_count(rails) + 1;
    struct net_sender *sender = calloc(1, sizeof(*sender) + count * sizeof(sender->links[0]));
    struct net_flow *flow = sender ? net_flow_create(true, count, sender) : NULL;

    if (!flow) {
        free(sender);
        return NULL;
    }
    *sender = (struct net_sender){ .user.ticker.tick = sender_tick,
                                   .node = node,
                                   .flow = flow,
                                   .rails = rails,
                                   .port = handle->port };
    for (int i = 0; i < count; i++) {
        struct net_sender_link *link = &sender->links[i];

        *link = (struct net_sender_link){
            sender,
            &flow->links[i],
            .dial = { { -1, .ready = link_ready },
                      .hello = { .link = (uint8_t)i, .link_count = (uint8_t)count } },
            .monitor = { { .fd = -1 }, &flow->pool, .backlog = flow->links[i].stream.backlog },
            .own_rail = bits_nth(rails, i < count - 1 ? i : handle->key[2] * i / (UINT8_MAX + 1)),
        };
        memcpy(link->dial.hello.key, handle->key, NET_KEY_BYTES);
        if (i < count - 1 && link->own_rail == home)
            flow->home = i;
    }
    LIST_INSERT_HEAD(&node->users, &sender->user, others);
    net_ticker_start(&sender->user.ticker);
    pthread_mutex_lock(&flow->lock);
    sender_advance(sender, clock_ms());
    pthread_mutex_unlock(&flow->lock);
    return sender;
}

void net_sender_close(struct net_sender *sender)
{
    sender->closed = true;
    /* NCCL is aborting, and may have freed the buffers. */
    if (net_flow_has_loans(sender->flow))
        sender_give_up(sender, NET_LOSS_CLOSED, 0);
    net_ticker_start(&sender->user.ticker);
    sender_tick(&sender->user.ticker);
}
