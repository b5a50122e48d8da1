/* Accepts connections on the shared port, and hands each to the listener whose key it sends. */
#include "nccl_net/listener.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/nccl_net_env.h"
#include "util/tcp_port.h"

enum {
    MAX_STRANGERS = 128,
    ACCEPTS_PER_CALL = 32
};

/* An unauthenticated connection: accepted, but its greeting has not fully come. */
struct caller {
    TAILQ_ENTRY(caller) others;
    int fd;
    size_t received;
    struct net_greeting greeting;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct port_range range;
static int listener_fd = -1, listener_count, caller_count;
static uint16_t listener_port;
static LIST_HEAD(, net_listener) listeners;
static TAILQ_HEAD(, caller) callers = TAILQ_HEAD_INITIALIZER(callers); /* the oldest first */

enum nccl_result net_listener_confine(void)
{
    const char *text = getenv(NET_PORTS_VARIABLE);
    struct port_range read;

    if (!text)
        return NCCL_SUCCESS;
    if (!port_range_read(text, &read) || read.low == 0 || read.high <= read.low)
        return net_fail(NCCL_INVALID_USAGE, NET_PORTS_VARIABLE "=%s is not as gcoll set it", text);
    pthread_mutex_lock(&lock);
    range = read;
    tcp_ports_confine(range);
    pthread_mutex_unlock(&lock);
    return NCCL_SUCCESS;
}

static enum nccl_result listener_open(void)
{
    if (listener_fd >= 0 || (listener_fd = tcp_port_listen(&listener_port)) >= 0)
        return NCCL_SUCCESS;
    if (errno == EADDRINUSE && range.high)
        return net_fail(NCCL_SYSTEM_ERROR,
                        "cannot listen, because the range of ports %u-%u is used up; ask the site "
                        "to widen ports= in plugstack.conf",
                        range.low, range.high);
    return net_fail_in_system("listen", "the rails");
}

enum nccl_result net_listener_add(struct net_listener *listener, uint16_t *port)
{
    pthread_mutex_lock(&lock);
    enum nccl_result result = listener_open();

    if (result == NCCL_SUCCESS) {
        LIST_INSERT_HEAD(&listeners, listener, others);
        listener_count++;
        *port = listener_port;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

/* Closes the socket, unless it has become a link. */
static void caller_drop(struct caller *caller)
{
    TAILQ_REMOVE(&callers, caller, others);
    caller_count--;
    if (caller->fd >= 0)
        close(caller->fd);
    free(caller);
}

/* Closes the port, so that a late caller is refused and does not wait. A forked worker has a copy
 * of the socket, which only the shutdown stops. */
static void listener_close(void)
{
    for (struct caller *each = TAILQ_FIRST(&callers), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        caller_drop(each);
    }
    shutdown(listener_fd, SHUT_RDWR);
    close(listener_fd);
    listener_fd = -1;
}

void net_listener_remove(struct net_listener *listener)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(listener, others);
    if (--listener_count == 0)
        listener_close();
    pthread_mutex_unlock(&lock);
    net_flow_destroy(listener->flow);
}

/* In constant time. */
static bool keys_equal(const uint8_t *a, const uint8_t *b)
{
    unsigned difference = 0;

    for (int i = 0; i < NET_KEY_BYTES; i++)
        difference |= a[i] ^ b[i];
    return difference == 0;
}

static struct net_listener *listener_find(const uint8_t *key)
{
    struct net_listener *listener;

    LIST_FOREACH (listener, &listeners, others)
        if (keys_equal(key, listener->key))
            return listener;
    return NULL;
}

/* False without memory. */
static bool caller_admit(struct caller *caller)
{
    const struct net_greeting *greeting = &caller->greeting;
    const struct net_rail *rail = net_rail_find(greeting->rail);
    struct net_listener *listener = listener_find(greeting->key);

    if (!listener || !rail || greeting->link_count == 0 || greeting->link_count > net_rails.count)
        return true;
    if (!listener->flow && !(listener->flow = net_flow_create(false)))
        return false;
    if (!net_flow_has(listener->flow, rail)) {
        net_rail_adopt(rail, caller->fd);
        net_flow_add(listener->flow, rail, caller->fd);
        listener->expected_links = greeting->link_count;
        caller->fd = -1;
    }
    return true;
}

/* Drops the caller, unless it `may_wait` and has yet to greet. False without memory. */
static bool caller_hear(struct caller *caller, bool may_wait)
{
    ssize_t bytes = recv(caller->fd, (char *)&caller->greeting + caller->received,
                         sizeof(caller->greeting) - caller->received, 0);
    bool is_open = bytes > 0 || (bytes < 0 && (errno == EAGAIN || errno == EINTR));

    if (bytes > 0)
        caller->received += bytes;
    bool greeted = caller->received == sizeof(caller->greeting);
    bool served = !greeted || caller_admit(caller);

    if (greeted || !is_open || !may_wait)
        caller_drop(caller);
    return served;
}

/* False with errno. */
static bool callers_take(void)
{
    for (int i = 0; i < ACCEPTS_PER_CALL; i++) {
        int fd = accept4(listener_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

        if (fd < 0)
            return errno != EMFILE && errno != ENFILE;
        struct caller *caller = calloc(1, sizeof(*caller));

        if (!caller) {
            close(fd);
            return false;
        }
        caller->fd = fd;
        TAILQ_INSERT_TAIL(&callers, caller, others);
        caller_count++;
    }
    return true;
}

/* All peers may connect before any greets. Beyond that many and MAX_STRANGERS more, the oldest
 * silent callers are dropped. */
static bool callers_hear(void)
{
    int excess = caller_count - listener_count * net_rails.count - MAX_STRANGERS;

    for (struct caller *each = TAILQ_FIRST(&callers), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        if (!caller_hear(each, excess-- <= 0))
            return false;
    }
    return true;
}

static bool flow_is_whole(const struct net_listener *listener)
{
    return listener->flow && listener->flow->link_count == listener->expected_links;
}

enum nccl_result net_listener_answer(struct net_listener *listener, struct net_flow **flow)
{
    enum nccl_result result = NCCL_SUCCESS;

    *flow = NULL;
    pthread_mutex_lock(&lock);
    if (!flow_is_whole(listener) && !(callers_take() && callers_hear())) {
        result = net_fail_in_system("accept", "the rails");
    } else if (flow_is_whole(listener)) {
        *flow = listener->flow;
        listener->flow = NULL;
    }
    pthread_mutex_unlock(&lock);
    return result;
}
