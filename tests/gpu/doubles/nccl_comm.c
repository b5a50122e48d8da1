#include "tests/gpu/doubles/nccl_comm.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/clock.h"

#ifndef PLUGIN_PREFIX
#define PLUGIN_PREFIX "libnccl-net"
#endif

static struct ncclComm *_Atomic all_comms;
_Atomic int double_live_comms, double_builders;
static _Atomic bool shut_down, plugin_is_forgotten;

static void shut_down_now(void)
{
    const char *failure = getenv("DOUBLE_FAIL");

    shut_down = true;
    DEMAND(double_builders == 0 || (failure && strstr(failure, "hang")));
}

/* As in the real one, the first build sets up what an exit destroys, so that comes before any
 * handler that was registered earlier. And it needs a deep stack. */
static void build_enter(void)
{
    static atomic_flag registered = ATOMIC_FLAG_INIT;
    pthread_attr_t attributes;
    size_t stack_bytes;

    if (!atomic_flag_test_and_set(&registered))
        atexit(shut_down_now);
    double_builders++;
    DEMAND(!shut_down && pthread_getattr_np(pthread_self(), &attributes) == 0);
    DEMAND(pthread_attr_getstacksize(&attributes, &stack_bytes) == 0 && stack_bytes >= 8 << 20);
    pthread_attr_destroy(&attributes);
    if (double_fails("slow"))
        usleep(300000);
}

static ncclResult_t build_leave(ncclResult_t result)
{
    double_builders--;
    return result;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclSystemError ? "unhandled system error" : "another error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    memset(id, '#', sizeof(*id));
    snprintf(id->internal, sizeof(*id), "%d-%lld", getpid(), (long long)clock_ns());
    return ncclSuccess;
}

static void barrier(struct ncclComm *comm)
{
    comm->meeting->arrivals++;
    for (comm->barriers++; comm->meeting->arrivals < comm->barriers * comm->size && !comm->aborted;)
        usleep(200);
}

__attribute__((format(printf, 5, 6))) static void
plugin_log(int level, unsigned long subsystems, const char *file, int line, const char *format, ...)
{
    va_list arguments;

    (void)subsystems, (void)file, (void)line;
    va_start(arguments, format);
    if (level == NET_LOG_WARN)
        vfprintf(stderr, format, arguments);
    va_end(arguments);
}

static void plugin_connect(struct ncclComm *comm, const char *name)
{
    struct mailbox(*boxes)[DOUBLE_MAX_RANKS] = comm->meeting->mailboxes;
    void *listeners[DOUBLE_MAX_RANKS] = { NULL }, *library, *offload = NULL;
    const char *wanted = getenv("NCCL_NET");
    char file[128];
    int devices = 1;

    snprintf(file, sizeof(file), PLUGIN_PREFIX "-%s.so", name);
    DEMAND((library = dlopen(file, RTLD_NOW)));
    const struct net_table_v8 *net = comm->plugin = dlsym(library, "ncclNetPlugin_v8");

    if (!net)
        double_refuse("the plugin has a table", __func__);
    DEMAND(wanted && !strcmp(net->name, wanted) && net->init(plugin_log) == 0 &&
           net->devices(&devices) == 0 && devices > 0);
    for (int peer = 0; peer < comm->size; peer++)
        DEMAND(net->listen(peer % devices, boxes[peer][comm->rank].handle, &listeners[peer]) == 0);
    barrier(comm);
    for (int peer = 0; peer < comm->size; peer++)
        while (!comm->flows[1][peer])
            DEMAND(net->connect(comm->rank % devices, boxes[comm->rank][peer].handle,
                                &comm->flows[1][peer], &offload) == 0);
    barrier(comm);
    for (int peer = 0; peer < comm->size; peer++) {
        while (!comm->flows[0][peer])
            DEMAND(net->accept(listeners[peer], &comm->flows[0][peer], &offload) == 0);
        DEMAND(net->transfers.close_listen(listeners[peer]) == 0);
    }
    double_trace("the plugin");
}

struct task {
    struct ncclComm *comm;
    ncclResult_t (*work)(void *argument);
    void *argument;
};

static void *task_run(void *argument)
{
    struct task task = *(struct task *)argument;

    free(argument);
    double_current = task.comm->ordinal;
    task.comm->state = task.work(task.argument);
    return NULL;
}

ncclResult_t double_comm_run(struct ncclComm *comm, ncclResult_t (*work)(void *argument),
                             void *argument)
{
    pthread_t thread;

    if (comm->blocking) {
        comm->callers++;
        ncclResult_t result = work(argument);

        comm->callers--;
        return result;
    }
    struct task *task = malloc(sizeof(*task));

    DEMAND(task);
    *task = (struct task){ comm, work, argument };
    comm->state = ncclInProgress;
    DEMAND(pthread_create(&thread, NULL, task_run, task) == 0);
    pthread_detach(thread);
    return ncclInProgress;
}

static struct flock presence_of(int rank)
{
    return (struct flock){ .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1 };
}

bool double_peer_is_gone(const struct ncclComm *comm, int peer)
{
    struct flock presence = presence_of(peer);

    return peer != comm->rank && fcntl(comm->fd, F_OFD_GETLK, &presence) == 0 &&
           presence.l_type == F_UNLCK;
}

static ncclResult_t comm_join(struct ncclComm *comm)
{
    const char *failure = getenv("DOUBLE_FAIL");
    const char *host = getenv("NCCL_HOSTID"), *plugin = getenv("NCCL_NET_PLUGIN");
    struct flock presence = presence_of(comm->rank);
    char path[4096], own_host[64] = "";

    while (double_fails("hang") && !comm->aborted)
        usleep(1000);
    if (double_fails("init") || comm->aborted)
        return ncclSystemError;
    if (double_fails("die"))
        raise(SIGKILL);
    if (failure && strstr(failure, "die"))
        return ncclRemoteError;
    /* The others work on for a while, until they find that rank gone. */
    if (failure && strstr(failure, "init")) {
        sleep(1);
        return ncclRemoteError;
    }
    if (plugin && plugin_is_forgotten)
        return ncclInvalidUsage;
    snprintf(path, sizeof(path), "%s/%s", getenv("DOUBLE_NCCL_DIR"), comm->name);
    comm->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    DEMAND(ftruncate(comm->fd, sizeof(struct meeting)) == 0);
    DEMAND(fcntl(comm->fd, F_OFD_SETLK, &presence) == 0);
    comm->meeting =
        mmap(NULL, sizeof(struct meeting), PROT_READ | PROT_WRITE, MAP_SHARED, comm->fd, 0);
    struct member *members = comm->meeting->members, *own = &members[comm->rank];

    gethostname(own_host, sizeof(own_host) - 1);
    DEMAND(!own->gpu[0]);
    snprintf(own->gpu, sizeof(own->gpu), "%s/%d", host ? host : own_host, double_current);
    barrier(comm);
    unlink(path);
    if (comm->aborted)
        return ncclInternalError;
    for (int other = 0; other < comm->rank; other++)
        DEMAND(strcmp(members[other].gpu, own->gpu) != 0);
    if (plugin)
        plugin_connect(comm, plugin);
    comm->joined = true;
    double_live_comms++;
    return ncclSuccess;
}

static ncclResult_t build_run(void *comm)
{
    return build_leave(comm_join(comm));
}

ncclResult_t ncclGetVersion(int *version)
{
    *version = getenv("DOUBLE_OLD") ? NCCL_VERSION(2, 21, 5) : NCCL_VERSION(2, 28, 9);
    return ncclSuccess;
}

/* Only as much of the configuration counts as its size and version cover. */
static bool config_is_blocking(const ncclConfig_t *config)
{
    ncclConfig_t own = NCCL_CONFIG_INITIALIZER;

    if (config) {
        DEMAND(config->size <= sizeof(own) && config->magic == own.magic);
        memcpy(&own, config, config->size);
    }
    if (own.version >= NCCL_VERSION(2, 17, 0))
        DEMAND(own.cgaClusterSize == NCCL_CONFIG_UNDEF_INT);
    return own.version < NCCL_VERSION(2, 14, 0) || own.blocking != 0;
}

/* After build_enter(). The handle is set even if the build fails. */
static ncclResult_t comm_build(ncclComm_t *built, int size, const char *name, int rank,
                               const ncclConfig_t *config)
{
    struct ncclComm *comm = *built = calloc(1, sizeof(*comm));

    DEMAND(comm && double_current >= 0 && rank >= 0 && rank < size && size <= DOUBLE_MAX_RANKS);
    *comm = (struct ncclComm){ .size = size, .rank = rank, .ordinal = double_current, .fd = -1 };
    comm->blocking = config_is_blocking(config);
    /* That release would go on using the memory of a thread that has ended. */
    DEMAND(comm->blocking || !getenv("DOUBLE_OLD"));
    snprintf(comm->name, sizeof(comm->name), "%.127s", name);
    comm->next = atomic_exchange(&all_comms, comm);
    return double_comm_run(comm, build_run, comm);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    double_trace("ncclCommInitRank");
    DEMAND(id.internal[sizeof(id) - 1] == '#');
    build_enter();
    return comm_build(comm, size, id.internal, rank, config);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank)
{
    return ncclCommInitRankConfig(comm, size, id, rank, NULL);
}

/* The double of RCCL stands for a release that has neither of these. */
#ifndef OLD_RELEASE
ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int size, int rank, int id_count,
                                      ncclUniqueId *ids, ncclConfig_t *config)
{
    double_trace(__func__);
    DEMAND(id_count >= 1 && id_count <= size);
    for (int i = 0; i < id_count; i++)
        DEMAND(ids[i].internal[sizeof(ids[i]) - 1] == '#');
    build_enter();
    return comm_build(comm, size, ids[0].internal, rank, config);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part,
                           ncclConfig_t *config)
{
    struct member *members = comm->meeting->members;
    int size = 0, rank = 0;
    char name[256];

    double_trace(__func__);
    DEMAND(!comm->ended && comm->blocking && color >= 0 && !config &&
           double_current == comm->ordinal);
    build_enter();
    members[comm->rank].color = color;
    members[comm->rank].key = key;
    barrier(comm);
    for (int other = 0; other < comm->size; other++) {
        size += members[other].color == color;
        rank += members[other].color == color &&
                (members[other].key < key || (members[other].key == key && other < comm->rank));
    }
    barrier(comm);
    snprintf(name, sizeof(name), "%s.%d.%d", comm->name, comm->barriers, color);
    return comm_build(part, size, name, rank, NULL);
}
#endif

static ncclResult_t comm_end(ncclComm_t comm, const char *function)
{
    const char *references = getenv("NCCL_NET_PLUGIN_REF_COUNT");
    struct flock absence = presence_of(comm->rank);

    double_trace(function);
    DEMAND(!comm->ended && !shut_down && comm->callers == 0);
    comm->ended = true;
    while (comm->state == ncclInProgress)
        usleep(200);
    absence.l_type = F_UNLCK;
    fcntl(comm->fd, F_OFD_SETLK, &absence);
    if (comm->plugin && double_live_comms == 1 && (!references || !strcmp(references, "0")))
        plugin_is_forgotten = true;
    double_live_comms -= comm->joined;
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    DEMAND(comm->state == ncclSuccess && (!comm->last.stream || double_query(&comm->last)));
    /* The real one takes its time too. */
    usleep(50000);
    return comm_end(comm, __func__);
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    DEMAND(comm->callers == 0);
    comm->aborted = true;
    return comm_end(comm, __func__);
}

static ncclResult_t comm_tell(const struct ncclComm *comm, int *answer, int value)
{
    DEMAND(!comm->ended);
    *answer = value;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *result)
{
    ncclResult_t state = comm->state;

    if (state == ncclSuccess)
        state = comm->last.stream && double_fails("late") ? ncclSystemError : comm->transfer_error;
    return comm_tell(comm, (int *)result, state);
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    return comm_tell(comm, count, comm->size);
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    return comm_tell(comm, rank, comm->rank);
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *ordinal)
{
    return comm_tell(comm, ordinal, comm->ordinal);
}
