/* Listens on the process's shared port, reads hellos, and hands sockets to receiving flows. */
#include "nccl_net/listen.h"

#include <stdlib.h>
#include <sys/param.h>
#include <sys/random.h>
#include <unistd.h>

#include "nccl_net/flow.h"
#include "nccl_net/handshake.h"
#include "nccl_net/monitor.h"
#include "util/log.h"

enum {
    /* All peers may connect before any says hello. This many more connections may be pending. */
    SPARE_CONNECTIONS = 128,
};

struct net_listener {
    LIST_ENTRY(net_listener) others;
    uint8_t key[NET_KEY_BYTES];
    struct net_flow *flow; /* from its first link on */
    bool listens, has_accepted, receives;
};

/* An unauthenticated connection: accepted, but its hello has not fully come. */
struct connection {
    struct pending pending;
    struct net_watch watch;
    uint64_t received;
    struct net_hello hello;
};

/* NCCL's calls bring no context, so this state is the process's. */
static struct {
    struct listener listener;
    /* The first socket is for all addresses, and the others are for the tied rails. */
    struct net_watch watches[1 + MAX_RAILS];
    int watch_count;
    struct net_ticker pause;
    uint16_t number;
    int users;
    int cause; /* why connections cannot be accepted now */
    bool has_warned;
} port = { .listener.limit = SPARE_CONNECTIONS };
static LIST_HEAD(, net_listener) listeners[UINT8_MAX + 1]; /* by the key's first byte */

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

    LIST_FOREACH (listener, &listeners[key[0]], others)
        if (keys_equal(key, listener->key) && (!listener->has_accepted || listener->receives))
            return listener;
    return NULL;
}

/* True if the socket has become a link. Without a reply the sender dials again. */
static bool hello_answer(const struct net_hello *hello, int fd)
{
    const struct net_rail *rail = net_rail_find(hello->rail);
    struct net_listener *listener = listener_find(hello->key);
    struct net_reply reply = {
        .accepted = listener && rail && hello->link < hello->link_count &&
                    hello->link_count <= MIN(net_rails.count + 1, NET_MAX_LINKS) &&
                    (!listener->flow || listener->flow->link_count == hello->link_count)
    };

    if (!reply.accepted) {
        send(fd, &reply, sizeof(reply), MSG_NOSIGNAL);
        return false;
    }
    if (!listener->flow && !(listener->flow = net_flow_create(false, hello->link_count, listener)))
        return false;
    memcpy(reply.host, net_rails.host, sizeof(reply.host));
    net_rail_adopt(rail, fd);
    return net_flow_take_socket(listener->flow, hello->link,
                                (struct stream_socket){ fd, hello->serial },
                                (struct iovec){ &reply, sizeof(reply) });
}

/* Returns the socket. */
static int connection_free(struct connection *connection)
{
    int fd = connection->watch.fd;

    listener_remove(&port.listener, &connection->pending);
    net_watch_for(&connection->watch, 0);
    free(connection);
    return fd;
}

static void connection_drop(struct pending *pending)
{
    close(connection_free(container_of(pending, struct connection, pending)));
}

static void connection_read(struct net_watch *watch, uint32_t events)
{
    static char padding[16 << 10];
    struct connection *connection = container_of(watch, struct connection, watch);
    struct net_hello *hello = &connection->hello;
    uint64_t left = sizeof(*hello) + hello->padding - connection->received;
    ssize_t bytes = connection->received < sizeof(*hello)
                        ? recv(watch->fd, (char *)hello + connection->received,
                               sizeof(*hello) - connection->received, 0)
                        : recv(watch->fd, padding, MIN(left, sizeof(padding)), 0);

    (void)events;
    connection->received += MAX(bytes, 0);
    if (connection->received == sizeof(*hello) + hello->padding) {
        struct net_hello whole = *hello;
        int fd = connection_free(connection);

        if (!hello_answer(&whole, fd))
            close(fd);
    } else if (bytes == 0 || (bytes < 0 && errno != EAGAIN) || hello->padding > sizeof(padding)) {
        connection_drop(&connection->pending);
    }
}

static void port_resume(struct net_ticker *ticker)
{
    net_ticker_stop(ticker);
    for (int i = 0; i < port.watch_count; i++)
        if (!net_watch_for(&port.watches[i], EPOLLIN))
            net_ticker_start(ticker);
}

static void port_accept(struct net_watch *watch, uint32_t events)
{
    port.listener.fd = watch->fd;
    int fd = listener_accept(&port.listener);
    struct connection *connection = fd < 0 ? NULL : calloc(1, sizeof(*connection));

    (void)events;
    port.cause = fd < 0 && descriptors_ran_out(errno) ? errno : 0;
    if (connection) {
        connection->watch = (struct net_watch){ fd, .ready = connection_read };
        listener_add(&port.listener, &connection->pending);
        if (!net_watch_for(&connection->watch, EPOLLIN))
            connection_drop(&connection->pending);
    } else if (fd >= 0) {
        close(fd);
    } else if (port.cause) {
        if (!port.has_warned)
            log_write(&(struct log){ .level = LEVEL_WARN }, LEVEL_WARN,
                      "NCCL's connections to %s wait, because too many files are open; raise "
                      "`ulimit -Hn`",
                      net_rails.host);
        port.has_warned = true;
        net_watch_for(watch, 0);
        net_ticker_start(&port.pause);
    }
}

/* A late peer is then refused and does not wait. A forked worker has a copy of the socket, which
 * only the shutdown stops. */
static void port_close(void)
{
    for (struct pending *each = TAILQ_FIRST(&port.listener.pending), *next; each; each = next) {
        next = TAILQ_NEXT(each, others);
        connection_drop(each);
    }
    net_ticker_stop(&port.pause);
    while (port.watch_count > 0) {
        struct net_watch *watch = &port.watches[--port.watch_count];

        net_watch_for(watch, 0);
        shutdown(watch->fd, SHUT_RDWR);
        close(watch->fd);
    }
    port.cause = 0;
}

static enum nccl_result port_open(void)
{
    struct port_range range = net_rails.ports;
    int fd = tcp_port_listen((struct port_policy){ .required = range }, &port.number);

    if (fd < 0 && errno == EADDRINUSE && range.high)
        return net_fail(NCCL_SYSTEM_ERROR,
                        "cannot listen, because the range of ports %u-%u is used up; ask the site "
                        "to widen ports= in plugstack.conf",
                        range.low, range.high);
    if (fd < 0)
        return net_fail_in_system("listen", "the rails");
    listener_init(&port.listener, fd);
    port.listener.evict = connection_drop;
    port.watches[port.watch_count++] = (struct net_watch){ fd, .ready = port_accept };
    for (int i = 0; i < net_rails.count; i++) {
        int tied =
            net_rails.each[i].tied ? net_rail_listen(&net_rails.each[i], fd, port.number) : -1;

        if (tied >= 0)
            port.watches[port.watch_count++] = (struct net_watch){ tied, .ready = port_accept };
    }
    port.pause.tick = port_resume;
    port_resume(&port.pause);
    return NCCL_SUCCESS;
}

/* Where not all rails fit, the device's does, and all are used by some. */
static void entries_write(struct net_handle *handle, unsigned device)
{
    size_t used = 0, bytes;

    for (int i = 0; i < net_rails.count; i++) {
        struct net_rail *rail = &net_rails.each[(device + i) % net_rails.count];
        const uint8_t *suffix = net_rail_suffix(&rail->own, &bytes);

        if (used + NET_ENTRY_HEAD_BYTES + bytes > sizeof(handle->entries))
            continue;
        handle->entries[used] = (uint8_t)rail->number;
        handle->entries[used + 1] = (uint8_t)bytes;
        memcpy(handle->entries + used + NET_ENTRY_HEAD_BYTES, suffix, bytes);
        used += NET_ENTRY_HEAD_BYTES + bytes;
    }
}

enum nccl_result net_listen(int device, void *handle, void **listener)
{
    struct net_listener *made = calloc(1, sizeof(*made));
    struct net_handle own = { 0 };

    pthread_mutex_lock(&net_lock);
    enum nccl_result result =
        !made || getentropy(own.key, sizeof(own.key)) < 0 || !net_monitor_start()
            ? net_fail_in_system("listen", "the rails")
        : port.users == 0 ? port_open()
                          : NCCL_SUCCESS;

    if (result == NCCL_SUCCESS) {
        memcpy(made->key, own.key, sizeof(own.key));
        made->listens = true;
        LIST_INSERT_HEAD(&listeners[own.key[0]], made, others);
        port.users++;
        port.listener.limit += net_rails.count + 1;
        own.port = port.number;
        entries_write(&own, device);
        memcpy(handle, &own, sizeof(own));
        *listener = made;
    } else {
        free(made);
    }
    pthread_mutex_unlock(&net_lock);
    return result;
}

enum nccl_result net_accept(void *opaque, void **flow)
{
    struct net_listener *listener = opaque;
    enum nccl_result result = NCCL_SUCCESS;

    *flow = NULL;
    pthread_mutex_lock(&net_lock);
    /* NCCL spins on this call, which could keep the monitor from the lock. */
    net_monitor_dispatch();
    if (listener->flow && !listener->has_accepted) {
        *flow = listener->flow;
        listener->has_accepted = listener->receives = true;
    } else if ((errno = port.cause)) {
        result = net_fail_in_system("accept", "the rails");
    }
    pthread_mutex_unlock(&net_lock);
    return result;
}

/* Ends one of the listener's two uses. */
static enum nccl_result listener_release(struct net_listener *listener, bool *use)
{
    pthread_mutex_lock(&net_lock);
    *use = false;
    if (!listener->receives) {
        net_flow_destroy(listener->flow);
        listener->flow = NULL;
    }
    if (!listener->receives && !listener->listens) {
        LIST_REMOVE(listener, others);
        free(listener);
        port.listener.limit -= net_rails.count + 1;
        if (--port.users == 0)
            port_close();
    }
    pthread_mutex_unlock(&net_lock);
    return NCCL_SUCCESS;
}

enum nccl_result net_close_listen(void *opaque)
{
    struct net_listener *listener = opaque;

    return listener_release(listener, &listener->listens);
}

enum nccl_result net_close_receive(void *flow)
{
    struct net_listener *listener = flow ? ((struct net_flow *)flow)->owner : NULL;

    return listener ? listener_release(listener, &listener->receives) : NCCL_SUCCESS;
}
