/* What agents that have the ticket say to gcoll-meet. A record's kind names the agent too. */
#include "launch/meet/meet_roll.c" /* NOLINT(bugprone-suspicious-include): its state must be reset */
#include "tests/fuzz/fuzz.h"

enum {
    CALLER_COUNT = 4,
    CALLER_SHIFT = 4,
    HANG_UP = 15
};

static struct caller callers[CALLER_COUNT];
static bool lost[CALLER_COUNT];

static void hello_seed(int node)
{
    struct meeting_hello hello = { PACKAGE_VERSION, { 'n', (char)('0' + node) }, node, 1, 3, 0 };

    seed_append_record(node << CALLER_SHIFT | MEETING_HELLO, &hello, sizeof(hello));
}

static void nodeinfo_seed(int node)
{
    struct nodeinfo_draft draft;

    nodeinfo_draft_begin(&draft, "n", 1, 0);
    struct nodeinfo *nodeinfo = nodeinfo_draft_end(&draft);

    nodeinfo_tasks(nodeinfo)->rank = node;
    seed_append_record(node << CALLER_SHIFT | MEETING_NODEINFO, nodeinfo, nodeinfo->bytes);
    free(nodeinfo);
}

void fuzz_seeds(void)
{
    static const struct {
        struct meeting_failure failure;
        char nodes[16];
    } report = { { 1, 1, { "the launch did not finish: n0 waits" } }, "n[0-11],login" };

    for (int node = 0; node < 3; node++) {
        hello_seed(node);
        nodeinfo_seed(node);
    }
    seed_append_record(MEETING_LEAVE, NULL, 0);
    seed_append_record(HANG_UP, NULL, 0);
    seed_end();
    hello_seed(0);
    seed_append_record(MEETING_REPORT, &report, sizeof(report));
    hello_seed(1);
    seed_end();
}

void meeting_record_send(struct wire *wire, enum meeting_kind kind, const void *data, size_t bytes)
{
    assert(container_of(wire, struct caller, wire)->enrolled && kind != MEETING_HELLO);
    if (bytes > 0)
        bytes_touch(data, bytes);
}

static bool record_take(struct record record)
{
    int who = (record.kind >> CALLER_SHIFT) % CALLER_COUNT, kind = record.kind & HANG_UP;
    struct caller *caller = &callers[who];

    if (lost[who])
        return false;
    if (!caller->enrolled)
        return kind == MEETING_HELLO && roll_enrol(caller, record.data, record.size);
    if ((lost[who] = kind == HANG_UP))
        roll_lose(caller);
    else
        roll_hear(caller, kind, record.data, record.size);
    return false;
}

static void key_keep(void *key)
{
    (void)key;
}

bool fuzz_input(void *data, size_t size)
{
    for (int i = 0; i < CALLER_COUNT; i++) {
        free(callers[i].nodeinfo);
        callers[i] = (struct caller){ .wire.watch.fd = -1 };
        lost[i] = false;
    }
    TAILQ_INIT(&roll);
    tdestroy(by_rank, key_keep);
    tdestroy(by_name, key_keep);
    by_rank = by_name = NULL;
    tasks = enrolled = connected = nodeinfos = 0;
    failed = spoken = false;
    return records_each(data, size, record_take) && nodeinfos > 0;
}
