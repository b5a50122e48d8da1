/* The launcher's sockets to the agent, and the task's steps between fork and exec. */
#include "launch/task/task_start.h"

#include <ctype.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch/task/withdrawal.h"
#include "util/clock.h"
#include "util/sealed.h"
#include "util/spawn.h"
#include "util/text.h"

enum {
    REPORT_PATIENCE_MS = 200,
    /* Giving up loses finished sends and the profile, and a node that swaps stalls for seconds. */
    AGENT_PATIENCE_MS = 10000,
};

static void fd_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

int agent_sockets_open(struct agent_sockets *sockets, struct error *error)
{
    const int type = SOCK_SEQPACKET | SOCK_CLOEXEC;
    int control_socket[2] = { -1, -1 }, handover[2] = { -1, -1 }, result = 0;

    *sockets = (struct agent_sockets){ 0 };
    int listener = agent_socket_listen(sockets->name);

    if (listener < 0 || socketpair(AF_UNIX, type, 0, control_socket) < 0 ||
        socketpair(AF_UNIX, type, 0, handover) < 0 ||
        message_hand_over(handover[1], &(struct message){ 0 },
                          (int[]){ listener, control_socket[1] }, 2) < 0) {
        result = error_set(error, "cannot make the agent's sockets: %s", strerror(errno));
        fd_close(&control_socket[0]);
        fd_close(&handover[0]);
    }
    fd_close(&listener);
    fd_close(&control_socket[1]);
    fd_close(&handover[1]);
    sockets->control_socket = control_socket[0];
    sockets->handover = handover[0];
    return result;
}

struct descriptors agent_sockets_take(const struct agent_sockets *sockets)
{
    struct descriptors taken;
    struct message unused;

    if (sockets->handover < 0 || message_receive(sockets->handover, &unused, &taken, 0) <= 0)
        return (struct descriptors){ 0 };
    return taken;
}

void agent_sockets_drop(const struct agent_sockets *sockets)
{
    struct descriptors taken = agent_sockets_take(sockets);

    descriptors_close(&taken);
}

static bool exit_send(int fd, struct task_exit report)
{
    return send(fd, &report, sizeof(report), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

/* False once the agent has ended or fallen silent. */
static bool heartbeat_await(struct agent_sockets *sockets, int timeout_ms)
{
    struct pollfd readable = { .fd = sockets->control_socket, .events = POLLIN };
    int ready = poll(&readable, 1, timeout_ms);
    char words[OUTCOME_BYTES] = "";

    if (ready <= 0)
        return ready < 0 && errno == EINTR;
    ssize_t bytes = recv(readable.fd, words, sizeof(words), MSG_DONTWAIT);

    if (bytes == 2 && !words[0])
        sockets->profile_is_due = words[1] == PROFILE_IS_DUE;
    text_make_plain(words, sizeof(words));
    if (words[0])
        memcpy(sockets->outcome, words, sizeof(words));
    /* An agent that ended with exit reports unread causes one ECONNRESET; what it sent is still
     * queued. */
    return bytes > 0 || (bytes < 0 && errno == ECONNRESET);
}

/* Waits once at most in a step. */
static void profile_await(struct agent_sockets *sockets)
{
    int64_t deadline_ms = clock_ms() + AGENT_PATIENCE_MS;
    int left_ms;

    sockets->has_awaited_profile = true;
    while ((left_ms = clock_ms_until(deadline_ms)) > 0 &&
           heartbeat_await(sockets, sockets->profile_is_due ? left_ms : 0))
        continue;
}

void agent_sockets_report_exit(struct agent_sockets *sockets, uint32_t local, int status)
{
    struct pollfd writable = { .fd = sockets->control_socket, .events = POLLOUT };
    struct task_exit report = { local, status };

    if (local == 0)
        agent_sockets_drop(sockets);
    if (writable.fd < 0 || exit_send(writable.fd, report))
        sockets->stalled = false;
    else if (errno == EAGAIN && !sockets->stalled)
        sockets->stalled =
            poll(&writable, 1, REPORT_PATIENCE_MS) <= 0 || !exit_send(writable.fd, report);
    if (writable.fd >= 0 && status != 0 && !sockets->has_awaited_profile)
        profile_await(sockets);
}

void agent_sockets_close(struct agent_sockets *sockets, int limit_ms)
{
    int64_t deadline_ms = clock_ms() + limit_ms;
    int fd = sockets->control_socket, left_ms;

    agent_sockets_drop(sockets);
    fd_close(&sockets->handover);
    if (fd < 0)
        return;
    shutdown(fd, SHUT_WR);
    while ((left_ms = clock_ms_until(deadline_ms)) > 0 &&
           heartbeat_await(sockets, left_ms < AGENT_PATIENCE_MS ? left_ms : AGENT_PATIENCE_MS))
        continue;
    /* Unlike closing, this reaches the agent also from a child of slurmstepd. */
    shutdown(fd, SHUT_RD);
    fd_close(&sockets->control_socket);
}

/* The cause may quote names, whose control characters would reach a terminal. */
void launch_failure_print(const struct task_args *args, const char *cause)
{
    struct error plain;

    text_copy(plain.text, sizeof(plain.text), cause);
    for (char *c = plain.text; *c; c++)
        if (iscntrl((unsigned char)*c))
            *c = '?';
    dprintf(STDERR_FILENO, "gcoll: %s%s\n",
            args->unasked ? "warning: this step runs without gcoll, because " : "", plain.text);
}

/* A step that is started from a task finds the item there already. */
static int list_extend(const char *name, const char *list, const char *item, variable_setter *set,
                       void *context)
{
    struct word rest = word_of(list ? list : ""), present;
    char *extended;

    while (word_split(&rest, ':', &present))
        if ((size_t)present.length == strlen(item) && starts_with(present.start, item))
            return 0;
    if (asprintf(&extended, "%s%s%s", list ? list : "", list && *list ? ":" : "", item) < 0)
        return -1;
    int result = set(context, name, extended);

    free(extended);
    return result;
}

/* The task's own values. Setting a variable may move the environment, but not these. */
struct loader_lists {
    const char *library_path, *preload, *python_path;
};

static int entry_apply(const char *name, const char *value, struct loader_lists lists,
                       variable_setter *set, void *context)
{
    if (value && !strcmp(name, LIBRARY_PATH_ADDITION))
        return list_extend("LD_LIBRARY_PATH", lists.library_path, value, set, context);
    if (value && !strcmp(name, PRELOAD_ADDITION))
        return list_extend("LD_PRELOAD", lists.preload, value, set, context);
    if (value && !strcmp(name, PYTHON_PATH_ADDITION))
        return list_extend("PYTHONPATH", lists.python_path, value, set, context);
    return set(context, name, value);
}

static int plan_apply(struct bytes bytes, char *const *environment, variable_setter *set,
                      void *context, struct error *error)
{
    struct loader_lists lists = { environment_find(environment, "LD_LIBRARY_PATH="),
                                  environment_find(environment, "LD_PRELOAD="),
                                  environment_find(environment, "PYTHONPATH=") };
    const struct task_plan *plan = bytes.data;
    const char *entry = (const char *)(plan + 1), *end = (const char *)bytes.data + bytes.size;
    struct rlimit lockable;

    if (plan->bind_cpus && binding_apply_cpus(&plan->binding, 0) < 0)
        return error_set(error, "cannot bind the task to its CPUs (%s); try --gcoll-bind=none",
                         strerror(errno));
    if (plan->prefer_memory)
        binding_prefer_memory(&plan->binding);
    if (plan->locks_memory && getrlimit(RLIMIT_MEMLOCK, &lockable) == 0)
        setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ lockable.rlim_max, lockable.rlim_max });
    for (; entry < end && end[-1] == '\0'; entry += strlen(entry) + 1) {
        size_t length = strcspn(entry, "=");
        char name[128];

        text_copy(name, length < sizeof(name) ? length + 1 : sizeof(name), entry);
        const char *value = entry[length] ? entry + length + 1 : NULL;

        if (entry_apply(name, value, lists, set, context) < 0)
            return error_set(error, "cannot set %s in the task's environment", name);
    }
    return 0;
}

/* gcoll-task keeps its own deadline, and says on standard error why it fails. */
static int helper_finish(pid_t pid, int channel, struct bytes *plan, struct error *error)
{
    struct descriptors descriptors;
    struct message message;
    int status = 0;

    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    if (message_receive(channel, &message, &descriptors, 0) <= 0 || descriptors.count != 1) {
        if (WIFSIGNALED(status))
            return error_set(error, "gcoll-task was killed by signal %d", WTERMSIG(status));
        *error = (struct error){ "" };
        return -1;
    }
    int result = sealed_map(descriptors.fds[0], sizeof(struct task_plan), plan);

    if (result < 0)
        error_format(error, "cannot read the task's plan: %s", strerror(errno));
    descriptors_close(&descriptors);
    return result;
}

/* The environment without LD_*: the user's libraries are for the user's program, not for
 * gcoll-task. The caller frees the list. */
static char **environment_without_loader(char *const *environment)
{
    size_t count = 0, kept = 0;

    while (environment[count])
        count++;
    char **copy = calloc(count + 1, sizeof(*copy));

    for (size_t i = 0; copy && i < count; i++)
        if (strncmp(environment[i], "LD_", 3) != 0)
            copy[kept++] = environment[i];
    return copy;
}

int task_start(const char *helper, struct task_args *args, struct agent_sockets *sockets,
               char *const *environment, variable_setter *set, void *context, struct error *error)
{
    int channel[2] = { -1, -1 }, args_fd, result = -1;
    struct descriptors agents = { 0 };
    struct bytes plan = { 0 };
    char **clean = environment_without_loader(environment);
    pid_t pid = -1;

    text_copy(args->release, sizeof(args->release), PACKAGE_VERSION);
    text_copy(args->agent, sizeof(args->agent), sockets->name);
    if (args->local == 0)
        agents = agent_sockets_take(sockets);
    args_fd = sealed_create("gcoll-task-args", args, sizeof(*args));
    if (clean && args_fd >= 0 &&
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel) == 0) {
        int fds[] = { args_fd, channel[1], agents.fds[0], agents.fds[1] };

        pid = spawn(helper, clean, fds, 2 + agents.count, SPAWN_CHILD);
    }
    if (pid < 0)
        error_format(
            error, "cannot run %s (%s); install gcoll on this node%s", helper, strerror(errno),
            args->job ? ", and list it before any container plugin in plugstack.conf" : "");
    if (pid < 0 && args->local == 0)
        withdrawal_send(args, environment, error->text);
    free(clean);
    descriptors_close(&agents);
    fd_close(&sockets->handover);
    fd_close(&sockets->control_socket);
    fd_close(&args_fd);
    fd_close(&channel[1]);
    if (pid >= 0 && helper_finish(pid, channel[0], &plan, error) == 0)
        result = plan_apply(plan, environment, set, context, error);
    fd_close(&channel[0]);
    sealed_unmap(&plan);
    return result;
}
