/* gcoll_comm_get(), whose first call attaches this process to the step as a rank. One attach
 * request goes to the node's agent, whose reply carries the descriptors of the step table and the
 * node's shared memory. The rank maps these and opens its transports: this is the
 * only place that knows them by name. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "api/attach.h"
#include "core/descriptors.h"
#include "core/prebuilt.h"
#include "core/progress.h"
#include "core/rank.h"
#include "gcoll_bindings.h"
#include "gpu/driver/gpu.h"
#include "gpu/nccl/nccl_comm.h"
#include "proto/stream_memory.h"
#include "proto/table_check.h"
#include "proto/worker.h"
#include "transport/rdma/fabric.h"
#include "transport/shm/shm.h"
#include "transport/tcp/tcp.h"
#include "util/text.h"

enum {
    ATTACH_TIMEOUT_MS = 30000,
    SPARE_FDS = 64, /* for the attach reply, the doorbell, the epoll set and first links */
    REPLY_TABLE = 0,
    REPLY_MEMORY,
    REPLY_HEAP,
    REPLY_FDS,
    REPLY_PROFILE = REPLY_FDS /* only in a step that has one */
};

/* The process's one rank. */
static struct {
    struct context context;
    bool counted; /* the agent has accepted this process as its task's next program */
    bool attached;
    int final_error;
} process = { .context.lock = PTHREAD_MUTEX_INITIALIZER };

const char *own_node_name(void)
{
    static struct utsname host;
    const char *name = getenv("SLURMD_NODENAME");

    uname(&host);
    return name ? name : host.nodename;
}

/* Connects, leaving room for the attach reply's descriptors, which would otherwise be lost. The
 * limit of open files is raised only at need, because a program that uses select() relies on it. */
static int agent_connect(const char *name)
{
    struct rlimit limit;
    int fd = agent_socket_connect(name);

    if (fd < 0 && errno == EMFILE && descriptor_limit_raise())
        return agent_socket_connect(name);
    /* The socket may have filled a low gap, so a number near the limit is looked at too. */
    if (fd >= 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
        (limit.rlim_cur < (rlim_t)fd + SPARE_FDS ||
         fcntl((int)(limit.rlim_cur - SPARE_FDS), F_GETFD) >= 0))
        descriptor_limit_raise();
    return fd;
}

/* Whether this user owns the file. Anybody can take the socket name of an agent that has ended. The
 * socket's owner proves nothing: that is root, whom a user namespace hides. */
static bool descriptor_is_own(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 && status.st_uid == geteuid();
}

/* Tells the agent if this process is one of several workers of a launcher. Unless they are
 * declared, they all inherit their task's rank, and the first to attach would compute in a world
 * that lacks the others. */
static void request_add_workers(struct message *request)
{
    static const struct {
        const char *marker, *workers;
    } launchers[] = {
        { "TORCHELASTIC_RUN_ID", "LOCAL_WORLD_SIZE" }, /* torchrun, and what builds on it */
        { "CROSS_RANK", "LOCAL_SIZE" },                /* DeepSpeed */
    };
    const char *restarts = getenv("TORCHELASTIC_MAX_RESTARTS");

    request->code = (getenv("LOCAL_WORLD_SIZE") ? ATTACH_COUNTED : 0) |
                    (restarts && strcmp(restarts, "0") != 0 ? ATTACH_RESTARTED : 0);
    for (size_t i = 0; i < sizeof(launchers) / sizeof(launchers[0]); i++) {
        const char *text = getenv(launchers[i].workers);
        long workers;

        if (getenv(launchers[i].marker) && text &&
            word_to_number(word_of(text), MAX_RANKS, &workers) && workers > 1) {
            request->rail = (uint32_t)workers;
            text_copy(request->text, sizeof(request->text), launchers[i].marker);
        }
    }
}

static int attach_reply_receive(int fd, int rank, struct descriptors *reply)
{
    struct message message = { .kind = MESSAGE_ATTACH, .rank = rank };

    request_add_workers(&message);
    /* An agent that refuses at once has closed already, so only the answer counts. */
    message_send(fd, &message, NULL, 0);
    if (message_receive(fd, &message, reply, ATTACH_TIMEOUT_MS) <= 0)
        return fail(GCOLL_ERR_LAUNCH,
                    "the step's agent on %s does not answer; look for a stopped or killed "
                    "gcoll-agent there",
                    own_node_name());
    if (message.kind == MESSAGE_REFUSAL)
        return fail(message.code < 0 ? message.code : GCOLL_ERR_LAUNCH, "%s", message.text);
    process.counted = true;
    if (reply->truncated) {
        errno = EMFILE;
        return fail_in_system("receive the step's memory");
    }
    if (message.kind != MESSAGE_ATTACH_REPLY || reply->count < REPLY_FDS)
        return fail(GCOLL_ERR_LAUNCH, "the step's agent gave an answer that this libgcoll does "
                                      "not know; use the libgcoll that the site installed");
    if (!descriptor_is_own(reply->fds[REPLY_TABLE]))
        return fail(GCOLL_ERR_LAUNCH, "another user's process answers in place of the step's "
                                      "agent, which has ended; start the program in a new step");
    for (char *rest = message.text, *line; (line = strsep(&rest, "\n"));)
        if (*line)
            log_write(&process.context.log, LEVEL_WARN, "%s", line);
    return GCOLL_OK;
}

/* Maps the file's first `*size` bytes, or all if it has fewer, and says how many those are. */
static void *descriptor_map(int fd, int protection, size_t *size)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return NULL;
    *size = MIN(*size, (size_t)status.st_size);
    void *memory =
        mmap(NULL, *size, protection, protection & PROT_WRITE ? MAP_SHARED : MAP_PRIVATE, fd, 0);

    return memory == MAP_FAILED ? NULL : memory;
}

static int transports_open(struct context *context, void *memory, int memory_fd)
{
    const struct table_fabric *fabric = table_fabric(context->table);
    bool networked = context->table->node_count > 1;
    struct error error;

    if (networked &&
        !stream_pool_map(&context->host.stream_pool, memory_fd,
                         (int)table_node_of(context->table, context->rank)->count, context->local))
        return fail_in_system("map the node's shared memory");
    context->checks_every_call = fabric && strstr(fabric->provider, "tcp");
    if (networked && fabric &&
        fabric_create(&context->host, &shared_state(memory, 0)->fallback_told, &context->internode,
                      &error) < 0)
        return fail(GCOLL_ERR_SYSTEM, "%s", error.text);
    if (networked && !fabric)
        context->internode = tcp_create(&context->host);
    context->intranode = shm_create(&context->host, memory);
    return context->intranode && (context->internode || !networked) ? GCOLL_OK : fail_for_memory();
}

static void doorbell_rung(struct watcher *watcher, uint32_t events)
{
    (void)watcher;
    (void)events;
    doorbell_clear(process.context.progress.doorbell_fd);
}

static int doorbell_watch(struct context *context)
{
    struct epoll_event ring = { EPOLLIN, { .ptr = &context->progress.doorbell } };
    int fd = descriptor_move_up(doorbell_open(&context->state->doorbell));

    context->progress.doorbell.ready = doorbell_rung;
    context->progress.doorbell_fd = fd;
    if (fd < 0 || epoll_ctl(context->host.epoll_fd, EPOLL_CTL_ADD, fd, &ring) < 0)
        return fail_in_system("open a doorbell");
    return GCOLL_OK;
}

/* False with errno. */
static bool profile_page_map(struct context *context, int fd, int local_count)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return false;
    size_t bytes = (size_t)status.st_size / local_count;
    struct profile_page *page =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)(context->local * bytes));

    if (page == MAP_FAILED)
        return false;
    errno = EPROTO;
    if (bytes < sizeof(*page) || bytes < profile_page_bytes(page->run_room))
        return false;
    context->profile = (struct profiler){ .page = page, .run_room = page->run_room };
    return true;
}

static int reply_adopt(struct context *context, int rank, struct descriptors *reply)
{
    size_t table_bytes = SIZE_MAX;
    const struct step_table *table =
        descriptor_map(reply->fds[REPLY_TABLE], PROT_READ, &table_bytes);
    int result;

    if (!table)
        return fail_in_system("map the step table");
    if (!table_serves(table, table_bytes, (uint32_t)rank))
        return fail(GCOLL_ERR_LAUNCH, "the step table is damaged; check this node's gcoll "
                                      "installation with `gcoll doctor`");
    int local_count = (int)table_node_of(table, rank)->count;
    size_t bytes = shared_bytes(local_count);
    void *memory = descriptor_map(reply->fds[REPLY_MEMORY], PROT_READ | PROT_WRITE, &bytes);

    if (!memory)
        return fail_in_system("map the node's shared memory");
    if (bytes < shared_bytes(local_count))
        return fail(GCOLL_ERR_LAUNCH, "the step's agent gave too little memory for this node's "
                                      "ranks; use the libgcoll that the site installed");
    /* A core dump would fill in every page that has never been used. */
    madvise(memory, bytes, MADV_DONTDUMP);
    /* A fabric's library has descriptors with low numbers. The agent's socket then stays low too,
     * so that a program that closes those also closes this one, and is detected. */
    if (!table_fabric(table))
        context->agent.fd = descriptor_move_up(context->agent.fd);
    last_error_origin = own_name(context);
    if ((result = rank_open(context, table, rank, memory)) < 0 ||
        (result = doorbell_watch(context)) < 0 ||
        (result = transports_open(context, memory, reply->fds[REPLY_MEMORY])) < 0)
        return result;
    reply->fds[REPLY_HEAP] = descriptor_move_up(reply->fds[REPLY_HEAP]);
    if (!heap_open(&context->heap, reply->fds[REPLY_HEAP], local_count, context->local))
        return fail_in_system("open the memory for gcoll_alloc");
    if (reply->count > REPLY_PROFILE &&
        !profile_page_map(context, reply->fds[REPLY_PROFILE], local_count))
        return fail_in_system("map the profile's memory");
    if (table->progress_thread && (result = progress_thread_start(context)) != 0)
        return fail(GCOLL_ERR_SYSTEM, "cannot start the progress thread (%s); unset GCOLL_PROGRESS",
                    strerror(result));
    log_write(&context->log, LEVEL_INFO, "has attached as one of %u ranks, over %s",
              table->rank_count,
              (context->internode ? context->internode : context->intranode)->name);
    return GCOLL_OK;
}

static void fork_prepare(void)
{
    context_lock(&process.context);
}

static void fork_parent(void)
{
    context_unlock(&process.context);
}

/* A child must not keep the rank alive after its parent. */
static void fork_child(void)
{
    struct context *context = &process.context;

    if (!context->forked && agent_client_is_open(context)) {
        close(context->agent.fd);
        if (context->internode)
            context->internode->ops->abandon(context->internode, true);
    }
    context->forked = true;
    context->contenders = 0;
    context_unlock(context);
}

static int process_attach(struct context *context)
{
    const char *agent = getenv(AGENT_VARIABLE), *variables;
    struct word rank_text = worker_variable(RANK_VARIABLE);
    struct descriptors reply = { 0 };
    long rank;
    int result;

    /* Attaching again would count as the task's next program. */
    if (process.final_error)
        return fail(process.final_error,
                    "an earlier call could not set the rank up; see its error");
    if ((result = gcoll_worker_bind(&variables)) < 0)
        return result;
    if (!agent || !rank_text.start || !word_to_number(rank_text, MAX_RANKS, &rank))
        return fail(GCOLL_ERR_LAUNCH, "this program was not started by gcoll; start it with "
                                      "`srun --gcoll PROGRAM` or `gcoll run -n N PROGRAM`");
    descriptors_reserve_standard();
    context->agent.fd = agent_connect(agent);
    if (context->agent.fd < 0 && errno == ECONNREFUSED)
        return fail(GCOLL_ERR_LAUNCH,
                    "no agent listens at " AGENT_VARIABLE
                    "=%s on %s: it has died, its step is over, or this program "
                    "has a network namespace of its own; start it with `srun --gcoll`",
                    agent, own_node_name());
    if (context->agent.fd < 0)
        return fail_in_system("reach the step's agent");
    if ((result = attach_reply_receive(context->agent.fd, (int)rank, &reply)) < 0 ||
        (result = reply_adopt(context, (int)rank, &reply)) < 0) {
        descriptors_close(&reply);
        close(context->agent.fd);
        process.final_error = process.counted ? result : 0;
        return result;
    }
    close(reply.fds[REPLY_TABLE]);
    close(reply.fds[REPLY_MEMORY]);
    if (reply.count > REPLY_PROFILE)
        close(reply.fds[REPLY_PROFILE]);
    process.attached = true;
    pthread_atfork(fork_prepare, fork_parent, fork_child);
    return GCOLL_OK;
}

struct context *process_context(void)
{
    return &process.context;
}

struct profile_mpi *gcoll_private_mpi_counts(void)
{
    return process.attached && process.context.profile.page ? &process.context.profile.page->mpi
                                                            : NULL;
}

int process_join(void)
{
    return process.attached ? rank_check(&process.context) : process_attach(&process.context);
}

int gcoll_comm_get(const char *name, gcoll_comm **comm)
{
    struct context *context = &process.context;

    if (!name || !comm)
        return fail_for_null("gcoll_comm_get", name ? "the place for the result" : "the name");
    gpu_drivers_expect();
    context_lock(context);
    int result = process_join();

    if (result == GCOLL_OK && (result = nccl_comms_prebuild(context)) == GCOLL_OK)
        result = prebuilt_get(context, name, "", comm);
    context_unlock(context);
    return result;
}
