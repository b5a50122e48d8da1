/* Events and ballots from another agent, through to the straggler query, the agreement and the
 * messages for a rank. */
#include "launch/agent/ranks/stragglers.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stepped_loop.h"
#include "tests/unit/table_fixture.h"

enum {
    RANK_COUNT = 64,
    SHRINK_ID = 9
};

static struct step step = { .args.task.world_size = RANK_COUNT };
static struct client program;
static struct task task = { .first_rank = 1 };
static struct rank rank = { 1, .task = &task, .program = &program, .programs = 1 };
static struct tasks tasks = { .count = 1, .rank_count = 1, .ranks = (struct rank *[]){ &rank } };
static struct handshake handshake = { .step = &step };
static struct tree tree;
static struct programs programs = { &step, &tasks, .tree = &tree };
static int members_fd;
static bool told;

void fuzz_seeds(void)
{
    static const struct event seeds[] = {
        { EVENT_RANKS_FAILED, .group = { .ranks = 5, .first = 2, .status = 9 } },
        { EVENT_NODE_LOST, .node_lost = { 0 }, { "the gcoll-agent on n1 has died" } },
        { EVENT_COMM_FAILED,
          .comm_failed = { 7, 0, -5, 1, 9, 2 },
          { "rank 2 called gcoll_comm_abort" } },
        { EVENT_STRAGGLER_QUERY, .query = { 7, 0, 5 }, { "0-7,12,16-63:8" } },
        { EVENT_STRAGGLER_QUERY, .query = { 8, 1, 5 }, { "0-7" } },
        { EVENT_RAILS_PROBED, .probed = { .silent = 2 } },
    };

    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        seed_append_record(0, &seeds[i], event_bytes(&seeds[i]));
        seed_append_record(0, &seeds[i], event_bytes(&seeds[i]));
        seed_end();
    }
    const struct {
        struct ballot ballot;
        uint8_t left_out[RANK_COUNT / 8];
    } decision = { { SHRINK_ID, 0, RANK_COUNT, ROUND_DECIDED }, { 0x11 } };

    seed_append_record(1, &decision, sizeof(decision));
    seed_end();
}

void client_send(struct client *client, const struct message *message, int fd)
{
    assert(client == &program && fd < 0 && memchr(message->text, '\0', sizeof(message->text)));
    assert(message->rank < RANK_COUNT);
    told = true;
}

void client_warn(struct client *client, const char *text)
{
    assert(client == &program && *text);
}

/* No event may end a program's connection. */
void client_catch_up(struct client *client)
{
    assert(!client);
}

void client_close(struct client *client)
{
    assert(!client);
}

void client_refuse(struct client *client, int code, const char *format, ...)
{
    (void)code, (void)format;
    assert(!client);
}

static void event_take(struct tree *of, const struct event *event, bool own)
{
    assert(of == &tree && own && event_bytes(event) <= sizeof(*event));
    notices_tell_all(&programs.notices);
    agreements_take_event(&programs.agreements, event);
    if (event->kind == EVENT_STRAGGLER_QUERY)
        stragglers_answer(&programs, event);
}

static bool record_take(struct record record)
{
    struct event event;

    if (record.kind % 2)
        agreements_take_record(&programs.agreements, record.data, record.size);
    else if (event_parse(record.data, record.size, &step.plan.node_map, &event) &&
             event.kind != EVENT_ALL_READY)
        tree_publish(&tree, &event);
    loop_skip();
    return told;
}

/* One node, and a rank that has ended four collectives on communicator 7. */
static void step_make(void)
{
    static const struct nodeinfo *nodeinfo;
    struct nodeinfo_draft draft;

    nodeinfo_draft_begin(&draft, "n1", 1, 0);
    nodeinfo = nodeinfo_draft_end(&draft);
    step.plan.node_map = (struct node_map){ 1, RANK_COUNT, &nodeinfo };
    step.plan.table = table_make(1, RANK_COUNT);
    members_fd = sealed_create("members", table_order(step.plan.table), RANK_COUNT * sizeof(int));
    assert(programs_prepare(&programs) == 0);
    *(struct activity *)program_activity(&programs, &rank, 0) =
        (struct activity){ .marks_taken = 1, .marks = { { 7, .started = 4, .ended = 4 } } };
}

bool fuzz_input(void *data, size_t size)
{
    static const struct tree_handler handler = { .event = event_take };

    if (!step.loop)
        step_make();
    step.loop = loop_reset();
    tree_init(&tree, &handshake, &handler);
    notices_init(&programs.notices, &tree, &tasks);
    agreements_init(&programs.agreements, &tree, &tasks);
    agreements_take_message(
        &programs.agreements, &rank,
        &(struct message){ .kind = MESSAGE_SHRINK, .rank = 1, .comm = SHRINK_ID }, members_fd);
    rank.told = NULL;
    told = false;
    bool heard = records_each(data, size, record_take);

    agreements_destroy(&programs.agreements);
    tree_destroy(&tree);
    return heard;
}
