/* Forwards the agent's log to the user's standard error, and tells why the agent dies. */
#include "launch/agent/diagnostics.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gcoll.h"
#include "launch/agent/client.h"

/* For the signal handler, and for fatal(). */
static const struct diagnostics *current;

int parent_tell(const char *text)
{
    size_t bytes = *text ? strnlen(text, OUTCOME_BYTES - 1) : 1;

    return send(CONTROL_SOCKET_FD, text, bytes, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -1 : 0;
}

/* Allocates nothing and takes no lock. */
static void death_tell(const char *cause)
{
    struct message message = { .kind = MESSAGE_REFUSAL, .code = GCOLL_ERR_PEER };

    snprintf(message.text, sizeof(message.text), AGENT_DEATH_PREFIX "%s has died: %.300s",
             current->step->args.task.node, cause);
    parent_tell(message.text);
    for (int i = 0; i < current->tasks->rank_count; i++)
        if (current->tasks->ranks[i]->program)
            message_send(current->tasks->ranks[i]->program->watch.fd, &message, NULL, 0);
}

void fatal(const char *action)
{
    struct error cause;

    error_format(&cause, "it cannot %s (%s)", action, cause_text(current->step, errno));
    death_tell(cause.text);
    diagnostics_finish(current);
    exit(EXIT_FAILURE);
}

/* The signal then takes its course, to a core file or a sanitizer's report. */
static void crash_tell(int number)
{
    struct error cause;

    error_format(&cause, "it got signal %d; unless somebody sent that, please report it", number);
    death_tell(cause.text);
    sigaction(number, &current->before[number], NULL);
    raise(number);
}

/* Each message on the socket is one line. A line that cannot be written is lost. */
static void *log_copy(void *context)
{
    const struct diagnostics *diagnostics = context;
    char line[BUFSIZ];

    for (ssize_t bytes; (bytes = read(diagnostics->log_fd, line, sizeof(line))) > 0;)
        if (write(USER_STDERR_FD, line, bytes) < 0 && errno == EPIPE)
            break;
    return NULL;
}

void diagnostics_start(struct diagnostics *diagnostics, struct step *step,
                       const struct tasks *tasks)
{
    static const int crashes[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGSYS };
    pthread_attr_t attributes;
    int ends[2];

    *diagnostics = (struct diagnostics){ .step = step, .tasks = tasks };
    current = diagnostics;
    for (size_t i = 0; i < sizeof(crashes) / sizeof(crashes[0]); i++)
        if (sigaction(crashes[i], NULL, &diagnostics->before[crashes[i]]) == 0 &&
            diagnostics->before[crashes[i]].sa_handler != SIG_IGN)
            sigaction(crashes[i], &(struct sigaction){ .sa_handler = crash_tell }, NULL);
    step->log.level = step->args.settings.log;
    snprintf(step->log.origin, sizeof(step->log.origin), "agent on %s", step->args.task.node);
    if (step->log.level == LEVEL_WARN)
        return;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0 ||
        fcntl(ends[1], F_SETFL, O_NONBLOCK) < 0 || dup2(ends[1], STDERR_FILENO) < 0)
        fatal("start its log");
    close(ends[1]);
    diagnostics->log_fd = ends[0];
    /* The default follows the user's `ulimit -s`, which may be more than there is. */
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    if ((errno = pthread_create(&diagnostics->thread, &attributes, log_copy, diagnostics)) != 0) {
        diagnostics->log_fd = 0;
        fatal("start its log");
    }
}

void diagnostics_finish(const struct diagnostics *diagnostics)
{
    struct timespec deadline;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    if (diagnostics->log_fd && shutdown(STDERR_FILENO, SHUT_WR) == 0)
        pthread_timedjoin_np(diagnostics->thread, NULL, &deadline);
}
