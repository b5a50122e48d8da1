/* absent SCENARIO: messages between ranks of which one is not in gcoll when its link needs care. */
#include <signal.h>
#include <stdint.h>
#include <string.h>

#include "gate.h"

enum {
    SHORT = 5000,
    LONG = 4 << 20,
    PIECES = 20
};

static gcoll_comm *world;
static int rank, size;
static uint32_t words[LONG];

static uint32_t word(size_t index, int from, int to, int tag)
{
    return (uint32_t)index * 2654435761U + from * 1000003U + to * 1009U + tag;
}

static void send_to(int peer, uint32_t *data, size_t count, int tag, gcoll_request **request)
{
    for (size_t i = 0; i < count; i++)
        data[i] = word(i, rank, peer, tag);
    OK(gcoll_send(world, data, count, GCOLL_UINT32, peer, tag, request));
}

static void words_check(const uint32_t *data, size_t count, int from, int tag)
{
    for (size_t i = 0; i < count; i++)
        CHECK(data[i] == word(i, from, rank, tag));
}

static void receive_from(int peer, size_t count, int tag)
{
    OK(gcoll_recv(world, words, count, GCOLL_UINT32, peer, tag, NULL));
    words_check(words, count, peer, tag);
}

/* Rank 0's sends end although the test has cut their rail. It then exits, or waits elsewhere. */
static void last_send(int exits)
{
    OK(gcoll_barrier(world, NULL));
    gate_open(rank ? "ready1" : "ready0");
    gate_await("cut");
    for (int tag = 0; tag < 2; tag++) {
        if (rank == 0)
            send_to(1, words, SHORT, tag, NULL);
        else
            receive_from(0, SHORT, tag);
    }
    gate_open(rank ? "received" : "sent");
    if (rank == 0 && !exits)
        gate_await("received");
}

/* Rank 0 is killed while rank 1 waits for it. Rank 2 keeps the first node's agent alive. */
static void death(void)
{
    OK(gcoll_barrier(world, NULL));
    if (rank < 2)
        gate_open(rank ? "ready1" : "ready0");
    gate_await("cut");
    if (rank == 0)
        raise(SIGKILL);
    if (rank == 1) {
        CHECK(gcoll_recv(world, words, 1, GCOLL_UINT32, 0, 0, NULL) == GCOLL_ERR_PEER);
        gate_open("told");
    }
    gate_await("told");
}

/* Rank 1 aborts and exits while rank 2 waits for it. */
static void abort_and_exit(void)
{
    OK(gcoll_barrier(world, NULL));
    gate_open(rank == 0 ? "ready0" : rank == 1 ? "ready1" : "ready2");
    gate_await("cut");
    if (rank == 1) {
        OK(gcoll_comm_abort(world));
        return;
    }
    if (rank == 2) {
        CHECK(gcoll_recv(world, words, 1, GCOLL_UINT32, 1, 0, NULL) < 0);
        puts(gcoll_last_error());
        gate_open("told");
    }
    gate_await("told");
}

/* Rank 0 sends more than the sockets hold, while rank 1 reads nothing. */
static void late_reader(void)
{
    OK(gcoll_barrier(world, NULL));
    gate_open(rank ? "ready1" : "ready0");
    if (rank == 1)
        gate_await("read");
    for (int tag = 0; tag < 4 * PIECES; tag++) {
        if (rank == 0)
            send_to(1, words, LONG / PIECES / 4, tag, NULL);
        else
            receive_from(0, LONG / PIECES / 4, tag);
    }
}

static void exchange_with_all(int first, size_t count, int tag)
{
    gcoll_request **requests = zeroed(2 * sizeof(*requests) * size);
    int posted = 0;

    for (int peer = first; peer < size; peer++) {
        uint32_t *pair = words + 2 * count * peer;

        if (peer == rank)
            continue;
        OK(gcoll_recv(world, pair, count, GCOLL_UINT32, peer, tag, &requests[posted++]));
        send_to(peer, pair + count, count, tag, &requests[posted++]);
    }
    OK(gcoll_start_all(requests, posted));
    OK(gcoll_wait_all(requests, posted));
    for (int peer = first; peer < size; peer++)
        if (peer != rank)
            words_check(words + 2 * count * peer, count, peer, tag);
    while (posted > 0)
        gcoll_request_free(requests[--posted]);
    free(requests);
}

/* All pairs talk, but for rank 0. That is sent a message by all, and looks only at the end. */
static void all_pairs(void)
{
    static uint32_t note[2];
    gcoll_request *request;

    if (rank == 0) {
        gate_await("exchanged");
        for (int peer = 1; peer < size; peer++)
            receive_from(peer, 2, 0);
        return;
    }
    send_to(0, note, 2, 0, &request);
    OK(gcoll_start(request));
    for (int tag = 1; tag <= 6; tag++)
        exchange_with_all(1, tag % 2 ? 3 : 40000, tag);
    gate_open("exchanged");
    OK(gcoll_wait(request));
    gcoll_request_free(request);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    world = comm_named("world");
    rank = gcoll_rank(world);
    size = gcoll_size(world);
    if (strcmp(argv[1], "late-reader") == 0)
        late_reader();
    else if (strcmp(argv[1], "all-pairs") == 0)
        all_pairs();
    else if (strcmp(argv[1], "dies") == 0)
        death();
    else if (strcmp(argv[1], "aborts") == 0)
        abort_and_exit();
    else
        last_send(strcmp(argv[1], "exits") == 0);
    puts("every message is right");
    return EXIT_SUCCESS;
}
