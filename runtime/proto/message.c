/* Opens the agent's Unix socket, and sends and receives messages with their descriptors. */
#include "proto/message.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/close_failing.h"

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MESSAGE_MAX_FDS * sizeof(int))];
};

static socklen_t abstract_address(const char *name, struct sockaddr_un *address)
{
    size_t length = strnlen(name, AGENT_NAME_BYTES);

    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    memcpy(address->sun_path + 1, name, length);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

int agent_socket_listen(char name[AGENT_NAME_BYTES])
{
    struct sockaddr_un address;
    uint64_t random[2];

    if (getrandom(random, sizeof(random), 0) != sizeof(random))
        return -1;
    snprintf(name, AGENT_NAME_BYTES, AGENT_NAME_PREFIX "%016" PRIx64 "%016" PRIx64, random[0],
             random[1]);
    socklen_t length = abstract_address(name, &address);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0)
        return -1;
    if (bind(fd, (struct sockaddr *)&address, length) < 0 || listen(fd, SOMAXCONN) < 0)
        return close_failing(fd);
    return fd;
}

int agent_socket_connect(const char *name)
{
    return agent_socket_connect_within(name, 30);
}

int agent_socket_connect_within(const char *name, int seconds)
{
    /* Bounds the wait for a place in the queue of an agent that is stopped. */
    const struct timeval patience = { .tv_sec = seconds };
    struct sockaddr_un address;
    socklen_t length = abstract_address(name, &address);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | (seconds ? 0 : SOCK_NONBLOCK), 0);

    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    while (connect(fd, (struct sockaddr *)&address, length) < 0)
        if (errno != EINTR)
            return close_failing(fd);
    return fd;
}

int message_send(int socket, struct message *message, const int *fds, int fd_count)
{
    size_t text_bytes = message->kind == MESSAGE_RELAY
                            ? (size_t)message->code
                            : strnlen(message->text, sizeof(message->text) - 1);
    struct iovec data = { message, offsetof(struct message, text) + text_bytes };
    struct msghdr header = { .msg_iov = &data, .msg_iovlen = 1 };
    union control control = { .bytes = { 0 } };

    message->version = WIRE_VERSION;
    if (fd_count > 0) {
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        memcpy(control.bytes + CMSG_LEN(0), fds, fd_count * sizeof(int));
    }
    return sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -1 : 0;
}

int message_hand_over(int socket, struct message *message, const int *fds, int fd_count)
{
    const int pause_ms = 10, timeout_ms = 30000;

    for (int waited_ms = 0; message_send(socket, message, fds, fd_count) < 0;
         waited_ms += pause_ms) {
        if (errno != ETOOMANYREFS || waited_ms >= timeout_ms)
            return -1;
        poll(NULL, 0, pause_ms);
    }
    return 0;
}

static int receive_now(int socket, struct message *message, struct descriptors *descriptors)
{
    struct iovec data = { message, sizeof(*message) - 1 };
    union control control;
    struct msghdr header = {
        .msg_iov = &data,
        .msg_iovlen = 1,
        .msg_control = descriptors ? &control : NULL,
        .msg_controllen = descriptors ? sizeof(control) : 0,
    };
    ssize_t bytes = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    if (bytes <= 0)
        return (int)bytes;
    /* Whatever a short message lacks reads as zero, and the text always ends. */
    memset((char *)message + bytes, 0, sizeof(*message) - bytes);
    if (descriptors) {
        descriptors->truncated = header.msg_flags & MSG_CTRUNC;
        if (CMSG_FIRSTHDR(&header) && control.header.cmsg_type == SCM_RIGHTS) {
            descriptors->count = (int)((control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int));
            memcpy(descriptors->fds, control.bytes + CMSG_LEN(0), descriptors->count * sizeof(int));
        }
    }
    return 1;
}

int message_receive(int socket, struct message *message, struct descriptors *descriptors,
                    int timeout_ms)
{
    int64_t deadline_ms = timeout_ms ? clock_ms() + timeout_ms : 0;
    struct pollfd readable = { .fd = socket, .events = POLLIN };

    if (descriptors)
        *descriptors = (struct descriptors){ 0 };
    for (;;) {
        int result = receive_now(socket, message, descriptors);

        /* A peer that closed with messages unread causes one reset; what it sent is still
         * queued. */
        if (result < 0 && errno == ECONNRESET)
            continue;
        if (result >= 0 || errno != EAGAIN)
            return result;
        if (timeout_ms == 0 || poll(&readable, 1, clock_ms_until(deadline_ms)) == 0) {
            errno = ETIMEDOUT;
            return -1;
        }
    }
}

void descriptors_close(struct descriptors *descriptors)
{
    while (descriptors->count > 0)
        close(descriptors->fds[--descriptors->count]);
}

void rank_failure_describe(uint32_t rank, const char *node, int status, struct error *text)
{
    if (status == STATUS_NEVER_STARTED)
        error_format(text,
                     "rank %u on %s is a worker that has not come within --gcoll-timeout; start as "
                     "many as --gcoll-workers gives, or raise the timeout",
                     rank, node);
    else if (WIFSIGNALED(status))
        error_format(text, "rank %u on %s was killed by signal %d (%s); see that rank's output",
                     rank, node, WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        error_format(text, "rank %u on %s exited with status %d; see that rank's output", rank,
                     node, WEXITSTATUS(status));
}

bool descriptor_limit_raise(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur >= limit.rlim_max)
        return false;
    limit.rlim_cur = limit.rlim_max;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0;
}
