/* Streams over real TCP sockets on loopback: whatever becomes of sockets and of writers, each byte
 * arrives once and in order. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "proto/stream.h"
#include "tests/engine/dice.h"
#include "util/clock.h"

enum {
    STREAMS = 3,
    MAX_BYTES = 100000,
    PERIOD = 65521, /* a prime, so that a shift by any whole number of blocks shows */
    SEEDS = 300,
    PATIENCE_MS = 20000,
};

static char pattern[PERIOD + MAX_BYTES];
static int listener;
static uint64_t last_serial;

struct side {
    struct stream_pool pool, monitor_pool; /* two mappings of one file */
    struct stream streams[STREAMS];
    struct stream_monitor monitors[STREAMS];
    uint64_t written[STREAMS], read[STREAMS];
};

static int group_setup(void **state)
{
    struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    uint64_t value = 1;

    (void)state;
    for (size_t i = 0; i < sizeof(pattern); i++)
        pattern[i] = i < PERIOD ? (char)((value = id_derive(value, i)) >> 8) : pattern[i - PERIOD];
    listener = socket(AF_INET, SOCK_STREAM, 0);
    /* A small window, so that much stays unacknowledged. */
    setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &(int){ 32 << 10 }, sizeof(int));
    return bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 4);
}

static void side_open(struct side *side, size_t limit)
{
    int fd = memfd_create("pool", 0);

    assert_int_equal(ftruncate(fd, (off_t)limit), 0);
    *side = (struct side){ 0 };
    side->pool = stream_pool_of(
        mmap(NULL, STREAM_POOL_FIRST_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), limit);
    side->monitor_pool = stream_pool_of(
        mmap(NULL, STREAM_POOL_FIRST_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), limit);
    close(fd);
}

static void side_close(struct side *side)
{
    for (int i = 0; i < STREAMS; i++) {
        if (side->streams[i].pool) {
            stream_socket_retire(side->streams[i].socket.fd);
            close(side->streams[i].socket.fd);
        }
    }
    munmap(side->pool.base, side->pool.mapped);
    munmap(side->monitor_pool.base, side->monitor_pool.mapped);
}

static ssize_t side_write(struct side *side, int index, size_t bytes)
{
    char *data = pattern + side->written[index] % PERIOD;
    struct iovec parts[] = { { data, bytes / 3 + 1 },
                             { data + bytes / 3 + 1, bytes - bytes / 3 - 1 } };
    ssize_t done = stream_write(&side->streams[index], parts, 2);

    side->written[index] += MAX(done, 0);
    return done;
}

static ssize_t side_read(struct side *side, int index, size_t room)
{
    static char got[MAX_BYTES];
    ssize_t bytes = stream_read(&side->streams[index], got, room);

    assert_false(bytes < 0 && errno == EPROTO);
    if (bytes > 0) {
        assert_memory_equal(got, pattern + side->read[index] % PERIOD, bytes);
        side->read[index] += bytes;
    }
    return bytes;
}

static void sockets_make(int fds[2])
{
    struct sockaddr_in address;

    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) });
    fds[0] = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(fds[0], (struct sockaddr *)&address, sizeof(address)), 0);
    fds[1] = accept(listener, NULL, NULL);
    for (int i = 0; i < 2; i++)
        setsockopt(fds[i], IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
}

static void side_switch(struct side *side, int index, int fd)
{
    struct stream *stream = &side->streams[index];
    struct stream_socket socket = { fd, ++last_serial };

    if (stream->pool) {
        stream_socket_retire(stream->socket.fd);
        while (side_read(side, index, MAX_BYTES) > 0)
            continue;
        close(stream->socket.fd);
    }
    assert_true(stream_adopt(stream, &side->pool, socket));
    side->monitors[index] =
        (struct stream_monitor){ socket, &side->monitor_pool, .backlog = stream->backlog };
}

/* The side that goes first resets the socket, with all that the other has yet to read. */
static void sockets_replace(struct side sides[2], int index, int first)
{
    int fds[2];

    sockets_make(fds);
    side_switch(&sides[first], index, fds[first]);
    side_switch(&sides[!first], index, fds[!first]);
}

/* Only the monitors write from here on. */
static void sides_settle(struct side sides[2], int index)
{
    int64_t deadline_ms = clock_ms() + PATIENCE_MS;

    for (int from = 0; from < 2; from++) {
        while (sides[!from].read[index] < sides[from].written[index]) {
            assert_true(clock_ms() < deadline_ms);
            stream_retransmit(&sides[from].monitors[index]);
            side_read(&sides[!from], index, MAX_BYTES);
        }
        assert_true(side_read(&sides[!from], index, 1) < 0 && errno == EAGAIN);
    }
}

static void every_byte_arrives_once_whatever_happens_to_the_sockets(void **state)
{
    int replaced_with_backlog = 0;

    (void)state;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        uint64_t dice = seed;
        struct side sides[2];

        /* One pool is so small that writes have to wait for room in it. */
        side_open(&sides[0], seed % 2 ? STREAM_POOL_FIRST_BYTES : STREAM_POOL_MAX_BYTES);
        side_open(&sides[1], STREAM_POOL_MAX_BYTES);
        for (int index = 0; index < STREAMS; index++)
            sockets_replace(sides, index, 0);
        for (int step = 0; step < 200; step++) {
            int own = dice_below(&dice, 2), index = dice_below(&dice, STREAMS);
            size_t bytes = 1 + dice_below(&dice, dice_below(&dice, 3) ? 300 : MAX_BYTES);
            int action = dice_below(&dice, 20);

            if (action < 10) {
                assert_true(side_write(&sides[own], index, bytes) > 0 || errno == EAGAIN);
            } else if (action < 15) {
                side_read(&sides[own], index, bytes);
            } else if (action < 17) {
                stream_check(&sides[own].monitors[index], 1);
            } else if (action < 19) {
                stream_retransmit(&sides[own].monitors[index]);
            } else {
                sockets_replace(sides, index, own);
                replaced_with_backlog += sides[own].read[index] < sides[!own].written[index];
            }
        }
        for (int index = 0; index < STREAMS; index++)
            sides_settle(sides, index);
        side_close(&sides[0]);
        side_close(&sides[1]);
    }
    assert_true(replaced_with_backlog > SEEDS);
}

static void what_a_killed_writer_had_written_arrives(void **state)
{
    struct side *sides =
        mmap(NULL, 2 * sizeof(*sides), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int torn = 0;

    (void)state;
    for (uint64_t seed = 0; seed < 100 || torn < 10; seed++) {
        uint64_t dice = seed;
        uint64_t wanted = dice_below(&dice, 10 * MAX_BYTES);
        int fds[2];

        assert_true(seed < 2000);
        side_open(&sides[0], STREAM_POOL_FIRST_BYTES);
        side_open(&sides[1], STREAM_POOL_FIRST_BYTES);
        sockets_replace(sides, 0, 0);
        pid_t writer = fork();

        while (writer == 0)
            side_write(&sides[0], 0, 1 + dice_below(&dice, 20000));
        while (sides[1].read[0] < wanted)
            side_read(&sides[1], 0, MAX_BYTES);
        kill(writer, SIGKILL);
        waitpid(writer, NULL, 0);
        torn += stream_recover(&sides[0].monitors[0]);
        stream_check(&sides[0].monitors[0], 1);
        sockets_make(fds);
        side_switch(&sides[1], 0, fds[1]);
        close(sides[0].streams[0].socket.fd);
        sides[0].streams[0].socket = sides[0].monitors[0].socket =
            (struct stream_socket){ fds[0], ++last_serial };
        for (int64_t deadline_ms = clock_ms() + PATIENCE_MS;
             sides[1].read[0] < sides[0].written[0];) {
            int cause = stream_retransmit(&sides[0].monitors[0]);

            assert_true((cause == 0 || cause == EAGAIN) && clock_ms() < deadline_ms);
            side_read(&sides[1], 0, MAX_BYTES);
        }
        side_close(&sides[0]);
        side_close(&sides[1]);
    }
    munmap(sides, 2 * sizeof(*sides));
}

static void a_peer_that_does_not_read_is_not_a_stall(void **state)
{
    struct side sides[2];
    enum stream_health health = STREAM_IDLE;

    (void)state;
    side_open(&sides[0], STREAM_POOL_MAX_BYTES);
    side_open(&sides[1], STREAM_POOL_MAX_BYTES);
    sockets_replace(sides, 0, 1);
    while (side_write(&sides[0], 0, MAX_BYTES) > 0)
        continue;
    for (int blocked = 0, looks = 0; blocked < 10; looks++, usleep(100000)) {
        health = stream_check(&sides[0].monitors[0], clock_ms());
        assert_true(health != STREAM_STALLED && health != STREAM_IDLE && looks < 200);
        blocked += health == STREAM_BLOCKED;
    }
    sides_settle(sides, 0);
    side_close(&sides[0]);
    side_close(&sides[1]);
}

static void bytes_that_were_acknowledged_and_lost_are_an_error(void **state)
{
    struct side sides[2];
    char byte;

    (void)state;
    side_open(&sides[0], STREAM_POOL_MAX_BYTES);
    side_open(&sides[1], STREAM_POOL_MAX_BYTES);
    sockets_replace(sides, 0, 0);
    assert_int_equal(side_write(&sides[0], 0, 100), 100);
    while (stream_check(&sides[0].monitors[0], 1) != STREAM_IDLE)
        usleep(1000);
    recv(sides[1].streams[0].socket.fd, NULL, 1000, MSG_TRUNC);
    sockets_replace(sides, 0, 0);
    assert_int_equal(side_write(&sides[0], 0, 100), 100);
    while (stream_read(&sides[1].streams[0], &byte, 1) < 0 && errno == EAGAIN)
        continue;
    assert_true(stream_read(&sides[1].streams[0], &byte, 1) < 0 && errno == EPROTO);
    side_close(&sides[0]);
    side_close(&sides[1]);
}

static void a_pool_does_not_grow_with_what_has_arrived(void **state)
{
    struct side sides[2];

    (void)state;
    side_open(&sides[0], STREAM_POOL_MAX_BYTES);
    side_open(&sides[1], STREAM_POOL_MAX_BYTES);
    for (int index = 0; index < STREAMS; index++)
        sockets_replace(sides, index, 0);
    for (int i = 0; i < 3000; i++) {
        side_write(&sides[0], i % STREAMS, 10000);
        sides_settle(sides, i % STREAMS);
    }
    assert_true(sides[0].written[0] > 5 << 20);
    assert_in_range(sides[0].pool.touched, 1, 16);
    side_close(&sides[0]);
    side_close(&sides[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_arrives_once_whatever_happens_to_the_sockets),
        cmocka_unit_test(what_a_killed_writer_had_written_arrives),
        cmocka_unit_test(a_peer_that_does_not_read_is_not_a_stall),
        cmocka_unit_test(bytes_that_were_acknowledged_and_lost_are_an_error),
        cmocka_unit_test(a_pool_does_not_grow_with_what_has_arrived),
    };

    return cmocka_run_group_tests(tests, group_setup, NULL);
}
