/* The shared-memory transport while its writers stop and die: at each instruction of a send, many
 * at once, and at random. */
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/shm_fixture.h"

#include <cmocka.h>

#include "tests/engine/dice.h"
#include "transport/shm/shm_parts.h"
#include "util/bits.h"
#include "util/clock.h"

enum {
    HEALTHY = 1, /* the rank that nothing happens to */
    VICTIM = 2,
    /* An optimised send has fewer instructions. GCOLL_SHM_STOPS raises this for other builds. */
    MAX_STOPS = 450,
    CROWD = 40,
    CROWD_BYTES = 32 << 10,
    THREADS = 4,
    SEEDS = 4,
    THREAD_MESSAGES = 3000,
    PATIENCE_MS = 60000,
};

static pid_t child_start(void)
{
    pid_t child = fork();

    assert_true(child >= 0);
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

static int status_await(pid_t child)
{
    int status;

    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    return status;
}

/* Does the agent's part too. */
static void child_kill(struct node *node, int rank, pid_t child)
{
    kill(child, SIGKILL);
    assert_true(WIFSIGNALED(status_await(child)));
    shared_state(node->memory, rank)->ended = 1;
}

/* Rank 0 comes to sleep without a limit, and is woken from that. */
static void recovery_check(struct node *node, uint64_t *dice)
{
    int64_t deadline_ms = clock_ms() + PATIENCE_MS;

    while (receiver_drain(node) != -1) {
        assert_true(clock_ms() < deadline_ms);
        usleep(500);
    }
    lap_send(node, HEALTHY, dice);
}

/* A traced child that stops before and after a message of `bytes`, and then sends one of 8. */
static pid_t victim_start(struct node *node, size_t bytes)
{
    pid_t child = child_start();

    if (child == 0) {
        pid_t self = getpid();

        ptrace(PTRACE_TRACEME, 0, NULL, NULL);
        kill(self, SIGSTOP);
        send_start(&node->ranks[VICTIM], bytes, NULL);
        kill(self, SIGSTOP);
        send_finish(&node->ranks[VICTIM]);
        send_start(&node->ranks[VICTIM], 8, NULL);
        send_finish(&node->ranks[VICTIM]);
        _exit(0);
    }
    assert_true(WIFSTOPPED(status_await(child)));
    return child;
}

/* Returns how many instructions it ran, which are fewer if the first send has ended. */
static int victim_step(pid_t child, int steps)
{
    for (int done = 0; done < steps; done++) {
        assert_int_equal(ptrace(PTRACE_SINGLESTEP, child, NULL, NULL), 0);
        if (WSTOPSIG(status_await(child)) == SIGSTOP)
            return done;
    }
    return steps;
}

static void victim_finish(struct node *node, pid_t child)
{
    uint32_t received = node->ranks[VICTIM].received;
    int status;

    do
        assert_int_equal(ptrace(PTRACE_CONT, child, NULL, NULL), 0);
    while (WIFSTOPPED(status = status_await(child)));
    assert_int_equal(status, 0);
    assert_true(received == 2 || node->rings[0] > 0);
    /* The second message may be at the head, and must not overtake the first. */
    receiver_take(node, VICTIM, 1, 8);
    receiver_drain(node);
    assert_int_equal(node->ranks[VICTIM].received, 2);
}

/* Stops a send after `steps` instructions, and returns how many it ran. */
static int stop_try(size_t bytes, int steps, bool kills)
{
    struct node *node = node_open(3, 3);
    struct endpoint *from = node->ranks[VICTIM].from;
    uint64_t dice = steps;

    receiver_drain(node);
    pid_t child = victim_start(node, bytes);

    steps = victim_step(child, steps);
    if (kills)
        child_kill(node, VICTIM, child);
    lap_send(node, HEALTHY, &dice);
    assert_int_equal(from->ops->has_ended(from), kills);
    if (!kills)
        victim_finish(node, child);
    recovery_check(node, &dice);
    node_close(node);
    return steps;
}

static void a_writer_may_stop_or_die_at_any_instruction(void **state)
{
    static const size_t sizes[] = { 8, 300,
                                    5000 }; /* in the cell, in a run of two, and in a slot */
    const char *wanted = getenv("GCOLL_SHM_STOPS");
    int stops = wanted ? (int)strtol(wanted, NULL, 10) : MAX_STOPS;

    (void)state;
    /* Binds the C library's functions, which would otherwise lengthen the first send. */
    stop_try(8, 0, true);
    for (size_t i = 0; i < sizeof(sizes) / sizeof(sizes[0]); i++) {
        int length = stop_try(sizes[i], INT32_MAX, false);

        for (int steps = 0; steps < length; steps += length / stops + 1) {
            stop_try(sizes[i], steps, false);
            stop_try(sizes[i], steps, true);
        }
        assert_true(length > 20);
    }
}

static char *hidden;

static void stop_then_reveal(int signal_number)
{
    (void)signal_number;
    raise(SIGSTOP);
    /* NOLINTNEXTLINE(bugprone-signal-handler): a bare system call. */
    mprotect(hidden, CROWD_BYTES, PROT_READ);
}

/* A child that stops in the middle of its copy. */
static pid_t copier_start(struct node *node, int rank)
{
    pid_t child = child_start();

    if (child == 0) {
        hidden = mmap(NULL, CROWD_BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(hidden, message_data(rank, 0), CROWD_BYTES);
        mprotect(hidden, CROWD_BYTES, PROT_NONE);
        signal(SIGSEGV, stop_then_reveal);
        send_start(&node->ranks[rank], CROWD_BYTES, hidden);
        send_finish(&node->ranks[rank]);
        _exit(0);
    }
    assert_true(WIFSTOPPED(status_await(child)));
    return child;
}

static void crowd_try(int size)
{
    struct node *node = node_open(size, VICTIM + CROWD);
    int64_t deadline_ms = clock_ms() + PATIENCE_MS;
    pid_t children[VICTIM + CROWD] = { 0 };
    uint64_t dice = size;

    for (int rank = VICTIM; rank < node->used; rank++)
        children[rank] = copier_start(node, rank);
    receiver_drain(node);
    lap_send(node, HEALTHY, &dice);
    for (int rank = VICTIM; rank < node->used; rank++) {
        if (rank % 2) {
            child_kill(node, rank, children[rank]);
            continue;
        }
        kill(children[rank], SIGCONT);
        for (; node->ranks[rank].received == 0; sched_yield()) {
            receiver_drain(node);
            assert_true(clock_ms() < deadline_ms);
        }
        assert_int_equal(status_await(children[rank]), 0);
    }
    recovery_check(node, &dice);
    node_close(node);
}

static void stopped_writers_hold_up_only_their_own_messages(void **state)
{
    (void)state;
    crowd_try(VICTIM + CROWD);
    crowd_try(128);
}

/* Rank 1 sends the same bytes to each of the others. Returns how many share its fullest slot. */
static int readers_send(struct node *node, int readers, uint64_t round)
{
    struct transport *writer = node->ranks[1].transport;
    const struct shm *shm = (struct shm *)writer;
    int most = 0;

    for (int rank = 2; rank < 2 + readers; rank++) {
        struct endpoint *to = writer->ops->connect(writer, rank);
        struct outgoing message = { .frame.total = CROWD_BYTES,
                                    .data = message_data(0, 0),
                                    .round = round };

        if (!to->ops->send(to, &message))
            to->ops->cancel(to, &message);
    }
    for (int slot = 0; slot < SHARED_SLOTS; slot++)
        most = shm->slots[slot].holders > most ? shm->slots[slot].holders : most;
    return most;
}

static void readers_of_one_round_share_a_copy_in_fifteens(void **state)
{
    struct node *node = node_open(64, 2);
    const struct shm *shm = (struct shm *)node->ranks[1].transport;

    (void)state;
    assert_int_equal(readers_send(node, 31, 1), 15);
    assert_int_equal(bits_count(shm->idle_slots), SHARED_SLOTS - 3);
    node_close(node);
}

static void readers_that_keep_all_slots_hold_up_no_other(void **state)
{
    struct node *node = node_open(64, 2);
    uint64_t dice = 1;

    (void)state;
    assert_int_equal(readers_send(node, SHARED_SLOTS, 0), 1);
    assert_int_equal(((struct shm *)node->ranks[1].transport)->idle_slots, 0);
    recovery_check(node, &dice);
    node_close(node);
}

static void a_blocked_writer_is_rung_when_there_is_room(void **state)
{
    struct node *node = node_open(64, 64);
    struct node_rank *writer = &node->ranks[33];

    (void)state;
    while (!writer->sending)
        send_start(writer, MAX_MESSAGE_BYTES, NULL);
    assert_true(writer->transport->ops->arm(writer->transport) > 0);
    receiver_drain(node);
    for (int rank = 1; rank < node->used; rank++)
        assert_int_equal(node->rings[rank], rank == 33);
    node_close(node);
}

static void thread_pause(int signal_number)
{
    (void)signal_number;
    /* NOLINTNEXTLINE(bugprone-signal-handler): a bare system call. */
    nanosleep(&(struct timespec){ .tv_nsec = 500000 }, NULL);
}

static uint64_t thread_seed;

static void *thread_write(void *argument)
{
    struct node_rank *rank = argument;
    uint64_t dice = thread_seed * MAX_USED_RANKS + rank->host.rank;

    for (int i = 0; i < THREAD_MESSAGES; i++) {
        send_start(rank, dice_one_in(&dice, 4) ? 8 : dice_magnitude(&dice, 16), NULL);
        send_finish(rank);
    }
    return NULL;
}

static void racing_writers_that_pause_at_random_stay_in_order(void **state)
{
    (void)state;
    signal(SIGUSR1, thread_pause);
    for (thread_seed = 0; thread_seed < SEEDS; thread_seed++) {
        struct node *node = node_open(thread_seed % 2 ? 100 : THREADS + 1, THREADS + 1);
        struct transport *receiver = node->ranks[0].transport;
        int64_t deadline_ms = clock_ms() + PATIENCE_MS;
        uint64_t dice = thread_seed;
        pthread_t threads[THREADS + 1];

        for (int rank = 1; rank <= THREADS; rank++)
            assert_false(pthread_create(&threads[rank], NULL, thread_write, &node->ranks[rank]));
        for (int rank = 1; rank <= THREADS; rank++) {
            while (node->ranks[rank].received < THREAD_MESSAGES) {
                int other = 1 + dice_below(&dice, THREADS);

                if (dice_one_in(&dice, 200))
                    pthread_kill(threads[other], SIGUSR1);
                if (dice_one_in(&dice, 8))
                    receiver_take(node, other, node->ranks[other].received, 8);
                if (!receiver->ops->poll(receiver, 0) && receiver->ops->arm(receiver) != 0)
                    sched_yield();
                assert_true(clock_ms() < deadline_ms);
            }
        }
        for (int rank = 1; rank <= THREADS; rank++)
            pthread_join(threads[rank], NULL);
        recovery_check(node, &dice);
        node_close(node);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_writer_may_stop_or_die_at_any_instruction),
        cmocka_unit_test(stopped_writers_hold_up_only_their_own_messages),
        cmocka_unit_test(readers_of_one_round_share_a_copy_in_fifteens),
        cmocka_unit_test(readers_that_keep_all_slots_hold_up_no_other),
        cmocka_unit_test(a_blocked_writer_is_rung_when_there_is_room),
        cmocka_unit_test(racing_writers_that_pause_at_random_stay_in_order),
    };

    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
