/* The fragments that the plugin for NCCL receives. An input says which bytes arrive on which of two
 * links, when their sockets are replaced, and when receives are posted. */
#include <sys/socket.h>
#include <unistd.h>

#include "nccl_net/flow.h"
#include "tests/fuzz/fuzz.h"

enum {
    LINK_COUNT = 2,
    POST = LINK_COUNT, /* a receive as long as the record */
    REPLACE,           /* the socket of the link that the record's size picks */
    EVENT_COUNT
};

static struct net_flow *flow;
static int far_ends[LINK_COUNT];
static uint64_t serial;

static void log_drop(int level, unsigned long flags, const char *file, int line, const char *format,
                     ...)
{
    assert(level == NET_LOG_WARN && flags && file && line && format);
}

struct net_rails net_rails = { .count = LINK_COUNT };
net_logger *net_log = log_drop;

static void socket_give(int link)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
        abort();
    assert(net_flow_take_socket(flow, link, (struct stream_socket){ ends[0], ++serial },
                                (struct iovec){ "", 1 }));
    far_ends[link] = ends[1];
}

static void position_seed(int link, uint64_t position)
{
    seed_append_record(link, &position, sizeof(position));
}

static void fragment_seed(int link, struct net_fragment fragment)
{
    seed_append_record(link, &fragment, sizeof(fragment));
    seed_append_record(link, "a part of a message", fragment.length);
}

void fuzz_seeds(void)
{
    seed_append_record(POST, "room for 24 bytes, here.", 24);
    position_seed(0, 0);
    position_seed(1, 0);
    fragment_seed(1, (struct net_fragment){ 0, 20, 12, 8 });
    seed_append_record(REPLACE, "", 1);
    position_seed(1, 0);
    fragment_seed(1, (struct net_fragment){ 0, 20, 12, 8 });
    fragment_seed(1, (struct net_fragment){ 1, 0, 0, 0 });
    fragment_seed(0, (struct net_fragment){ 0, 20, 0, 12 });
    seed_append_record(POST, NULL, 0);
    seed_end();
}

/* True if a receive has ended. */
static bool event_play(struct record record)
{
    int event = record.kind % EVENT_COUNT, done, size;
    bool ended = false;

    if (event == POST) {
        void *buffer = malloc(record.size ? record.size : 1), *request;

        net_flow_post(flow, buffer, (int)record.size, &request);
        if (!request)
            free(buffer);
    } else if (event == REPLACE) {
        close(far_ends[record.size % LINK_COUNT]);
        socket_give((int)(record.size % LINK_COUNT));
    } else {
        send(far_ends[event], record.data, record.size, MSG_NOSIGNAL | MSG_DONTWAIT);
    }
    for (struct net_request *each = flow->requests; each < flow->requests + NET_MAX_REQUESTS;
         each++) {
        if (each->flow && net_flow_test(each, &done, &size) == NCCL_SUCCESS && done) {
            assert((uint32_t)size <= each->room);
            free(each->data);
            ended = true;
        }
    }
    return ended;
}

bool fuzz_input(void *data, size_t size)
{
    flow = net_flow_create(false, LINK_COUNT, NULL);
    for (int i = 0; i < LINK_COUNT; i++)
        socket_give(i);
    bool ended = records_each(data, size, event_play);

    for (int i = 0; i < NET_MAX_REQUESTS; i++)
        if (flow->requests[i].flow)
            free(flow->requests[i].data);
    for (int i = 0; i < LINK_COUNT; i++)
        close(far_ends[i]);
    net_flow_destroy(flow);
    return ended;
}
