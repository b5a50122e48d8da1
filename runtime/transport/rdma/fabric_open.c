/* Loads the fabric's module, opens rails and posts their receive buffers. The program's
 * signal handlers and mask are left as they were. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "proto/message.h"
#include "transport/rdma/fabric_parts.h"
#include "util/bits.h"

enum {
    /* Puts a packet's payload on a cache line. */
    RECEIVE_HEAD_BYTES = 128,
    RAIL_DESCRIPTORS = 16,
    SPARE_DESCRIPTORS = 64,
    MIN_LOCKED_MIB = 64,
    BASE_SLOT_BYTES = 2 << 20,
    RAIL_SLOT_BYTES = 2 * WINDOW_BYTES,
};

struct receive {
    struct work work;
    struct rail *rail;
    struct sge sge;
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

void rail_refill(struct rail *rail)
{
    for (struct work *work; (work = STAILQ_FIRST(&rail->unposted));) {
        if (rail->fabric->driver->receive(rail->nic, work, ((struct receive *)work)->sge) < 0)
            return;
        STAILQ_REMOVE_HEAD(&rail->unposted, next);
    }
}

/* A failed receive came from an unauthenticated sender, or its sender sees the failure too. The
 * buffer is posted again by the next poll, so that the reply to the packet leaves first. */
static void receive_filled(struct work *work)
{
    struct receive *receive = (struct receive *)work;

    if (!work->error && work->bytes <= receive->sge.bytes)
        packet_take(receive->rail->fabric, receive->rail, receive->sge.start, work->bytes);
    STAILQ_INSERT_TAIL(&receive->rail->unposted, work, next);
}

static int memory_fail(struct error *error)
{
    int cause = errno;

    error_format(error, "its buffers cannot be registered (%s)", strerror(cause));
    limits_explain(cause, error);
    return -1;
}

/* The memory is shared, so that a fork cannot move it from under the NIC. */
static int rail_buffers_allocate(struct rail *rail, struct error *error)
{
    struct fabric *fabric = rail->fabric;
    const struct fabric_driver *driver = fabric->driver;
    size_t stride = RECEIVE_HEAD_BYTES + rail->nic->fragment_bytes;
    size_t copies_bytes = FABRIC_CONNECTION_DEPTH * sizeof(uint64_t);
    size_t bytes = rail->nic->receive_count * stride +
                   (rail->nic->reads ? BOUNCE_COUNT * RGET_BYTES + copies_bytes : 0);
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct receive *receives = calloc(rail->nic->receive_count, sizeof(*receives));

    if (memory == MAP_FAILED || !receives ||
        !(rail->receive_region = driver->pin(rail->nic, memory, bytes, REGION_FILLED)) ||
        (rail->nic->reads &&
         !(rail->token_region = driver->pin(rail->nic, (void *)fabric->tokens,
                                            sizeof(fabric->tokens), REGION_EXPOSED)))) {
        memory_fail(error);
        if (rail->receive_region)
            driver->unpin(rail->receive_region);
        if (memory != MAP_FAILED)
            munmap(memory, bytes);
        free(receives);
        return -1;
    }
    rail->receives = receives;
    for (int i = 0; i < rail->nic->receive_count; i++, memory += stride) {
        receives[i] = (struct receive){
            .work.finished = receive_filled,
            .rail = rail,
            .sge = { memory + RECEIVE_HEAD_BYTES - PACKET_OVERHEAD_BYTES,
                     PACKET_OVERHEAD_BYTES + rail->nic->fragment_bytes, rail->receive_region },
        };
        STAILQ_INSERT_TAIL(&rail->unposted, &receives[i].work, next);
    }
    for (; rail->nic->reads && rail->bounce_count < BOUNCE_COUNT; memory += RGET_BYTES)
        rail->bounces[rail->bounce_count++] = memory;
    for (int i = 0; rail->nic->reads && i < FABRIC_CONNECTION_DEPTH; i++)
        rail->token_copies[rail->token_copy_count++] = (uint64_t *)memory + i;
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
    rail->nic =
        fabric->driver->open(&fabric->plan->ports[rail->index], fabric->plan->provider, error);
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
        return memory_fail(error);
    slot_give(fabric, first);
    if (rail->nic->wake_fd >= 0 &&
        epoll_ctl(fabric->host->epoll_fd, EPOLL_CTL_ADD, rail->nic->wake_fd, &event) < 0)
        return error_set(error, "it cannot be watched (%s)", strerror(errno));
    rail_refill(rail);
    return 0;
}

/* A port that is down is tried again, and so is any that does not open beside one that has; errno
 * is then ENETDOWN. After other failures no more rails open, and no later endpoint uses the fabric.
 */
struct rail *rail_get(struct fabric *fabric, int index, struct error *error)
{
    struct rail *rail = fabric->rails[index];
    struct error cause = { "out of memory" };

    if (rail)
        return rail;
    if (fabric->problem.text[0]) {
        *error = fabric->problem;
        errno = ENODEV;
        return NULL;
    }
    if ((rail = malloc(sizeof(*rail)))) {
        *rail = (struct rail){ .watcher.ready = rail_woken, .fabric = fabric, .index = index };
        STAILQ_INIT(&rail->unposted);
    }
    if (rail && rail_open(rail, &cause) == 0) {
        SLIST_INSERT_HEAD(&fabric->open_rails, rail, others);
        fabric->rail_count++;
        fabric->slot_budget += RAIL_SLOT_BYTES;
        return fabric->rails[index] = rail;
    }
    bool is_down = rail && !rail->nic &&
                   (errno == ENETDOWN || (fabric->rail_count > 0 && !SLIST_EMPTY(&fabric->all)));

    error_format(error, "%s does not open: %s", fabric->plan->ports[index].name, cause.text);
    if (!is_down)
        fabric->problem = *error;
    if (rail)
        free(rail->receives);
    free(rail);
    errno = is_down ? ENETDOWN : ENODEV;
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

int fabric_open(struct fabric *fabric, struct error *error)
{
    fabric->lockable_bytes = memory_limit_raise();
    fabric->slot_budget = BASE_SLOT_BYTES;
    if (descriptors_reserve(RAIL_DESCRIPTORS, error) < 0 || driver_load(fabric, error) < 0 ||
        timer_open(fabric, error) < 0) {
        fabric->problem = *error;
        return -1;
    }
    for (uint64_t set = fabric->plan->rails[fabric->host->rank]; set; set &= set - 1)
        if (!rail_get(fabric, bits_first(set), error) && errno != ENETDOWN)
            return -1;
    return 0;
}
