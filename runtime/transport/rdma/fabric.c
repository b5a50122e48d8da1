/* The RDMA transport as the engine sees it: creates it, polls the rails for completions, advances
 * the busy endpoints, and prepares for sleep. Where no descriptor can wake the rank, a timer
 * does. */
#include <stdlib.h>
#include <sys/timerfd.h>

#include "transport/rdma/fabric_parts.h"
#include "transport/tcp/tcp.h"
#include "util/clock.h"

enum {
    VERBS_SPIN_POLLS = 256, /* polling verbs needs no system call */
    POLLS_PER_AGENT_POLL = 64,
    COLLECT_BATCH = 16,
    /* A nap is this fraction of the wait so far, which bounds what it can add to the wait. */
    NAP_DIVISOR = 16,
    MIN_NAP_NS = 50000,
    MAX_NAP_NS = 20000000,
};

void rail_collect(struct rail *rail)
{
    struct work *finished[COLLECT_BATCH];
    int count = rail->fabric->driver->poll(rail->nic, finished, COLLECT_BATCH);

    rail->is_drained |= count < COLLECT_BATCH;
    if (rail->nic->fault) {
        log_write(rail->fabric->host->log, LEVEL_INFO, "%s reports an error: %s",
                  rail->fabric->plan->ports[rail->index].name, rail->nic->fault);
        rail->nic->fault = NULL;
    }
    for (int i = 0; i < count; i++) {
        finished[i]->posted = false;
        STAILQ_INSERT_TAIL(&rail->fabric->finished, finished[i], next);
    }
}

static bool endpoint_is_idle(const struct fabric_endpoint *endpoint)
{
    if (!endpoint_is_live(endpoint))
        return endpoint->state != ENDPOINT_FAILING;
    for (int i = 0; i < endpoint->lane_count; i++)
        if (endpoint->lanes[i].owed)
            return false;
    for (int i = 0; i < endpoint->sequence_count; i++)
        if (endpoint->sequences[i].must_ack)
            return false;
    return !endpoint_has_work(endpoint);
}

static bool endpoints_pump(struct fabric *fabric)
{
    bool moved = false;

    fabric->none_idle = false;
    for (struct fabric_endpoint *each = TAILQ_FIRST(&fabric->busy), *next; each; each = next) {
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
    moved |= endpoints_pump(fabric);
    if (moved)
        fabric->idle_since_ns = 0;
    return moved;
}

/* The agent's socket costs a system call, so it is read only now and then, unless an answer is
 * due. What has come is taken in before anything is judged silent. */
static bool fabric_poll(struct transport *transport, int pending)
{
    struct fabric *fabric = (struct fabric *)transport;
    bool moved = rails_poll(fabric);

    fabric->pending = pending;
    if (fabric->has_links)
        moved |= fabric->links->ops->poll(fabric->links, 0);
    if (++fabric->polls % POLLS_PER_AGENT_POLL == 0 || fabric->eager_polls > 0) {
        fabric->eager_polls -= fabric->eager_polls > 0;
        moved |= fabric->host->poll_watchers(fabric->host->context);
        moved |= endpoints_watch(fabric);
    }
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
    int rail_count = fabric->rail_count;

    /* A completion from before the arming wakes nobody. */
    if (rails_poll(fabric) || endpoints_watch(fabric) || fabric->rail_count != rail_count)
        return 0;
    if (must_poll || !TAILQ_EMPTY(&fabric->busy))
        nap_set(fabric);
    int limit_ms = fabric->has_links ? fabric->links->ops->arm(fabric->links) : -1;
    int watch_ms = clock_ms_until(fabric->watched_ms + WATCH_MS);

    if (!fabric->pending && !fabric->has_suspense)
        return limit_ms;
    return limit_ms >= 0 && limit_ms < watch_ms ? limit_ms : watch_ms;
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
                                                 .relayed = fabric_relayed,
                                                 .abandon = fabric_abandon };

int fabric_create(const struct transport_host *host, _Atomic uint32_t *fallback_told,
                  struct transport **made, struct error *error)
{
    struct fabric *fabric = calloc(1, sizeof(*fabric));
    struct error cause;

    if (!fabric || !(fabric->links = tcp_create(host))) {
        free(fabric);
        return error_set(error, "out of memory; ask Slurm for more with --mem");
    }
    fabric->host = host;
    fabric->plan = table_fabric(host->table);
    fabric->fallback_told = fallback_told;
    fabric->transport =
        (struct transport){ &fabric_ops, fabric->plan->name,
                            fabric->plan->kind == FABRIC_VERBS ? VERBS_SPIN_POLLS
                                                               : fabric->links->spin_polls };
    TAILQ_INIT(&fabric->busy);
    TAILQ_INIT(&fabric->disconnected);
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
