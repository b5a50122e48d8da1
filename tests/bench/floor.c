/* The floors that floor.h describes. In all three collectives, a rank sends one block to the other,
 * and either adds the block that arrives to its own or puts the two side by side. */
#define _GNU_SOURCE 1
#include "floor.h"
#include "call_gcoll.h"
#include "process.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#ifdef __AVX__
#include <immintrin.h>
#endif

#ifdef __clang__
#define EACH_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define EACH_INDEPENDENT _Pragma("GCC ivdep")
#endif

/* Sizes are in floats. */
enum {
    VECTOR = 8,
    LINE = 16,
    PAGE = 1 << 10,
    SLOT = 8 << 10,
    SLOTS = 8,
    LAG = 2, /* slots that a rank fills ahead; at most SLOTS / 2 - 1 */
    FLAGGED_LINES = 72,
    KERNEL_CHUNK = 32 << 10,
    SOCKET_WINDOW = 64 << 10,
    BEYOND_CACHE = 1 << 20
};

struct flagged_line {
    float data[LINE - 1];
    _Atomic uint32_t flag;
};

/* What one rank writes and the other reads. The rank's shared buffers follow it. */
struct outbox {
    _Alignas(4096) _Atomic uint64_t signals;
    _Alignas(4096) struct flagged_line lines[SLOTS][FLAGGED_LINES];
    _Alignas(4096) float slots[SLOTS][SLOT];
};

static struct {
    int rank, socket;
    struct outbox *outboxes[2];
    float *in[2], *out[2]; /* the shared buffers */
    uint64_t signals;
    uint32_t exchanges;
    pid_t other_pid;
    float *other_in; /* an address in the other process */
    bool may_read_other;
} pair;

/* One rank's view of a call. In an allreduce, both outputs are the same. */
struct blocks {
    const float *leaving, *staying;
    float *own_output, *other_output;
    bool sums;
};

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

static struct blocks blocks_of(const struct call *call, int rank, const float *in, float *out)
{
    bool sums = call->collective == ALLREDUCE;
    size_t in_stride = call->collective == ALLTOALL ? call->count : 0;
    size_t out_stride = sums ? 0 : call->count;

    return (struct blocks){ in + !rank * in_stride, in + rank * in_stride, out + rank * out_stride,
                            out + !rank * out_stride, sums };
}

static struct blocks own_blocks(const struct call *call)
{
    return blocks_of(call, pair.rank, call->in, call->out);
}

/* Stores a + b, or a alone, past the cache. `to` is aligned, and the count is whole lines. */
static void stream(float *to, const float *a, const float *b, size_t count)
{
#ifdef __AVX__
    for (size_t i = 0; i < count; i += VECTOR) {
        __m256 value = _mm256_loadu_ps(a + i);

        _mm256_stream_ps(to + i, b ? _mm256_add_ps(value, _mm256_loadu_ps(b + i)) : value);
    }
    _mm_sfence();
#else
    for (size_t i = 0; i < count; i++)
        to[i] = b ? a[i] + b[i] : a[i];
#endif
}

static void copy(float *to, const float *from, size_t count, bool streams)
{
    if (streams)
        stream(to, from, NULL, count);
    else
        memcpy(to, from, count * sizeof(float));
}

static void add(float *to, const float *a, const float *b, size_t count)
{
    EACH_INDEPENDENT
    for (size_t i = 0; i < count; i++)
        to[i] = a[i] + b[i];
}

static void add_to_both(float *to, float *too, const float *a, const float *b, size_t count,
                        bool streams)
{
    size_t done = 0;

#ifdef __AVX__
    for (; streams && done < count; done += LINE) {
        __m256 low = _mm256_add_ps(_mm256_load_ps(a + done), _mm256_load_ps(b + done));
        __m256 high =
            _mm256_add_ps(_mm256_load_ps(a + done + VECTOR), _mm256_load_ps(b + done + VECTOR));

        _mm256_stream_ps(to + done, low);
        _mm256_stream_ps(to + done + VECTOR, high);
        _mm256_stream_ps(too + done, low);
        _mm256_stream_ps(too + done + VECTOR, high);
    }
    if (streams)
        _mm_sfence();
#else
    (void)streams;
#endif
    EACH_INDEPENDENT
    for (size_t i = done; i < count; i++)
        too[i] = to[i] = a[i] + b[i];
}

/* Writes the output for `count` elements that have arrived, from element `first` on. */
static inline void deliver(const struct blocks *blocks, size_t first, const float *arrived,
                           size_t count, bool streams)
{
    if (!blocks->sums) {
        copy(blocks->own_output + first, blocks->staying + first, count, streams);
        if (arrived != blocks->other_output + first)
            copy(blocks->other_output + first, arrived, count, streams);
    } else if (streams) {
        stream(blocks->own_output + first, blocks->staying + first, arrived, count);
    } else {
        add(blocks->own_output + first, blocks->staying + first, arrived, count);
    }
}

/* Publishes this rank's earlier stores; signals_await() holds the matching acquire. */
static void signal_other(void)
{
    atomic_store_explicit(&pair.outboxes[pair.rank]->signals, ++pair.signals, memory_order_release);
}

static void signals_await(uint64_t count)
{
    while (atomic_load_explicit(&pair.outboxes[!pair.rank]->signals, memory_order_acquire) < count)
        ;
}

static void barrier(void)
{
    signal_other();
    signals_await(pair.signals);
}

/* Each cache line carries its own flag, so a message costs one transfer between the cores. */
static void flags_run(const struct call *call)
{
    struct blocks blocks = own_blocks(call);
    uint32_t flag = ++pair.exchanges;
    struct flagged_line *line = pair.outboxes[pair.rank]->lines[flag % SLOTS];

    for (size_t first = 0; first < call->count; first += LINE - 1, line++) {
        if (call->count - first >= LINE - 1)
            memcpy(line->data, blocks.leaving + first, sizeof(line->data));
        else
            copy(line->data, blocks.leaving + first, call->count - first, false);
        atomic_store_explicit(&line->flag, flag, memory_order_release);
    }
    line = pair.outboxes[!pair.rank]->lines[flag % SLOTS];
    for (size_t first = 0; first < call->count; first += LINE - 1, line++) {
        while (atomic_load_explicit(&line->flag, memory_order_acquire) != flag)
            ;
        /* A constant count is unrolled. */
        if (call->count - first >= LINE - 1)
            deliver(&blocks, first, line->data, LINE - 1, false);
        else
            deliver(&blocks, first, line->data, call->count - first, false);
    }
}

/* No slot is acknowledged: a rank that has filled slot n has emptied the other's slot n - LAG - 1.
 */
static void two_copies(const struct call *call, bool streams_slots, bool streams_output)
{
    struct blocks blocks = own_blocks(call);
    size_t chunk = least(SLOT, (call->count / 4 / PAGE + !(call->count / 4 / PAGE)) * PAGE);
    size_t chunks = (call->count + chunk - 1) / chunk;
    uint64_t base = pair.signals;

    for (size_t i = 0; i < chunks + LAG; i++) {
        if (i < chunks) {
            copy(pair.outboxes[pair.rank]->slots[(base + i) % SLOTS], blocks.leaving + i * chunk,
                 least(chunk, call->count - i * chunk), streams_slots);
            signal_other();
        }
        if (i >= LAG) {
            size_t first = (i - LAG) * chunk;

            signals_await(base + i - LAG + 1);
            deliver(&blocks, first, pair.outboxes[!pair.rank]->slots[(base + i - LAG) % SLOTS],
                    least(chunk, call->count - first), streams_output);
        }
    }
}

static void two_copies_run(const struct call *call)
{
    two_copies(call, false, false);
}

static void streamed_slots_run(const struct call *call)
{
    two_copies(call, true, false);
}

static void streamed_output_run(const struct call *call)
{
    two_copies(call, false, true);
}

static bool other_read(float *to, const float *from, size_t count)
{
    struct iovec local = { to, count * sizeof(float) }, remote = { (void *)from, local.iov_len };

    return process_vm_readv(pair.other_pid, &local, 1, &remote, 1, 0) == (ssize_t)local.iov_len;
}

/* A sum is read in chunks, which are added while they are in the cache. */
static void kernel_copy_run(const struct call *call)
{
    struct blocks blocks = own_blocks(call);
    const float *source = blocks_of(call, !pair.rank, pair.other_in, call->out).leaving;
    size_t chunk = blocks.sums ? KERNEL_CHUNK : call->count;

    barrier();
    for (size_t first = 0; first < call->count; first += chunk) {
        size_t count = least(chunk, call->count - first);

        if (!other_read(blocks.other_output + first, source + first, count))
            die("process_vm_readv failed");
        if (first + count == call->count)
            signal_other();
        deliver(&blocks, first, blocks.other_output + first, count, false);
    }
    signals_await(pair.signals);
}

static void shared_loop(const struct call *call, bool streams)
{
    float *const *in = pair.in, *const *out = call->in == call->out ? pair.in : pair.out;

    barrier();
    if (call->collective == ALLREDUCE) {
        size_t half = least(call->count, (call->count / 2 + LINE - 1) / LINE * LINE);
        size_t first = pair.rank ? half : 0;

        add_to_both(out[0] + first, out[1] + first, in[0] + first, in[1] + first,
                    pair.rank ? call->count - half : half, streams);
    } else {
        struct blocks blocks = own_blocks(call);

        deliver(&blocks, 0, blocks_of(call, !pair.rank, in[!pair.rank], call->out).leaving,
                call->count, streams);
    }
    barrier();
}

static void shared_run(const struct call *call)
{
    shared_loop(call, false);
}

static void shared_streamed_run(const struct call *call)
{
    shared_loop(call, true);
}

static size_t bytes_moved(ssize_t result)
{
    if (result == 0 || (result < 0 && errno != EAGAIN && errno != EINTR))
        die("the floor's socket broke");
    return result < 0 ? 0 : (size_t)result;
}

/* Sends at most `window` bytes more than have arrived. */
static void socket_loop(const struct call *call, size_t window)
{
    struct blocks blocks = own_blocks(call);
    size_t bytes = call->count * sizeof(float), sent = 0, received = 0;

    while (sent < bytes || received < bytes) {
        size_t allowed = least(bytes, received + window), first = received / sizeof(float);

        if (sent < allowed)
            sent += bytes_moved(send(pair.socket, (const char *)blocks.leaving + sent,
                                     allowed - sent, MSG_DONTWAIT | MSG_NOSIGNAL));
        if (received < bytes)
            received += bytes_moved(recv(pair.socket, (char *)blocks.other_output + received,
                                         least(bytes - received, window), MSG_DONTWAIT));
        deliver(&blocks, first, blocks.other_output + first, received / sizeof(float) - first,
                false);
    }
}

static void socket_run(const struct call *call)
{
    socket_loop(call, call->count * sizeof(float));
}

/* What is in flight stays in the cache. */
static void socket_window_run(const struct call *call)
{
    socket_loop(call, SOCKET_WINDOW * sizeof(float));
}

static bool fits_lines(const struct call *call)
{
    return call->count <= (size_t)FLAGGED_LINES * (LINE - 1);
}

static bool is_whole_pages(const struct call *call)
{
    return call->count % PAGE == 0;
}

static bool is_beyond_cache(const struct call *call)
{
    return is_whole_pages(call) && call->count >= BEYOND_CACHE;
}

static bool kernel_copy_suits(const struct call *call)
{
    return pair.may_read_other && !fits_lines(call);
}

static bool exceeds_window(const struct call *call)
{
    return call->count > SOCKET_WINDOW;
}

const struct floor floors[] = {
    { "flags", PRIVATE_BUFFERS, fits_lines, flags_run },
    { "two copies", PRIVATE_BUFFERS, NULL, two_copies_run },
    { "two copies, streamed slots", PRIVATE_BUFFERS, is_whole_pages, streamed_slots_run },
    { "two copies, streamed output", PRIVATE_BUFFERS, is_beyond_cache, streamed_output_run },
    { "process_vm_readv", PRIVATE_BUFFERS, kernel_copy_suits, kernel_copy_run },
    { "shared buffers", SHARED_BUFFERS, NULL, shared_run },
    { "shared buffers, streamed output", SHARED_BUFFERS, is_beyond_cache, shared_streamed_run },
    { "socket", SOCKET, NULL, socket_run },
    { "socket, 256 KiB in flight", SOCKET, exceeds_window, socket_window_run },
    { 0 },
};

bool floor_suits(const struct floor *floor, const struct call *call)
{
    enum collective collective = call->collective;

    return (collective == ALLREDUCE || collective == ALLGATHER || collective == ALLTOALL) &&
           (call->in != call->out || floor->medium == SHARED_BUFFERS) &&
           (!floor->suits || floor->suits(call));
}

/* Fills `both` with each rank's value. */
static void gather(gcoll_comm *world, const void *own, void *both, size_t bytes)
{
    require(gcoll_allgather(world, own, both, bytes, GCOLL_UINT8, NULL));
}

void floors_announce(gcoll_comm *world, const struct call *call)
{
    float *inputs[2], probe;

    gather(world, (const void *)&call->in, (void *)inputs, sizeof(*inputs));
    pair.other_in = inputs[!pair.rank];
    pair.may_read_other = max_gcoll(world, !other_read(&probe, pair.other_in, 1)) == 0;
}

void floor_buffers(float **in, float **out)
{
    *in = pair.in[pair.rank];
    *out = pair.out[pair.rank];
}

static void memory_share(gcoll_comm *world, size_t buffer_bytes)
{
    size_t count = (buffer_bytes / sizeof(float) + PAGE - 1) / PAGE * PAGE;
    size_t bytes = sizeof(struct outbox) + 2 * count * sizeof(float);
    struct {
        int pid, fd;
    } own = { getpid(), memfd_create("floor", MFD_CLOEXEC) }, both[2];

    if (own.fd < 0 || ftruncate(own.fd, (off_t)bytes) < 0)
        die("cannot create the floor's shared memory");
    gather(world, &own, both, sizeof(own));
    pair.other_pid = both[!pair.rank].pid;
    for (int rank = 0; rank < 2; rank++) {
        char path[64];

        snprintf(path, sizeof(path), "/proc/%d/fd/%d", both[rank].pid, both[rank].fd);
        int fd = open(path, O_RDWR | O_CLOEXEC);

        if (fd < 0)
            die("cannot open the floor's shared memory");
        pair.outboxes[rank] = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (pair.outboxes[rank] == MAP_FAILED)
            die("cannot map the floor's shared memory");
        close(fd);
        pair.in[rank] = (float *)(pair.outboxes[rank] + 1);
        pair.out[rank] = pair.in[rank] + count;
    }
}

/* Both ranks listen at their host's address, and rank 1 connects to rank 0. */
static void socket_connect(gcoll_comm *world, const char *host)
{
    struct addrinfo *found, hints = { .ai_family = AF_INET, .ai_socktype = SOCK_STREAM };
    struct sockaddr_in own, both[2];
    socklen_t length = sizeof(own);
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;

    if (listener < 0 || getaddrinfo(host, NULL, &hints, &found) != 0 ||
        bind(listener, found->ai_addr, found->ai_addrlen) < 0 || listen(listener, 1) < 0 ||
        getsockname(listener, (struct sockaddr *)&own, &length) < 0)
        die("cannot listen for the floor's socket");
    freeaddrinfo(found);
    gather(world, &own, both, sizeof(own));
    pair.socket = pair.rank ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, NULL, NULL);
    if (pair.socket < 0 ||
        (pair.rank && connect(pair.socket, (struct sockaddr *)&both[0], sizeof(own)) < 0) ||
        setsockopt(pair.socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0)
        die("cannot connect the floor's socket");
    close(listener);
}

enum floor_medium floors_open(gcoll_comm *world, size_t shared_bytes)
{
    char host[256] = "", hosts[2][256];

    pair.rank = gcoll_rank(world);
    gethostname(host, sizeof(host) - 1);
    gather(world, host, hosts, sizeof(host));
    if (strcmp(hosts[0], hosts[1]) != 0) {
        socket_connect(world, host);
        return SOCKET;
    }
    memory_share(world, shared_bytes);
    return shared_bytes ? SHARED_BUFFERS : PRIVATE_BUFFERS;
}
