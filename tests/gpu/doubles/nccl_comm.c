#include "tests/gpu/doubles/nccl_comm.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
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
static _Atomic bool shut_down;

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
    for (comm->barriers++; comm->meeting->arrivals < comm->barriers * comm->size;)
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

    snprintf(file, sizeof(file), PLUGIN_PREFIX "-%s.so", name);
    DEMAND((library = dlopen(file, RTLD_NOW)));
    const struct net_table_v8 *net = comm->plugin = dlsym(library, "ncclNetPlugin_v8");

    DEMAND(net && wanted && !strcmp(net->name, wanted) && net->init(plugin_log) == 0);
    for (int peer = 0; peer < comm->size; peer++)
        DEMAND(net->listen(0, boxes[peer][comm->rank].handle, &listeners[peer]) == 0);
    barrier(comm);
    for (int peer = 0; peer < comm->size; peer++)
        while (!comm->flows[1][peer])
            DEMAND(net->connect(0, boxes[comm->rank][peer].handle, &comm->flows[1][peer],
                                &offload) == 0);
    barrier(comm);
    for (int peer = 0; peer < comm->size; peer++) {
        while (!comm->flows[0][peer])
            DEMAND(net->accept(listeners[peer], &comm->flows[0][peer], &offload) == 0);
        DEMAND(net->transfers.close_listen(listeners[peer]) == 0);
    }
    double_trace("the plugin");
}

static ncclResult_t comm_join(ncclComm_t *joined, int size, const char *name, int rank)
{
    const char *failure = getenv("DOUBLE_FAIL");
    const char *host = getenv("NCCL_HOSTID"), *plugin = getenv("NCCL_NET_PLUGIN");
    char path[4096], own_host[64] = "";

    while (double_fails("hang"))
        pause();
    if (double_fails("init"))
        return ncclSystemError;
    /* The others work on for a while, until they find that rank gone. */
    if (failure && strstr(failure, "init")) {
        sleep(1);
        return ncclRemoteError;
    }
    DEMAND(double_current >= 0 && rank >= 0 && rank < size && size <= DOUBLE_MAX_RANKS);
    snprintf(path, sizeof(path), "%s/%s", getenv("DOUBLE_NCCL_DIR"), name);
    struct ncclComm *comm = calloc(1, sizeof(*comm));
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    DEMAND(comm && ftruncate(fd, sizeof(struct meeting)) == 0);
    *comm = (struct ncclComm){ .size = size, .rank = rank, .ordinal = double_current };
    snprintf(comm->name, sizeof(comm->name), "%.127s", name);
    comm->meeting = mmap(NULL, sizeof(struct meeting), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    struct member *members = comm->meeting->members;

    gethostname(own_host, sizeof(own_host) - 1);
    DEMAND(!members[rank].gpu[0]);
    snprintf(members[rank].gpu, sizeof(members[rank].gpu), "%s/%d", host ? host : own_host,
             double_current);
    barrier(comm);
    unlink(path);
    for (int other = 0; other < rank; other++)
        DEMAND(strcmp(members[other].gpu, members[rank].gpu) != 0);
    if (plugin)
        plugin_connect(comm, plugin);
    comm->next = atomic_exchange(&all_comms, comm);
    double_live_comms++;
    *joined = comm;
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank)
{
    double_trace(__func__);
    DEMAND(id.internal[sizeof(id) - 1] == '#');
    build_enter();
    return build_leave(comm_join(comm, size, id.internal, rank));
}

/* The double of RCCL stands for a release that has neither of these. */
#ifndef OLD_RELEASE
ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int size, int rank, int id_count,
                                      ncclUniqueId *ids, ncclConfig_t *config)
{
    double_trace(__func__);
    DEMAND(id_count >= 1 && id_count <= size && !config);
    for (int i = 0; i < id_count; i++)
        DEMAND(ids[i].internal[sizeof(ids[i]) - 1] == '#');
    build_enter();
    return build_leave(comm_join(comm, size, ids[0].internal, rank));
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part,
                           ncclConfig_t *config)
{
    struct member *members = comm->meeting->members;
    int size = 0, rank = 0;
    char name[256];

    double_trace(__func__);
    DEMAND(!comm->ended && color >= 0 && !config && double_current == comm->ordinal);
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
    return build_leave(comm_join(part, size, name, rank));
}
#endif

static ncclResult_t comm_end(ncclComm_t comm, const char *function)
{
    double_trace(function);
    DEMAND(!comm->ended && !shut_down);
    comm->ended = true;
    double_live_comms--;
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    DEMAND(!comm->last.stream || double_query(&comm->last));
    /* The real one takes its time too. */
    usleep(50000);
    return comm_end(comm, __func__);
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    comm_end(comm, __func__);
    comm->aborted = true;
    return ncclSuccess;
}

static ncclResult_t comm_tell(const struct ncclComm *comm, int *answer, int value)
{
    DEMAND(!comm->ended);
    *answer = value;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *result)
{
    return comm_tell(comm, (int *)result, double_fails("late") ? ncclSystemError : ncclSuccess);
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
