/* Events from another agent, through to the straggler query and the messages for a rank. */
#include "launch/agent/ranks/stragglers.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stepped_loop.h"
#include "tests/unit/table_fixture.h"

enum {
    RANK_COUNT = 64
};

static struct step step = { .args.task.world_size = RANK_COUNT };
static struct client program;
static struct task task = { .first_rank = 1 };
static struct rank rank = { 1, .task = &task, .program = &program, .programs = 1 };
static struct tasks tasks = { .count = 1, .rank_count = 1, .ranks = (struct rank *[]){ &rank } };
static struct handshake handshake = { .step = &step };
static struct tree tree;
static struct programs programs = { &step, &tasks, .tree = &tree };
static bool told;

void fuzz_seeds(void)
{
    static const struct event seeds[] = {
        { EVENT_RANKS_FAILED, .group = { .ranks = 5, .first = 2, .status = 9 } },
        { EVENT_NODE_LOST, .node_lost.node = 0, .sentence = { "the gcoll-agent on n1 has died" } },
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

/* No event may begin or end a program's connection. */
void client_send_many(struct client *client, const struct message *message, const int *fds,
                      int count)
{
    (void)message, (void)fds, (void)count;
    assert(!client);
}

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
    if (event->kind == EVENT_STRAGGLER_QUERY)
        stragglers_answer(&programs, event);
}

static bool record_take(struct record record)
{
    struct event event;

    if (event_parse(record.data, record.size, &step.plan.node_map, &event) &&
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
    rank.told = NULL;
    told = false;
    bool heard = records_each(data, size, record_take);

    tree_destroy(&tree);
    return heard;
}
