#include "device/net/meeting.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <unistd.h>

#include "device/net/flow.h"
#include "step/bits.h"
#include "step/tcp_port.h"

enum {
    KEY_BYTES = 16,
    MAX_CALLERS = 128, /* that have not yet greeted */
    ENTRY_HEAD_BYTES = 2
};

struct handle {
    uint8_t key[KEY_BYTES];
    uint16_t port;
    /* For each rail its number, a length and that much of its address; then zeros. */
    uint8_t entries[NET_HANDLE_BYTES - KEY_BYTES - 2];
};

_Static_assert(sizeof(struct handle) == NET_HANDLE_BYTES, "NCCL has no room for the handle");

struct greeting {
    uint8_t key[KEY_BYTES];
    uint8_t rail, link_count;
};

struct listener {
    int fd, caller_count, expected_links;
    uint8_t key[KEY_BYTES];
    struct net_flow *flow;
    struct caller {
        int fd;
        size_t received;
        struct greeting greeting;
    } callers[MAX_CALLERS]; /* the oldest first */
};

struct dial {
    LIST_ENTRY(dial) others;
    uint8_t key[KEY_BYTES];
    uint64_t greeted; /* links */
    struct net_flow *flow;
};

/* A handle comes from a peer, so a dial's state is not kept in it. */
static LIST_HEAD(, dial) dials;
static pthread_mutex_t dials_lock = PTHREAD_MUTEX_INITIALIZER;

static enum nccl_result fail_in_system(const char *action, const char *place)
{
    return net_fail(NCCL_SYSTEM_ERROR, "cannot %s on %s: %s", action, place,
                    errno == EMFILE ? "too many open files; raise `ulimit -Hn`" : strerror(errno));
}

/* Where not all rails fit, handles begin at different ones, so that all are used. */
static void entries_write(struct handle *handle)
{
    size_t used = 0, bytes;

    for (int i = 0; i < net_rails.count; i++) {
        struct net_rail *rail = &net_rails.each[(handle->key[0] + i) % net_rails.count];
        const uint8_t *suffix = net_rail_suffix(&rail->own, &bytes);

        if (used + ENTRY_HEAD_BYTES + bytes > sizeof(handle->entries))
            continue;
        handle->entries[used] = (uint8_t)rail->number;
        handle->entries[used + 1] = (uint8_t)bytes;
        memcpy(handle->entries + used + ENTRY_HEAD_BYTES, suffix, bytes);
        used += ENTRY_HEAD_BYTES + bytes;
    }
}

enum nccl_result net_listen(int device, void *handle, void **listener)
{
    struct listener *made = calloc(1, sizeof(*made));
    struct handle own = { 0 };

    (void)device;
    if (!made || getentropy(own.key, sizeof(own.key)) < 0 ||
        (made->fd = tcp_port_listen(&own.port)) < 0) {
        free(made);
        return fail_in_system("listen", "the rails");
    }
    entries_write(&own);
    memcpy(made->key, own.key, sizeof(made->key));
    memcpy(handle, &own, sizeof(own));
    *listener = made;
    return NCCL_SUCCESS;
}

enum nccl_result net_close_listen(void *listener)
{
    struct listener *own = listener;

    for (int i = 0; i < own->caller_count; i++)
        close(own->callers[i].fd);
    net_flow_destroy(own->flow);
    close(own->fd);
    free(own);
    return NCCL_SUCCESS;
}

static bool flow_has(const struct net_flow *flow, const struct net_rail *rail)
{
    for (int i = 0; i < flow->link_count; i++)
        if (flow->links[i].rail == rail)
            return true;
    return false;
}

static enum nccl_result links_dial(struct net_flow *flow, const struct handle *handle)
{
    const uint8_t *entry = handle->entries, *end = entry + sizeof(handle->entries);

    for (; end - entry > ENTRY_HEAD_BYTES && entry[1] && entry[1] <= end - entry - ENTRY_HEAD_BYTES;
         entry += ENTRY_HEAD_BYTES + entry[1]) {
        const struct net_rail *rail = net_rail_find(entry[0]);
        size_t bytes;

        if (!rail || flow_has(flow, rail))
            continue;
        union net_endpoint own = rail->own;

        net_rail_suffix(&own, &bytes);
        if (bytes != entry[1])
            continue;
        int fd = net_rail_dial(rail, entry + ENTRY_HEAD_BYTES, handle->port);

        if (fd < 0)
            return fail_in_system("connect", rail->interface);
        net_flow_add(flow, rail, fd);
    }
    if (flow->link_count == 0)
        return net_fail(NCCL_INVALID_USAGE, "a peer has none of this node's rails; start all ranks "
                                            "in one step, with --gcoll-nccl-net");
    return NCCL_SUCCESS;
}

/* A greeting is far smaller than any socket's buffer, so it goes whole or not at all. */
static enum nccl_result links_greet(struct dial *dial)
{
    struct greeting greeting = { .link_count = (uint8_t)dial->flow->link_count };

    memcpy(greeting.key, dial->key, sizeof(greeting.key));
    for (int i = 0; i < dial->flow->link_count; i++) {
        const struct net_link *link = &dial->flow->links[i];
        struct pollfd writable = { .fd = link->fd, .events = POLLOUT };

        if (bits_have(dial->greeted, i) || poll(&writable, 1, 0) <= 0)
            continue;
        greeting.rail = (uint8_t)link->rail->number;
        if (send(link->fd, &greeting, sizeof(greeting), MSG_NOSIGNAL) != sizeof(greeting))
            return fail_in_system("connect", link->rail->interface);
        dial->greeted |= bit(i);
    }
    return NCCL_SUCCESS;
}

static struct dial *dial_get(const struct handle *handle)
{
    struct dial *dial;

    LIST_FOREACH (dial, &dials, others)
        if (memcmp(dial->key, handle->key, KEY_BYTES) == 0)
            return dial;
    if (!(dial = calloc(1, sizeof(*dial))) || !(dial->flow = net_flow_create(true))) {
        free(dial);
        return NULL;
    }
    memcpy(dial->key, handle->key, KEY_BYTES);
    LIST_INSERT_HEAD(&dials, dial, others);
    return dial;
}

static enum nccl_result dial_advance(const struct handle *handle, void **flow)
{
    struct dial *dial = dial_get(handle);

    if (!dial)
        return fail_in_system("connect", "the rails");
    enum nccl_result result =
        dial->flow->link_count ? NCCL_SUCCESS : links_dial(dial->flow, handle);

    if (result == NCCL_SUCCESS)
        result = links_greet(dial);
    if (result != NCCL_SUCCESS)
        net_flow_destroy(dial->flow);
    else if (bits_count(dial->greeted) == dial->flow->link_count)
        *flow = dial->flow;
    else
        return NCCL_SUCCESS;
    LIST_REMOVE(dial, others);
    free(dial);
    return result;
}

enum nccl_result net_connect(int device, void *handle, void **flow)
{
    struct handle theirs;

    (void)device;
    *flow = NULL;
    memcpy(&theirs, handle, sizeof(theirs));
    pthread_mutex_lock(&dials_lock);
    enum nccl_result result = dial_advance(&theirs, flow);

    pthread_mutex_unlock(&dials_lock);
    return result;
}

/* In constant time. */
static bool keys_equal(const uint8_t *a, const uint8_t *b)
{
    unsigned difference = 0;

    for (int i = 0; i < KEY_BYTES; i++)
        difference |= a[i] ^ b[i];
    return difference == 0;
}

/* False while its greeting is still to come. Otherwise the caller has become a link, or is closed.
 */
static bool caller_settle(struct listener *listener, struct caller *caller)
{
    const struct greeting *greeting = &caller->greeting;
    ssize_t bytes = recv(caller->fd, (char *)greeting + caller->received,
                         sizeof(*greeting) - caller->received, 0);

    if (bytes > 0)
        caller->received += bytes;
    if (caller->received < sizeof(*greeting) &&
        (bytes > 0 || (bytes < 0 && (errno == EAGAIN || errno == EINTR))))
        return false;
    const struct net_rail *rail = net_rail_find(greeting->rail);

    if (bytes > 0 && keys_equal(greeting->key, listener->key) && rail &&
        !flow_has(listener->flow, rail)) {
        net_rail_adopt(rail, caller->fd);
        net_flow_add(listener->flow, rail, caller->fd);
        listener->expected_links = greeting->link_count;
    } else {
        close(caller->fd);
    }
    return true;
}

static void caller_forget(struct listener *listener, int index)
{
    memmove(listener->callers + index, listener->callers + index + 1,
            (--listener->caller_count - index) * sizeof(listener->callers[0]));
}

/* Strangers that say nothing make room for newer callers. */
static void caller_keep(struct listener *listener, const struct caller *caller)
{
    if (listener->caller_count == MAX_CALLERS) {
        close(listener->callers[0].fd);
        caller_forget(listener, 0);
    }
    listener->callers[listener->caller_count++] = *caller;
}

enum nccl_result net_accept(void *listener, void **flow)
{
    struct listener *own = listener;

    *flow = NULL;
    if (!own->flow && !(own->flow = net_flow_create(false)))
        return fail_in_system("accept", "the rails");
    for (int i = own->caller_count - 1; i >= 0; i--)
        if (caller_settle(own, &own->callers[i]))
            caller_forget(own, i);
    for (int i = 0; i < MAX_CALLERS / 4; i++) {
        struct caller caller = { .fd = accept4(own->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) };

        if (caller.fd < 0 && (errno == EMFILE || errno == ENFILE))
            return fail_in_system("accept", "the rails");
        if (caller.fd < 0)
            break;
        if (!caller_settle(own, &caller))
            caller_keep(own, &caller);
    }
    if (own->flow->link_count > 0 && own->flow->link_count == own->expected_links) {
        *flow = own->flow;
        own->flow = NULL;
    }
    return NCCL_SUCCESS;
}
