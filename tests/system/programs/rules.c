/* rules SCENARIO: the promises of gcoll.h about order, threads, freeing and waiting. */
#include <pthread.h>
#include <sys/wait.h>
#include <time.h>

#include "gate.h"
#include "scenario.h"

enum {
    LARGE_COUNT = 1 << 20,
    THREADS = 4
};

static void rejected_call(gcoll_comm *world, int rank)
{
    gcoll_request *request = NULL;
    float value = 1;

    if (rank == 1) {
        CHECK(gcoll_broadcast(world, &value, 1, GCOLL_FLOAT32, gcoll_size(world), NULL) ==
              GCOLL_ERR_ARGUMENT);
        CHECK(gcoll_allreduce(world, &value, &value, 1, GCOLL_FLOAT32, GCOLL_BXOR, &request) ==
              GCOLL_ERR_ARGUMENT);
    }
    sum_check(world, 3);
}

/* Small and large messages wait unmatched on every link while collectives pass them. */
static void unmatched_message(gcoll_comm *world, int rank)
{
    int size = gcoll_size(world), next = (rank + 1) % size, previous = (rank + size - 1) % size;
    int *out = zeroed(LARGE_COUNT * sizeof(int)), *in = zeroed(LARGE_COUNT * sizeof(int));
    gcoll_request *sends[2];

    out[0] = out[LARGE_COUNT - 1] = rank + 1;
    OK(gcoll_send(world, out, LARGE_COUNT, GCOLL_INT32, next, 1, &sends[0]));
    OK(gcoll_send(world, out, 1, GCOLL_INT32, next, 2, &sends[1]));
    OK(gcoll_start_all(sends, 2));
    for (int i = 0; i < 20; i++)
        sum_check(world, i);
    OK(gcoll_allreduce(world, in, in, LARGE_COUNT, GCOLL_INT32, GCOLL_SUM, NULL));
    OK(gcoll_recv(world, in, 1, GCOLL_INT32, previous, 2, NULL));
    CHECK(in[0] == previous + 1);
    OK(gcoll_recv(world, in, LARGE_COUNT, GCOLL_INT32, previous, 1, NULL));
    CHECK(in[LARGE_COUNT - 1] == previous + 1);
    OK(gcoll_wait_all(sends, 2));
    OK(gcoll_request_free(sends[0]));
    OK(gcoll_request_free(sends[1]));
    free(out);
    free(in);
}

static void *sums_repeat(void *comm)
{
    int *values = zeroed(LARGE_COUNT / 8 * sizeof(int));

    for (int i = 0; i < 200; i++) {
        sum_check(comm, i);
        values[LARGE_COUNT / 8 - 1] = i;
        if (i % 20 != 0)
            continue;
        OK(gcoll_allreduce(comm, values, values, LARGE_COUNT / 8, GCOLL_INT32, GCOLL_SUM, NULL));
        CHECK(values[LARGE_COUNT / 8 - 1] == i * gcoll_size(comm));
    }
    free(values);
    return NULL;
}

static void threads(gcoll_comm *world, int rank)
{
    gcoll_comm *comms[THREADS] = { world, comm_named("node"), comm_named("cross") };
    pthread_t workers[THREADS];

    OK(gcoll_comm_split(world, 0, -rank, &comms[THREADS - 1]));
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&workers[i], NULL, sums_repeat, comms[i]) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(workers[i], NULL);
    OK(gcoll_comm_free(comms[THREADS - 1]));
}

static void *abort_soon(void *comm)
{
    usleep(100000);
    OK(gcoll_comm_abort(comm));
    return NULL;
}

/* Every rank waits for a message that nobody sends. */
static void abort_from_a_thread(gcoll_comm *world, int rank)
{
    gcoll_comm *doomed;
    pthread_t aborter;
    int value;

    OK(gcoll_comm_split(world, 0, rank, &doomed));
    if (rank == 1)
        CHECK(pthread_create(&aborter, NULL, abort_soon, doomed) == 0);
    CHECK(gcoll_recv(doomed, &value, 1, GCOLL_INT32, (rank + 1) % gcoll_size(doomed), 0, NULL) ==
          GCOLL_ERR_ABORTED);
    CHECK(strstr(gcoll_last_error(), "rank 1 on "));
    CHECK(gcoll_barrier(doomed, NULL) == GCOLL_ERR_ABORTED);
    if (rank == 1)
        pthread_join(aborter, NULL);
    OK(gcoll_comm_free(doomed));
    sum_check(world, 5);
}

static void freeing(gcoll_comm *world, int rank)
{
    gcoll_request *request;
    gcoll_comm *own;

    OK(gcoll_comm_free(NULL));
    OK(gcoll_comm_free(world));
    CHECK(comm_named("world") == world);
    OK(gcoll_comm_split(world, 0, rank, &own));
    OK(gcoll_barrier(own, &request));
    OK(gcoll_wait(request));
    OK(gcoll_start(request));
    CHECK(gcoll_start(request) == GCOLL_ERR_STATE);
    CHECK(gcoll_request_free(request) == GCOLL_ERR_STATE);
    CHECK(gcoll_comm_free(own) == GCOLL_ERR_STATE);
    OK(gcoll_wait(request));
    OK(gcoll_comm_free(own));
    OK(gcoll_start(request));
    OK(gcoll_wait(request));
    OK(gcoll_request_free(request));
    sum_check(world, 7);
}

static double cpu_seconds(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

/* Spinning through the second would cost a good part of it, even on a busy machine. */
static void idle_wait(gcoll_comm *world, int rank)
{
    sum_check(world, 1);
    double before = cpu_seconds();

    if (rank == 0)
        sleep(1);
    sum_check(world, 2);
    CHECK(cpu_seconds() - before < 0.05);
}

static void use_after_fork(gcoll_comm *world, int rank)
{
    pid_t child = fork();
    gcoll_comm *node;
    int status;

    (void)rank;
    if (child == 0) {
        CHECK(gcoll_barrier(world, NULL) == GCOLL_ERR_CLAIMED);
        CHECK(strstr(gcoll_last_error(), "--ntasks-per-node"));
        CHECK(gcoll_comm_get("node", &node) == GCOLL_ERR_CLAIMED);
        _exit(EXIT_SUCCESS);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    sum_check(world, 9);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {
        { "rejected-call", rejected_call },
        { "unmatched-message", unmatched_message },
        { "threads", threads },
        { "abort-from-a-thread", abort_from_a_thread },
        { "freeing", freeing },
        { "idle-wait", idle_wait },
        { "use-after-fork", use_after_fork },
        { NULL, NULL },
    };

    return scenario_play(scenarios, argc > 1 ? argv[1] : NULL);
}
