/* Rank 2 of four dies or stops while it copies a message for rank 0. The others go on
 * in communicators that do not hold it. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "scenario.h"

enum {
    VICTIM = 2,
    BYTES = 16384,
    LAP_BYTES = 1 << 20, /* more than a channel holds */
    LAP_CALLS = 600,
};

static unsigned char *message;

static void message_hide(void)
{
    message = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(message != MAP_FAILED);
    for (int i = 0; i < BYTES; i++)
        message[i] = (unsigned char)(i % 251);
    CHECK(mprotect(message, BYTES, PROT_NONE) == 0);
}

static gcoll_comm *others_make(gcoll_comm *world)
{
    gcoll_comm *others;

    OK(gcoll_comm_create(world, (int[]){ 0, 1, 3 }, 3, &others));
    return others;
}

static void comm_use(gcoll_comm *comm)
{
    int count = LAP_BYTES / sizeof(int), *numbers = zeroed(LAP_BYTES);

    for (int i = 0; i < count; i++)
        numbers[i] = i;
    OK(gcoll_allreduce(comm, numbers, numbers, count, GCOLL_INT32, GCOLL_SUM, NULL));
    for (int i = 0; i < count; i++)
        CHECK(numbers[i] == i * gcoll_size(comm));
    for (int i = 0; i < LAP_CALLS; i++)
        sum_check(comm, i);
    free(numbers);
}

static void death(gcoll_comm *world, int rank)
{
    gcoll_comm *old = rank == VICTIM ? NULL : others_make(world);

    sum_check(world, 1);
    if (rank == VICTIM) {
        /* Neither a sanitizer's handler nor a core file. */
        signal(SIGSEGV, SIG_DFL);
        prctl(PR_SET_DUMPABLE, 0);
        message_hide();
        gcoll_send(world, message, BYTES, GCOLL_UINT8, 0, 0, NULL);
        exit(EXIT_FAILURE);
    }
    CHECK(gcoll_barrier(world, NULL) == GCOLL_ERR_PEER);
    printf("%s\n", gcoll_last_error());
    comm_use(old);
    comm_use(others_make(world));
}

static void stop_then_reveal(int signal_number)
{
    (void)signal_number;
    raise(SIGSTOP);
    /* NOLINTNEXTLINE(bugprone-signal-handler): a bare system call. */
    mprotect(message, BYTES, PROT_READ);
}

static void stop_await(int pid)
{
    char path[32], state = 0;

    snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    for (; state != 'T'; usleep(1000)) {
        FILE *file = fopen(path, "r");

        CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1);
        fclose(file);
    }
}

static void stop(gcoll_comm *world, int rank)
{
    int pid = rank == VICTIM ? getpid() : 0, next = 7;

    OK(gcoll_allreduce(world, &pid, &pid, 1, GCOLL_INT32, GCOLL_SUM, NULL));
    if (rank == VICTIM) {
        signal(SIGSEGV, stop_then_reveal);
        message_hide();
        OK(gcoll_send(world, message, BYTES, GCOLL_UINT8, 0, 0, NULL));
        OK(gcoll_send(world, &next, 1, GCOLL_INT32, 0, 0, NULL));
    } else {
        stop_await(pid);
        comm_use(others_make(world));
    }
    if (rank == 0) {
        unsigned char received[BYTES];

        CHECK(kill(pid, SIGCONT) == 0);
        OK(gcoll_recv(world, received, BYTES, GCOLL_UINT8, VICTIM, 0, NULL));
        for (int i = 0; i < BYTES; i++)
            CHECK(received[i] == i % 251);
        OK(gcoll_recv(world, &pid, 1, GCOLL_INT32, VICTIM, 0, NULL));
        CHECK(pid == next);
    }
    comm_use(world);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = { { "death", death }, { "stop", stop }, { 0 } };

    CHECK(argc == 2);
    return scenario_play(scenarios, argv[1]);
}
