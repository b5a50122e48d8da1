/* The real engine, with up to 64 ranks in this process, on a transport that misbehaves by seed.
 *
 * Usage: [GCOLL_ENGINE_SEEDS=FIRST[-LAST]] engine_test [PATTERN]
 *
 * Each test runs once for each seed, which also chooses the layout. A failed check aborts, since it
 * may be on any rank's stack, and prints the command that repeats it. */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include <cmocka.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

#include "core/fault/fault.h"
#include "tests/engine/dice.h"
#include "tests/engine/model.h"
#include "tests/engine/recovery.h"
#include "tests/engine/script.h"
#include "util/clock.h"

enum {
    DEFAULT_SEEDS = 150,
    LARGE_EVERY = 30, /* seeds */
    TIMEOUT_MS = 5000,
    MESSAGE_COUNT = 48,
    TAG_COUNT = 3,
};

static unsigned long first_seed, last_seed = DEFAULT_SEEDS - 1;

static struct {
    const char *test;
    unsigned long seed;
    struct world *world;
    uint64_t dice;
} trial;

static void trial_tell(void)
{
    if (!trial.world)
        return;
    if (world_running_rank() >= 0)
        fprintf(stderr, "That was on rank %d. ", world_running_rank());
    fprintf(stderr,
            "The world has %d ranks on %u nodes. To repeat this:\nGCOLL_ENGINE_SEEDS=%lu "
            "tests/engine/engine_test %s\n",
            trial.world->size, trial.world->table->node_count, trial.seed, trial.test);
}

static void crash_tell(int number)
{
    trial_tell();
    raise(number);
}

static void trials_run(const char *test, void (*run)(void *argument), void *argument)
{
    static const int large_nodes[] = { 8, 1, 64, 2, 16 };
    struct sigaction crash = { .sa_handler = crash_tell, .sa_flags = SA_RESETHAND };

    sigaction(SIGABRT, &crash, NULL);
    sigaction(SIGSEGV, &crash, NULL);
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_set_death_callback(trial_tell);
#endif
    trial.test = test;
    for (trial.seed = first_seed; trial.seed <= last_seed; trial.seed++) {
        trial.dice = trial.seed;
        for (const char *letter = test; *letter; letter++)
            trial.dice = id_derive(trial.dice, *letter);
        int nodes = 1 + dice_below(&trial.dice, 5);
        int per_node = (nodes == 1 ? 2 : 1) + dice_below(&trial.dice, nodes == 1 ? 8 : 3);

        if (trial.seed % LARGE_EVERY == 0) {
            nodes = large_nodes[trial.seed / LARGE_EVERY % 5];
            per_node = WORLD_MAX_RANKS / nodes;
        }
        trial.world = world_create(nodes, per_node, id_derive(trial.dice, 1));
        run(argument);
        world_destroy();
        trial.world = NULL;
    }
}

/* A few seeds say nothing about what the tests reach. */
static bool seeds_are_many(void)
{
    return last_seed - first_seed + 1 >= DEFAULT_SEEDS;
}

struct script_trials {
    enum trouble trouble;
    struct tally tally;
    unsigned long with_errors;
};

static void script_trial(void *argument)
{
    struct script_trials *trials = argument;
    int errors = trials->tally.errors;

    script_run(trial.world, trials->trouble, trial.dice, &trials->tally);
    trials->with_errors += trials->tally.errors > errors;
}

/* script.c judges each call. This checks that the seeds reach what the test is about. */
static void scripts_run(const char *test, enum trouble trouble)
{
    struct script_trials trials = { .trouble = trouble };

    trials_run(test, script_trial, &trials);
    if (!seeds_are_many())
        return;
    for (int collective = 0; collective < COLLECTIVE_COUNT; collective++)
        assert_true(trials.tally.results[collective] > 0);
    if (trouble != TROUBLE_NONE) {
        assert_true(trials.with_errors > (last_seed - first_seed) / 2);
        assert_true(trials.tally.results_after_error > 0);
    }
}

static void every_call_gives_the_result_of_the_model(void **state)
{
    (void)state;
    scripts_run(__func__, TROUBLE_NONE);
}

static void a_killed_rank_is_named_and_other_communicators_go_on(void **state)
{
    (void)state;
    scripts_run(__func__, TROUBLE_KILL);
}

static void a_lost_node_is_named_and_other_communicators_go_on(void **state)
{
    (void)state;
    scripts_run(__func__, TROUBLE_NODE_LOST);
}

static void lost_fragments_give_an_error_and_never_wrong_data(void **state)
{
    (void)state;
    scripts_run(__func__, TROUBLE_LOSS);
}

static void a_rank_that_exits_early_is_named(void **state)
{
    (void)state;
    scripts_run(__func__, TROUBLE_EXIT);
}

static void an_abort_fails_one_communicator_on_all_its_ranks(void **state)
{
    (void)state;
    scripts_run(__func__, TROUBLE_ABORT);
}

static void a_different_call_is_found_by_the_next_barrier(void **state)
{
    (void)state;
    scripts_run(__func__, TROUBLE_MISMATCH);
}

static void recovery_trial(void *tally)
{
    recovery_run(trial.world, trial.dice, tally);
}

static void survivors_agree_and_go_on_under_any_faults(void **state)
{
    struct recovery_tally tally = { 0 };
    long strikes = 0;

    (void)state;
    trials_run(__func__, recovery_trial, &tally);
    for (int kind = 0; kind < STRIKE_KINDS; kind++) {
        assert_true(tally.strikes[kind] > 0 || !seeds_are_many());
        strikes += tally.strikes[kind];
    }
    assert_true((tally.during_shrink > 0 && tally.errors > 0) || !seeds_are_many());
    print_message("%ld faults, %ld of them during a shrink; %ld shrinks, %ld right results, %ld "
                  "errors, the slowest after %ld ms\n",
                  strikes, tally.during_shrink, tally.shrinks, tally.results, tally.errors,
                  (long)tally.slowest_error_ms);
}

static void program_trial(void *program)
{
    world_run(*(void (**)(struct context *))program);
}

static void programs_run(const char *test, void (*program)(struct context *context))
{
    trials_run(test, program_trial, (void *)&program);
}

/* Rank 0 scatters to the others while they gather to it, so it may be that nobody waits. */
static void senders_program(struct context *context)
{
    struct operation call = { .comm = context_comm(context, "world"),
                              .collective = context->rank ? COLLECTIVE_GATHER : COLLECTIVE_SCATTER,
                              .count = 1 };

    operation_allocate(&call);
    int result = operation_call(&call, false);

    assert(result == GCOLL_OK || result == GCOLL_ERR_MISMATCH);
    assert(gcoll_barrier(call.comm, NULL) == GCOLL_ERR_MISMATCH);
    operation_free(&call);
}

static void ranks_that_disagree_and_only_send_are_found_out(void **state)
{
    (void)state;
    programs_run(__func__, senders_program);
}

/* One rank waits in a barrier, another is killed, and all others are away. */
static void lone_waiter_program(struct context *context)
{
    uint64_t dice = trial.dice;
    int size = trial.world->size, waiter = dice_below(&dice, size);
    int victim = (waiter + 1 + dice_below(&dice, size - 1)) % size;
    int64_t since_ms = clock_ms();

    if (context->rank == victim) {
        network_kill_after(trial.world->network, victim, 0, DEATH_OF_RANK);
        return;
    }
    if (context->rank != waiter)
        world_compute((int64_t)TIMEOUT_MS * MS);
    assert(gcoll_barrier(context_comm(context, "world"), NULL) == GCOLL_ERR_PEER);
    assert(strstr(gcoll_last_error(), own_name(trial.world->contexts[victim])));
    assert(context->rank != waiter || clock_ms() - since_ms < 500);
}

static void a_kill_ends_a_wait_for_other_ranks_at_once(void **state)
{
    (void)state;
    programs_run(__func__, lone_waiter_program);
}

/* Rank 0 heard long ago that the last rank's node has finished, and perhaps that the rank exited
 * with a failure. Its endpoint has not ended, so what it sent may still come. */
static void finished_node_program(struct context *context)
{
    int last = trial.world->size - 1, word;
    struct message ended = { .kind = MESSAGE_NODE_LOST, .code = true, .rank = last };
    struct message failed = {
        .kind = MESSAGE_RANKS_FAILED, .code = W_EXITCODE(3, 0), .rank = last, .comm = 1
    };

    if (context->rank > 0) {
        world_compute((int64_t)TIMEOUT_MS * 2 * MS);
        return;
    }
    fault_note(context, &ended);
    if (trial.seed % 2)
        fault_note(context, &failed);
    world_compute((int64_t)TIMEOUT_MS * MS);
    int64_t since_ms = clock_ms();

    assert(gcoll_recv(context_comm(context, "world"), &word, 1, GCOLL_INT32, last, 0, NULL) ==
           GCOLL_ERR_PEER);
    assert(clock_ms() - since_ms >= EXIT_STATUS_WAIT_MS);
    assert(clock_ms() - since_ms < 2L * EXIT_STATUS_WAIT_MS);
}

static void a_late_receive_waits_for_what_a_finished_node_sent(void **state)
{
    (void)state;
    programs_run(__func__, finished_node_program);
}

/* One rank is late within the timeout, and then late beyond it. */
static void straggler_program(struct context *context)
{
    uint64_t dice = trial.dice;
    int straggler = dice_below(&dice, trial.world->size);
    struct operation sum = { .comm = context_comm(context, "world"),
                             .collective = COLLECTIVE_ALLREDUCE,
                             .count = dice_magnitude(&dice, 12) };
    char named[200];

    trial.world->table->collective_timeout_ms = TIMEOUT_MS;
    operation_allocate(&sum);
    operation_fill(&sum, 0);
    if (context->rank == straggler)
        world_compute((int64_t)TIMEOUT_MS / 2 * MS);
    assert(operation_call(&sum, false) == GCOLL_OK);
    operation_check(&sum, 0);

    int64_t since_ms = clock_ms();

    if (context->rank == straggler)
        world_compute((int64_t)TIMEOUT_MS * 2 * MS);
    int result = operation_call(&sum, false);

    /* The straggler may find all that it needs, sent before the others gave up. */
    if (context->rank == straggler && result == GCOLL_OK)
        result = gcoll_barrier(sum.comm, NULL);
    snprintf(named, sizeof(named), "seconds: %s never arrived;",
             own_name(trial.world->contexts[straggler]));
    assert(result == GCOLL_ERR_TIMEOUT && strstr(gcoll_last_error(), named));
    /* The first to time out may have left the earlier call sooner, by the network's stalls. */
    assert(context->rank == straggler || labs(clock_ms() - since_ms - TIMEOUT_MS) < 1500);
    operation_free(&sum);
}

static void a_straggler_is_named_at_the_deadline(void **state)
{
    (void)state;
    programs_run(__func__, straggler_program);
}

/* One rank is so late that the others time out, and call again. */
static void late_shrink_program(struct context *context)
{
    uint64_t dice = trial.dice;
    int straggler = dice_below(&dice, trial.world->size);
    gcoll_comm *world = context_comm(context, "world"), *survivors[2] = { NULL };
    char named[200];

    trial.world->table->collective_timeout_ms = TIMEOUT_MS;
    snprintf(named, sizeof(named), "seconds: %s never called it;",
             own_name(trial.world->contexts[straggler]));
    if (context->rank == straggler)
        world_compute((int64_t)TIMEOUT_MS * 3 / 2 * MS);
    else
        assert(gcoll_comm_shrink(world, survivors) == GCOLL_ERR_TIMEOUT &&
               strstr(gcoll_last_error(), named));
    for (int i = 0; i < 2; i++)
        assert(gcoll_comm_shrink(world, &survivors[i]) == GCOLL_OK &&
               gcoll_size(survivors[i]) == trial.world->size);
    gcoll_comm_abort(survivors[0]);
    assert(gcoll_barrier(survivors[1], NULL) == GCOLL_OK);
    gcoll_comm_free(survivors[0]);
    gcoll_comm_free(survivors[1]);
}

static void a_shrink_waits_for_a_late_rank_and_can_be_repeated(void **state)
{
    (void)state;
    programs_run(__func__, late_shrink_program);
}

/* Rank 0 shrinks a healthy world, on which the others wait for it, while a request is pending.
 * Meanwhile the other nodes shrink communicators of their own. */
static void revoking_program(struct context *context)
{
    gcoll_comm *world = context_comm(context, "world"), *survivors = NULL;
    gcoll_request *pending = NULL;
    int words[2];

    assert(gcoll_recv(world, words, 1, GCOLL_INT32, 0, 1, &pending) == GCOLL_OK);
    assert(gcoll_start(pending) == GCOLL_OK);
    if (table_ranks(context->table)[context->rank].node > 0) {
        assert(gcoll_comm_shrink(context_comm(context, "node"), &survivors) == GCOLL_OK);
        assert(gcoll_barrier(survivors, NULL) == GCOLL_OK);
        gcoll_comm_free(survivors);
    }
    if (context->rank > 0)
        assert((context->rank % 2 ? gcoll_recv(world, words + 1, 1, GCOLL_INT32, 0, 0, NULL)
                                  : gcoll_barrier(world, NULL)) == GCOLL_ERR_ABORTED);
    assert(gcoll_comm_shrink(world, &survivors) == GCOLL_OK);
    assert(gcoll_wait(pending) == GCOLL_ERR_ABORTED && gcoll_request_free(pending) == GCOLL_OK);
    assert(gcoll_size(survivors) == trial.world->size &&
           gcoll_barrier(survivors, NULL) == GCOLL_OK);
    gcoll_comm_free(survivors);
}

static void a_shrink_ends_the_calls_that_still_wait(void **state)
{
    (void)state;
    programs_run(__func__, revoking_program);
}

static void operation_start(struct operation *operation)
{
    operation_allocate(operation);
    operation_fill(operation, 0);
    assert(operation_call(operation, true) == GCOLL_OK);
    assert(gcoll_start(operation->request) == GCOLL_OK);
}

/* Each rank sends a row of messages round a ring, and receives them tag by tag: in odd ranks by
 * blocking calls, and in even ones by requests. Few sizes occur, so that only the data tells most
 * messages apart. */
static void tags_program(struct context *context)
{
    struct operation sends[MESSAGE_COUNT], receives[MESSAGE_COUNT];
    uint64_t dice = trial.dice;
    int size = trial.world->size, distance = dice_below(&dice, size), tags[TAG_COUNT];
    size_t counts[] = { dice_magnitude(&dice, 5), dice_magnitude(&dice, 10),
                        dice_magnitude(&dice, 14) };
    bool blocks = context->rank % 2;

    for (int i = 0; i < MESSAGE_COUNT; i++) {
        sends[i] = (struct operation){ .comm = context_comm(context, "world"),
                                       .collective = COLLECTIVE_SEND,
                                       .root = (context->rank + distance) % size,
                                       .tag = dice_below(&dice, TAG_COUNT),
                                       .salt = i };
        sends[i].count = counts[dice_below(&dice, 3)];
        receives[i] = sends[i];
        receives[i].collective = COLLECTIVE_RECV;
        receives[i].root = (context->rank + size - distance) % size;
        operation_start(&sends[i]);
    }
    dice = id_derive(dice, context->rank);
    dice_shuffle(&dice, tags, TAG_COUNT);
    for (int i = 0; i < TAG_COUNT * MESSAGE_COUNT; i++) {
        struct operation *receive = &receives[i % MESSAGE_COUNT];

        if (receive->tag == tags[i / MESSAGE_COUNT] && blocks) {
            operation_allocate(receive);
            assert(operation_call(receive, false) == GCOLL_OK);
        } else if (receive->tag == tags[i / MESSAGE_COUNT]) {
            operation_start(receive);
        }
    }
    for (int i = 0; i < 2 * MESSAGE_COUNT; i++) {
        struct operation *operation = i % 2 ? &sends[i / 2] : &receives[i / 2];

        assert(!operation->request || gcoll_wait(operation->request) == GCOLL_OK);
        operation_check(operation, 0);
        gcoll_request_free(operation->request);
        operation_free(operation);
    }
}

static void messages_with_one_tag_keep_their_order(void **state)
{
    (void)state;
    programs_run(__func__, tags_program);
}

static bool seeds_parse(const char *text)
{
    char *end;

    first_seed = last_seed = strtoul(text, &end, 10);
    if (end > text && *end == '-')
        last_seed = strtoul(end + 1, &end, 10);
    return end > text && !*end && first_seed <= last_seed;
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_call_gives_the_result_of_the_model),
        cmocka_unit_test(messages_with_one_tag_keep_their_order),
        cmocka_unit_test(a_killed_rank_is_named_and_other_communicators_go_on),
        cmocka_unit_test(a_kill_ends_a_wait_for_other_ranks_at_once),
        cmocka_unit_test(a_lost_node_is_named_and_other_communicators_go_on),
        cmocka_unit_test(a_late_receive_waits_for_what_a_finished_node_sent),
        cmocka_unit_test(lost_fragments_give_an_error_and_never_wrong_data),
        cmocka_unit_test(a_rank_that_exits_early_is_named),
        cmocka_unit_test(an_abort_fails_one_communicator_on_all_its_ranks),
        cmocka_unit_test(a_different_call_is_found_by_the_next_barrier),
        cmocka_unit_test(ranks_that_disagree_and_only_send_are_found_out),
        cmocka_unit_test(a_straggler_is_named_at_the_deadline),
        cmocka_unit_test(a_shrink_waits_for_a_late_rank_and_can_be_repeated),
        cmocka_unit_test(a_shrink_ends_the_calls_that_still_wait),
        cmocka_unit_test(survivors_agree_and_go_on_under_any_faults),
    };
    const char *seeds = getenv("GCOLL_ENGINE_SEEDS");

    if (seeds && !seeds_parse(seeds)) {
        fprintf(stderr, "GCOLL_ENGINE_SEEDS is '%s'; give one such as 7, or 0-9999\n", seeds);
        return EXIT_FAILURE;
    }
    unsetenv("GCOLL_ALGORITHM");
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
