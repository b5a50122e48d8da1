/* gcoll-meet: the bootstrap server beside srun, to which a step's agents connect; see server.h. The
 * program ends when the launch has, or with srun. */
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#include "launch/meet/server.h"
#include "proto/message.h"

/* The program has no standard error. The agents tell the user that they have lost it. */
void fatal(const char *action)
{
    syslog(LOG_ERR, "gcoll-meet cannot %s: %s", action, strerror(errno));
    exit(EXIT_FAILURE);
}

static void srun_ended(struct watch *watch)
{
    watch->loop->stopped = true;
}

int main(void)
{
    struct server *server = allocate(sizeof(*server));
    struct loop loop;
    struct watch srun = { &loop, MEET_PIPE_FD, .ready = srun_ended };

    if (read(MEET_PIPE_FD, server->ticket, TICKET_LETTERS) != TICKET_LETTERS ||
        read(MEET_PIPE_FD, server->withdrawal_secret, TICKET_LETTERS) != TICKET_LETTERS ||
        sodium_init() < 0) {
        fputs("gcoll-meet is started by `srun --gcoll`, not by hand\n", stderr);
        exit(EXIT_FAILURE);
    }
    descriptor_limit_raise();
    loop_init(&loop);
    server_start(server, &loop, MEET_LISTENER_FD);
    watch_for(&srun, EPOLLIN);
    loop_run(&loop);
    exit(EXIT_SUCCESS);
}
