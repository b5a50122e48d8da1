/* habits SCENARIO: what programs do with their descriptors and their time, beside gcoll. */
#include <errno.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "gate.h"
#include "scenario.h"

enum {
    FILE_LIMIT = 256,
    LARGE_COUNT = 4 << 20
};

/* main() has closed descriptors 0 and 2. */
static void no_stderr(gcoll_comm *world, int rank)
{
    (void)rank;
    for (int i = 0; i < 10; i++) {
        sum_check(world, i);
        CHECK(dprintf(STDERR_FILENO, "a log line that is longer than the header of a frame, so "
                                     "that a link would notice it\n") < 0);
        CHECK(read(STDIN_FILENO, &(char){ 0 }, 1) < 0 && errno == EBADF);
    }
}

/* Rank 1 closes every descriptor, and takes so many numbers again for one file or socket. It then
 * sends to ranks that sleep. Nothing may arrive in that file. */
static void descriptors_reuse(gcoll_comm *world, int rank, int count, int sockets)
{
    int ends[2] = { -1, -1 }, result = GCOLL_OK;
    char byte;

    sum_check(world, 1);
    for (int fd = 3; rank == 1 && fd < FILE_LIMIT; fd++)
        close(fd);
    if (rank == 1 && sockets)
        CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    else if (rank == 1)
        CHECK((ends[0] = open("file", O_RDWR | O_CREAT, 0600)) >= 0 &&
              (ends[1] = open("file", O_RDONLY)) >= 0);
    for (int i = 0; rank == 1 && i < count; i++)
        CHECK(dup(ends[0]) >= 0 || errno == EMFILE);
    for (int i = 0; i < 3 && result == GCOLL_OK; i++) {
        usleep(rank == 1 ? 100000 : 0);
        result = gcoll_barrier(world, NULL);
    }
    CHECK(result == (rank == 1 ? GCOLL_ERR_SYSTEM : GCOLL_ERR_PEER));
    CHECK(strstr(gcoll_last_error(), rank == 1 ? "has closed gcoll's file descriptors" : "rank 1"));
    CHECK(rank != 1 || read(ends[1], &byte, 1) <= 0);
    for (int fd = 3; rank == 1 && fd < FILE_LIMIT && fd < count; fd++)
        CHECK(fcntl(fd, F_GETFD) >= 0);
}

static void some_files(gcoll_comm *world, int rank)
{
    descriptors_reuse(world, rank, 40, 0);
}

static void all_files(gcoll_comm *world, int rank)
{
    descriptors_reuse(world, rank, FILE_LIMIT, 0);
}

static void all_sockets(gcoll_comm *world, int rank)
{
    descriptors_reuse(world, rank, FILE_LIMIT, 1);
}

/* For longer than the deadline, all ranks compute or use another communicator. */
static void overlap(gcoll_comm *world, int rank)
{
    float *data = zeroed(LARGE_COUNT * sizeof(*data));
    gcoll_request *request;
    int done;

    OK(gcoll_allreduce(world, data, data, LARGE_COUNT, GCOLL_FLOAT32, GCOLL_SUM, &request));
    sum_check(world, 1);
    if (rank == 0) {
        OK(gcoll_start(request));
        OK(gcoll_test(request, &done));
    }
    sleep(2);
    for (int i = 0; i < 40; i++) {
        usleep(rank ? 50000 : 0);
        sum_check(world, i);
    }
    if (rank > 0) {
        usleep(600000);
        OK(gcoll_start(request));
    }
    OK(gcoll_wait(request));
    OK(gcoll_request_free(request));
    free(data);
}

/* Rank 1 comes a little after the gate "go", which opens once the job has been resumed. */
static void suspension(gcoll_comm *world, int rank)
{
    sum_check(world, 1);
    if (rank == 1) {
        usleep(100000);
        gate_open("waiting");
        gate_await("go");
        usleep(600000);
    }
    sum_check(world, 2);
}

/* Rank 1 never comes, and a loop of tests is a wait too. */
static void polling(gcoll_comm *world, int rank)
{
    gcoll_request *request;
    int done = 0, result = GCOLL_OK;

    OK(gcoll_barrier(world, &request));
    if (rank == 0)
        OK(gcoll_start(request));
    while (rank == 0 && !done && (result = gcoll_test(request, &done)) == GCOLL_OK)
        usleep(20000);
    CHECK(result == (rank ? GCOLL_OK : GCOLL_ERR_TIMEOUT));
    OK(gcoll_request_free(request));
    (rank ? gate_await : gate_open)("go");
}

/* The agent counts the first call as the task's program, so a second would join the next one. */
static int attach_twice(void)
{
    gcoll_comm *world;
    int last = -1;

    for (int fd; (fd = dup(STDOUT_FILENO)) >= 0;)
        last = fd;
    CHECK(close(last) == 0 && close(last - 1) == 0);
    CHECK(gcoll_comm_get("world", &world) == GCOLL_ERR_SYSTEM);
    for (int fd = 2; fd < FILE_LIMIT / 2; fd++)
        close(last - fd);
    CHECK(gcoll_comm_get("world", &world) == GCOLL_ERR_SYSTEM);
    puts(gcoll_last_error());
    return EXIT_SUCCESS;
}

/* Only the soft limit is in the way, and only low numbers are free. */
static void low_gap_leave(void)
{
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3 * FILE_LIMIT, 4 * FILE_LIMIT }) == 0);
    int first = dup(STDOUT_FILENO);

    while (dup(STDOUT_FILENO) >= 0)
        continue;
    CHECK(close(first) == 0 && close(first + 1) == 0);
}

static void low_gap(gcoll_comm *world, int rank)
{
    (void)rank;
    sum_check(world, 1);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { "no-stderr", no_stderr },     { "some-files", some_files }, { "all-files", all_files },
        { "all-sockets", all_sockets }, { "overlap", overlap },       { "suspension", suspension },
        { "polling", polling },         { "low-gap", low_gap },       { NULL, NULL },
    };

    CHECK(argc == 2);
    if (strcmp(argv[1], "low-gap") == 0)
        low_gap_leave();
    else
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ FILE_LIMIT, FILE_LIMIT }) == 0);
    if (strcmp(argv[1], "no-stderr") == 0) {
        close(STDIN_FILENO);
        close(STDERR_FILENO);
    }
    if (strcmp(argv[1], "attach-twice") == 0)
        return attach_twice();
    return scenario_play(scenarios, argv[1]);
}
