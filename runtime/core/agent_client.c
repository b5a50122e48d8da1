/* Sends messages to the node's agent, and dispatches the links and faults that the agent sends. */
#include "core/agent_client.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>

#include "core/fault/failure.h"
#include "core/p2p/peer.h"
#include "transport/tcp/tcp.h"
#include "util/text.h"

enum {
    SEND_TIMEOUT_MS = 30000
};

static void agent_lose(void)
{
    epoll_ctl(runtime.epoll_fd, EPOLL_CTL_DEL, runtime.agent_fd, NULL);
    failure_everywhere(GCOLL_ERR_PEER,
                       "the gcoll-agent on %s has died or stopped; look in that node's logs for a "
                       "kill or a lack of memory",
                       node_name_of(runtime.rank));
}

static void message_tell(struct message *message, const int *fd)
{
    struct pollfd writable = { .fd = runtime.agent_fd, .events = POLLOUT };

    while (descriptors_check() && message_send(runtime.agent_fd, message, fd, fd != NULL) < 0) {
        if (errno != EAGAIN || poll(&writable, 1, SEND_TIMEOUT_MS) == 0) {
            agent_lose();
            return;
        }
    }
}

void agent_client_tell(struct message *message)
{
    message_tell(message, NULL);
}

void agent_client_want_link(int rank, int rail)
{
    agent_client_tell(&(struct message){ .kind = MESSAGE_LINK_WANTED, .rank = rank, .rail = rail });
}

void agent_client_entrust(int journal_fd)
{
    message_tell(&(struct message){ .kind = MESSAGE_JOURNAL }, &journal_fd);
}

void agent_client_report(uint64_t comm, int code, const char *cause)
{
    struct message message = { .kind = MESSAGE_COMM_FAILED, .code = code, .comm = comm };

    text_copy(message.text, sizeof(message.text), cause);
    agent_client_tell(&message);
}

/* A link came without its descriptor, because the process is at its limit of open files. */
static void link_lost_to_limit(const struct message *message)
{
    /* Links that were already on their way may be lost after the limit has gone up. */
    static int retries;

    if (descriptor_limit_raise())
        retries = MAX_LOCAL_TASKS;
    if (retries-- > 0)
        agent_client_want_link((int)message->rank, (int)message->rail);
    else
        failure_everywhere(GCOLL_ERR_SYSTEM,
                           "rank %d on %s is at its limit of open files; raise `ulimit -Hn`, or "
                           "LimitNOFILE in slurmd's unit",
                           runtime.rank, node_name_of(runtime.rank));
}

/* Tells the TCP transport that a link has opened, ended or failed. */
static void link_news_take(const struct message *message, struct descriptors *descriptors)
{
    struct peer *peer = peer_get((int)message->rank);
    int rail = (int)message->rail;

    if (!peer || !peer->remote)
        return;
    if (message->kind == MESSAGE_LINK_ENDED)
        tcp_link_ended(peer->link, rail);
    else if (message->kind == MESSAGE_LINK_FAILED)
        tcp_link_failed(peer->link, rail, message->text);
    else if (descriptors->count == 1)
        tcp_link_opened(peer->link, rail,
                        descriptor_move_up(descriptors->fds[--descriptors->count]));
    else
        link_lost_to_limit(message);
}

static void message_take(const struct message *message, struct descriptors *descriptors)
{
    if (message->rank >= runtime.table->rank_count)
        return;
    switch (message->kind) {
    case MESSAGE_LINK:
    case MESSAGE_LINK_ENDED:
    case MESSAGE_LINK_FAILED:
        link_news_take(message, descriptors);
        break;
    case MESSAGE_COMM_FAILED:
    case MESSAGE_RANK_EXITED:
    case MESSAGE_RANK_KILLED:
    case MESSAGE_NODE_LOST:
    case MESSAGE_ABSENT:
        failure_note(message);
        break;
    default:
        break;
    }
}

static void agent_ready(struct watcher *watcher, uint32_t events)
{
    struct message message;
    struct descriptors descriptors;
    int result;

    (void)watcher;
    (void)events;
    descriptors_reserve_standard();
    while ((result = message_receive(runtime.agent_fd, &message, &descriptors, 0)) > 0) {
        message_take(&message, &descriptors);
        descriptors_close(&descriptors);
    }
    if (result == 0 || errno != ETIMEDOUT)
        agent_lose();
}

struct watcher agent_client_watcher = { agent_ready };
