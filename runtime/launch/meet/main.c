/* gcoll-meet: the bootstrap server beside srun, to which a step's agents connect; see
 * meeting_record.h. This file has main() and the listener. A connection stays unauthenticated (a
 * "stranger" in the code) until its hello proves that it knows the step's secret ticket. The
 * program ends when the launch has, or with srun. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "launch/meet/meet_roll.h"
#include "proto/message.h"

enum {
    MAX_STRANGERS = 4096,
    ACCEPT_PAUSE_MS = 50
};

static struct caller_list strangers = TAILQ_HEAD_INITIALIZER(strangers); /* oldest first */
static int stranger_count;

static void stranger_drop(struct caller *caller)
{
    TAILQ_REMOVE(&strangers, caller, others);
    stranger_count--;
    wire_close(&caller->wire);
    free(caller);
}

static bool stranger_admit(struct caller *caller, const void *hello, size_t bytes)
{
    TAILQ_REMOVE(&strangers, caller, others);
    if (!roll_enrol(caller, hello, bytes))
        TAILQ_INSERT_HEAD(&strangers, caller, others);
    stranger_count -= caller->enrolled;
    return caller->enrolled;
}

static void caller_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    struct caller *caller = container_of(wire, struct caller, wire);
    bool holds = meeting_record_holds(kind, data, &bytes);

    if (holds && caller->enrolled)
        roll_hear(caller, kind, data, bytes);
    else if (!holds || kind != MEETING_HELLO || !stranger_admit(caller, data, bytes))
        shutdown(wire->watch.fd, SHUT_RDWR);
}

static void caller_ended(struct wire *wire, int cause)
{
    struct caller *caller = container_of(wire, struct caller, wire);

    (void)cause;
    if (!caller->enrolled) {
        stranger_drop(caller);
        return;
    }
    wire_close(wire);
    if (roll_lose(caller))
        exit(EXIT_SUCCESS);
}

static void listener_ready(struct watch *watch, uint32_t events);

static struct watch listener = { .fd = MEET_LISTENER_FD, .ready = listener_ready };

static void listener_resume(struct timer *timer)
{
    (void)timer;
    watch_for(&listener, EPOLLIN);
}

/* The oldest unauthenticated connections make way for newer ones; an agent that is dropped dials
 * again. */
static void listener_ready(struct watch *watch, uint32_t events)
{
    static const struct wire_handler handler = { caller_record, caller_ended };
    static struct timer pause = { .due = listener_resume };
    int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    bool exhausted = fd < 0 && (errno == EMFILE || errno == ENFILE);

    (void)events;
    if (exhausted && stranger_count == 0) {
        roll_fail("srun's limit of open files is below the number of nodes; raise `ulimit -Hn`");
        watch_for(watch, 0);
        timer_set(&pause, ACCEPT_PAUSE_MS);
    } else if (exhausted || stranger_count == MAX_STRANGERS) {
        stranger_drop(TAILQ_FIRST(&strangers));
    }
    if (fd < 0)
        return;
    struct caller *caller = allocate(sizeof(*caller));

    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    wire_open(&caller->wire, fd, &handler, MAX_HELLO_BYTES);
    TAILQ_INSERT_TAIL(&strangers, caller, others);
    stranger_count++;
}

static void srun_ended(struct watch *watch, uint32_t events)
{
    (void)watch;
    (void)events;
    exit(EXIT_SUCCESS);
}

int main(void)
{
    static struct watch srun = { .fd = MEET_PIPE_FD, .ready = srun_ended };

    if (read(MEET_PIPE_FD, meeting_ticket, TICKET_LETTERS) != TICKET_LETTERS || sodium_init() < 0 ||
        loop_init() < 0) {
        fputs("gcoll-meet is started by `srun --gcoll`, not by hand\n", stderr);
        return EXIT_FAILURE;
    }
    descriptor_limit_raise();
    watch_for(&listener, EPOLLIN);
    watch_for(&srun, EPOLLIN);
    loop_run();
}
