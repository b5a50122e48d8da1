/* What agents that have the ticket say to gcoll-meet. A record's kind names the agent too. */
#include "config/settings.h"
#include "launch/meet/server.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/stepped_loop.h"

enum {
    AGENT_COUNT = 4,
    AGENT_SHIFT = 4,
    HANG_UP = 15
};

static struct server server;
static struct wire agents[AGENT_COUNT];

static void hello_seed(int node, int exchange)
{
    struct meeting_hello hello = { PACKAGE_VERSION, { 'n', (char)('0' + node) }, node, 1, 3,
                                   exchange };

    seed_append_record(node << AGENT_SHIFT | MEETING_HELLO, &hello, sizeof(hello));
}

static void nodeinfo_seed(int node)
{
    struct nodeinfo_draft draft;

    nodeinfo_draft_begin(&draft, "n", 1, 0);
    struct nodeinfo *nodeinfo = nodeinfo_draft_end(&draft);

    nodeinfo_ranks(nodeinfo)->rank = node;
    seed_append_record(node << AGENT_SHIFT | MEETING_NODEINFO, nodeinfo, nodeinfo->bytes);
    free(nodeinfo);
}

void fuzz_seeds(void)
{
    static const struct {
        struct meeting_failure failure;
        char nodes[16];
    } report = { { 1, 1, { "the launch did not finish: n0 waits" } }, "n[0-11],login" };

    for (int node = 0; node < 3; node++) {
        hello_seed(node, EXCHANGE_DIRECT);
        nodeinfo_seed(node);
    }
    seed_append_record(MEETING_LEAVE, NULL, 0);
    seed_append_record(HANG_UP, NULL, 0);
    seed_end();
    for (int node = 0; node < 3; node++)
        hello_seed(node, node == 1 ? EXCHANGE_AUTO : EXCHANGE_PMIX);
    seed_end();
    hello_seed(0, EXCHANGE_DIRECT);
    seed_append_record(MEETING_REPORT, &report, sizeof(report));
    hello_seed(1, EXCHANGE_DIRECT);
    seed_end();
    hello_seed(0, EXCHANGE_DIRECT);
    seed_append_record(1 << AGENT_SHIFT | MEETING_WITHDRAWAL,
                       &(struct meeting_withdrawal){ .cause = "on node n1, no" },
                       sizeof(struct meeting_withdrawal));
    seed_end();
}

static void agent_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    (void)wire;
    assert(server.member_count > 0 && kind != MEETING_HELLO);
    /* The barrier does not open for a launch that is about to fail. */
    for (int i = 0; i < server.member_count && kind == MEETING_ALL_HERE; i++)
        assert(server.members[i]->hello.exchange != EXCHANGE_AUTO);
    bytes_touch(data, bytes);
}

static void agent_ended(struct wire *wire, int cause)
{
    assert(cause != EPROTO);
    wire_close(wire);
}

static bool record_take(struct record record)
{
    static const struct wire_handler handler = { agent_record, agent_ended };
    struct wire *agent = &agents[(record.kind >> AGENT_SHIFT) % AGENT_COUNT];
    int kind = record.kind & HANG_UP;

    if (agent->watch.fd < 0) {
        wire_open(agent, server.acceptor.watch.loop, local_connect(), &handler, MAX_NODEINFO_BYTES);
        agent->key = kind == MEETING_WITHDRAWAL ? NULL : server.ticket;
    }
    if (kind == HANG_UP)
        wire_close(agent);
    else
        wire_send(agent, kind, record.data, record.size);
    loop_drain();
    return server.nodeinfo_count > 0;
}

bool fuzz_input(void *data, size_t size)
{
    static int listener;

    if (!listener)
        listener = local_listen();
    memset(&server, 0, offsetof(struct server, members));
    server_start(&server, loop_reset(), listener);
    for (int i = 0; i < AGENT_COUNT; i++)
        agents[i] = (struct wire){ .watch.fd = -1 };
    bool gathered = records_each(data, size, record_take);

    for (int i = 0; i < AGENT_COUNT; i++)
        wire_close(&agents[i]);
    loop_drain();
    assert(server.connected == 0 && server.acceptor.listener.count == 0);
    watch_for(&server.acceptor.watch, 0);
    search_tree_free(server.by_rank);
    search_tree_free(server.by_name);
    for (int i = 0; i < server.member_count; i++) {
        free(server.members[i]->nodeinfo);
        free(server.members[i]);
    }
    return gathered;
}
