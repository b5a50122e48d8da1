/* gcoll-task: takes one task through the launch, as the user, in the task's own cgroup. A node's
 * first task also starts the agent. */
#include <errno.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/brief.h"
#include "agent/site.h"
#include "place/gpu_visible.h"
#include "step/clock.h"
#include "step/sealed.h"
#include "step/spawn.h"

/* The agent keeps the deadline, and knows the cause. This one is in case it cannot. */
enum {
    BACKSTOP_SECONDS = 5
};

static struct brief brief;

static int launch_fail(const char *cause)
{
    if (*cause)
        fprintf(stderr, "gcoll: %s\n", cause);
    return EXIT_FAILURE;
}

static void backstop_passed(int signal_number)
{
    static const char text[] =
        "gcoll: the launch is past its deadline, and this node's gcoll-agent or "
        "PMIx server does not answer; check the node\n";

    (void)signal_number;
    _exit(write(STDERR_FILENO, text, sizeof(text) - 1) < 0 ? 2 : EXIT_FAILURE);
}

static int exchange_choose(struct error *error)
{
    if (brief.order.world_size == brief.order.local_count)
        brief.exchange = EXCHANGE_DIRECT;
    else if (getenv("PMIX_NAMESPACE"))
        brief.exchange = EXCHANGE_PMIX;
    else
        return error_set(error,
                         "a step of several nodes needs PMIx; leave --mpi out, or use --mpi=pmix");
    return 0;
}

static int agent_start(struct error *error)
{
    int fds[] = { sealed_create("gcoll-brief", &brief, sizeof(brief)), AGENT_LISTENER_FD,
                  AGENT_LIFELINE_FD };

    if (fds[0] < 0 || spawn(GCOLL_LIBEXECDIR "/gcoll-agent", environ, fds, 3, SPAWN_DETACHED) < 0)
        return error_set(error, "cannot run " GCOLL_LIBEXECDIR "/gcoll-agent on %s: %s",
                         brief.order.node, strerror(errno));
    for (int i = 0; i < 3; i++)
        close(fds[i]);
    return 0;
}

static int hello_send(int agent_fd)
{
    struct task_hello hello = { brief.order.rank, brief.order.local,
                                .standalone = brief.order.standalone };
    int policy = MPOL_DEFAULT;
    char *data = NULL;
    size_t size;
    FILE *stream = open_memstream(&data, &size);

    if (!stream)
        return -1;
    sched_getaffinity(0, sizeof(hello.cpus), (cpu_set_t *)hello.cpus);
    syscall(SYS_get_mempolicy, &policy, NULL, 0, NULL, 0);
    hello.has_memory_policy = policy != MPOL_DEFAULT || getenv("SLURM_MEM_BIND_TYPE");
    hello.gpu_count = gpu_visible_list("", environ, hello.gpus);
    fwrite(&hello, sizeof(hello), 1, stream);
    for (char **entry = environ; *entry; entry++)
        fwrite(*entry, strlen(*entry) + 1, 1, stream);
    fclose(stream);
    int fd = sealed_create("gcoll-hello", data, size);

    free(data);
    return fd < 0 ? -1
                  : message_send(agent_fd, &(struct message){ .kind = MESSAGE_TASK_HELLO }, &fd, 1);
}

/* gcoll-pmix talks to the agent over the task's connection, and reports its own failures there. */
static void pmix_join(int agent_fd)
{
    struct message failure = { .kind = MESSAGE_LAUNCH_FAILED };
    int status = 0;

    /* It needs no topology, and finding one would take longer than all the rest. */
    setenv("HWLOC_SYNTHETIC", "pu:1", 1);
    setenv("HWLOC_PLUGINS_PATH", "", 1);
    setenv("PMIX_MCA_gds", "hash", 1);
    pid_t pid = spawn(GCOLL_LIBEXECDIR "/gcoll-pmix", environ, &agent_fd, 1, SPAWN_CHILD);

    if (pid < 0)
        snprintf(failure.text, sizeof(failure.text),
                 "cannot run " GCOLL_LIBEXECDIR "/gcoll-pmix: %s", strerror(errno));
    else if (waitpid(pid, &status, 0) == pid && status != 0)
        snprintf(failure.text, sizeof(failure.text),
                 "gcoll-pmix ended with wait status %d; check that libpmix is installed there",
                 status);
    if (failure.text[0])
        message_send(agent_fd, &failure, NULL, 0);
}

static int plan_await(int agent_fd)
{
    struct descriptors descriptors;
    struct message message;
    struct bytes output;

    while (message_receive(agent_fd, &message, &descriptors, INT32_MAX) > 0) {
        if (message.kind == MESSAGE_LAUNCH_FAILED || message.kind == MESSAGE_REFUSAL)
            return launch_fail(message.text);
        if (message.kind != MESSAGE_TASK_PLAN || descriptors.count == 0)
            continue;
        alarm(0);
        if (descriptors.count > 1 && sealed_map(descriptors.fds[1], 1, &output) == 0)
            fwrite(output.data, 1, output.size, stderr);
        return message_send(PLAN_FD, &message, descriptors.fds, 1) < 0 ? EXIT_FAILURE
                                                                       : EXIT_SUCCESS;
    }
    if (brief.order.local == 0)
        fprintf(stderr,
                "gcoll: the gcoll-agent on %s died during the launch; look in that node's logs\n",
                brief.order.node);
    return EXIT_FAILURE;
}

int main(void)
{
    const struct task_order *order = &brief.order;
    struct error error;

    brief.started_ns = clock_ns();
    if (pread(ORDER_FD, &brief.order, sizeof(brief.order), 0) != sizeof(brief.order) ||
        strcmp(order->release, PACKAGE_VERSION) != 0)
        return launch_fail("gcoll-task " PACKAGE_VERSION
                           " must be started by the plugin of the same "
                           "release; install both together");
    /* Every task finds the same fault in the settings, so a node's first one speaks for it. */
    if (site_settings_load(&brief.settings, order->site_arguments, &error) < 0 ||
        exchange_choose(&error) < 0)
        return launch_fail(order->local == 0 ? error.text : "");
    signal(SIGALRM, backstop_passed);
    signal(SIGCHLD, SIG_DFL);
    alarm(brief.settings.timeout_ms / 1000 + BACKSTOP_SECONDS);
    if (order->local == 0 && agent_start(&error) < 0)
        return launch_fail(error.text);
    int agent_fd = agent_socket_connect(order->agent);

    /* If the agent has gone or refused, the wait below says so. */
    if (agent_fd >= 0 && hello_send(agent_fd) == 0) {
        if (brief.exchange == EXCHANGE_PMIX)
            pmix_join(agent_fd);
        message_send(agent_fd, &(struct message){ .kind = MESSAGE_TASK_EXCHANGED }, NULL, 0);
    }
    return plan_await(agent_fd);
}
