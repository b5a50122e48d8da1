/* The agents' tree and agreement in large steps, where the ranks are only counters. */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "gcoll.h"
#include "proto/meeting_record.h"
#include "tests/engine/agents.h"
#include "tests/unit/table_fixture.h"
#include "util/bits.h"
#include "util/sealed.h"

enum {
    MANY_NODES = 1000,
    LEVELS = 4, /* below the root of so many */
    FEW_NODES = 20,
    DEATH_MS = 1000,
    DETECTION_MS = 4000,
};

static struct step_table *table;
static struct heard {
    int messages, failed_ranks, failed_comms, left_out;
    bool shrunk, reads_nothing;
} * heard;

static bool rank_tell(int rank, struct message *message)
{
    struct heard *own = &heard[rank];

    own->messages++;
    own->failed_comms += message->kind == MESSAGE_COMM_FAILED;
    own->failed_ranks += message->kind == MESSAGE_RANKS_FAILED ? bits_count(message->comm) : 0;
    own->shrunk |= message->kind == MESSAGE_SHRUNK && message->code == GCOLL_OK;
    for (const char *four = message->text; message->kind == MESSAGE_LEFT_OUT && *four; four++)
        own->left_out += bits_count(*four - 'a');
    return !own->reads_nothing;
}

/* Rank r is on node r % nodes. */
static void step_begin(int nodes, int per_node, bool fabric)
{
    table = table_make(nodes, per_node);
    table->fabric_offset *= fabric;
    heard = calloc(table->rank_count, sizeof(*heard));
    virtual_ns = MS;
    agents_create(table, 7, rank_tell);
}

static int step_end(void **state)
{
    (void)state;
    agents_destroy();
    free(heard);
    free(table);
    return 0;
}

static void time_pass(int64_t ms)
{
    agents_run_until(virtual_ns + ms * MS);
}

static void world_shrink(int first, int end)
{
    uint32_t *members = calloc(table->rank_count, sizeof(*members));

    for (uint32_t rank = 0; rank < table->rank_count; rank++)
        members[rank] = rank;
    int fd = sealed_create("members", members, table->rank_count * sizeof(*members));

    for (int rank = first; rank < end; rank++)
        agents_take_message(
            rank, &(struct message){ .kind = MESSAGE_SHRINK, .rank = rank, .comm = 1 }, fd);
    close(fd);
    free(members);
}

static void comm_fail(int rank, uint64_t id, const char *members)
{
    struct message report = { .kind = MESSAGE_COMM_FAILED, .code = GCOLL_ERR_PEER, .comm = id };

    snprintf(report.text, sizeof(report.text), "%s it failed", members);
    agents_take_message(rank, &report, -1);
}

static void assert_none_is_lost(void)
{
    for (uint32_t node = 0; node < table->node_count; node++)
        for (uint32_t other = 0; other < table->node_count; other++)
            assert_false(agents_has_lost(node, other) || agents_knows_finished(node, other));
}

static void a_shrink_costs_each_node_few_records_and_no_connection(void **state)
{
    (void)state;
    step_begin(MANY_NODES, 5, false);
    agents_end_program(4500, false, SIGKILL);
    world_shrink(0, 5 * MANY_NODES);
    time_pass(2000);
    for (int rank = 0; rank < 5 * MANY_NODES; rank++)
        assert_true(rank == 4500 || (heard[rank].shrunk && heard[rank].left_out == 1));
    print_message("%ld records for each node\n", agents_figures()->records / MANY_NODES);
    assert_true(agents_figures()->records < 200L * MANY_NODES);
    assert_int_equal(agents_figures()->dials, 0);
}

static void nodes_that_die_with_all_their_neighbours_are_found(void **state)
{
    enum {
        DEAD = 100
    };

    (void)state;
    step_begin(MANY_NODES / 2, 1, false);
    for (int node = 0; node < DEAD; node++)
        agents_kill(node, false);
    world_shrink(DEAD, MANY_NODES / 2);
    time_pass(PEER_TIMEOUT_MS + 5 * DETECTION_MS);
    for (int rank = DEAD; rank < MANY_NODES / 2; rank++)
        assert_true(heard[rank].shrunk && heard[rank].left_out == DEAD);
}

static void a_node_that_is_cut_off_from_many_does_not_hang(void **state)
{
    (void)state;
    step_begin(MANY_NODES, 1, false);
    agents_cut(700, ALL_NODES, NEVER, false);
    world_shrink(0, MANY_NODES);
    time_pass(PEER_TIMEOUT_MS + DETECTION_MS);
    assert_true(heard[0].shrunk && heard[0].left_out == 1);
    time_pass(PEER_TIMEOUT_MS + 200L * MANY_NODES);
    assert_true(heard[700].shrunk && heard[700].left_out == MANY_NODES - 1);
}

static void the_tree_closes_up_cheaply_when_low_nodes_finish(void **state)
{
    enum {
        FINISHED = 300
    };

    (void)state;
    step_begin(MANY_NODES, 1, false);
    for (int node = 0; node < FINISHED; node++) {
        agents_end_program(node, false, 0);
        time_pass(node % 3 ? 0 : 20);
    }
    time_pass(3 * PEER_TIMEOUT_MS);
    print_message("%ld dials, at most %d edges\n", agents_figures()->dials,
                  agents_figures()->most_edges);
    assert_true(agents_figures()->dials < 10L * MANY_NODES);
    assert_true(agents_figures()->most_edges <= 2 * (LEVELS * FAN_OUT + 1));
    agents_end_program(MANY_NODES - 1, false, SIGKILL);
    time_pass(DEATH_MS);
    for (int node = FINISHED; node < MANY_NODES - 1; node++) {
        assert_int_equal(heard[node].failed_ranks, 1);
        for (int other = 0; other < FINISHED && node % 50 == 0; other++)
            assert_true(agents_knows_finished(node, other) && !agents_has_lost(node, other));
    }
}

static void every_death_is_told_in_few_messages_and_only_as_ranks_read(void **state)
{
    enum {
        RANKS = FEW_NODES * 128
    };

    (void)state;
    step_begin(FEW_NODES, 128, false);
    heard[1].reads_nothing = true;
    for (int rank = 2; rank < RANKS; rank++)
        agents_end_program(rank, false, SIGKILL);
    time_pass(DEATH_MS);
    assert_int_equal(heard[0].failed_ranks, RANKS - 2);
    assert_true(heard[0].messages <= 3 * FEW_NODES);
    assert_int_equal(heard[1].messages, 1);
    heard[1].reads_nothing = false;
    agents_drain(1);
    assert_int_equal(heard[1].failed_ranks, RANKS - 2);
}

static void a_failed_communicator_is_told_only_to_its_members(void **state)
{
    (void)state;
    step_begin(FEW_NODES, 4, false);
    comm_fail(3, 1, "3-63:20");
    time_pass(DEATH_MS);
    assert_int_equal(agents_figures()->records, 0);
    comm_fail(21, 2, "20-39:1");
    time_pass(DEATH_MS);
    for (int rank = 0; rank < 4 * FEW_NODES; rank++)
        assert_int_equal(heard[rank].failed_comms, (rank % 20 == 3) + (rank / 20 == 1));
}

static void an_event_crosses_a_failed_edge_in_time(void **state)
{
    (void)state;
    step_begin(FEW_NODES, 1, false);
    for (int resets = 0; resets < 2; resets++) {
        agents_break_edges(1, resets);
        comm_fail(10, resets, "0-19");
        time_pass(resets ? 500 : 2500);
        assert_int_equal(heard[19].failed_comms, resets + 1);
    }
    assert_none_is_lost();
}

/* Or the ranks that fail because of the silent node would be blamed in its place. */
static void an_event_goes_round_a_silent_node_before_a_dial_has_failed(void **state)
{
    (void)state;
    step_begin(FEW_NODES, 1, false);
    agents_kill(0, false);
    comm_fail(10, 1, "0-19");
    time_pass(2600);
    for (int rank = 1; rank < FEW_NODES; rank++)
        assert_int_equal(heard[rank].failed_comms, 1);
}

static void two_nodes_that_only_others_reach_are_not_lost(void **state)
{
    (void)state;
    step_begin(FEW_NODES, 1, false);
    agents_cut(0, 1, NEVER, false);
    time_pass(20 * PEER_TIMEOUT_MS);
    world_shrink(0, FEW_NODES);
    time_pass(DEATH_MS);
    assert_true(heard[10].shrunk && heard[10].left_out == 0);
    assert_none_is_lost();
}

static void any_outage_shorter_than_the_timeout_is_survived(void **state)
{
    (void)state;
    step_begin(FEW_NODES, 1, false);
    for (int node = 0; node < 6; node++) {
        agents_cut(node / 2, ALL_NODES, PEER_TIMEOUT_MS - 1, node % 2);
        time_pass(3 * PEER_TIMEOUT_MS);
    }
    assert_none_is_lost();
}

/* Either side may be the first to give the other up. */
static void an_outage_of_about_the_timeout_loses_no_other_node(void **state)
{
    for (int ms = PEER_TIMEOUT_MS; ms < PEER_TIMEOUT_MS + DETECTION_MS; ms += 130) {
        step_begin(FEW_NODES, 1, true);
        agents_cut(1, ALL_NODES, ms, false);
        agents_take_message(1, &(struct message){ .kind = MESSAGE_UNREACHABLE, .rank = 0 }, -1);
        time_pass(4 * PEER_TIMEOUT_MS);
        assert_int_equal(agents_has_lost(5, 1), agents_has_lost(1, 0));
        for (int node = 0; node < FEW_NODES; node++)
            assert_true(node == 1 || !agents_has_lost(5, node));
        step_end(state);
    }
}

static void with_a_fabric_a_silent_node_is_lost_only_once_it_is_missed(void **state)
{
    (void)state;
    step_begin(FEW_NODES, 1, true);
    agents_cut(5, ALL_NODES, NEVER, false);
    agents_kill(12, false);
    time_pass(20 * PEER_TIMEOUT_MS);
    assert_none_is_lost();
    agents_take_message(19, &(struct message){ .kind = MESSAGE_UNREACHABLE, .rank = 12 }, -1);
    time_pass(DETECTION_MS);
    assert_true(agents_has_lost(3, 12) && !agents_has_lost(3, 5));
    world_shrink(0, FEW_NODES);
    time_pass(DETECTION_MS);
    assert_true(heard[3].shrunk && heard[3].left_out == 2);
}

static void the_rank_that_others_cannot_reach_is_left_out(void **state)
{
    (void)state;
    step_begin(FEW_NODES, 1, false);
    for (int rank = 1; rank < 5; rank++)
        agents_take_message(rank, &(struct message){ .kind = MESSAGE_UNREACHABLE, .rank = 0 }, -1);
    world_shrink(0, FEW_NODES);
    time_pass(DEATH_MS);
    assert_true(heard[3].shrunk && heard[3].left_out == 1);
}

#define step_test(name) cmocka_unit_test_teardown(name, step_end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        step_test(a_shrink_costs_each_node_few_records_and_no_connection),
        step_test(nodes_that_die_with_all_their_neighbours_are_found),
        step_test(a_node_that_is_cut_off_from_many_does_not_hang),
        step_test(the_tree_closes_up_cheaply_when_low_nodes_finish),
        step_test(every_death_is_told_in_few_messages_and_only_as_ranks_read),
        step_test(a_failed_communicator_is_told_only_to_its_members),
        step_test(an_event_crosses_a_failed_edge_in_time),
        step_test(an_event_goes_round_a_silent_node_before_a_dial_has_failed),
        step_test(two_nodes_that_only_others_reach_are_not_lost),
        step_test(any_outage_shorter_than_the_timeout_is_survived),
        cmocka_unit_test(an_outage_of_about_the_timeout_loses_no_other_node),
        step_test(with_a_fabric_a_silent_node_is_lost_only_once_it_is_missed),
        step_test(the_rank_that_others_cannot_reach_is_left_out),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
