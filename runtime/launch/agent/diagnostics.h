/* How the agent reaches the user: its log, and the cause of its death.
 *
 * The agent has no standard error of its own. When the log is on, it holds the first task's, which
 * may block. So the agent writes to a socket that drops lines when it is full, and a thread copies
 * them from there. The cause of a death needs no log: it goes over the control socket to the
 * task parent, which prints it, and as a last MESSAGE_REFUSAL to the attached ranks. */
#pragma once

#include <pthread.h>
#include <signal.h>

#include "launch/agent/task.h"

struct diagnostics {
    const struct step *step;
    const struct tasks *tasks;
    int log_fd; /* the thread's end of the socket; 0 without a log */
    pthread_t thread;
    struct sigaction before[NSIG];
};

/* Starts the log. From now on fatal(), and any signal for a crash, tell the cause. */
void diagnostics_start(struct diagnostics *diagnostics, struct step *step,
                       const struct tasks *tasks);

/* Gives the last lines of the log a moment to leave. */
void diagnostics_finish(const struct diagnostics *diagnostics);

/* Sends the task parent a text, or with "" a heartbeat. Never blocks; -1 with errno. */
int parent_tell(const char *text);
