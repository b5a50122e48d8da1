/* Polling the fabric, and sleeping on it. */
#include <stdlib.h>
#include <sys/timerfd.h>

#include "transport/rdma/fabric_parts.h"
#include "util/clock.h"

enum {
    COLLECT_BATCH = 16,
    WATCH_POLLS = 1024,
    WATCH_MS = 50,
    /* A nap is this fraction of the wait so far, which bounds what it can add to the wait. */
    NAP_DIVISOR = 16,
    MIN_NAP_NS = 50000,
    MAX_NAP_NS = 20000000,
};

struct fabric *fabric_create(const struct fabric_host *host, const struct step_table *table,
                             int rank, int epoll_fd)
{
    struct fabric *fabric = calloc(1, sizeof(*fabric));

    if (!fabric || !(fabric->channels = calloc(table->rank_count, sizeof(*fabric->channels)))) {
        free(fabric);
        return NULL;
    }
    fabric->host = host;
    fabric->table = table;
    fabric->plan = table_fabric(table);
    fabric->rank = rank;
    fabric->epoll_fd = epoll_fd;
    TAILQ_INIT(&fabric->busy);
    STAILQ_INIT(&fabric->finished);
    for (int i = 0; i < SLOT_CLASSES; i++)
        TAILQ_INIT(&fabric->free_slots[i]);
    return fabric;
}

void rail_collect(struct rail *rail)
{
    struct work *finished[COLLECT_BATCH];
    int count = rail->fabric->driver->poll(rail->nic, finished, COLLECT_BATCH);

    for (int i = 0; i < count; i++) {
        finished[i]->posted = false;
        STAILQ_INSERT_TAIL(&rail->fabric->finished, finished[i], next);
    }
}

/* True if a channel's state has changed, which may have ended a send. */
static bool channels_watch(struct fabric *fabric)
{
    struct fabric_channel *channel;
    int64_t now_ms = clock_ms();
    bool changed = false;

    if (now_ms - fabric->watched_ms < WATCH_MS)
        return false;
    fabric->watched_ms = now_ms;
    SLIST_FOREACH (channel, &fabric->all, all) {
        enum channel_state before = channel->state;

        channel_watch(channel, now_ms);
        changed |= channel->state != before;
    }
    return changed;
}

static bool channel_is_idle(const struct fabric_channel *channel)
{
    if (channel->state != CHANNEL_OPEN)
        return channel->state != CHANNEL_PROBING && channel->state != CHANNEL_FAILING;
    for (int i = 0; i < channel->strand_count; i++) {
        const struct strand *strand = &channel->strands[i];

        if (strand->posted || strand->stalled || strand->must_tell || strand->pull_count)
            return false;
    }
    return TAILQ_EMPTY(&channel->queue);
}

static bool channels_pump(struct fabric *fabric)
{
    bool moved = false;

    for (struct fabric_channel *each = TAILQ_FIRST(&fabric->busy), *next; each; each = next) {
        if (each->state != CHANNEL_CLOSED && each->link->ops->has_ended(each->link)) {
            channel_close(each);
            moved = true;
        }
        moved |= channel_advance(each);
        next = TAILQ_NEXT(each, busy_ones);
        if (channel_is_idle(each)) {
            TAILQ_REMOVE(&fabric->busy, each, busy_ones);
            each->busy = false;
        }
    }
    return moved;
}

bool fabric_poll(struct fabric *fabric)
{
    struct rail *rail;
    bool moved = false;

    SLIST_FOREACH (rail, &fabric->open_rails, others) {
        rail_refill(rail);
        rail_collect(rail);
    }
    for (struct work *work; (work = STAILQ_FIRST(&fabric->finished)); moved = true) {
        STAILQ_REMOVE_HEAD(&fabric->finished, next);
        work->finished(work);
    }
    if (++fabric->polls % WATCH_POLLS == 0)
        moved |= channels_watch(fabric);
    moved |= channels_pump(fabric);
    if (moved)
        fabric->idle_since_ns = 0;
    return moved;
}

bool fabric_needs_links(const struct fabric *fabric)
{
    return fabric->link_users > 0;
}

static void nap_set(struct fabric *fabric)
{
    int64_t now_ns = clock_ns();

    if (!fabric->idle_since_ns)
        fabric->idle_since_ns = now_ns;
    int64_t nap_ns = MIN_NAP_NS + (now_ns - fabric->idle_since_ns) / NAP_DIVISOR;
    struct itimerspec nap = { .it_value.tv_nsec = nap_ns < MAX_NAP_NS ? nap_ns : MAX_NAP_NS };

    timerfd_settime(fabric->timer_fd, 0, &nap, NULL);
}

bool fabric_arm(struct fabric *fabric)
{
    bool must_poll = false;
    struct rail *rail;

    SLIST_FOREACH (rail, &fabric->open_rails, others) {
        if (rail->nic->wake_fd >= 0)
            fabric->driver->arm(rail->nic);
        must_poll |= rail->nic->wake_fd < 0 || !STAILQ_EMPTY(&rail->unposted);
    }
    /* What finished before the arming wakes nobody. */
    if (channels_watch(fabric) || fabric_poll(fabric))
        return false;
    if (must_poll || !TAILQ_EMPTY(&fabric->busy))
        nap_set(fabric);
    return true;
}
