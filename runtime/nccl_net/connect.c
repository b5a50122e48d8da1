/* Listens on the process's shared port, and connects to a peer's, without blocking. */
#include "nccl_net/connect.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "nccl_net/flow.h"
#include "util/bits.h"
#include "util/listener.h"

enum {
    ENTRY_HEAD_BYTES = 2,
    /* All peers may connect before any says hello. This many more connections may be pending. */
    SPARE_CONNECTIONS = 128,
    ACCEPTS_PER_CALL = 32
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
    uint64_t hello_sent; /* a bit for each link whose hello has been sent */
    struct net_flow *flow;
};

struct net_listener {
    LIST_ENTRY(net_listener) others;
    uint8_t key[NET_KEY_BYTES];
    int expected_links;
    struct net_flow *flow; /* of the links that have come so far */
};

/* An unauthenticated connection: accepted, but its hello has not fully come. */
struct connection {
    struct pending pending;
    int fd;
    size_t received;
    struct net_hello hello;
};

/* NCCL's calls bring no context, so this state is the process's. `lock` guards it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct listener shared = { .limit = SPARE_CONNECTIONS, .fd = -1 };
static uint16_t shared_port;
static LIST_HEAD(, net_listener) listeners;
/* The connects in progress. A handle comes from a peer, so their state is not kept in it. */
static LIST_HEAD(, dial) dials;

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
static bool connection_admit(struct connection *connection)
{
    const struct net_hello *hello = &connection->hello;
    const struct net_rail *rail = net_rail_find(hello->rail);
    struct net_listener *listener = listener_find(hello->key);

    if (!listener || !rail || hello->link_count == 0 || hello->link_count > net_rails.count)
        return true;
    if (!listener->flow && !(listener->flow = net_flow_create(false)))
        return false;
    if (!net_flow_has(listener->flow, rail)) {
        net_rail_adopt(rail, connection->fd);
        net_flow_add(listener->flow, rail, connection->fd);
        listener->expected_links = hello->link_count;
        connection->fd = -1;
    }
    return true;
}

/* Closes the socket, unless it has become a link. */
static void connection_drop(struct pending *pending)
{
    struct connection *connection = container_of(pending, struct connection, pending);

    listener_remove(&shared, pending);
    if (connection->fd >= 0)
        close(connection->fd);
    free(connection);
}

/* Drops the connection, unless it has yet to say hello. False without memory. */
static bool connection_read(struct pending *pending)
{
    struct connection *connection = container_of(pending, struct connection, pending);
    ssize_t bytes = recv(connection->fd, (char *)&connection->hello + connection->received,
                         sizeof(connection->hello) - connection->received, 0);
    bool is_open = bytes > 0 || (bytes < 0 && (errno == EAGAIN || errno == EINTR));

    if (bytes > 0)
        connection->received += bytes;
    bool is_whole = connection->received == sizeof(connection->hello);
    bool served = !is_whole || connection_admit(connection);

    if (is_whole || !is_open)
        connection_drop(pending);
    return served;
}

/* A peer does not dial again, so the pending connections are read before any can be evicted. False
 * with errno. */
static bool connections_serve(void)
{
    for (struct pending *each = TAILQ_FIRST(&shared.pending), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        if (!connection_read(each))
            return false;
    }
    for (int i = 0; i < ACCEPTS_PER_CALL; i++) {
        int fd = listener_accept(&shared);

        if (fd < 0)
            return !descriptors_ran_out(errno);
        struct connection *connection = calloc(1, sizeof(*connection));

        if (!connection) {
            close(fd);
            return false;
        }
        connection->fd = fd;
        listener_add(&shared, &connection->pending);
        if (!connection_read(&connection->pending))
            return false;
    }
    return true;
}

static enum nccl_result port_open(void)
{
    struct port_range range = net_rails.ports;

    shared.evict = connection_drop;
    listener_init(&shared,
                  tcp_port_listen((struct port_policy){ .required = range }, &shared_port));
    if (shared.fd >= 0)
        return NCCL_SUCCESS;
    if (errno == EADDRINUSE && range.high)
        return net_fail(NCCL_SYSTEM_ERROR,
                        "cannot listen, because the range of ports %u-%u is used up; ask the site "
                        "to widen ports= in plugstack.conf",
                        range.low, range.high);
    return net_fail_in_system("listen", "the rails");
}

/* A late peer is then refused and does not wait. A forked worker has a copy of the socket, which
 * only the shutdown stops. */
static void port_close(void)
{
    for (struct pending *each = TAILQ_FIRST(&shared.pending), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        connection_drop(each);
    }
    shutdown(shared.fd, SHUT_RDWR);
    close(shared.fd);
    shared.fd = -1;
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
    struct net_listener *made = calloc(1, sizeof(*made));
    struct handle own = { 0 };

    (void)device;
    pthread_mutex_lock(&lock);
    enum nccl_result result = !made || getentropy(own.key, sizeof(own.key)) < 0
                                  ? net_fail_in_system("listen", "the rails")
                              : shared.fd < 0 ? port_open()
                                              : NCCL_SUCCESS;

    if (result == NCCL_SUCCESS) {
        memcpy(made->key, own.key, sizeof(own.key));
        LIST_INSERT_HEAD(&listeners, made, others);
        shared.limit += net_rails.count;
        own.port = shared_port;
        entries_write(&own);
        memcpy(handle, &own, sizeof(own));
        *listener = made;
    } else {
        free(made);
    }
    pthread_mutex_unlock(&lock);
    return result;
}

enum nccl_result net_close_listen(void *opaque)
{
    struct net_listener *listener = opaque;

    pthread_mutex_lock(&lock);
    LIST_REMOVE(listener, others);
    shared.limit -= net_rails.count;
    if (LIST_EMPTY(&listeners))
        port_close();
    pthread_mutex_unlock(&lock);
    net_flow_destroy(listener->flow);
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
        union socket_address own = rail->own;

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

/* A hello is far smaller than any socket's buffer, so it goes whole or not at all. */
static enum nccl_result hellos_send(struct dial *dial)
{
    struct net_hello hello = { .link_count = (uint8_t)dial->flow->link_count };

    memcpy(hello.key, dial->key, sizeof(hello.key));
    for (int i = 0; i < dial->flow->link_count; i++) {
        const struct net_link *link = &dial->flow->links[i];
        struct pollfd writable = { .fd = link->fd, .events = POLLOUT };

        if (bits_have(dial->hello_sent, i) || poll(&writable, 1, 0) <= 0)
            continue;
        hello.rail = (uint8_t)link->rail->number;
        if (send(link->fd, &hello, sizeof(hello), MSG_NOSIGNAL) != sizeof(hello))
            return net_fail_in_system("connect", link->rail->interface);
        dial->hello_sent |= bit(i);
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
        result = hellos_send(dial);
    if (result != NCCL_SUCCESS)
        net_flow_destroy(dial->flow);
    else if (bits_count(dial->hello_sent) == dial->flow->link_count)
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
    pthread_mutex_lock(&lock);
    enum nccl_result result = dial_advance(&theirs, flow);

    pthread_mutex_unlock(&lock);
    return result;
}

static bool flow_is_whole(const struct net_listener *listener)
{
    return listener->flow && listener->flow->link_count == listener->expected_links;
}

/* Serves the connections of all listeners. */
enum nccl_result net_accept(void *opaque, void **flow)
{
    struct net_listener *listener = opaque;
    enum nccl_result result = NCCL_SUCCESS;

    *flow = NULL;
    pthread_mutex_lock(&lock);
    if (!flow_is_whole(listener) && !connections_serve()) {
        result = net_fail_in_system("accept", "the rails");
    } else if (flow_is_whole(listener)) {
        *flow = listener->flow;
        listener->flow = NULL;
    }
    pthread_mutex_unlock(&lock);
    return result;
}
