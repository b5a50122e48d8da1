/* Opens, accepts and drains the links of this node's ranks. */
#include "launch/agent/ranks/link.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <search.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "launch/agent/client.h"
#include "launch/agent/overlay/route.h"
#include "util/bits.h"

enum {
    /* How long the peer's own dial is waited for, when it is that side's turn. */
    AWAIT_MS = 1000,
    MAX_AWAITS = 5,
    MAX_PRECONNECTS = 64,
    DISCARD_BYTES = 1 << 16,
};

struct link_key {
    uint32_t epoch, own_rank, peer_rank, rail;
};

struct link {
    struct link_key key;
    struct links *links;
    struct rank *rank;
    LIST_ENTRY(link) siblings; /* of the rank, or among those that drain */
    struct watch watch;        /* fd is -1 until the link is open; watched only while it drains */
    struct dial *dial;
    struct timer turn;
    int awaits;
    bool preconnecting;
    struct bytes unsent; /* from the journal */
    size_t written;      /* of those */
};

static int key_compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct link_key));
}

static struct link *link_find(const struct links *links, struct link_key key)
{
    struct link **found = tfind(&key, &links->by_key, key_compare);

    return found ? *found : NULL;
}

static void link_stop_dialling(struct link *link)
{
    struct links *links = link->links;

    dial_cancel(link->dial);
    timer_clear(&link->turn);
    if (link->preconnecting && --links->preconnecting == 0 && links->preconnected->at_ms)
        timer_set(links->preconnected, 0);
    link->preconnecting = false;
}

static void drain_write(struct link *link)
{
    size_t left = link->unsent.size - link->written;
    ssize_t bytes = left ? send(link->watch.fd, (char *)link->unsent.data + link->written, left,
                                MSG_DONTWAIT | MSG_NOSIGNAL)
                         : 0;

    link->written += bytes >= 0 ? (size_t)bytes : errno == EAGAIN ? 0 : left;
    if (link->written == link->unsent.size)
        shutdown(link->watch.fd, SHUT_WR);
    watch_for(&link->watch, link->written == link->unsent.size ? EPOLLIN : EPOLLIN | EPOLLOUT);
}

/* The end of input means that the peer has gone too, so nobody will read any more. */
static void drain_ready(struct watch *watch)
{
    struct link *link = container_of(watch, struct link, watch);
    static char discarded[DISCARD_BYTES];
    ssize_t bytes = recv(watch->fd, discarded, sizeof(discarded), MSG_DONTWAIT);

    if (bytes == 0 || (bytes < 0 && errno != EAGAIN)) {
        LIST_REMOVE(link, siblings);
        watch_close(watch);
        free(link->unsent.data);
        free(link);
    } else if (watch->revents & EPOLLOUT) {
        drain_write(link);
    }
}

/* Takes the link from its rank. One that is open goes on to drain. */
static void link_retire(struct link *link)
{
    link_stop_dialling(link);
    tdelete(link, &link->links->by_key, key_compare);
    LIST_REMOVE(link, siblings);
    if (link->watch.fd < 0) {
        free(link);
        return;
    }
    LIST_INSERT_HEAD(&link->links->draining, link, siblings);
    drain_write(link);
}

static void link_tell(const struct link *link, enum message_kind kind, const char *cause)
{
    struct message message = { .kind = kind, .rank = link->key.peer_rank, .rail = link->key.rail };

    text_copy(message.text, sizeof(message.text), cause);
    if (link->rank->program && link->key.epoch + 1 == link->rank->programs)
        client_send(link->rank->program, &message, link->watch.fd);
}

static void link_log(const struct link *link, enum log_level level, const char *state)
{
    log_write(&link->links->step->log, level, "link from rank %u to rank %u on rail %u: %s",
              link->key.own_rank, link->key.peer_rank, link->key.rail, state);
}

static void link_open(struct link *link, int fd)
{
    link_stop_dialling(link);
    link->watch.fd = fd;
    link_log(link, LEVEL_DEBUG, "open");
    link_tell(link, MESSAGE_LINK, "");
}

static void link_dialled(void *context, int fd, int reply)
{
    struct link *link = context;
    /* Nobody listens once a node's last task has ended. */
    bool ended = reply == REPLY_ENDED || reply == -ECONNREFUSED;
    struct error cause;

    if (fd >= 0) {
        link_open(link, fd);
    } else if (reply == REPLY_DUPLICATE && link->awaits++ < MAX_AWAITS) {
        timer_set(&link->turn, AWAIT_MS);
    } else {
        error_format(&cause, "no link could be opened (%s)",
                     cause_text(link->links->step, reply < 0 ? -reply : ETIMEDOUT));
        link_log(link, ended ? LEVEL_DEBUG : LEVEL_INFO, ended ? "the peer has ended" : cause.text);
        link_tell(link, ended ? MESSAGE_LINK_ENDED : MESSAGE_LINK_FAILED, cause.text);
        link_retire(link);
    }
}

static void link_dial(struct link *link)
{
    const struct step *step = link->links->step;
    const struct link_key *key = &link->key;
    struct hello hello = {
        PURPOSE_LINK, key->rail,     .to_node = table_ranks(step->plan.table)[key->peer_rank].node,
        key->epoch,   key->own_rank, key->peer_rank
    };

    dial_start(link->links->handshake, &link->dial, hello, step->args.settings.peer_timeout_ms,
               link_dialled, link);
}

static void link_turn(struct timer *timer)
{
    link_dial(container_of(timer, struct link, turn));
}

static struct link *link_create(struct links *links, struct link_key key)
{
    struct link *link = allocate(sizeof(*link));

    *link = (struct link){ key, links, .rank = rank_find(links->tasks, key.own_rank) };
    link->watch = (struct watch){ links->step->loop, -1, .ready = drain_ready };
    link->turn = (struct timer){ links->step->loop, .due = link_turn };
    LIST_INSERT_HEAD(&link->rank->links, link, siblings);
    allocated(tsearch(link, &links->by_key, key_compare));
    return link;
}

void link_want(struct links *links, struct rank *rank, uint32_t peer, uint32_t rail)
{
    const struct step_table *table = links->step->plan.table;
    struct link_key key = { rank->programs - 1, rank->number, peer, rail };
    const struct link *link = link_find(links, key);

    if (link && link->watch.fd >= 0)
        link_tell(link, MESSAGE_LINK, "");
    else if (!link && peer < table->rank_count && !rank_find(links->tasks, peer) &&
             rail < MAX_RAILS &&
             bits_have(table_pair_rails(table, (int)rank->number, (int)peer), (int)rail))
        link_dial(link_create(links, key));
}

static struct link_key key_of_hello(const struct hello *hello)
{
    return (struct link_key){ hello->epoch, hello->to_rank, hello->from_rank, hello->rail };
}

/* When both sides dial at once, the lower rank's connection is kept. */
static enum reply link_check(void *context, const struct hello *hello)
{
    const struct links *links = context;
    const struct rank *rank = rank_find(links->tasks, hello->to_rank);
    const struct link *link = link_find(links, key_of_hello(hello));

    if (!rank || rank_has_ended(rank, hello->epoch))
        return REPLY_ENDED;
    if (link && (link->watch.fd >= 0 || (link->dial && hello->to_rank < hello->from_rank)))
        return REPLY_DUPLICATE;
    return REPLY_ACCEPTED;
}

static void link_adopt(void *context, const struct hello *hello, int fd)
{
    struct links *links = context;
    struct link *link = link_find(links, key_of_hello(hello));

    socket_tie(fd, route_tie(links->step, hello->rail));
    link_open(link ? link : link_create(links, key_of_hello(hello)), fd);
}

void links_init(struct links *links, struct handshake *handshake, struct tasks *tasks)
{
    *links = (struct links){ handshake->step, handshake, .tasks = tasks };
    handshake->services[PURPOSE_LINK] = (struct service){ links, link_check, link_adopt };
}

static void preconnect_add(struct links *links, uint32_t rank, uint32_t peer)
{
    int rail = table_pair_first_rail(links->step->plan.table, (int)rank, (int)peer);
    struct link_key key = { 0, rank, peer, rail };

    if (link_find(links, key))
        return;
    struct link *link = link_create(links, key);

    link->preconnecting = true;
    links->preconnecting++;
    if (rank < peer)
        link_dial(link);
    else
        timer_set(&link->turn, AWAIT_MS);
}

/* Recursive doubling and binomial trees pair the same local rank on nodes that differ in one bit.
 */
void links_preconnect(struct links *links, struct timer *done)
{
    const struct step_table *table = links->step->plan.table;
    int distances = 64 - __builtin_clzll(table->node_count);
    /* Most steps that did not ask for gcoll will never use a link. */
    int most =
        links->step->args.task.unasked || table_fabric(table) ? 0 : MAX_PRECONNECTS / distances;

    for (int local = 0; local < links->tasks->rank_count && local < most; local++) {
        for (uint32_t distance = 1; distance < table->node_count; distance *= 2) {
            uint32_t node = links->step->node ^ distance;

            if (node < table->node_count && (uint32_t)local < table_nodes(table)[node].count)
                preconnect_add(links, links->tasks->ranks[local]->number,
                               table_order(table)[table_nodes(table)[node].first + local]);
        }
    }
    links->preconnected = done;
    timer_set(done, links->preconnecting ? AWAIT_MS : 0);
}

void links_hand_over(struct rank *rank)
{
    const struct link *link;

    LIST_FOREACH (link, &rank->links, siblings)
        if (link->watch.fd >= 0)
            link_tell(link, MESSAGE_LINK, "");
}

void links_retire(const struct links *links, struct rank *rank)
{
    (void)links;
    for (struct link *link = LIST_FIRST(&rank->links), *next; link; link = next) {
        next = LIST_NEXT(link, siblings);
        if (rank_has_ended(rank, link->key.epoch))
            link_retire(link);
    }
}

/* A peer that only does not read still answers the probes of its closed window. */
static bool peer_is_cut_off(int fd, uint32_t timeout_ms)
{
    struct tcp_info info;
    socklen_t length = sizeof(info);

    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) < 0 ||
           ((info.tcpi_probes > 1 || info.tcpi_retransmits > 0) &&
            info.tcpi_last_ack_recv > timeout_ms);
}

bool links_have_drained(const struct links *links)
{
    const struct link *link;

    LIST_FOREACH (link, &links->draining, siblings) {
        int unacknowledged = 0;

        /* The end of the stream counts as one byte, and need not be waited for. */
        ioctl(link->watch.fd, SIOCOUTQ, &unacknowledged);
        if ((unacknowledged > 1 || link->written < link->unsent.size) &&
            !peer_is_cut_off(link->watch.fd, links->step->args.settings.peer_timeout_ms))
            return false;
    }
    return true;
}
