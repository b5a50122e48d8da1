/* Sends messages to the node's agent, and notices when the agent or its socket is gone. */
#include "core/agent_client.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/stat.h>

#include "core/fault/failure.h"

enum {
    SEND_TIMEOUT_MS = 30000
};

void agent_client_lose(struct context *context)
{
    epoll_ctl(context->host.epoll_fd, EPOLL_CTL_DEL, context->agent.fd, NULL);
    failure_everywhere(context, GCOLL_ERR_PEER,
                       "the gcoll-agent on %s has died or stopped; look in that node's logs for a "
                       "kill or a lack of memory",
                       node_name_of(context, context->rank));
}

void agent_client_tell(struct context *context, struct message *message, int fd)
{
    struct pollfd writable = { .fd = context->agent.fd, .events = POLLOUT };

    while (agent_client_check(context) && message_send(writable.fd, message, &fd, fd >= 0) < 0) {
        if (errno != EAGAIN || poll(&writable, 1, SEND_TIMEOUT_MS) == 0) {
            agent_client_lose(context);
            return;
        }
    }
}

void agent_client_report(struct context *context, uint64_t comm, struct range members, int code,
                         const char *cause)
{
    struct message message = { .kind = MESSAGE_COMM_FAILED, .code = code, .comm = comm };

    snprintf(message.text, sizeof(message.text), "%ld-%ld:%ld %.990s", members.first, members.last,
             members.stride ? members.stride : 1, cause);
    agent_client_tell(context, &message, -1);
}

void agent_client_note(struct context *context)
{
    struct stat status = { 0 };

    fstat(context->agent.fd, &status);
    context->agent.device = status.st_dev;
    context->agent.inode = status.st_ino;
}

bool agent_client_is_open(const struct context *context)
{
    struct stat status;

    return fstat(context->agent.fd, &status) == 0 && status.st_dev == context->agent.device &&
           status.st_ino == context->agent.inode;
}

bool agent_client_check(struct context *context)
{
    if (agent_client_is_open(context))
        return true;
    context->agent.fd = context->host.epoll_fd = -1;
    if (context->internode)
        context->internode->ops->abandon(context->internode, false);
    context->internode = NULL;
    failure_everywhere(context, GCOLL_ERR_SYSTEM,
                       "the program of %s has closed gcoll's file descriptors; close "
                       "only its own, or close all before the first gcoll call",
                       own_name(context));
    return false;
}
