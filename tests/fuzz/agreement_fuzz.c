/* What an agent is told about shrinks: by its two ranks, and by its neighbours in the tree. */
#include <unistd.h>

#include "gcoll.h"
#include "launch/agent/ranks/agreement.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stepped_loop.h"
#include "tests/unit/table_fixture.h"

enum action {
    BALLOT,
    EVENT,
    CALL, /* with the members */
    OVERDUE,
    REPLAY,
    WAIT,
    ACTION_COUNT
};

enum {
    NODE_COUNT = 2,
    PER_NODE = 2, /* the agent has ranks 0 and 2 */
    RANK_COUNT = NODE_COUNT * PER_NODE,
    ID = 7
};

static struct step step;
static struct tree tree = { .step = &step };
static struct agreements agreements;
static struct task task;
static struct client clients[PER_NODE];
static struct rank ranks[PER_NODE], *rank_list[] = { &ranks[0], &ranks[1] };
static const struct tasks tasks = { .rank_count = PER_NODE, .ranks = rank_list };
static int unanswered[PER_NODE];
static bool decided;

static void ballot_seed(uint32_t round, uint8_t first_set, uint8_t second_set)
{
    struct {
        struct ballot ballot;
        uint8_t sets[2];
    } record = { { ID, .size = RANK_COUNT, round }, { first_set, second_set } };

    seed_append_record(BALLOT, &record,
                       sizeof(record.ballot) + (round > 0) + (round != ROUND_DECIDED));
    seed_append_record(WAIT, NULL, 0);
}

void fuzz_seeds(void)
{
    static const uint32_t members[] = { 0, 1, 2, 3 };
    static const struct event events[] = { { EVENT_RANKS_FAILED, .group = { 1, .first = 3 } },
                                           { EVENT_UNREACHABLE, .unreachable.peer = 3 } };

    for (size_t i = 0; i < COUNT_OF(events); i++) {
        seed_append_record(CALL, members, sizeof(members));
        seed_append_record(OVERDUE, NULL, 0);
        seed_append_record(ACTION_COUNT + CALL, members, sizeof(members));
        seed_append_record(EVENT, &events[i], event_bytes(&events[i]));
        ballot_seed(0, 0xa, 0);
        seed_append_record(REPLAY, NULL, 0);
        ballot_seed(i ? 1 : ROUND_DECIDED, 8, 0xa);
        seed_append_record(CALL, members, sizeof(members));
        seed_end();
    }
}

void client_send(struct client *client, const struct message *message, int fd)
{
    assert(fd < 0 && message->comm == ID && unanswered[client - clients] > 0);
    text_touch(message->text);
    unanswered[client - clients] -= message->kind == MESSAGE_SHRUNK;
    decided |= message->kind == MESSAGE_SHRUNK && message->code == GCOLL_OK;
}

void tree_send_agreement(struct tree *of, struct edge *edge, const void *data, size_t size)
{
    assert(of == &tree && !edge && size > sizeof(struct ballot));
    bytes_touch(data, size);
}

void tree_publish(struct tree *of, const struct event *event)
{
    if (event_store_add(&of->events, event, 0))
        agreements_take_event(&agreements, event);
}

bool repair_node_has_left(const struct tree *of, int node)
{
    return event_store_find(&of->events,
                            &(struct event){ EVENT_NODE_LOST, .node_lost.node = node });
}

static bool action_take(struct record record)
{
    int action = record.kind % ACTION_COUNT;
    struct rank *rank = &ranks[record.kind / ACTION_COUNT % PER_NODE];
    struct message message = { .kind = action == CALL ? MESSAGE_SHRINK : MESSAGE_SHRINK_OVERDUE,
                               .rank = rank->number,
                               .comm = ID };
    struct event event;

    if (action == BALLOT) {
        agreements_take_record(&agreements, record.data, record.size);
    } else if (action == EVENT) {
        if (event_parse(record.data, record.size, &step.plan.node_map, &event))
            tree_publish(&tree, &event);
    } else if (action == CALL || action == OVERDUE) {
        int fd = sealed_create("members", record.data, record.size);

        unanswered[rank->local] += action == CALL;
        agreements_take_message(&agreements, rank, &message, fd);
        close(fd);
    } else if (action == REPLAY) {
        agreements_replay(&agreements, NULL);
        agreements_miss_node(&agreements, 1);
    } else {
        loop_skip();
    }
    return decided;
}

bool fuzz_input(void *data, size_t size)
{
    struct step_table *table = table_make(NODE_COUNT, PER_NODE);

    step.loop = loop_reset();
    step.plan.table = table;
    step.plan.node_map = (struct node_map){ NODE_COUNT, RANK_COUNT, NULL };
    for (int local = 0; local < PER_NODE; local++) {
        ranks[local] =
            (struct rank){ local * NODE_COUNT, local, &task, &clients[local], .programs = 1 };
        unanswered[local] = 0;
    }
    decided = false;
    tree.events = (struct event_store){ 0 };
    STAILQ_INIT(&tree.events.kept);
    agreements_init(&agreements, &tree, &tasks);
    records_each(data, size, action_take);
    agreements_destroy(&agreements);
    event_store_free(&tree.events);
    free(table);
    return decided;
}
