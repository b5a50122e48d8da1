/* What the plugin for NCCL reads before a connection stands: a peer's handle and reply, and the
 * hellos of callers. An input is a row of handles to dial, and of bytes that callers send to two
 * listeners. The rails and the port are socket pairs here, so no address in an input is ever
 * dialled, and the monitor runs without its thread. */
#include <errno.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include "nccl_net/connect.h"
#include "nccl_net/listen.h"
#include "nccl_net/sender.h"
#include "tests/fuzz/fuzz.h"
#include "util/tcp_port.h"
#include "util/thread.h"

enum {
    LISTENER_COUNT = 2,
    LINE_COUNT = 3, /* the first events send on these */
    HANG_UP = LINE_COUNT,
    DIAL,
    EVENT_COUNT
};

struct dial_input {
    struct net_handle handle;
    struct net_reply reply;
};

static void *listeners[LISTENER_COUNT], *accepted[LISTENER_COUNT];
static uint8_t handles[LISTENER_COUNT][NET_HANDLE_BYTES], keys_drawn;
static int lines[LINE_COUNT], knocking = -1, bell = -1, dialled[MAX_RAILS], dialled_count;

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

int net_rail_dial(const struct net_rail *rail, const union socket_address *address, uint16_t port,
                  bool cautious)
{
    (void)cautious;
    assert(address->ipv6.sin6_scope_id == (uint32_t)rail->number);
    errno = ECONNREFUSED;
    return port && dialled_count < MAX_RAILS ? pair_make(&dialled[dialled_count++]) : -1;
}

int net_rail_listen(const struct net_rail *rail, int shared, uint16_t port)
{
    (void)rail, (void)shared, (void)port;
    abort();
}

int thread_start(const char *name, void *(*function)(void *), void *argument)
{
    (void)name, (void)function, (void)argument;
    return 0;
}

static void monitor_run(void)
{
    while (net_monitor_dispatch())
        continue;
}

void net_rail_adopt(const struct net_rail *rail, int fd)
{
    assert(rail && fd >= 0);
}

int tcp_port_listen(struct port_policy policy, uint16_t *port)
{
    (void)policy;
    *port = 1;
    close(bell);
    return pair_make(&bell);
}

int accept4(int fd, __SOCKADDR_ARG address, socklen_t *length, int flags)
{
    int caller = knocking;

    (void)address, (void)length;
    assert(read(fd, &(char){ 0 }, 1) == 1 && flags & SOCK_NONBLOCK);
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
    for (int i = 0; i < LISTENER_COUNT; i++) {
        net_close_listen(listeners[i]);
        net_close_receive(accepted[i]);
        accepted[i] = NULL;
    }
}

static void hello_seed(int line, int listener, int rail, int link)
{
    struct net_hello hello = {
        .serial = 1, .rail = rail, .link = link, .link_count = 2, .padding = 3
    };

    memcpy(hello.key, handles[listener], NET_KEY_BYTES);
    seed_append_record(line, &hello, sizeof(hello));
    seed_append_record(line, "\0\0", 3);
}

void fuzz_seeds(void)
{
    listeners_open();
    struct dial_input input = { .reply = { true, "n2" } };

    memcpy(&input.handle, handles[0], NET_HANDLE_BYTES);
    seed_append_record(DIAL, &input, sizeof(input));
    seed_end();
    hello_seed(0, 0, 4, 0);
    hello_seed(1, 1, 8, 1);
    hello_seed(2, 0, 16, 1);
    seed_append_record(HANG_UP, NULL, 0);
    seed_append_record(0, "GET / HTTP/1.1\r\n\r\n\r\n", 20);
    seed_end();
    listeners_close();
}

/* Every dial gets the same reply, which settles the connect. */
static bool handle_dial(struct record record)
{
    struct dial_input input = { 0 };
    struct net_hello hello;
    void *flow;

    memcpy(&input, record.data, record.size < sizeof(input) ? record.size : sizeof(input));
    enum nccl_result result = net_connect(0, &input.handle, &flow);

    assert(!flow);
    monitor_run();
    for (int i = 0; i < dialled_count; i++) {
        assert(read(dialled[i], &hello, sizeof(hello)) == sizeof(hello));
        assert(!hello.link_count || memcmp(hello.key, input.handle.key, NET_KEY_BYTES) == 0);
        send(dialled[i], &input.reply, sizeof(input.reply), MSG_NOSIGNAL);
    }
    monitor_run();
    if (result == NCCL_SUCCESS)
        result = net_connect(0, &input.handle, &flow);
    assert((result == NCCL_SUCCESS) == (flow != NULL) && (!flow || input.reply.accepted));
    net_close_send(flow);
    while (dialled_count > 0)
        close(dialled[--dialled_count]);
    monitor_run();
    return flow;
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
        if (!lines[event]) {
            knocking = pair_make(&lines[event]);
            assert(write(bell, "", 1) == 1);
        }
        send(lines[event], record.data, record.size, MSG_NOSIGNAL);
    }
    monitor_run();
    for (int i = 0; i < LISTENER_COUNT; i++) {
        void *flow;

        assert(net_accept(listeners[i], &flow) == NCCL_SUCCESS);
        assert(!flow || ((struct net_flow *)flow)->link_count <= net_rails.count + 1);
        connected |= flow != NULL;
        if (flow)
            accepted[i] = flow;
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
