/* Keeps the links of this node's ranks: hands their sockets over, watches them, retransmits their
 * backlogs, and closes them. */
#include <linux/sockios.h>
#include <search.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "launch/agent/client.h"
#include "launch/agent/ranks/link_parts.h"
#include "proto/stream_memory.h"
#include "util/bits.h"

enum {
    TICK_MS = 200,
    FORGET_MS = 2000,
    /* While descriptors are scarce, a rank gets a link to watch a peer only if its wait is long. */
    WATCH_DELAY_MS = 1000,
    DISCARD_BYTES = 1 << 20,
};

static int key_compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct link_key));
}

struct link *link_find(const struct links *links, struct link_key key)
{
    struct link **found = tfind(&key, &links->by_key, key_compare);

    return found ? *found : NULL;
}

static void link_log(const struct link *link, enum log_level level, const char *state)
{
    log_write(&link->links->step->log, level, "link from rank %u to rank %u on rail %d: %s",
              link->key.own_rank, link->key.peer_rank, link->rail, state);
}

/* The program of the link's epoch, if that is running. */
static struct client *link_program(const struct link *link)
{
    return link->key.epoch + 1 == link->rank->programs ? link->rank->program : NULL;
}

static void pool_release(struct stream_pool *pool)
{
    struct program_pool *shared = (struct program_pool *)pool;

    if (shared && --shared->users == 0) {
        munmap(pool->base, pool->mapped);
        free(shared);
    }
}

static void socket_close(struct links *links, int fd)
{
    close(fd);
    links->descriptors--;
}

static void handover_send(const struct handover *handover)
{
    const struct link *link = handover->link;

    if (link_program(link))
        client_send(link_program(link),
                    &(struct message){ .kind = MESSAGE_LINK,
                                       .code = handover->displaced,
                                       .rank = link->key.peer_rank,
                                       .rail = link->key.lane,
                                       .comm = handover->socket.serial },
                    handover->socket.fd);
}

static void handover_end(struct handover *handover)
{
    struct link *link = handover->link;

    if (handover->socket.fd != link->watch.fd)
        socket_close(link->links, handover->socket.fd);
    TAILQ_REMOVE(&link->rank->handovers, handover, others);
    link->untaken--;
    free(handover);
}

/* Writes what the socket lacks of the backlog, and chooses what to watch the socket for. */
static void link_flush(struct link *link)
{
    int cause = link->finished ? 0 : stream_retransmit(&link->monitor);

    /* The peer's agent answers the end of a stream at once, which saves a delayed acknowledgement.
     */
    if (link->retired && !link->finished && cause == 0)
        link->finished = shutdown(link->watch.fd, SHUT_WR) == 0;
    watch_for(&link->watch,
              EPOLLRDHUP | (cause == EAGAIN ? EPOLLOUT : 0) | (link->retired ? EPOLLIN : 0));
}

static bool link_is_displaced(const struct link *link)
{
    return link->cautious || (uint32_t)link->rail != link->key.lane;
}

void link_open(struct link *link, int fd)
{
    struct links *links = link->links;

    link->watch.fd = fd;
    link->monitor.socket = (struct stream_socket){ fd, ++links->last_serial };
    link->monitor.moved_ms = 0;
    link->need = LINK_UNNEEDED;
    link->finished = false;
    link->changed_ms = links_now(links);
    link->traffic = link->traffic_at_open = stream_socket_traffic(fd);
    link->sent_at_open = stream_socket_sent(fd, &(uint32_t){ 0 });
    links->descriptors++;
    TAILQ_INSERT_TAIL(&links->open, link, queued);
    link_log(link, LEVEL_DEBUG, "open");
    if ((uint32_t)link->rail != link->key.lane)
        path_bypass(&links->paths, link->node, (int)link->key.lane);
    link_flush(link);
    if (link->retired)
        return;
    struct handover *handover = allocate(sizeof(*handover));

    *handover = (struct handover){ .link = link, link->monitor.socket, link_is_displaced(link) };
    TAILQ_INSERT_TAIL(&link->rank->handovers, handover, others);
    link->untaken++;
    handover_send(handover);
}

/* The end of a stream counts as one byte, and need not be waited for. */
static bool link_has_drained(struct link *link)
{
    int unacknowledged;

    return !stream_has_backlog(&link->monitor) ||
           (link->finished && ioctl(link->watch.fd, SIOCOUTQ, &unacknowledged) == 0 &&
            unacknowledged <= 1);
}

static enum stream_health link_health(struct link *link, int64_t now_ms)
{
    enum stream_health health = stream_check(&link->monitor, now_ms);

    if (health != STREAM_PENDING && health != STREAM_STALLED)
        link->failing_ms = 0;
    return health;
}

static void link_add_use(const struct link *link, struct port_use by_rail[MAX_RAILS])
{
    uint32_t retransmissions;
    uint64_t sent = stream_socket_sent(link->watch.fd, &retransmissions) - link->finished;

    by_rail[link->rail].bytes += MAX(sent, link->sent_at_open) - link->sent_at_open;
    by_rail[link->rail].retransmissions += retransmissions;
}

void links_add_use(const struct links *links, struct port_use by_rail[MAX_RAILS])
{
    const struct link *link;

    TAILQ_FOREACH (link, &links->open, queued)
        link_add_use(link, by_rail);
}

void link_close(struct link *link, const char *reason)
{
    struct links *links = link->links;

    if (link->watch.fd < 0)
        return;
    link_log(link, LEVEL_DEBUG, reason);
    link_health(link, links_now(links));
    if (link->retired && link_has_drained(link))
        link->monitor.backlog = 0;
    link_add_use(link, links->paths.ports->use[RAILS_IP]);
    stream_socket_retire(link->watch.fd);
    watch_for(&link->watch, 0);
    if (!link->untaken)
        socket_close(links, link->watch.fd);
    link->watch.fd = -1;
    link->finished = false;
    link->changed_ms = links_now(links);
    TAILQ_REMOVE(&links->open, link, queued);
    link_pursue(link);
}

void link_give_up(struct link *link, enum message_kind kind, const char *cause)
{
    struct message message = { .kind = kind, .rank = link->key.peer_rank, .rail = link->rail };

    link_log(link, kind == MESSAGE_LINK_ENDED ? LEVEL_DEBUG : LEVEL_INFO,
             kind == MESSAGE_LINK_ENDED ? "the peer has ended" : cause);
    link->need = LINK_UNNEEDED;
    link->monitor.backlog = 0;
    link->failing_ms = 0;
    link_close(link, "closed");
    link_stop_dialling(link);
    /* The peer's last bytes may lie behind a reply that has not been read yet. */
    for (struct link_key key = { link->key.epoch, link->key.own_rank, link->key.peer_rank, 0 };
         key.lane < (uint32_t)link->links->step->plan.ip.count; key.lane++) {
        struct link *sibling = link_find(link->links, key);

        if (sibling && sibling->dial) {
            link_stop_dialling(sibling);
            link_pursue(sibling);
        }
    }
    text_copy(message.text, sizeof(message.text), cause);
    if (link_program(link))
        client_send(link_program(link), &message, -1);
}

static void link_ready(struct watch *watch)
{
    struct link *link = container_of(watch, struct link, watch);

    /* Two programs that have ended must not wait for each other to read. */
    if (link->retired)
        recv(watch->fd, NULL, DISCARD_BYTES, MSG_DONTWAIT | MSG_TRUNC);
    if (!(watch->revents & (EPOLLRDHUP | EPOLLHUP | EPOLLERR))) {
        link_flush(link);
        return;
    }
    link_health(link, links_now(link->links));
    /* A rail may accept every connection, and reset it as soon as data flows. */
    if (link->failing_ms > 0) {
        link->cause = ECONNRESET;
        path_fail(&link->links->paths, link->node, link->rail);
        timer_set(&link->timer, LINK_PAUSE_MS);
    }
    link_close(link, "closed by the peer or the network");
}

struct link *link_get(struct links *links, struct link_key key, int node)
{
    const struct step *step = links->step;
    struct link *link = link_find(links, key);

    if (link)
        return link;
    link = allocate(sizeof(*link));
    *link = (struct link){ key,
                           links,
                           rank_find(links->tasks, key.own_rank),
                           node,
                           .rail = (int)key.lane,
                           .changed_ms = links_now(links) };
    link->watch = (struct watch){ step->loop, -1, .ready = link_ready };
    link->timer = (struct timer){ step->loop, .due = link_turn };
    LIST_INSERT_HEAD(&links->all, link, others);
    LIST_INSERT_HEAD(&link->rank->links, link, siblings);
    allocated(tsearch(link, &links->by_key, key_compare));
    if (!links->tick.at_ms) {
        links->ticked_ms = links_now(links);
        timer_set(&links->tick, TICK_MS);
    }
    return link;
}

static void link_forget(struct link *link)
{
    link_stop_dialling(link);
    tdelete(link, &link->links->by_key, key_compare);
    LIST_REMOVE(link, others);
    if (!link->retired)
        LIST_REMOVE(link, siblings);
    pool_release(link->monitor.pool);
    free(link);
}

/* Closes the link if it should be elsewhere. */
static void link_check(struct link *link, int64_t now_ms)
{
    struct paths *paths = &link->links->paths;
    enum stream_health health = link_health(link, now_ms);
    uint64_t up = paths_up(paths, link->node);

    /* A window that opens on a dead rail is noticed only at the kernel's next probe, minutes on. */
    if (health == STREAM_BLOCKED)
        path_check(paths, link->node, link->rail);
    if (health == STREAM_STALLED) {
        link->cause = ETIMEDOUT;
        path_fail(paths, link->node, link->rail);
        link_close(link, "stalled");
    } else if (link->retired && link_has_drained(link)) {
        link_close(link, "drained");
    } else if (!bits_have(up, link->rail) &&
               (health == STREAM_PENDING || health == STREAM_BLOCKED) &&
               (up || (health == STREAM_BLOCKED && !link->cautious))) {
        link_close(link, "its rail is down");
    } else if (link->dialled && link_is_displaced(link) && bits_have(up, (int)link->key.lane)) {
        link_close(link, "its own rail is back");
    } else {
        link_flush(link);
    }
}

static void link_tick(struct link *link, int64_t now_ms, int64_t elapsed_ms)
{
    if (link->watch.fd >= 0 || link->dial || link->rounds > 0)
        link->failing_ms += elapsed_ms;
    if (link->watch.fd >= 0)
        link_check(link, now_ms);
    if (link->watch.fd < 0 && !link->dial && !link->untaken && !link_is_needed(link) &&
        now_ms - link->changed_ms > FORGET_MS)
        link_forget(link);
}

static void links_tick(struct timer *timer)
{
    struct links *links = container_of(timer, struct links, tick);
    /* Time in which the agent was stopped does not count against a peer. */
    int64_t now_ms = links_now(links), elapsed_ms = MIN(now_ms - links->ticked_ms, 2 * TICK_MS);

    links->ticked_ms = now_ms;
    for (struct link *link = LIST_FIRST(&links->all), *next; link; link = next) {
        next = LIST_NEXT(link, others);
        link_tick(link, now_ms, elapsed_ms);
    }
    if (!LIST_EMPTY(&links->all) && !timer->at_ms)
        timer_set(timer, TICK_MS);
}

static void link_want(struct link *link, enum link_need need)
{
    const struct links *links = link->links;

    /* A socket is on its way, and the rank asks again if that is of no use. */
    if (link->untaken)
        return;
    if (link->need != LINK_TO_SEND && !link->dial)
        timer_clear(&link->timer);
    link->need = need == LINK_TO_WATCH ? LINK_TO_WATCH : LINK_TO_SEND;
    if (need == LINK_TO_WATCH && link->watch.fd < 0 && !link->dial && !link->waiting &&
        !stream_has_backlog(&link->monitor) && links->descriptors > links->budget / 2)
        timer_set(&link->timer, WATCH_DELAY_MS);
    link_pursue(link);
}

static void link_taken(struct link *link, const struct message *message)
{
    struct handover *handover;

    TAILQ_FOREACH (handover, &link->rank->handovers, others)
        if (handover->link == link && handover->socket.serial == message->comm)
            break;
    if (!handover)
        return;
    handover_end(handover);
    if (!link->monitor.pool) {
        link->monitor.pool = &link->rank->pool->pool;
        link->rank->pool->users++;
    }
    link->monitor.backlog = (uint32_t)message->code;
    if (link->watch.fd >= 0)
        link_flush(link);
    link_pursue(link);
}

void link_take_message(struct links *links, struct rank *rank, const struct message *message)
{
    const struct step_table *table = links->step->plan.table;
    struct link_key key = { rank->programs - 1, rank->number, message->rank, message->rail };

    if (key.peer_rank >= table->rank_count || rank_find(links->tasks, key.peer_rank) ||
        key.lane >= MAX_RAILS ||
        !bits_have(table_pair_rails(table, (int)key.own_rank, (int)key.peer_rank), (int)key.lane))
        return;
    struct link *link = link_get(links, key, (int)table_ranks(table)[key.peer_rank].node);

    if (message->kind == MESSAGE_LINK_WANTED)
        link_want(link, message->code);
    else
        link_taken(link, message);
}

/* The end of a dead rank's link may be lost on a dead rail. A new dial gets the answer. */
void links_take_event(struct links *links, const struct event *event)
{
    const struct step_table *table = links->step->plan.table;
    struct link *link;

    paths_take_event(&links->paths, event);
    if (event->kind != EVENT_RANKS_FAILED)
        return;
    LIST_FOREACH (link, &links->all, others) {
        uint32_t place = table_nodes(table)[link->node].first +
                         table_ranks(table)[link->key.peer_rank].local - event->group.first;

        if (place < 64 && bits_have(event->group.ranks, (int)place))
            link_close(link, "its peer has failed");
    }
}

void links_attach(struct links *links, struct rank *rank, int memory_fd)
{
    const struct handover *handover;

    if (links->step->plan.table->node_count == 1)
        return;
    rank->pool = allocate(sizeof(*rank->pool));
    rank->pool->users = 1;
    if (!stream_pool_map(&rank->pool->pool, memory_fd, links->tasks->rank_count, rank->local))
        fatal("map a rank's memory");
    TAILQ_FOREACH (handover, &rank->handovers, others)
        handover_send(handover);
}

void links_retire(struct rank *rank)
{
    for (struct handover *each = TAILQ_FIRST(&rank->handovers), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        if (rank_has_ended(rank, each->link->key.epoch))
            handover_end(each);
    }
    for (struct link *link = LIST_FIRST(&rank->links), *next; link; link = next) {
        next = LIST_NEXT(link, siblings);
        if (!rank_has_ended(rank, link->key.epoch))
            continue;
        LIST_REMOVE(link, siblings);
        link->retired = true;
        link->need = LINK_UNNEEDED;
        if (link->watch.fd >= 0 && !stream_recover(&link->monitor))
            link_flush(link);
        else
            link_close(link, "its rank has died within a write");
        stream_recover(&link->monitor);
        if (link_has_drained(link)) {
            link_stop_dialling(link);
            link_close(link, "drained");
        }
    }
    if (!rank->program) {
        pool_release((struct stream_pool *)rank->pool);
        rank->pool = NULL;
    }
}

bool links_have_drained(struct links *links)
{
    struct link *link;

    LIST_FOREACH (link, &links->all, others)
        if (!link_has_drained(link) && !node_is_gone(&links->paths, link->node))
            return false;
    return true;
}

void links_init(struct links *links, struct port_states *ports, struct tasks *tasks)
{
    const struct step *step = ports->tree->step;
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    *links = (struct links){ step, ports->tree->handshake, tasks,
                             .tick = { step->loop, .due = links_tick } };
    links->budget = (int)table_link_budget(MIN(files.rlim_max, INT32_MAX),
                                           tasks->count * tasks->ranks_per_task);
    TAILQ_INIT(&links->open);
    paths_init(&links->paths, ports, tasks, &links->tick);
    link_dials_init(links);
}
