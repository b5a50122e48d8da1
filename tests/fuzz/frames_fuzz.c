/* What libgcoll receives over TCP, through the transport and a real context. An input
 * says which bytes arrive on which of two links, and when receives are posted or cancelled. */
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/engine/context_fixture.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/table_fixture.h"
#include "transport/tcp/tcp_lane.h"

enum event {
    BYTES_ON_FIRST_LINK,
    BYTES_ON_SECOND_LINK,
    RECEIVE, /* its data are numbers of receives */
    SEND,
    FAIL,
    REPLACE_FIRST_LINK, /* its data come first on the new one, and begin with their position */
    EVENT_COUNT
};

enum {
    LINK_COUNT = 2,
    BUFFER_COUNT = 4,
    PEER = 1
};

/* Receives whose numbers differ by BUFFER_COUNT share a buffer, and the later one reduces. */
static const size_t sizes[BUFFER_COUNT] = { 0, 8, 100, 256 };
static char *buffers[BUFFER_COUNT];
static struct context *context;
static gcoll_request *request; /* prepared only: the input makes up its rounds */
static struct batch batch;
static struct peer *peer;
static int far_ends[LINK_COUNT], agent_fd;

static struct envelope envelope_of(uint8_t number)
{
    return request_envelope(request, number % (2 * BUFFER_COUNT), 0, 0);
}

static void bytes_add(void *target, const void *operand, const void *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ((uint8_t *)target)[i] = ((const uint8_t *)operand)[i] + ((const uint8_t *)bytes)[i];
}

/* An alltoallv, because its messages can also disagree about a count alone. */
static void request_prepare(void)
{
    static const size_t zeros[2];
    gcoll_comm *world = context_comm(context, "world");

    if (gcoll_alltoallv(world, NULL, zeros, zeros, NULL, zeros, zeros, GCOLL_UINT8, &request) < 0)
        abort();
    request->reduce = bytes_add;
    batch_init(&batch, request, request);
    /* The extra count keeps the batch off the ready list, which is for executors. */
    batch.pending = 1;
}

static void link_give(int rail)
{
    static uint64_t serial;
    struct message message = { .kind = MESSAGE_LINK, .rail = rail, .comm = ++serial };
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0)
        abort();
    peer->endpoint->ops->link_changed(peer->endpoint, &message, ends[0]);
    far_ends[rail] = ends[1];
}

static void links_open(void)
{
    static _Alignas(64) char pool[STREAM_POOL_FIRST_BYTES];
    static struct step_table *table;

    if (!table) {
        table = table_make(2, 1);
        for (int i = 0; i < BUFFER_COUNT; i++)
            buffers[i] = zeroed(sizes[i], 1);
    }
    context = context_open(table, 0, &agent_fd);
    assert(context);
    context->host.stream_pool = stream_pool_of(pool, sizeof(pool));
    context->internode = tcp_create(&context->host);
    request_prepare();
    peer = peer_get(context, PEER);
    assert(peer);
    peer->credit = 0; /* so that a send goes by rendezvous */
    for (int rail = 0; rail < LINK_COUNT; rail++) {
        link_give(rail);
        send(far_ends[rail], &(uint64_t){ 0 }, sizeof(uint64_t), MSG_NOSIGNAL);
    }
}

static void round_cancel(void)
{
    batch_cancel(&batch);
    batch.pending = 1;
    gcoll_comm_abort(request->comm);
}

static void links_close(void)
{
    struct tcp_endpoint *endpoint = (struct tcp_endpoint *)peer->endpoint;
    struct transport *tcp = context->internode;
    const struct transfer *unexpected;

    TAILQ_FOREACH (unexpected, &peer->unexpected.all, queued)
        assert(!unexpected->staging || unexpected->message.frame.total <= peer->window);
    round_cancel();
    for (struct outgoing *control; (control = TAILQ_FIRST(&endpoint->queue));
         control->sent(control))
        TAILQ_REMOVE(&endpoint->queue, control, queued);
    tcp->ops->abandon(tcp, true);
    for (int rail = 0; rail < LINK_COUNT; rail++) {
        const struct lane_output *output = &endpoint->lanes[rail].output;

        if (output->busy && output->owner)
            output->owner->sent(output->owner);
        else if (output->busy)
            free((void *)output->payload);
        close(far_ends[rail]);
    }
    gcoll_request_free(request);
    context_close(context);
    close(agent_fd);
    free(endpoint);
    free(tcp);
}

static void frame_seed(int link, enum frame_kind kind, uint8_t number, size_t offset, size_t length)
{
    static const char payload[256];
    struct frame frame = { envelope_of(number), sizes[number % BUFFER_COUNT], offset, length, 1,
                           .kind = kind };

    seed_append_record(link, &frame, sizeof(frame));
    seed_append_record(link, payload, length);
}

void fuzz_seeds(void)
{
    links_open();
    for (int number = 0; number < 2 * BUFFER_COUNT; number++) {
        frame_seed(0, FRAME_EAGER, number, 0, sizes[number % BUFFER_COUNT]);
        seed_append_record(RECEIVE, (uint8_t[]){ number, number }, 2);
        frame_seed(0, FRAME_EAGER, number, 0, sizes[number % BUFFER_COUNT]);
        seed_end();
    }
    for (int offered = 0; offered < 2; offered++) {
        seed_append_record(RECEIVE, (uint8_t[]){ 3, 7, 2 }, 3);
        if (offered)
            frame_seed(0, FRAME_RTS, 3, 0, 0);
        frame_seed(1, offered ? FRAME_DATA : FRAME_EAGER, 3, 128, 128);
        frame_seed(0, offered ? FRAME_DATA : FRAME_EAGER, 3, 0, 128);
        frame_seed(0, FRAME_EAGER, 7, 0, 256);
        seed_end();
    }
    seed_append_record(SEND, NULL, 0);
    frame_seed(0, FRAME_CTS, 1, 0, 0);
    frame_seed(0, FRAME_CREDIT, 3, 0, 0);
    frame_seed(0, FRAME_QUERY, 1, 0, 0);
    seed_append_record(FAIL, NULL, 0);
    seed_end();

    frame_seed(0, FRAME_EAGER, 1, 0, 8);
    seed_append_record(REPLACE_FIRST_LINK, (uint64_t[]){ sizeof(struct frame), 0 }, 16);
    frame_seed(0, FRAME_EAGER, 2, 0, 100);
    seed_append_record(RECEIVE, (uint8_t[]){ 1, 2 }, 2);
    seed_end();

    /* A whole message that claims the ID of one that has begun. */
    seed_append_record(RECEIVE, (uint8_t[]){ 3 }, 1);
    frame_seed(0, FRAME_EAGER, 7, 0, 8);
    frame_seed(0, FRAME_EAGER, 3, 0, 256);
    seed_end();
    links_close();
}

static void bytes_arrive(int rail, struct record record)
{
    struct tcp_lane *lane = &((struct tcp_endpoint *)peer->endpoint)->lanes[rail];
    int waiting;

    send(far_ends[rail], record.data, record.size, MSG_NOSIGNAL);
    while (lane->open && ioctl(lane->stream.socket.fd, FIONREAD, &waiting) == 0 && waiting > 0)
        lane->watcher.ready(&lane->watcher, EPOLLIN);
}

static void receive_post(uint8_t number)
{
    struct envelope envelope = envelope_of(number);
    char *buffer = buffers[number % BUFFER_COUNT];

    transfer_recv(&batch, PEER, &envelope, buffer, envelope.round_id < BUFFER_COUNT ? NULL : buffer,
                  sizes[number % BUFFER_COUNT], 0);
}

/* A broken link counts at once, without the audit's grace period. */
static bool has_failed(void)
{
    return request->comm->error || context->failures.nodes.count > 0;
}

/* True if the event ended a round. */
static bool event_play(struct record record)
{
    enum event event = record.kind % EVENT_COUNT;
    struct envelope envelope = envelope_of(0);

    if (event == REPLACE_FIRST_LINK) {
        close(far_ends[0]);
        link_give(0);
        bytes_arrive(0, record);
    }
    /* The agent's socket must not fill up with requests for links. */
    while (recv(agent_fd, NULL, 0, MSG_DONTWAIT | MSG_TRUNC) > 0)
        continue;
    if (event < LINK_COUNT)
        bytes_arrive(event, record);
    for (size_t i = 0; event == RECEIVE && i < record.size && i < 8 && !has_failed(); i++)
        receive_post(((uint8_t *)record.data)[i]);
    if (event == SEND && !has_failed())
        transfer_send(&batch, PEER, &envelope, buffers[1], sizes[1]);
    if (event == FAIL || has_failed())
        round_cancel();
    if (!batch.first || batch.pending > 1)
        return false;
    batch_finish(&batch);
    return true;
}

bool fuzz_input(void *data, size_t size)
{
    links_open();
    bool completed = records_each(data, size, event_play);

    links_close();
    return completed;
}
