/* Gets sockets for links: dials one rail after another, and answers the other agents' dials. */
#include <sys/param.h>
#include <unistd.h>

#include "launch/agent/overlay/route.h"
#include "launch/agent/ranks/link_parts.h"
#include "util/bits.h"

enum {
    /* For the peer's kernel to answer, and for its agent, which may be much slower. */
    CONNECT_MS = 500,
    HANDSHAKE_MS = 2000,
    MAX_HANDSHAKE_DOUBLINGS = 4,
    MAX_DIALS = 256,
    BUSY_PAUSE_MS = 4,
    MAX_BUSY_DOUBLINGS = 6,
    ROOM_PAUSE_MS = 2,
    /* How long the peer's own dial is waited for at the launch. */
    AWAIT_MS = 1000,
    MAX_PRECONNECTS = 64,
    /* For an event to get round a dead edge of the tree. */
    NEWS_MS = 5000,
};

static void preconnect_end(struct link *link)
{
    struct links *links = link->links;

    if (link->preconnecting && --links->preconnecting == 0 && links->preconnected->at_ms)
        timer_set(links->preconnected, 0);
    link->preconnecting = false;
}

static void link_dequeue(struct link *link)
{
    if (link->waiting)
        TAILQ_REMOVE(&link->links->waiting, link, queued);
    link->waiting = false;
}

static void dial_count(struct links *links, int change)
{
    links->dials += change;
    links->descriptors += change;
}

static void link_reset_dialling(struct link *link)
{
    timer_clear(&link->timer);
    link_dequeue(link);
    preconnect_end(link);
    link->tried = 0;
    link->rounds = link->busy_replies = 0;
}

static void dial_succeed(struct link *link, int fd)
{
    for (uint64_t failed = link->tried & ~bit(link->rail); failed; failed &= failed - 1)
        path_check(&link->links->paths, link->node, bits_first(failed));
    link_reset_dialling(link);
    link->dialled = true;
    link_open(link, fd);
}

/* True if the peer had accepted the dial already. The link is then open, though soon found dead. */
static bool link_withdraw(struct link *link)
{
    if (!link->dial)
        return false;
    int fd = dial_withdraw(link->dial);

    dial_count(link->links, -1);
    timer_clear(&link->timer);
    if (fd >= 0)
        dial_succeed(link, fd);
    return fd >= 0;
}

void link_stop_dialling(struct link *link)
{
    link_withdraw(link);
    link_reset_dialling(link);
}

/* Has the link dialled when its turn comes, if it needs a socket and none is being sought. */
void link_pursue(struct link *link)
{
    struct links *links = link->links;

    if (link->watch.fd >= 0 || link->dial || link->waiting || link->timer.at_ms ||
        !link_is_needed(link))
        return;
    link->waiting = true;
    TAILQ_INSERT_TAIL(&links->waiting, link, queued);
    if (!links->admission.at_ms)
        timer_set(&links->admission, 0);
}

static void link_postpone(struct link *link)
{
    link->tried = 0;
    link->rounds = 0;
    link->failing_ms = 0;
    preconnect_end(link);
    timer_set(&link->timer, BUSY_PAUSE_MS << link->busy_replies);
    link->busy_replies = MIN(link->busy_replies + 1, MAX_BUSY_DOUBLINGS);
}

/* A refusal says nothing of the peer, because a firewall refuses as a finished node does. */
static void dial_fail(struct link *link, int cause)
{
    link->cause = cause;
    if (paths_to(&link->links->paths, link->node) & ~link->tried) {
        link_pursue(link);
    } else {
        link->tried = 0;
        link->rounds++;
        timer_set(&link->timer, LINK_PAUSE_MS);
    }
}

static void link_dialled(void *context, int fd, int reply)
{
    struct link *link = context;

    dial_count(link->links, -1);
    timer_clear(&link->timer);
    if (fd >= 0)
        dial_succeed(link, fd);
    else if (reply == REPLY_ENDED)
        link_give_up(link, MESSAGE_LINK_ENDED, "");
    else if (reply > 0)
        link_postpone(link);
    else
        dial_fail(link, -reply);
}

/* Begins to try every rail. The peer is given up only after a whole round that began when the
 * timeout had passed, so that any shorter outage is survived. */
static bool round_begin(struct link *link)
{
    const struct step *step = link->links->step;
    bool overdue = link->failing_ms >= step->args.settings.peer_timeout_ms;
    bool lost = overdue && link->last_round;
    struct error cause;

    link->last_round = overdue;
    if (!lost)
        return true;
    error_format(&cause,
                 "no path has worked for %g s (%s); check the node and the network, or raise "
                 "GCOLL_PEER_TIMEOUT",
                 step->args.settings.peer_timeout_ms / 1000.0, cause_text(step, link->cause));
    link_give_up(link, MESSAGE_LINK_FAILED, cause.text);
    return false;
}

static void link_dial(struct link *link)
{
    struct links *links = link->links;
    const struct link_key *key = &link->key;
    uint64_t near =
        table_pair_rails(links->step->plan.table, (int)key->own_rank, (int)key->peer_rank);

    if (!link->tried && !round_begin(link))
        return;
    link->rail = path_choose(&links->paths, link->node, (int)key->lane, near,
                             paths_to(&links->paths, link->node) & ~link->tried,
                             (unsigned)id_derive(key->own_rank, key->peer_rank));
    link->tried |= bit(link->rail);
    /* The last resort is a rail that is down, perhaps only for large packets. */
    link->cautious = !bits_have(paths_up(&links->paths, link->node), link->rail);
    link->changed_ms = links_now(links);
    dial_count(links, 1);
    /* The link's own timer ends the dial, by withdrawing it: the peer may have accepted it, and
     * written to it. */
    dial_start(links->handshake, &link->dial,
               (struct hello){ PURPOSE_LINK, link->rail, .to_node = link->node, key->epoch,
                               key->own_rank, key->peer_rank, key->lane, link->cautious,
                               link->retired, links->paths.ports->tree->failures },
               0, link_dialled, link);
    timer_set(&link->timer, CONNECT_MS);
}

void link_turn(struct timer *timer)
{
    struct link *link = container_of(timer, struct link, timer);
    int64_t left_ms = link->changed_ms - links_now(link->links) +
                      (HANDSHAKE_MS << MIN(link->rounds, MAX_HANDSHAKE_DOUBLINGS));

    if (!link->dial)
        link_pursue(link);
    else if (dial_is_connected(link->dial) && left_ms > 0)
        timer_set(timer, left_ms);
    else if (!link_withdraw(link))
        dial_fail(link, ETIMEDOUT);
}

/* Dials for the waiting links in turn. Few dials run at once, so that there is room to accept. */
static void links_admit(struct timer *timer)
{
    struct links *links = container_of(timer, struct links, admission);

    for (struct link *link; (link = TAILQ_FIRST(&links->waiting));) {
        if (!link_is_needed(link)) {
            link_reset_dialling(link);
        } else if (tree_node_has_finished(links->paths.ports->tree, link->node)) {
            link_give_up(link, MESSAGE_LINK_ENDED, "");
        } else if (node_is_gone(&links->paths, link->node)) {
            link_give_up(link, MESSAGE_LINK_FAILED, "its node is lost");
        } else if (!rank_may_get_link(link)) {
            link_dequeue(link);
            link_postpone(link);
        } else if (links->dials < MIN(links->budget / 4, MAX_DIALS) &&
                   descriptor_make_room(links)) {
            link_dequeue(link);
            link_dial(link);
        } else {
            timer_set(timer, ROOM_PAUSE_MS);
            return;
        }
    }
}

static struct link_key key_of_hello(const struct hello *hello)
{
    return (struct link_key){ hello->epoch, hello->to_rank, hello->from_rank, hello->lane };
}

/* A rank has ended for its peer only when all that it sent has arrived, on every lane. The news
 * of a failure must arrive too, or the peer would blame a rank that ended because of another. */
static enum reply reply_for_ended(const struct links *links, const struct hello *hello)
{
    const struct tree *tree = links->paths.ports->tree;
    struct link_key key = key_of_hello(hello);
    struct link *link = link_find(links, key);

    if (link && stream_has_backlog(&link->monitor))
        return REPLY_ACCEPTED;
    for (key.lane = 0; key.lane < (uint32_t)links->step->plan.ip.count; key.lane++)
        if ((link = link_find(links, key)) && stream_has_backlog(&link->monitor))
            return REPLY_BUSY;
    return hello->failures < tree->failures && links_now(links) - tree->failure_ms < NEWS_MS
               ? REPLY_BUSY
               : REPLY_ENDED;
}

/* A dial for a link that is open means that the peer has given that socket up. */
static enum reply link_answer(void *context, const struct hello *hello)
{
    struct links *links = context;
    const struct rank *rank = rank_find(links->tasks, hello->to_rank);
    struct link_key key = key_of_hello(hello);
    struct link *link = link_find(links, key);
    int node = (int)hello->from_node;

    if (!rank || hello->rail >= MAX_RAILS || hello->lane >= MAX_RAILS ||
        !bits_have(paths_to(&links->paths, node), (int)hello->rail) ||
        !bits_have(paths_to(&links->paths, node), hello->lane))
        return REPLY_ENDED;
    if (link && dial_is_connected(link->dial) && hello->to_rank < hello->from_rank)
        return REPLY_DUPLICATE;
    /* Neither would ever read. */
    if (hello->retired && rank_has_ended(rank, hello->epoch))
        return REPLY_ENDED;
    if (link) {
        link->tried = 0;
        link_withdraw(link);
        link_close(link, "replaced by the peer");
        link_pursue(link);
    }
    enum reply reply = rank_has_ended(rank, hello->epoch) ? reply_for_ended(links, hello)
                       : rank_may_get_link(link_get(links, key, node)) ? REPLY_ACCEPTED
                                                                       : REPLY_BUSY;

    return reply == REPLY_ACCEPTED && !descriptor_make_room(links) ? REPLY_BUSY : reply;
}

static void link_adopt(void *context, const struct hello *hello, int fd)
{
    struct link *link = link_find(context, key_of_hello(hello));

    socket_tie(fd, route_tie(link->links->step, hello->rail));
    link_reset_dialling(link);
    link->rail = (int)hello->rail;
    link->cautious = hello->cautious;
    link->dialled = false;
    link_open(link, fd);
}

void link_dials_init(struct links *links)
{
    TAILQ_INIT(&links->waiting);
    links->admission = (struct timer){ links->step->loop, .due = links_admit };
    links->handshake->services[PURPOSE_LINK] = (struct service){ links, link_answer, link_adopt };
}

static void preconnect_add(struct links *links, uint32_t rank, uint32_t peer)
{
    int lane = table_pair_first_rail(links->step->plan.table, (int)rank, (int)peer);
    struct link *link = link_get(links, (struct link_key){ 0, rank, peer, lane },
                                 (int)table_ranks(links->step->plan.table)[peer].node);

    if (link->untaken)
        return;
    link->preconnecting = true;
    link->need = LINK_TO_SEND;
    links->preconnecting++;
    if (rank > peer)
        timer_set(&link->timer, AWAIT_MS);
    link_pursue(link);
}

/* Recursive doubling and binomial trees pair the same local rank on nodes that differ in one bit.
 */
void links_preconnect(struct links *links, struct timer *done)
{
    const struct step_table *table = links->step->plan.table;
    int distances = 64 - __builtin_clzll(table->node_count);
    /* Most steps that did not ask for gcoll will never use a link. */
    bool useful = !links->step->args.task.unasked && !table_fabric(table) &&
                  distances <= handover_quota(links);
    int most = useful ? MAX_PRECONNECTS / distances : 0;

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
