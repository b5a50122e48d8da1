/* News from another agent, through to the census and to the message for a rank. */
#include "util/clock.h"

/* Each input has a second of its own, so that a run can be repeated. */
static int64_t now_ms;
#define clock_ms() now_ms

#include "launch/agent/overlay/event.c" /* NOLINT(bugprone-suspicious-include): its state must be reset */
#include "launch/agent/ranks/program.h"
#include "tests/fuzz/fuzz.h"

static struct client program;
static struct task task = { .rank = 1, .program = &program, .programs = 1 };
static struct task *by_rank[] = { &task };
static bool told;

struct agent agent = {
    .agent_args.order.world_size = 64, .task_count = 1, .tasks = &task, .by_rank = by_rank
};

void fuzz_seeds(void)
{
    static const struct event seeds[] = {
        { MESSAGE_RANK_KILLED, 0, 3, -4, 0, "rank 3 on n1 was killed by signal 9" },
        { MESSAGE_COMM_FAILED, 0, 2, -5, 7, "rank 2 called gcoll_comm_abort" },
        { MESSAGE_STRAGGLERS, 0, 0, 5, 7, "0-7,12,16-64:8" },
        { EVENT_PROBED, 0, 1, 0, 2, "" },
    };

    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        seed_append_record(0, &seeds[i], event_bytes(&seeds[i]));
        seed_append_record(0, &seeds[i], event_bytes(&seeds[i]));
        seed_end();
    }
}

struct task *task_of_rank(uint32_t rank)
{
    return rank == task.rank ? &task : NULL;
}

const struct activity *program_activity(const struct task *of, uint32_t epoch)
{
    static const struct activity activity = { .marks_taken = 1,
                                              .marks = { { 7, .started = 4, .ended = 4 } } };

    return epoch < of->programs ? &activity : NULL;
}

void tree_spread(const struct event *event)
{
    assert(event_bytes(event) <= sizeof(*event));
}

void launch_hear_event(const struct event *event, bool own)
{
    (void)own;
    text_touch(event->text);
}

void client_send(struct client *client, const struct message *message, int fd)
{
    assert(client == &program && fd < 0 && memchr(message->text, '\0', sizeof(message->text)));
    told = true;
}

void client_close(struct client *client)
{
    assert(client != &program);
}

static bool record_take(struct record record)
{
    event_receive(record.data, record.size);
    return told;
}

static void key_keep(void *key)
{
    (void)key;
}

bool fuzz_input(void *data, size_t size)
{
    tdestroy(known, key_keep);
    known = NULL;
    for (struct item *item; (item = STAILQ_FIRST(&items)); free(item))
        STAILQ_REMOVE_HEAD(&items, next);
    told = false;
    now_ms += 1000;
    bool heard = records_each(data, size, record_take);

    event_hand_over(&task);
    return heard;
}
