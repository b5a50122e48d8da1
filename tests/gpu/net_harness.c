/* Drives the network plugin's table as NCCL does, between two ranks. It passes the handles with
 * gcoll, which also shows that the plugin does not attach as the rank.
 *
 * usage: srun --gcoll-nccl-net -N2 net_harness v6|v8 SCENARIO */
#include <dlfcn.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "nccl_net/connect.h"
#include "nccl_net/flow.h"
#include "tests/system/programs/check.h"
#include "util/bits.h"
#include "util/clock.h"

enum {
    /* NCCL's buffers have 8 steps, of this size by default. */
    NCCL_STEPS = 8,
    STEP_BYTES = 512 << 10,
    ROOM = 2 * STEP_BYTES,
    SILENT_CONNECTIONS = 300,
    CROWD = 200
};

static const struct net_table_v6 *v6;
static const struct net_table_v8 *v8;
static const struct net_transfers *net;
static gcoll_comm *world;
static char own_handle[NET_HANDLE_BYTES];
static void *listener, *flows[2]; /* that receives, and that sends */
static char buffers[2][NET_MAX_REQUESTS][ROOM];

#define NET(call) CHECK((call) == NCCL_SUCCESS)
#define CALL(function, ...) (v8 ? v8->function(__VA_ARGS__) : v6->function(__VA_ARGS__))

__attribute__((format(printf, 5, 6))) static void
log_print(int level, unsigned long subsystems, const char *file, int line, const char *format, ...)
{
    char text[1024];
    va_list arguments;

    (void)subsystems, (void)file, (void)line;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s %s\n", level == NET_LOG_WARN ? "WARN" : "INFO", text);
}

static void plugin_open(const char *version)
{
    struct net_properties_v6 older = { 0 };
    struct net_properties_v8 newer = { 0 };
    char file[128];
    int devices = 0;

    snprintf(file, sizeof(file), "libnccl-net-%s.so", getenv("NCCL_NET_PLUGIN"));
    void *library = dlopen(file, RTLD_NOW);

    CHECK(library);
    v6 = dlsym(library, "ncclNetPlugin_v6");
    v8 = strcmp(version, "v8") ? NULL : dlsym(library, "ncclNetPlugin_v8");
    net = v8 ? &v8->transfers : &v6->transfers;
    NET(CALL(init, log_print));
    NET(CALL(devices, &devices));
    NET(v8 ? v8->properties(0, &newer) : v6->properties(0, &older));
    CHECK(devices == 1 && older.mbps + newer.mbps > 0 &&
          older.max_receives + newer.max_receives == 1);
    CHECK(older.pointer_kinds + newer.pointer_kinds == NET_HOST_POINTERS);
    NET(CALL(listen, 0, own_handle, &listener));
    CHECK(listener);
}

static void accept_try(void)
{
    void *offload = NULL;

    if (!flows[0])
        NET(v8 ? v8->accept(listener, &flows[0], &offload) : v6->accept(listener, &flows[0]));
}

static void flows_open(void)
{
    char handles[2][NET_HANDLE_BYTES], *theirs = handles[1 - gcoll_rank(world)];
    void *offload = NULL, *memory;

    accept_try();
    CHECK(!flows[0]);
    OK(gcoll_allgather(world, own_handle, handles, NET_HANDLE_BYTES, GCOLL_UINT8, NULL));
    while (!flows[0] || !flows[1]) {
        if (!flows[1])
            NET(v8 ? v8->connect(0, theirs, &flows[1], &offload)
                   : v6->connect(0, theirs, &flows[1]));
        accept_try();
    }
    NET(net->close_listen(listener));
    for (int side = 0; side < 2; side++) {
        NET(CALL(register_memory, flows[side], buffers[side], sizeof(buffers[side]),
                 NET_HOST_POINTERS, &memory));
        NET(net->deregister(flows[side], memory));
    }
    OK(gcoll_barrier(world, NULL));
}

static int post(int sends, void *data, int size, void **request)
{
    return sends ? net->send(flows[1], data, size, 0, NULL, request)
                 : net->receive(flows[0], 1, &data, &size, &(int){ 0 }, &(void *){ NULL }, request);
}

static int size_of(int message, bool varied)
{
    uint64_t draw = id_derive(7, message);

    return varied ? (int)((draw >> 8) % (1U << draw % 21)) : STEP_BYTES;
}

/* A stamp in every stretch of a message shows any fragment that is lost or out of place. */
static bool stamps_visit(char *data, int size, int message, bool writes)
{
    for (int at = size - 1; at >= 0; at -= 1021) {
        if (writes)
            data[at] = (char)id_derive(message, at);
        if (data[at] != (char)id_derive(message, at))
            return false;
    }
    return true;
}

/* Both ways at once. As NCCL does, it tests only the oldest request. */
static void messages_pass(int count, int window, bool varied)
{
    int posted[2] = { 0 }, ended[2] = { 0 };
    void *requests[2][NET_MAX_REQUESTS];

    while (ended[0] < count || ended[1] < count) {
        for (int side = 0; side < 2; side++) {
            int slot = posted[side] % window, done = 0, size = size_of(posted[side], varied);

            if (posted[side] < count && posted[side] - ended[side] < window) {
                stamps_visit(buffers[side][slot], side ? size : 0, posted[side], true);
                NET(post(side, buffers[side][slot], side ? size : ROOM, &requests[side][slot]));
                CHECK(requests[side][slot]);
                posted[side]++;
                continue;
            }
            slot = ended[side] % window;
            if (ended[side] < count)
                NET(net->test(requests[side][slot], &done, &size));
            CHECK(!done || (size == size_of(ended[side], varied) &&
                            stamps_visit(buffers[side][slot], size, ended[side], false)));
            ended[side] += done;
            if (!done)
                sched_yield();
        }
    }
}

static void speed_measure(void)
{
    enum {
        WARM_UP = 200,
        TIMED = 4000
    };

    messages_pass(WARM_UP, NCCL_STEPS, false);
    OK(gcoll_barrier(world, NULL));
    int64_t began_ns = clock_ns();

    messages_pass(TIMED, NCCL_STEPS, false);
    printf("rank %d: %.0f MB/s each way\n", gcoll_rank(world),
           1e3 * TIMED * STEP_BYTES / (double)(clock_ns() - began_ns));
}

static uint16_t port_of(const char *handle)
{
    uint16_t port;

    memcpy(&port, handle + NET_KEY_BYTES, sizeof(port));
    return port;
}

static int own_port_connect(int fd)
{
    struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };

    address.sin_port = htons(port_of(own_handle));
    return connect(fd, (struct sockaddr *)&address, sizeof(address));
}

static int own_listener_dial(void)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    CHECK(own_port_connect(fd) == 0);
    return fd;
}

/* Silent ones, those that stop in mid-hello or hang up, and those that talk nonsense. */
static void silent_connections_open(void)
{
    static const char nonsense[] = "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n";
    const size_t lengths[] = { 0, 0, 5, 5, sizeof(nonsense) };

    for (int i = 0; i < SILENT_CONNECTIONS; i++) {
        int fd = own_listener_dial();

        CHECK(write(fd, nonsense, lengths[i % 5]) >= 0);
        if (i % 5 == 3)
            close(fd);
        accept_try();
    }
}

static int receive_await(int room)
{
    int result, done = 0;
    void *request;

    NET(post(0, buffers[0][0], room, &request));
    while ((result = net->test(request, &done, NULL)) == 0 && !done)
        sched_yield();
    return result;
}

/* A sender that has the key, and whose fragment does not fit its message. */
static void fragment_send(struct net_fragment fragment)
{
    const char rail_and_count[] = { 0, 1 };
    int fd = own_listener_dial();

    CHECK(write(fd, own_handle, NET_KEY_BYTES) > 0 && write(fd, rail_and_count, 2) > 0);
    CHECK(write(fd, &fragment, sizeof(fragment)) > 0 && write(fd, buffers[1][0], 4096) > 0);
    while (!flows[0])
        accept_try();
    printf("%d\n", receive_await(100));
    for (int i = 0; i < 8192; i++)
        CHECK(buffers[0][0][i] == 0);
    NET(net->close_receive(flows[0]));
    flows[0] = NULL;
    close(fd);
}

static void fragments_send(void)
{
    memset(buffers[1][0], 1, 4096);
    fragment_send((struct net_fragment){ 0, 100, 0, 101 });
    fragment_send((struct net_fragment){ 0, 100, 4000, 1 });
    fragment_send((struct net_fragment){ 0, 100, 50, UINT32_MAX - 10 });
    fragment_send((struct net_fragment){ UINT32_MAX, 100, 0, 100 });
    fragment_send((struct net_fragment){ 0, 101, 0, 101 });
    NET(net->close_listen(listener));
    CHECK(own_port_connect(socket(AF_INET, SOCK_STREAM, 0)) < 0);
}

/* NCCL listens for all its peers and channels before any connects, and they may all dial before
 * any says hello. Each sends its number, the last first. */
static void crowd_connect(void)
{
    static char handles[CROWD][NET_HANDLE_BYTES];
    void *listeners[CROWD];
    int fds[CROWD];

    for (int i = 0; i < CROWD; i++) {
        NET(CALL(listen, 0, handles[i], &listeners[i]));
        CHECK(port_of(handles[i]) == port_of(own_handle));
    }
    for (int i = 0; i < CROWD; i++) {
        fds[i] = own_listener_dial();
        accept_try();
    }
    NET(net->close_listen(listener));
    for (int i = CROWD - 1; i >= 0; i--) {
        const struct net_fragment fragment = { 0, sizeof(i), 0, sizeof(i) };

        CHECK(write(fds[i], handles[i], NET_KEY_BYTES) > 0 && write(fds[i], "\0\1", 2) > 0);
        CHECK(write(fds[i], &fragment, sizeof(fragment)) > 0 && write(fds[i], &i, sizeof(i)) > 0);
    }
    for (int i = 0; i < CROWD; i++) {
        for (listener = listeners[i], flows[0] = NULL; !flows[0];)
            accept_try();
        NET(net->close_listen(listener));
        NET(receive_await(sizeof(i)));
        CHECK(memcmp(buffers[0][0], &i, sizeof(i)) == 0);
        NET(net->close_receive(flows[0]));
        close(fds[i]);
    }
    printf("%u\n", port_of(own_handle));
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    plugin_open(argv[1]);
    world = comm_named("world");
    if (!strcmp(argv[2], "bad-fragments")) {
        fragments_send();
        return EXIT_SUCCESS;
    }
    if (!strcmp(argv[2], "crowd")) {
        OK(gcoll_barrier(world, NULL));
        crowd_connect();
        return EXIT_SUCCESS;
    }
    if (!strcmp(argv[2], "silent"))
        silent_connections_open();
    flows_open();
    if (!strcmp(argv[2], "idle")) {
        printf("waiting\n");
        fflush(stdout);
        printf("%d\n", receive_await(ROOM));
        return EXIT_SUCCESS;
    }
    if (!strcmp(argv[2], "speed"))
        speed_measure();
    else if (!strcmp(argv[2], "bulk"))
        messages_pass(400, NCCL_STEPS, false);
    else
        messages_pass(600, NET_MAX_REQUESTS, true);
    NET(net->close_send(flows[1]));
    CHECK(receive_await(ROOM) == NCCL_REMOTE_ERROR);
    NET(net->close_receive(flows[0]));
    puts("the plugin is right");
    return EXIT_SUCCESS;
}
