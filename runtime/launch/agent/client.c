/* Accepts local clients, dispatches their messages, and queues the agent's messages to them. */
#include "launch/agent/client.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gcoll.h"

enum {
    RETRY_MS = 20
};

struct queued_message {
    STAILQ_ENTRY(queued_message) next;
    int fd;
    struct message message;
};

static void outbox_flush(struct client *client)
{
    struct queued_message *queued;
    int cause = 0;

    while ((queued = STAILQ_FIRST(&client->outbox))) {
        cause = message_send(client->watch.fd, &queued->message, &queued->fd, queued->fd >= 0) < 0
                    ? errno
                    : 0;
        if (cause == EAGAIN || cause == ETOOMANYREFS || cause == ENOBUFS)
            break;
        STAILQ_REMOVE_HEAD(&client->outbox, next);
        free(queued);
    }
    watch_for(&client->watch, cause == EAGAIN ? EPOLLIN | EPOLLOUT : EPOLLIN);
    /* epoll cannot tell when the user has fewer descriptors in flight again, so use a timer. */
    if (queued && cause != EAGAIN)
        timer_set(&client->retry, RETRY_MS);
}

static void outbox_resume(struct client *client)
{
    outbox_flush(client);
    if (STAILQ_EMPTY(&client->outbox))
        client->clients->drained(client);
}

static void outbox_retry(struct timer *timer)
{
    outbox_resume(container_of(timer, struct client, retry));
}

void client_send(struct client *client, const struct message *message, int fd)
{
    struct queued_message *queued = allocate(sizeof(*queued));

    queued->fd = fd;
    queued->message = *message;
    STAILQ_INSERT_TAIL(&client->outbox, queued, next);
    if (queued == STAILQ_FIRST(&client->outbox))
        outbox_flush(client);
}

void client_warn(struct client *client, const char *text)
{
    struct message message = { .kind = MESSAGE_WARNING };

    text_copy(message.text, sizeof(message.text), text);
    client_send(client, &message, -1);
}

void client_close(struct client *client)
{
    for (struct queued_message *queued; (queued = STAILQ_FIRST(&client->outbox)); free(queued))
        STAILQ_REMOVE_HEAD(&client->outbox, next);
    timer_clear(&client->retry);
    watch_close(&client->watch);
    client->clients->closed(client);
    free(client);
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
    bool is_attached = client->rank;

    if (result <= 0) {
        if (result == 0 || errno != ETIMEDOUT)
            client_close(client);
        return false;
    }
    client->clients->message(client, &message, descriptors.count == 1 ? descriptors.fds[0] : -1);
    descriptors_close(&descriptors);
    return is_attached;
}

void client_catch_up(struct client *client)
{
    while (client_read(client))
        continue;
}

static void client_ready(struct watch *watch)
{
    struct client *client = container_of(watch, struct client, watch);

    if (watch->revents & EPOLLOUT)
        outbox_resume(client);
    if (watch->revents & ~(uint32_t)EPOLLOUT)
        client_read(client);
}

static void listener_ready(struct watch *watch)
{
    struct clients *clients = container_of(watch, struct clients, listener);
    int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    bool exhausted = fd < 0 && descriptors_ran_out(errno);
    struct ucred peer = { .uid = (uid_t)-1 };
    socklen_t length = sizeof(peer);

    if (exhausted) {
        close(clients->reserve_fd);
        fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    }
    if (fd < 0)
        return;
    struct client *client = allocate(sizeof(*client));

    client->clients = clients;
    client->watch = (struct watch){ watch->loop, fd, .ready = client_ready };
    client->retry = (struct timer){ watch->loop, .due = outbox_retry };
    STAILQ_INIT(&client->outbox);
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length);
    client->pid = (uint32_t)peer.pid;
    if (peer.uid != geteuid())
        client_refuse(client, GCOLL_ERR_LAUNCH, "this step belongs to another user");
    else if (exhausted)
        client_refuse(client, GCOLL_ERR_SYSTEM, "on node %s, %s", clients->step->args.task.node,
                      cause_text(clients->step, EMFILE));
    else
        watch_for(&client->watch, EPOLLIN);
    if (exhausted)
        clients->reserve_fd = dup(STDIN_FILENO);
}

void clients_listen(struct clients *clients, int fd)
{
    clients->reserve_fd = dup(STDIN_FILENO);
    clients->listener = (struct watch){ clients->step->loop, fd, .ready = listener_ready };
    watch_for(&clients->listener, EPOLLIN);
}
