/* What the plugin for NCCL reads before a connection stands: a peer's handle, and the hellos of
 * callers. An input is a row of handles to dial, and of bytes that callers send to two listeners.
 * The rails and the port are socket pairs here, so no address in an input is ever dialled. */
#include <errno.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "nccl_net/connect.h"
#include "nccl_net/flow.h"
#include "tests/fuzz/fuzz.h"
#include "util/tcp_port.h"

enum {
    LISTENER_COUNT = 2,
    LINE_COUNT = 3, /* the first events send on these */
    HANG_UP = LINE_COUNT,
    DIAL,
    EVENT_COUNT,
    LISTENER_FD = 1000
};

static void *listeners[LISTENER_COUNT];
static uint8_t handles[LISTENER_COUNT][NET_HANDLE_BYTES], keys_drawn;
static int lines[LINE_COUNT], knocking = -1, dialled[MAX_RAILS], dialled_count;

static void log_drop(int level, unsigned long flags, const char *file, int line, const char *format,
                     ...)
{
    assert(level == NET_LOG_WARN && flags && file && line && format);
}

/* One of each length of address, which is the rail's number. */
struct net_rails net_rails = { 3, .each = { { .number = 4 }, { .number = 8 }, { .number = 16 } } };
net_logger *net_log = log_drop;

uint8_t *net_rail_suffix(union socket_address *address, size_t *bytes)
{
    *bytes = address->ipv6.sin6_scope_id;
    return address->ipv6.sin6_addr.s6_addr;
}

static int pair_make(int *far_end)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0)
        abort();
    *far_end = ends[1];
    return ends[0];
}

int net_rail_dial(const struct net_rail *rail, const uint8_t *suffix, uint16_t port)
{
    assert(dialled_count < net_rails.count);
    bytes_touch(suffix, rail->number);
    errno = ECONNREFUSED;
    return port ? pair_make(&dialled[dialled_count++]) : -1;
}

void net_rail_adopt(const struct net_rail *rail, int fd)
{
    assert(rail && fd >= 0);
}

int tcp_port_listen(struct port_policy policy, uint16_t *port)
{
    (void)policy;
    *port = 1;
    return LISTENER_FD;
}

int accept4(int fd, __SOCKADDR_ARG address, socklen_t *length, int flags)
{
    int caller = knocking;

    (void)address, (void)length;
    assert(fd == LISTENER_FD && flags & SOCK_NONBLOCK);
    knocking = -1;
    errno = EAGAIN;
    return caller;
}

/* Keys that an input can know. */
int getentropy(void *buffer, size_t length)
{
    memset(buffer, ++keys_drawn, length);
    return 0;
}

static void listeners_open(void)
{
    keys_drawn = 0;
    for (int i = 0; i < net_rails.count; i++)
        net_rails.each[i].own.ipv6.sin6_scope_id = net_rails.each[i].number;
    for (int i = 0; i < LISTENER_COUNT; i++)
        assert(net_listen(0, handles[i], &listeners[i]) == NCCL_SUCCESS);
}

static void listeners_close(void)
{
    for (int i = 0; i < LISTENER_COUNT; i++)
        net_close_listen(listeners[i]);
}

static void hello_seed(int line, int listener, int rail, int link_count)
{
    seed_append_record(line, handles[listener], NET_KEY_BYTES);
    seed_append_record(line, (uint8_t[]){ rail, link_count }, 2);
}

void fuzz_seeds(void)
{
    listeners_open();
    seed_append_record(DIAL, handles[0], NET_HANDLE_BYTES);
    seed_end();
    hello_seed(0, 0, 4, 2);
    hello_seed(1, 1, 8, 1);
    hello_seed(2, 0, 16, 2);
    seed_append_record(HANG_UP, NULL, 0);
    seed_append_record(0, "GET / HTTP/1.1\r\n\r\n\r\n", 20);
    seed_end();
    listeners_close();
}

/* True if there is one. */
static bool flow_check(struct net_flow *flow)
{
    if (!flow)
        return false;
    assert(flow->link_count > 0 && flow->link_count <= net_rails.count);
    for (int i = 0; i < flow->link_count; i++)
        for (int earlier = 0; earlier < i; earlier++)
            assert(flow->links[i].rail != flow->links[earlier].rail);
    net_flow_destroy(flow);
    return true;
}

/* A socket pair is connected at once, so one call settles it. */
static bool handle_dial(struct record record)
{
    uint8_t handle[NET_HANDLE_BYTES] = { 0 };
    struct net_hello hello;
    void *flow;

    memcpy(handle, record.data, record.size < sizeof(handle) ? record.size : sizeof(handle));
    enum nccl_result result = net_connect(0, handle, &flow);

    assert((result == NCCL_SUCCESS) == (flow != NULL));
    for (int i = 0; i < dialled_count; i++) {
        assert(!flow || (read(dialled[i], &hello, sizeof(hello)) == sizeof(hello) &&
                         hello.link_count == dialled_count &&
                         memcmp(hello.key, handle, NET_KEY_BYTES) == 0));
        close(dialled[i]);
    }
    dialled_count = 0;
    return flow_check(flow);
}

static void lines_close(void)
{
    for (int i = 0; i < LINE_COUNT; i++) {
        if (lines[i])
            close(lines[i]);
        lines[i] = 0;
    }
}

/* True if a connection has come about. */
static bool event_play(struct record record)
{
    int event = record.kind % EVENT_COUNT;
    bool connected = false;

    if (event == DIAL)
        return handle_dial(record);
    if (event == HANG_UP) {
        lines_close();
    } else {
        if (!lines[event])
            knocking = pair_make(&lines[event]);
        send(lines[event], record.data, record.size, MSG_NOSIGNAL);
    }
    for (int i = 0; i < LISTENER_COUNT; i++) {
        void *flow;

        assert(net_accept(listeners[i], &flow) == NCCL_SUCCESS);
        connected |= flow_check(flow);
    }
    assert(knocking < 0);
    return connected;
}

bool fuzz_input(void *data, size_t size)
{
    listeners_open();
    bool connected = records_each(data, size, event_play);

    lines_close();
    listeners_close();
    return connected;
}
