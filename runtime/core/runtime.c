/* Attaches this process to the step as a rank. One attach request goes to the node's agent, whose
 * reply carries the descriptors of the step table, the node's shared memory and the doorbells. The
 * rank maps these and opens its transports. */
#include "core/runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "core/agent_client.h"
#include "core/network.h"
#include "core/policy.h"
#include "core/progress.h"
#include "core/status_page.h"
#include "proto/table_check.h"
#include "transport/shm/shm.h"
#include "transport/tcp/tcp.h"
#include "util/text.h"

enum {
    ATTACH_TIMEOUT_MS = 30000,
    REPLY_TABLE = 0,
    REPLY_MEMORY,
    REPLY_DOORBELLS
};

struct runtime runtime = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* Slurm's name for this node, before there is a table to tell it. */
static const char *own_node_name(void)
{
    static struct utsname host;
    const char *name = getenv("SLURMD_NODENAME");

    uname(&host);
    return name ? name : host.nodename;
}

static int fail_in_system(const char *action)
{
    if (errno == EMFILE)
        return fail(GCOLL_ERR_SYSTEM, "cannot %s: too many open files; raise `ulimit -Hn`", action);
    return fail(GCOLL_ERR_SYSTEM, "cannot %s: %s", action, strerror(errno));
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
        (limit.rlim_cur < (rlim_t)fd + 2 * MESSAGE_MAX_FDS ||
         fcntl((int)(limit.rlim_cur - 2 * MESSAGE_MAX_FDS), F_GETFD) >= 0))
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

/* Tells the agent if this process is one of several workers of a launcher, which all inherit their
 * task's rank. If the first to attach got the rank, it would compute in a world that lacks the
 * others. */
static void request_add_workers(struct message *request)
{
    static const struct {
        const char *marker, *workers;
    } launchers[] = {
        { "TORCHELASTIC_RUN_ID", "LOCAL_WORLD_SIZE" }, /* torchrun, and what builds on it */
        { "CROSS_RANK", "LOCAL_SIZE" },                /* DeepSpeed */
    };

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

/* The agent has accepted this process as its task's next program. */
static bool agent_has_counted;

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
    agent_has_counted = true;
    if (reply->truncated) {
        errno = EMFILE;
        return fail_in_system("receive the step's memory");
    }
    if (message.kind != MESSAGE_ATTACH_REPLY || reply->count <= REPLY_DOORBELLS)
        return fail(GCOLL_ERR_LAUNCH, "the step's agent gave an answer that this libgcoll does "
                                      "not know; use the libgcoll that the site installed");
    if (!descriptor_is_own(reply->fds[REPLY_TABLE]))
        return fail(GCOLL_ERR_LAUNCH, "another user's process answers in place of the step's "
                                      "agent, which has ended; start the program in a new step");
    if (message.text[0])
        fprintf(stderr, "gcoll: warning: %s\n", message.text);
    return GCOLL_OK;
}

static void *descriptor_map(int fd, int protection, size_t *size)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return NULL;
    void *memory = mmap(NULL, status.st_size, protection,
                        protection & PROT_WRITE ? MAP_SHARED : MAP_PRIVATE, fd, 0);

    *size = (size_t)status.st_size;
    return memory == MAP_FAILED ? NULL : memory;
}

static int table_adopt(int fd, int rank)
{
    size_t size;
    struct step_table *table = descriptor_map(fd, PROT_READ, &size);

    if (!table)
        return fail_in_system("map the step table");
    if (!table_is_sound(table, size, (uint32_t)rank))
        return fail(GCOLL_ERR_LAUNCH, "the step table is damaged; check this node's gcoll "
                                      "installation with `gcoll doctor`");
    runtime.rank = rank;
    runtime.local = (int)table_ranks(table)[rank].local;
    runtime.local_count = (int)table_node_of(table, rank)->count;
    runtime.crowded = table_node_of(table, rank)->cpus < (uint32_t)runtime.local_count;
    runtime.table = table;
    return GCOLL_OK;
}

static int transports_open(struct descriptors *reply)
{
    const struct step_table *table = runtime.table;
    /* Edge-triggered and never read, because ranks may share a doorbell. */
    struct epoll_event ring = { EPOLLIN | EPOLLET, { .ptr = NULL } };
    struct epoll_event mail = { EPOLLIN, { .ptr = &agent_client_watcher } };
    size_t size;

    runtime.memory = descriptor_map(reply->fds[REPLY_MEMORY], PROT_READ | PROT_WRITE, &size);
    if (!runtime.memory)
        return fail_in_system("map the node's shared memory");
    if (size < shared_bytes(runtime.local_count) ||
        reply->count - REPLY_DOORBELLS < shared_doorbell_count(runtime.local_count))
        return fail(GCOLL_ERR_LAUNCH, "the step's agent gave too little memory for this node's "
                                      "ranks; use the libgcoll that the site installed");
    /* A fabric's library has descriptors with low numbers. The agent's socket then stays low too,
     * so that a program that closes those also closes this one, and is detected. */
    if (!table_fabric(table))
        runtime.agent_fd = descriptor_move_up(runtime.agent_fd);
    runtime.checks_every_call = table_fabric(table) && strstr(table_fabric(table)->provider, "tcp");
    runtime.own_state = shared_state(runtime.memory, runtime.local);
    for (int i = REPLY_DOORBELLS; i < reply->count; i++)
        runtime.doorbells[i - REPLY_DOORBELLS] = reply->fds[i] = descriptor_move_up(reply->fds[i]);
    runtime.epoll_fd = descriptor_move_up(epoll_create1(EPOLL_CLOEXEC));
    if (runtime.epoll_fd < 0 ||
        epoll_ctl(runtime.epoll_fd, EPOLL_CTL_ADD, runtime.agent_fd, &mail) < 0 ||
        epoll_ctl(runtime.epoll_fd, EPOLL_CTL_ADD, runtime.doorbells[runtime.local % MAX_DOORBELLS],
                  &ring) < 0)
        return fail_in_system("watch the agent");
    runtime.peers = calloc(table->rank_count, sizeof(*runtime.peers));
    runtime.shm = shm_create(&engine_host, runtime.memory,
                             table_order(table) + table_node_of(table, runtime.rank)->first,
                             runtime.local_count, runtime.local);
    if (!runtime.peers || !runtime.shm)
        return fail_for_memory();
    return table->node_count > 1 ? network_open() : GCOLL_OK;
}

/* A child must not keep the rank alive after its parent. */
static void fork_child(void)
{
    if (runtime.state == RUNTIME_ATTACHED) {
        runtime.state = RUNTIME_FORKED;
        if (descriptors_are_own()) {
            close(runtime.agent_fd);
            if (runtime.tcp)
                tcp_close_links(runtime.tcp);
        }
    }
    runtime.contenders = 0;
    runtime_unlock();
}

static int rank_attach(const char *agent, int rank)
{
    struct descriptors reply = { 0 };
    int result;

    descriptors_reserve_standard();
    runtime.agent_fd = agent_connect(agent);
    if (runtime.agent_fd < 0 && errno == ECONNREFUSED)
        return fail(GCOLL_ERR_LAUNCH,
                    "no agent listens at " AGENT_VARIABLE
                    "=%s on %s: it has died, its step is over, or this program "
                    "has a network namespace of its own; start it with `srun --gcoll`",
                    agent, own_node_name());
    if (runtime.agent_fd < 0)
        return fail_in_system("reach the step's agent");
    descriptors_note();
    if ((result = attach_reply_receive(runtime.agent_fd, rank, &reply)) < 0 ||
        (result = table_adopt(reply.fds[REPLY_TABLE], rank)) < 0 || (result = policy_setup()) < 0 ||
        (result = transports_open(&reply)) < 0 || (result = progress_setup()) < 0) {
        descriptors_close(&reply);
        close(runtime.agent_fd);
        return result;
    }
    close(reply.fds[REPLY_TABLE]);
    close(reply.fds[REPLY_MEMORY]);
    return GCOLL_OK;
}

int runtime_attach(void)
{
    const char *agent = getenv(AGENT_VARIABLE), *rank_text = getenv(RANK_VARIABLE);
    static int final_error;
    long rank;

    if (runtime.state == RUNTIME_FORKED)
        return fail(GCOLL_ERR_CLAIMED, "a forked child cannot use its parent's rank; start one "
                                       "task per process, with --ntasks-per-node");
    /* Attaching again would count as the task's next program. */
    if (final_error)
        return fail(final_error, "an earlier call could not set the rank up; see its error");
    if (!agent || !rank_text || !word_to_number(word_of(rank_text), MAX_RANKS, &rank))
        return fail(GCOLL_ERR_LAUNCH, "this program was not started by gcoll; start it with "
                                      "`srun --gcoll PROGRAM` or `gcoll run -n N PROGRAM`");
    int result = rank_attach(agent, (int)rank);

    if (result < 0) {
        final_error = agent_has_counted ? result : 0;
        return result;
    }
    runtime.kernels = reduce_kernels(0);
    status_page_setup();
    runtime.state = RUNTIME_ATTACHED;
    pthread_atfork(runtime_lock, runtime_unlock, fork_child);
    return GCOLL_OK;
}
