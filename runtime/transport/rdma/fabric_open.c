/* Loads the fabric's module, and opens rails. The program's signal handlers and mask are left as
 * they were. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "proto/message.h"
#include "transport/rdma/fabric_parts.h"
#include "util/bits.h"

enum {
    RAIL_DESCRIPTORS = 16,
    SPARE_DESCRIPTORS = 64,
    MIN_LOCKED_MIB = 64,
    BASE_SLOT_BYTES = 2 << 20,
    RAIL_SLOT_BYTES = 2 * WINDOW_BYTES,
};

/* Libraries under libfabric install handlers for these signals when they are loaded. */
static const int saved_signals[] = { SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGFPE, SIGINT, SIGTERM };

struct signal_state {
    struct sigaction actions[sizeof(saved_signals) / sizeof(saved_signals[0])];
    sigset_t mask;
};

/* Threads that a provider starts inherit the mask, and so never get the program's signals. */
static void signals_save(struct signal_state *state)
{
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &state->mask);
    for (size_t i = 0; i < sizeof(saved_signals) / sizeof(saved_signals[0]); i++)
        sigaction(saved_signals[i], NULL, &state->actions[i]);
}

static void signals_restore(const struct signal_state *state)
{
    for (size_t i = 0; i < sizeof(saved_signals) / sizeof(saved_signals[0]); i++)
        sigaction(saved_signals[i], &state->actions[i], NULL);
    pthread_sigmask(SIG_SETMASK, &state->mask, NULL);
}

void limits_explain(int cause, struct error *error)
{
    struct rlimit limit;

    if (cause == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0)
        error_append(error,
                     "; the limit on open files is %ju: raise `ulimit -Hn`, or LimitNOFILE in "
                     "slurmd's unit",
                     (uintmax_t)limit.rlim_max);
    else if (cause == EFBIG)
        error_append(error, "; raise `ulimit -f`");
    else if ((cause == ENOMEM || cause == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
             limit.rlim_max != RLIM_INFINITY)
        error_append(error,
                     "; the limit on locked memory is %ju KiB: raise `ulimit -Hl`, or set "
                     "LimitMEMLOCK=infinity in slurmd's unit",
                     (uintmax_t)limit.rlim_max >> 10);
}

/* A provider that runs out of descriptors retries for ever, so the room is checked beforehand. */
int descriptors_reserve(int count, struct error *error)
{
    int lowest_free = open("/", O_PATH | O_CLOEXEC);
    struct rlimit limit;

    if (lowest_free >= 0)
        close(lowest_free);
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t needed = (lowest_free < 0 ? limit.rlim_cur : (rlim_t)lowest_free) + count;

    if (needed + SPARE_DESCRIPTORS > limit.rlim_cur)
        descriptor_limit_raise();
    if (needed <= limit.rlim_max)
        return 0;
    error_format(error, "it needs %d more descriptors", count);
    limits_explain(EMFILE, error);
    errno = EMFILE;
    return -1;
}

static rlim_t memory_limit_raise(void)
{
    struct rlimit limit = { 0 };

    getrlimit(RLIMIT_MEMLOCK, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_MEMLOCK, &limit);
    return limit.rlim_max;
}

int registration_fail(struct error *error)
{
    int cause = errno;

    error_format(error, "its buffers cannot be registered (%s)", strerror(cause));
    limits_explain(cause, error);
    errno = cause;
    return -1;
}

static int rail_buffers_allocate(struct rail *rail, struct error *error)
{
    struct fabric *fabric = rail->fabric;
    bool reads = rail->nic->reads;
    size_t extra_bytes =
        (reads ? BOUNCE_COUNT * RGET_BYTES : 0) + FABRIC_CONNECTION_DEPTH * sizeof(uint64_t);

    if (!(rail->receives = receive_pool_create(rail, NULL, extra_bytes)) ||
        (reads &&
         !(rail->token_region = fabric->driver->pin(rail->nic, (void *)fabric->tokens,
                                                    sizeof(fabric->tokens), REGION_EXPOSED))))
        return registration_fail(error);
    char *memory = rail->receives->memory + rail->receives->bytes - extra_bytes;

    for (; reads && rail->bounce_count < BOUNCE_COUNT; memory += RGET_BYTES)
        rail->bounces[rail->bounce_count++] = memory;
    for (int i = 0; reads && i < FABRIC_CONNECTION_DEPTH; i++)
        rail->token_copies[rail->token_copy_count++] = (uint64_t *)memory + i;
    /* A peer that has buffers of its own gets that share for good. */
    while (rail->nic->connection_receive_count &&
           WINDOW_PACKETS >> rail->share > rail->nic->connection_receive_count)
        rail->share++;
    return 0;
}

static void rail_woken(struct watcher *watcher, uint32_t events)
{
    struct rail *rail = (struct rail *)watcher;

    (void)events;
    rail->fabric->driver->disarm(rail->nic);
}

static int rail_open(struct rail *rail, struct error *error)
{
    struct fabric *fabric = rail->fabric;
    struct epoll_event event = { EPOLLIN, { .ptr = &rail->watcher } };
    struct signal_state signals;

    if (descriptors_reserve(RAIL_DESCRIPTORS, error) < 0)
        return -1;
    signals_save(&signals);
    rail->nic = fabric->driver->open(&fabric->plan->ports[rail->index], fabric->plan, error);
    int cause = errno;

    signals_restore(&signals);
    if (!rail->nic) {
        limits_explain(cause, error);
        errno = cause;
        return -1;
    }
    /* The journal grows later, when it would be too late to turn to TCP. */
    if (rail->nic->locks && fabric->lockable_bytes < (rlim_t)MIN_LOCKED_MIB << 20) {
        error_format(error, "it needs to lock up to %d MiB", MIN_LOCKED_MIB);
        limits_explain(ENOMEM, error);
        return -1;
    }
    if (rail_buffers_allocate(rail, error) < 0)
        return -1;
    struct packet *first = slot_take(fabric, 0);

    if (!first || !slot_region(first, rail))
        return registration_fail(error);
    slot_give(fabric, first);
    if (rail->nic->wake_fd >= 0 &&
        epoll_ctl(fabric->host->epoll_fd, EPOLL_CTL_ADD, rail->nic->wake_fd, &event) < 0)
        return error_set(error, "it cannot be watched (%s)", strerror(errno));
    rail_refill(rail);
    return 0;
}

/* A NIC that does not open may be tried again. It cannot be closed, so after a later failure no
 * more rails open, and no later endpoint uses the fabric. */
static struct rail *rail_add(struct fabric *fabric, int index, struct error *error)
{
    struct rail *rail = malloc(sizeof(*rail));
    struct error cause = { "out of memory" };

    if (rail) {
        *rail = (struct rail){ .watcher.ready = rail_woken, .fabric = fabric, .index = index };
        STAILQ_INIT(&rail->unposted);
    }
    if (rail && rail_open(rail, &cause) == 0) {
        SLIST_INSERT_HEAD(&fabric->open_rails, rail, others);
        fabric->rail_count++;
        fabric->slot_budget += RAIL_SLOT_BYTES;
        return fabric->rails[index] = rail;
    }
    int number = errno;

    error_format(error, "%s does not open: %s", fabric->plan->ports[index].name, cause.text);
    if (!rail || rail->nic)
        fabric->problem = *error;
    if (rail)
        receive_pool_destroy(rail->receives);
    free(rail);
    errno = number;
    return NULL;
}

/* Beside a rail that has opened, one that does not counts as down; errno is then ENETDOWN. */
struct rail *rail_get(struct fabric *fabric, int index, struct error *error)
{
    if (fabric->rails[index])
        return fabric->rails[index];
    if (!fabric->problem.text[0] && rail_add(fabric, index, error))
        return fabric->rails[index];
    if (fabric->problem.text[0]) {
        *error = fabric->problem;
        errno = ENODEV;
    } else if (fabric->rail_count > 0) {
        errno = ENETDOWN;
    }
    return NULL;
}

static int driver_load(struct fabric *fabric, struct error *error)
{
    const char *file = fabric->plan->kind == FABRIC_VERBS ? VERBS_MODULE : OFI_MODULE;
    struct signal_state signals;
    struct error cause;

    signals_save(&signals);
    fabric->driver = module_load(file, FABRIC_DRIVER_SYMBOL, &cause);
    signals_restore(&signals);
    if (!fabric->driver)
        return error_set(error, "its module does not load (%s); install what is missing there",
                         cause.text);
    return 0;
}

static int timer_open(struct fabric *fabric, struct error *error)
{
    /* The timer is never read: setting it again is enough. */
    struct epoll_event event = { EPOLLIN | EPOLLET, { .ptr = NULL } };

    fabric->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (fabric->timer_fd < 0 ||
        epoll_ctl(fabric->host->epoll_fd, EPOLL_CTL_ADD, fabric->timer_fd, &event) < 0)
        return error_set(error, "it has no timer (%s)", strerror(errno));
    return 0;
}

/* So that a node says once what several of its ranks may find. */
static bool rank_is_first_on(const struct fabric *fabric, int rail)
{
    const struct step_table *table = fabric->host->table;
    const uint32_t *rank = table_order(table) + table_node_of(table, fabric->host->rank)->first;

    while (!bits_have(fabric->plan->rails[*rank], rail))
        rank++;
    return (int)*rank == fabric->host->rank;
}

/* Opens the rank's nearest rails. If one is not just down and none has opened, tries the node's
 * others: a container or a device cgroup may give a task only some of the ports that it lists. */
static int rails_open(struct fabric *fabric, struct error *error)
{
    const struct transport_host *host = fabric->host;
    const uint64_t *by_node = fabric->plan->rails + host->table->rank_count;
    uint64_t nearest = fabric->plan->rails[host->rank];
    uint64_t others =
        (by_node[table_ranks(host->table)[host->rank].node] | fabric->plan->backup) & ~nearest;
    struct error cause;
    int unusable = -1;

    for (uint64_t set = nearest; set && !fabric->problem.text[0]; set &= set - 1) {
        if (!rail_add(fabric, bits_first(set), &cause) && errno != ENETDOWN && unusable < 0) {
            unusable = bits_first(set);
            *error = cause;
        }
    }
    for (; unusable >= 0 && others && !fabric->rail_count; others &= others - 1)
        rail_get(fabric, bits_first(others), &cause);
    if (!fabric->problem.text[0] && unusable >= 0 && !fabric->rail_count)
        fabric->problem = *error;
    if (fabric->problem.text[0]) {
        *error = fabric->problem;
        return -1;
    }
    if (unusable >= 0)
        log_write(host->log, rank_is_first_on(fabric, unusable) ? LEVEL_WARN : LEVEL_INFO,
                  "%s uses other ports, because %s", host->log->origin, error->text);
    return 0;
}

int fabric_open(struct fabric *fabric, struct error *error)
{
    fabric->lockable_bytes = memory_limit_raise();
    fabric->slot_budget = BASE_SLOT_BYTES;
    if (descriptors_reserve(RAIL_DESCRIPTORS, error) < 0 || driver_load(fabric, error) < 0 ||
        timer_open(fabric, error) < 0) {
        fabric->problem = *error;
        return -1;
    }
    return rails_open(fabric, error);
}
