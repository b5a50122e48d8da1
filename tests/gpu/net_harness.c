/* Drives the network plugin's table as NCCL does, between two ranks. It passes the handles with
 * gcoll, which also shows that the plugin does not attach as the rank.
 *
 * usage: srun --gcoll-nccl-net -N2 net_harness v6|v8 SCENARIO [GATES]
 *
 * A scenario waits at a gate until a file of that name is in the folder GATES. */
#include <dlfcn.h>
#include <glob.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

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
    CROWD = 200,
    IDLE_FLOWS = 1000,
    THREADS = 4,
    FLOWS_PER_THREAD = 60,
    /* A fragment for each of four rails, and no more than their sockets hold. */
    LAST_BYTES = 4 * (32 << 10)
};

static const struct net_table_v6 *v6;
static const struct net_table_v8 *v8;
static const struct net_transfers *net;
static void *library;
static const char *gates;
static gcoll_comm *world;
static _Thread_local char own_handle[NET_HANDLE_BYTES];
static _Thread_local void *listener, *flows[2]; /* that receives, and that sends */
static char buffers[2][NET_MAX_REQUESTS][ROOM];
static int stamp_distance = sizeof(uint64_t), step_bytes = STEP_BYTES;
static int devices, device; /* all flows are on the middle one */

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

/* NCCL's topology tells devices apart by name and by GUID. */
static void device_check(int index, bool prints)
{
    struct net_properties_v6 older = { 0 };
    struct net_properties_v8 newer = { 0 };

    NET(v8 ? v8->properties(index, &newer) : v6->properties(index, &older));
    const char *path = v8 ? newer.pci_path : older.pci_path;

    CHECK(older.mbps + newer.mbps > 0 && older.max_receives + newer.max_receives == 1);
    CHECK(older.pointer_kinds + newer.pointer_kinds == NET_HOST_POINTERS);
    CHECK(older.guid + newer.guid == (uint64_t)index);
    if (prints)
        printf("%s %d %s\n", v8 ? newer.name : older.name, older.mbps + newer.mbps,
               path ? path : "virtual");
}

static void plugin_open(const char *version, bool lists)
{
    char file[128];

    snprintf(file, sizeof(file), "libnccl-net-%s.so", getenv("NCCL_NET_PLUGIN"));
    library = dlopen(file, RTLD_NOW);
    if (!library)
        fprintf(stderr, "%s\n", dlerror());
    CHECK(library);
    v6 = dlsym(library, "ncclNetPlugin_v6");
    v8 = strcmp(version, "v8") ? NULL : dlsym(library, "ncclNetPlugin_v8");
    net = v8 ? &v8->transfers : &v6->transfers;
    NET(CALL(init, log_print));
    NET(CALL(devices, &devices));
    CHECK(devices > 0);
    for (int i = 0; i < devices; i++)
        device_check(i, lists);
    device = devices / 2;
    NET(CALL(listen, device, own_handle, &listener));
    CHECK(listener);
}

static void say(const char *line)
{
    puts(line);
    fflush(stdout);
}

static bool gate_is_open(const char *name)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", gates, name);
    return access(path, F_OK) == 0;
}

static void gate_await(const char *name)
{
    while (!gate_is_open(name))
        usleep(10000);
}

static void accept_try(void)
{
    void *offload = NULL;

    if (!flows[0])
        NET(v8 ? v8->accept(listener, &flows[0], &offload) : v6->accept(listener, &flows[0]));
}

static void flows_connect(char *theirs)
{
    void *offload = NULL;

    for (flows[0] = flows[1] = NULL; !flows[0] || !flows[1]; sched_yield()) {
        if (!flows[1])
            NET(v8 ? v8->connect(device, theirs, &flows[1], &offload)
                   : v6->connect(device, theirs, &flows[1]));
        accept_try();
    }
}

/* A `gated` rank says when it has the handle, and uses gcoll no more. */
static void flows_open(bool gated)
{
    char handles[2][NET_HANDLE_BYTES];
    void *memory;

    accept_try();
    CHECK(!flows[0]);
    OK(gcoll_allgather(world, own_handle, handles, NET_HANDLE_BYTES, GCOLL_UINT8, NULL));
    if (gated) {
        say("ready");
        gate_await("connect");
    }
    flows_connect(handles[1 - gcoll_rank(world)]);
    NET(net->close_listen(listener));
    for (int side = 0; side < 2; side++) {
        NET(CALL(register_memory, flows[side], buffers[side], sizeof(buffers[side]),
                 NET_HOST_POINTERS, &memory));
        NET(net->deregister(flows[side], memory));
    }
    if (!gated)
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

    return varied ? (int)((draw >> 8) % (1U << draw % 21)) : step_bytes;
}

/* Stamps cover a whole message, except while speed is measured. */
static bool stamps_visit(char *data, int size, int message, bool writes)
{
    uint64_t stamp = id_derive(1, message), differences = 0, found;
    int at = 0;

    for (; at + (int)sizeof(stamp) <= size; at += stamp_distance, stamp = 5 * stamp + 1) {
        if (writes)
            memcpy(data + at, &stamp, sizeof(stamp));
        memcpy(&found, data + at, sizeof(found));
        differences |= found ^ stamp;
    }
    if (writes && at < size)
        memcpy(data + at, &stamp, size - at);
    return !differences && (at >= size || memcmp(data + at, &stamp, size - at) == 0);
}

/* Both ways at once. As NCCL does, it tests only the oldest request. The messages of all calls
 * differ, so that what an earlier one has left in a buffer does not pass. */
static void messages_pass(int more, int window, bool varied)
{
    static int count;
    int posted[2] = { count, count }, ended[2] = { count, count };
    void *requests[2][NET_MAX_REQUESTS];

    count += more;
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

static int request_await(void *request, int *size)
{
    int result, done = 0;

    while ((result = net->test(request, &done, size)) == 0 && !done)
        sched_yield();
    return result;
}

/* Wipes the buffer afterwards, because the plugin must need it no more. */
static int message_send(int message, int size)
{
    void *request;

    stamps_visit(buffers[1][0], size, message, true);
    int result = post(1, buffers[1][0], size, &request);

    if (!result && !(result = request_await(request, NULL)))
        memset(buffers[1][0], 0, size);
    return result;
}

static void message_receive(int message, int size)
{
    void *request;
    int got;

    NET(post(0, buffers[0][0], ROOM, &request));
    NET(request_await(request, &got));
    CHECK(got == size && stamps_visit(buffers[0][0], size, message, false));
}

/* Until both ranks have seen the gate, which a message of one byte tells. */
static void traffic_keep_up(void)
{
    int64_t longest_ms = 0;

    say("running");
    for (bool ends = false; !ends;) {
        int64_t began_ms = clock_ms();
        int size = gate_is_open("end"), theirs;
        void *request;

        messages_pass(NCCL_STEPS, NCCL_STEPS, false);
        messages_pass(NET_MAX_REQUESTS, NET_MAX_REQUESTS, true);
        NET(post(0, buffers[0][0], 1, &request));
        NET(message_send(0, size));
        NET(request_await(request, &theirs));
        ends = size && theirs;
        longest_ms = MAX(longest_ms, clock_ms() - began_ms);
    }
    printf("longest round: %d ms\n", (int)longest_ms);
}

/* In lockstep, so that no rail ever has a backlog. */
static void paced_messages_pass(void)
{
    /* A flow is connected with its first link, and the others follow. */
    sleep(1);
    step_bytes = 4096;
    for (int i = 0; i < 100; i++)
        messages_pass(1, 1, false);
}

/* The send is first tested when its links have moved, with its buffer still on loan. */
static void last_message_post(void)
{
    void *request;

    stamps_visit(buffers[1][0], LAST_BYTES, 1, true);
    NET(post(1, buffers[1][0], LAST_BYTES, &request));
    say("sent");
    sleep(3);
    NET(request_await(request, NULL));
    gate_await("end");
}

/* Rank 0 never calls the plugin for this flow again, as NCCL does not after a send. */
static void last_message_pass(const char *then)
{
    messages_pass(64, NCCL_STEPS, false);
    say("running");
    if (gcoll_rank(world) == 1) {
        message_receive(1, LAST_BYTES);
        say("received");
        return;
    }
    gate_await("send");
    if (!strcmp(then, "untested")) {
        last_message_post();
        return;
    }
    NET(message_send(1, LAST_BYTES));
    if (!strcmp(then, "close")) {
        NET(net->close_send(flows[1]));
        NET(net->close_receive(flows[0]));
        CHECK(dlclose(library) == 0);
    }
    say("sent");
    if (strcmp(then, "exit") != 0)
        gate_await("end");
}

/* Rank 0 sends more than sockets hold. Rank 1 reads nothing before the gate, or dies there. */
static int unread_messages_pass(bool dies)
{
    int result = 0;

    say("running");
    if (gcoll_rank(world) == 1)
        gate_await("read");
    if (gcoll_rank(world) == 1 && dies)
        _exit(EXIT_SUCCESS);
    for (int i = 0; (dies || i < 64) && !result; i++) {
        if (gcoll_rank(world) == 0)
            result = message_send(i, STEP_BYTES);
        else
            message_receive(i, STEP_BYTES);
    }
    return result;
}

static long resident_kib(void)
{
    FILE *file = fopen("/proc/self/status", "r");
    char line[256];

    while (fgets(line, sizeof(line), file) && strncmp(line, "RssAnon:", 8) != 0)
        continue;
    fclose(file);
    return strtol(line + 8, NULL, 10);
}

/* Opens a flow to this process itself, and passes a message between the buffers of the `slot`. */
static void own_flow_use(int slot, int message)
{
    void *requests[2];

    flows_connect(own_handle);
    NET(net->close_listen(listener));
    stamps_visit(buffers[1][slot], STEP_BYTES, message, true);
    for (int side = 0; side < 2; side++)
        NET(post(side, buffers[side][slot], STEP_BYTES, &requests[side]));
    for (int done[2] = { 0 }, side = 0; !done[0] || !done[1]; side = !side)
        NET(done[side] ? 0 : net->test(requests[side], &done[side], NULL));
    CHECK(stamps_visit(buffers[0][slot], STEP_BYTES, message, false));
}

/* Every third flow is closed amid a send, whose buffer is then unmapped, as when NCCL aborts. */
static void *flows_churn(void *slot)
{
    for (int i = 0; i < FLOWS_PER_THREAD; i++) {
        char *data = mmap(NULL, ROOM, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        NET(CALL(listen, device, own_handle, &listener));
        own_flow_use(*(int *)slot, i);
        if (i % 3 == 0)
            NET(post(1, data, ROOM, &(void *){ NULL }));
        NET(i % 2 ? net->close_receive(flows[0]) : 0);
        NET(net->close_send(flows[1]));
        CHECK(munmap(data, ROOM) == 0);
        NET(i % 2 ? 0 : net->close_receive(flows[0]));
    }
    return NULL;
}

static int descriptors_count(void)
{
    glob_t found;

    CHECK(glob("/proc/self/fd/*", 0, NULL, &found) == 0);
    int count = (int)found.gl_pathc;

    globfree(&found);
    return count;
}

/* NCCL has proxy threads for each communicator. Prints how many descriptors they leave. */
static void threads_churn(void)
{
    pthread_t threads[THREADS];
    int slots[THREADS];

    NET(net->close_listen(listener));
    int before = descriptors_count();

    for (int i = 0; i < THREADS; i++) {
        slots[i] = i;
        CHECK(pthread_create(&threads[i], NULL, flows_churn, &slots[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int64_t end_ms = clock_ms() + 10000; descriptors_count() > before && clock_ms() < end_ms;)
        usleep(10000);
    printf("%d\n", descriptors_count() - before);
}

static void idle_flows_measure(void)
{
    struct rusage before, after;
    long first_kib = resident_kib();

    for (int i = 0; i < IDLE_FLOWS; i++) {
        own_flow_use(0, i);
        NET(CALL(listen, device, own_handle, &listener));
    }
    sleep(2);
    getrusage(RUSAGE_SELF, &before);
    sleep(1);
    getrusage(RUSAGE_SELF, &after);
    printf("%ld %ld\n", (resident_kib() - first_kib) / IDLE_FLOWS,
           after.ru_nvcsw - before.ru_nvcsw);
}

static void speed_measure(void)
{
    enum {
        WARM_UP = 200,
        TIMED = 4000
    };

    stamp_distance = 1024;
    messages_pass(WARM_UP, NCCL_STEPS, false);
    OK(gcoll_barrier(world, NULL));
    int64_t began_ns = clock_ns();
    clock_t began_cpu = clock();

    messages_pass(TIMED, NCCL_STEPS, false);
    printf("rank %d: %.0f MB/s each way, %.2f s of CPU time\n", gcoll_rank(world),
           1e3 * TIMED * STEP_BYTES / (double)(clock_ns() - began_ns),
           (double)(clock() - began_cpu) / CLOCKS_PER_SEC);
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

    CHECK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) == 0);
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
    void *request;

    NET(post(0, buffers[0][0], room, &request));
    return request_await(request, NULL);
}

/* True if it is accepted. */
static bool link_greet(int fd, const char *key, struct net_hello hello)
{
    struct net_reply reply;

    memcpy(hello.key, key, NET_KEY_BYTES);
    CHECK(write(fd, &hello, sizeof(hello)) > 0);
    return read(fd, &reply, sizeof(reply)) == sizeof(reply) && reply.accepted;
}

/* As the only link of a flow. */
static bool hello_send(int fd, const char *key, uint32_t serial)
{
    return link_greet(fd, key, (struct net_hello){ .serial = serial, .link_count = 1 });
}

static void fragment_write_first(int fd, struct net_fragment fragment, const void *data,
                                 size_t size)
{
    CHECK(write(fd, &(uint64_t){ 0 }, sizeof(uint64_t)) > 0);
    CHECK(write(fd, &fragment, sizeof(fragment)) > 0 && write(fd, data, size) > 0);
}

/* A sender that has the key, and whose fragment does not fit its message. */
static void fragment_send(struct net_fragment fragment)
{
    int fd = own_listener_dial();

    CHECK(hello_send(fd, own_handle, 1));
    fragment_write_first(fd, fragment, buffers[1][0], 4096);
    while (!flows[0])
        accept_try();
    printf("%d\n", receive_await(100));
    for (int i = 0; i < 8192; i++)
        CHECK(buffers[0][0][i] == 0);
    NET(net->close_receive(flows[0]));
    flows[0] = NULL;
    close(fd);
    NET(net->close_listen(listener));
    NET(CALL(listen, device, own_handle, &listener));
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

/* After the listener is closed, only the key and a newer serial replace a flow's socket. */
static void redials_try(void)
{
    char wrong[NET_KEY_BYTES];
    int fd = own_listener_dial();

    CHECK(hello_send(fd, own_handle, 2));
    while (!flows[0])
        accept_try();
    NET(net->close_listen(listener));
    memcpy(wrong, own_handle, sizeof(wrong));
    wrong[NET_KEY_BYTES - 1] ^= 1;
    CHECK(!hello_send(own_listener_dial(), wrong, 3));
    CHECK(!hello_send(own_listener_dial(), own_handle, 2));
    fragment_write_first(fd, (struct net_fragment){ 0, 6, 0, 6 }, "abc", 3);
    fd = own_listener_dial();
    CHECK(hello_send(fd, own_handle, 3));
    fragment_write_first(fd, (struct net_fragment){ 0, 6, 0, 6 }, "XXXdef", 6);
    NET(receive_await(6));
    NET(net->close_receive(flows[0]));
    CHECK(own_port_connect(socket(AF_INET, SOCK_STREAM, 0)) < 0);
    puts(buffers[0][0]);
    CHECK(v8->connect(device, own_handle, &flows[1], &(void *){ NULL }) == NCCL_SUCCESS &&
          !flows[1]);
    int result;

    while (!(result = v8->connect(device, own_handle, &flows[1], &(void *){ NULL })))
        CHECK(!flows[1]);
    printf("%d\n", result);
}

/* One link stands, but holds the second message. The other, with the first, is dialled only after
 * a receiver without any link would have given up. */
static void late_link_await(void)
{
    struct net_hello hello = { .serial = 1, .link_count = 2 };
    int fd = own_listener_dial(), done;
    void *request;

    CHECK(link_greet(fd, own_handle, hello));
    fragment_write_first(fd, (struct net_fragment){ 1, 6, 0, 6 }, "second", 6);
    while (!flows[0])
        accept_try();
    NET(post(0, buffers[0][0], ROOM, &request));
    for (int64_t end_ms = clock_ms() + 4500; clock_ms() < end_ms; usleep(10000))
        NET(net->test(request, &done, NULL));
    hello.link = 1;
    CHECK(link_greet(fd = own_listener_dial(), own_handle, hello));
    fragment_write_first(fd, (struct net_fragment){ 0, 5, 0, 5 }, "first", 5);
    NET(request_await(request, NULL));
    puts(buffers[0][0]);
}

/* NCCL listens for all its peers and channels before any connects, and they may all dial before
 * any says hello. Each sends its number, the last first. */
static void crowd_connect(void)
{
    static char handles[CROWD][NET_HANDLE_BYTES];
    void *listeners[CROWD];
    int fds[CROWD];

    for (int i = 0; i < CROWD; i++) {
        NET(CALL(listen, device, handles[i], &listeners[i]));
        CHECK(port_of(handles[i]) == port_of(own_handle));
    }
    for (int i = 0; i < CROWD; i++) {
        fds[i] = own_listener_dial();
        accept_try();
    }
    NET(net->close_listen(listener));
    for (int i = CROWD - 1; i >= 0; i--) {
        const struct net_fragment fragment = { 0, sizeof(i), 0, sizeof(i) };

        CHECK(hello_send(fds[i], handles[i], 1));
        fragment_write_first(fds[i], fragment, &i, sizeof(i));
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

/* The scenarios in which a process talks to itself. False for any other. */
static bool alone_play(const char *scenario)
{
    if (!strcmp(scenario, "bad-fragments")) {
        fragments_send();
    } else if (!strcmp(scenario, "redials")) {
        redials_try();
    } else if (!strcmp(scenario, "late-link")) {
        late_link_await();
    } else if (!strcmp(scenario, "threads")) {
        threads_churn();
    } else if (!strcmp(scenario, "idle-flows")) {
        idle_flows_measure();
    } else if (!strcmp(scenario, "crowd")) {
        OK(gcoll_barrier(world, NULL));
        crowd_connect();
    } else {
        return false;
    }
    return true;
}

/* Those that leave their flows open. False for any other. */
static bool unclosed_play(const char *scenario)
{
    if (!strcmp(scenario, "idle")) {
        say("running");
        printf("%d\n", receive_await(ROOM));
    } else if (!strcmp(scenario, "unread") || !strcmp(scenario, "unread-dies")) {
        printf("%d\n", unread_messages_pass(strchr(scenario, '-')));
    } else if (!strncmp(scenario, "last-", 5)) {
        last_message_pass(scenario + 5);
    } else {
        return false;
    }
    return true;
}

int main(int argc, char **argv)
{
    CHECK(argc == 3 || argc == 4);
    gates = argv[3];
    plugin_open(argv[1], !strcmp(argv[2], "devices"));
    if (!strcmp(argv[2], "devices"))
        return v8 && v8->properties(devices, &(struct net_properties_v8){ 0 }) == NCCL_SUCCESS;
    world = comm_named("world");
    if (alone_play(argv[2]))
        return EXIT_SUCCESS;
    if (!strcmp(argv[2], "silent"))
        silent_connections_open();
    flows_open(gates);
    if (unclosed_play(argv[2]))
        return EXIT_SUCCESS;
    if (!strcmp(argv[2], "speed"))
        speed_measure();
    else if (!strcmp(argv[2], "traffic"))
        traffic_keep_up();
    else if (!strcmp(argv[2], "paced"))
        paced_messages_pass();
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
