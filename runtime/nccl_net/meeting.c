/* Writes a listener's handle, and connects to a peer's without blocking. */
#include "nccl_net/meeting.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "nccl_net/listener.h"
#include "util/bits.h"

enum {
    ENTRY_HEAD_BYTES = 2
};

struct handle {
    uint8_t key[NET_KEY_BYTES];
    uint16_t port;
    /* For each rail its number, a length and that much of its address; then zeros. */
    uint8_t entries[NET_HANDLE_BYTES - NET_KEY_BYTES - 2];
};

_Static_assert(sizeof(struct handle) == NET_HANDLE_BYTES, "NCCL has no room for the handle");

struct dial {
    LIST_ENTRY(dial) others;
    uint8_t key[NET_KEY_BYTES];
    uint64_t greeted; /* a bit for each link whose greeting has been sent */
    struct net_flow *flow;
};

/* The connects in progress. A handle comes from a peer, so their state is not kept in it. */
static LIST_HEAD(, dial) dials;
static pthread_mutex_t dials_lock = PTHREAD_MUTEX_INITIALIZER;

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
    struct net_listener *made = calloc(1, sizeof(*made));
    struct handle own = { 0 };
    enum nccl_result result = made && getentropy(made->key, sizeof(made->key)) == 0
                                  ? net_listener_add(made, &own.port)
                                  : net_fail_in_system("listen", "the rails");

    (void)device;
    if (result != NCCL_SUCCESS) {
        free(made);
        return result;
    }
    memcpy(own.key, made->key, sizeof(own.key));
    entries_write(&own);
    memcpy(handle, &own, sizeof(own));
    *listener = made;
    return NCCL_SUCCESS;
}

enum nccl_result net_close_listen(void *listener)
{
    net_listener_remove(listener);
    free(listener);
    return NCCL_SUCCESS;
}

static enum nccl_result links_dial(struct net_flow *flow, const struct handle *handle)
{
    const uint8_t *entry = handle->entries, *end = entry + sizeof(handle->entries);

    for (; end - entry > ENTRY_HEAD_BYTES && entry[1] && entry[1] <= end - entry - ENTRY_HEAD_BYTES;
         entry += ENTRY_HEAD_BYTES + entry[1]) {
        const struct net_rail *rail = net_rail_find(entry[0]);
        size_t bytes;

        if (!rail || net_flow_has(flow, rail))
            continue;
        union net_endpoint own = rail->own;

        net_rail_suffix(&own, &bytes);
        if (bytes != entry[1])
            continue;
        int fd = net_rail_dial(rail, entry + ENTRY_HEAD_BYTES, handle->port);

        if (fd < 0)
            return net_fail_in_system("connect", rail->interface);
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
    struct net_greeting greeting = { .link_count = (uint8_t)dial->flow->link_count };

    memcpy(greeting.key, dial->key, sizeof(greeting.key));
    for (int i = 0; i < dial->flow->link_count; i++) {
        const struct net_link *link = &dial->flow->links[i];
        struct pollfd writable = { .fd = link->fd, .events = POLLOUT };

        if (bits_have(dial->greeted, i) || poll(&writable, 1, 0) <= 0)
            continue;
        greeting.rail = (uint8_t)link->rail->number;
        if (send(link->fd, &greeting, sizeof(greeting), MSG_NOSIGNAL) != sizeof(greeting))
            return net_fail_in_system("connect", link->rail->interface);
        dial->greeted |= bit(i);
    }
    return NCCL_SUCCESS;
}

static struct dial *dial_get(const struct handle *handle)
{
    struct dial *dial;

    LIST_FOREACH (dial, &dials, others)
        if (memcmp(dial->key, handle->key, NET_KEY_BYTES) == 0)
            return dial;
    if (!(dial = calloc(1, sizeof(*dial))) || !(dial->flow = net_flow_create(true))) {
        free(dial);
        return NULL;
    }
    memcpy(dial->key, handle->key, NET_KEY_BYTES);
    LIST_INSERT_HEAD(&dials, dial, others);
    return dial;
}

static enum nccl_result dial_advance(const struct handle *handle, void **flow)
{
    struct dial *dial = dial_get(handle);

    if (!dial)
        return net_fail_in_system("connect", "the rails");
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

enum nccl_result net_accept(void *listener, void **flow)
{
    struct net_flow *whole;
    enum nccl_result result = net_listener_answer(listener, &whole);

    *flow = whole;
    return result;
}
