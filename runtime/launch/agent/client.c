/* Accepts local clients, dispatches their messages, and queues the agent's messages to them. */
#include "launch/agent/client.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "gcoll.h"
#include "launch/agent/bootstrap/launch.h"
#include "launch/agent/ranks/journal.h"
#include "launch/agent/ranks/program.h"
#include "launch/agent/ranks/stragglers.h"

enum {
    RETRY_MS = 20
};

struct letter {
    STAILQ_ENTRY(letter) next;
    int fd;
    struct message message;
};

static void outbox_flush(struct client *client)
{
    struct letter *letter;
    int cause = 0;

    while ((letter = STAILQ_FIRST(&client->outbox))) {
        cause = message_send(client->watch.fd, &letter->message, &letter->fd, letter->fd >= 0) < 0
                    ? errno
                    : 0;
        if (cause == EAGAIN || cause == ETOOMANYREFS || cause == ENOBUFS)
            break;
        STAILQ_REMOVE_HEAD(&client->outbox, next);
        free(letter);
    }
    watch_for(&client->watch, cause == EAGAIN ? EPOLLIN | EPOLLOUT : EPOLLIN);
    /* epoll cannot tell when the user has fewer descriptors in flight again, so use a timer. */
    if (letter && cause != EAGAIN)
        timer_set(&client->retry, RETRY_MS);
}

static void outbox_retry(struct timer *timer)
{
    outbox_flush(container_of(timer, struct client, retry));
}

void client_send(struct client *client, const struct message *message, int fd)
{
    struct letter *letter = allocate(sizeof(*letter));

    letter->fd = fd;
    letter->message = *message;
    STAILQ_INSERT_TAIL(&client->outbox, letter, next);
    outbox_flush(client);
}

void client_close(struct client *client)
{
    struct task *task = client->task;
    bool was_program = task && task->program == client;

    for (struct letter *letter; (letter = STAILQ_FIRST(&client->outbox)); free(letter))
        STAILQ_REMOVE_HEAD(&client->outbox, next);
    timer_clear(&client->retry);
    watch_close(&client->watch);
    free(client);
    if (was_program)
        program_closed(task);
    else if (task)
        task->launcher = NULL;
}

void client_refuse(struct client *client, int code, const char *format, ...)
{
    struct message message = { .kind = MESSAGE_REFUSAL, .code = code };
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message.text, sizeof(message.text), format, arguments);
    va_end(arguments);
    message_send(client->watch.fd, &message, NULL, 0);
    client_close(client);
}

/* False once there is no more to read; the client may then be gone. */
static bool client_read(struct client *client)
{
    struct descriptors descriptors;
    struct message message;
    int result = message_receive(client->watch.fd, &message, &descriptors, 0);
    bool is_program = client->task && client->task->program == client;

    if (result <= 0) {
        if (result == 0 || errno != ETIMEDOUT)
            client_close(client);
        return false;
    }
    if (is_program && message.kind == MESSAGE_JOURNAL)
        journal_keep(client->task, descriptors.count == 1 ? descriptors.fds[0] : -1);
    else if (is_program)
        program_hear(client->task, &message);
    else if (message.kind == MESSAGE_ATTACH && !client->task)
        program_claim(client, &message);
    else if (message.kind == MESSAGE_SNAPSHOT && !client->task)
        stragglers_send_snapshot(client);
    else
        launch_hear(client, &message, descriptors.count == 1 ? descriptors.fds[0] : -1);
    descriptors_close(&descriptors);
    return is_program;
}

void client_catch_up(struct client *client)
{
    while (client_read(client))
        continue;
}

static void client_ready(struct watch *watch, uint32_t events)
{
    struct client *client = container_of(watch, struct client, watch);

    if (events & EPOLLOUT)
        outbox_flush(client);
    if (events & ~(uint32_t)EPOLLOUT)
        client_read(client);
}

static void listener_ready(struct watch *watch, uint32_t events);

static struct watch listener = { .fd = LISTENER_FD, .ready = listener_ready };

/* A spare descriptor, closed when all are used up so that a client can still be told why. */
static int reserve_fd = -1;

static void listener_ready(struct watch *watch, uint32_t events)
{
    int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    bool exhausted = fd < 0 && (errno == EMFILE || errno == ENFILE);
    struct ucred peer = { .uid = (uid_t)-1 };
    socklen_t length = sizeof(peer);

    (void)events;
    if (exhausted) {
        close(reserve_fd);
        fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    }
    if (fd < 0)
        return;
    struct client *client = allocate(sizeof(*client));

    client->watch = (struct watch){ .fd = fd, .ready = client_ready };
    client->retry.due = outbox_retry;
    STAILQ_INIT(&client->outbox);
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length);
    client->pid = (uint32_t)peer.pid;
    if (peer.uid != geteuid())
        client_refuse(client, GCOLL_ERR_LAUNCH, "this step belongs to another user");
    else if (exhausted)
        client_refuse(client, GCOLL_ERR_SYSTEM, "on node %s, " DESCRIPTORS_EXHAUSTED,
                      agent.agent_args.order.node);
    else
        watch_for(&client->watch, EPOLLIN);
    if (exhausted)
        reserve_fd = dup(STDIN_FILENO);
}

void clients_listen(void)
{
    reserve_fd = dup(STDIN_FILENO);
    watch_for(&listener, EPOLLIN);
}
