/* gcoll-meet: counts the step's tasks as their agents report, and ends when all have. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/loop.h"
#include "step/message.h"
#include "step/roll_call.h"

struct caller {
    struct watch watch;
    struct roll_call_answer answer;
    size_t received;
};

static uint64_t token, counted;

static void caller_ready(struct watch *watch, uint32_t events)
{
    struct caller *caller = container_of(watch, struct caller, watch);
    struct roll_call_answer *answer = &caller->answer;
    ssize_t bytes =
        recv(watch->fd, (char *)answer + caller->received, sizeof(*answer) - caller->received, 0);

    (void)events;
    if (bytes > 0 ? (caller->received += bytes) < sizeof(*answer) : bytes < 0 && errno == EAGAIN)
        return;
    if (bytes > 0 && answer->token == token) {
        /* The socket stays open: its end is the signal. */
        watch_for(watch, 0);
        if ((counted += answer->local_count) >= answer->world_size)
            exit(EXIT_SUCCESS);
    } else {
        watch_close(watch);
    }
    free(caller);
}

static void listener_ready(struct watch *watch, uint32_t events)
{
    int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    (void)events;
    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        exit(EXIT_FAILURE);
    if (fd < 0)
        return;
    struct caller *caller = allocate(sizeof(*caller));

    caller->watch = (struct watch){ .fd = fd, .ready = caller_ready };
    watch_for(&caller->watch, EPOLLIN);
}

static void srun_ended(struct watch *watch, uint32_t events)
{
    (void)watch;
    (void)events;
    exit(EXIT_SUCCESS);
}

int main(void)
{
    static struct watch listener = { .fd = MEET_LISTENER_FD, .ready = listener_ready };
    static struct watch srun = { .fd = MEET_PIPE_FD, .ready = srun_ended };

    if (read(MEET_PIPE_FD, &token, sizeof(token)) != sizeof(token) || loop_init() < 0) {
        fputs("gcoll-meet is started by `srun --gcoll`, not by hand\n", stderr);
        return EXIT_FAILURE;
    }
    descriptor_limit_raise();
    watch_for(&listener, EPOLLIN);
    watch_for(&srun, EPOLLIN);
    loop_run();
}
