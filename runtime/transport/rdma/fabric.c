/* The RDMA transport as the engine sees it: creates it over TCP, polls the rails for completions,
 * advances the busy endpoints, and prepares for sleep. Where no descriptor can wake the rank, a
 * timer does. */
#include <stdlib.h>
#include <sys/timerfd.h>

#include "transport/rdma/fabric_parts.h"
#include "transport/tcp/tcp.h"
#include "util/clock.h"

enum {
    VERBS_SPIN_POLLS = 256, /* polling verbs needs no system call */
    POLLS_PER_LINK_POLL = 64,
    COLLECT_BATCH = 16,
    WATCH_POLLS = 1024,
    WATCH_MS = 50,
    /* A nap is this fraction of the wait so far, which bounds what it can add to the wait. */
    NAP_DIVISOR = 16,
    MIN_NAP_NS = 50000,
    MAX_NAP_NS = 20000000,
};

void rail_collect(struct rail *rail)
{
    struct work *finished[COLLECT_BATCH];
    int count = rail->fabric->driver->poll(rail->nic, finished, COLLECT_BATCH);

    for (int i = 0; i < count; i++) {
        finished[i]->posted = false;
        STAILQ_INSERT_TAIL(&rail->fabric->finished, finished[i], next);
    }
}

/* True if an endpoint's state has changed, which may have ended a send. */
static bool endpoints_watch(struct fabric *fabric)
{
    struct fabric_endpoint *endpoint;
    int64_t now_ms = clock_ms();
    bool changed = false;

    if (now_ms - fabric->watched_ms < WATCH_MS)
        return false;
    fabric->watched_ms = now_ms;
    SLIST_FOREACH (endpoint, &fabric->all, all) {
        enum endpoint_state before = endpoint->state;

        endpoint_watch(endpoint, now_ms);
        changed |= endpoint->state != before;
    }
    return changed;
}

static bool endpoint_is_idle(const struct fabric_endpoint *endpoint)
{
    if (endpoint->state != ENDPOINT_OPEN)
        return endpoint->state != ENDPOINT_PROBING && endpoint->state != ENDPOINT_FAILING;
    for (int i = 0; i < endpoint->lane_count; i++) {
        const struct lane *lane = &endpoint->lanes[i];

        if (lane->posted || lane->stalled || lane->must_ack || lane->get_count)
            return false;
    }
    return TAILQ_EMPTY(&endpoint->queue);
}

static bool endpoints_pump(struct fabric *fabric)
{
    bool moved = false;

    for (struct fabric_endpoint *each = TAILQ_FIRST(&fabric->busy), *next; each; each = next) {
        if (each->state != ENDPOINT_CLOSED && each->link->ops->has_ended(each->link)) {
            endpoint_close(each);
            moved = true;
        }
        moved |= endpoint_advance(each);
        next = TAILQ_NEXT(each, busy_ones);
        if (endpoint_is_idle(each)) {
            TAILQ_REMOVE(&fabric->busy, each, busy_ones);
            each->busy = false;
        }
    }
    return moved;
}

static bool rails_poll(struct fabric *fabric)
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
        moved |= endpoints_watch(fabric);
    moved |= endpoints_pump(fabric);
    if (moved)
        fabric->idle_since_ns = 0;
    return moved;
}

/* The links matter only while some endpoint waits for its link, or uses it for data. */
static bool fabric_poll(struct transport *transport, int pending)
{
    struct fabric *fabric = (struct fabric *)transport;
    bool moved = rails_poll(fabric);

    (void)pending;
    if (fabric->link_users > 0 || fabric->polls % POLLS_PER_LINK_POLL == 0)
        moved |= fabric->links->ops->poll(fabric->links, 0);
    return moved;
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

static int fabric_arm(struct transport *transport)
{
    struct fabric *fabric = (struct fabric *)transport;
    bool must_poll = false;
    struct rail *rail;

    SLIST_FOREACH (rail, &fabric->open_rails, others) {
        if (rail->nic->wake_fd >= 0)
            fabric->driver->arm(rail->nic);
        must_poll |= rail->nic->wake_fd < 0 || !STAILQ_EMPTY(&rail->unposted);
    }
    /* A completion from before the arming wakes nobody. */
    if (endpoints_watch(fabric) || rails_poll(fabric))
        return 0;
    if (must_poll || !TAILQ_EMPTY(&fabric->busy))
        nap_set(fabric);
    return fabric->links->ops->arm(fabric->links);
}

static void fabric_abandon(struct transport *transport, bool closes)
{
    struct transport *links = ((struct fabric *)transport)->links;

    links->ops->abandon(links, closes);
}

static const struct transport_ops fabric_ops = { .connect = fabric_connect,
                                                 .poll = fabric_poll,
                                                 .arm = fabric_arm,
                                                 .cancel_reads = fabric_cancel_reads,
                                                 .deregister = fabric_deregister,
                                                 .abandon = fabric_abandon };

static void link_deliver(const struct transport_host *host, int rank, const struct frame *frame,
                         const char *payload)
{
    const struct fabric *fabric =
        (const struct fabric *)((const char *)host - offsetof(struct fabric, link_host));

    if (!link_frame_take(fabric->endpoints[rank], frame, payload))
        fabric->host->deliver(fabric->host, rank, frame, payload);
}

int fabric_create(const struct transport_host *host, _Atomic uint32_t *fallback_told,
                  struct transport **made, struct error *error)
{
    struct fabric *fabric = calloc(1, sizeof(*fabric));
    struct error cause;

    if (fabric) {
        fabric->link_host = *host;
        fabric->link_host.deliver = link_deliver;
        fabric->links = tcp_create(&fabric->link_host);
        fabric->endpoints = calloc(host->table->rank_count, sizeof(*fabric->endpoints));
    }
    if (!fabric || !fabric->links || !fabric->endpoints)
        return error_set(error, "out of memory; ask Slurm for more with --mem");
    fabric->host = host;
    fabric->plan = table_fabric(host->table);
    fabric->fallback_told = fallback_told;
    fabric->transport =
        (struct transport){ &fabric_ops, fabric->plan->name,
                            fabric->plan->kind == FABRIC_VERBS ? VERBS_SPIN_POLLS
                                                               : fabric->links->spin_polls };
    TAILQ_INIT(&fabric->busy);
    STAILQ_INIT(&fabric->finished);
    for (int i = 0; i < SLOT_CLASSES; i++)
        TAILQ_INIT(&fabric->free_slots[i]);
    *made = &fabric->transport;
    if (fabric_open(fabric, &cause) == 0)
        return 0;
    if (fabric->plan->required)
        return error_set(error, "--gcoll-transport=%s cannot be met, because %s",
                         fabric->plan->name, cause.text);
    fallback_tell(fabric, cause.text);
    return 0;
}
