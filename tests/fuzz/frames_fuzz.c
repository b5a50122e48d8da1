/* What libgcoll receives over TCP, through the transport and the matching of messages. An input
 * says which bytes arrive on which of two links, and when receives are posted or cancelled. */
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/fault/mismatch.h"
#include "core/network.h"
#include "core/p2p/transfer_parts.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/table_fixture.h"
#include "transport/tcp/tcp_link.h"

enum event {
    BYTES_ON_FIRST_LINK,
    BYTES_ON_SECOND_LINK,
    RECEIVE, /* its data are numbers of receives */
    SEND,
    FAIL,
    EVENT_COUNT
};

enum {
    LINK_COUNT = 2,
    BUFFER_COUNT = 4,
    COMM = 7
};

/* Receives whose numbers differ by BUFFER_COUNT share a buffer, and the later one reduces. */
static const size_t sizes[BUFFER_COUNT] = { 0, 8, 100, 256 };
static char *buffers[BUFFER_COUNT];
static struct gcoll_request request;
static struct executor executor;
static struct peer *peer;
static int far_ends[LINK_COUNT];
static bool failed, settled;

struct runtime runtime;
struct executor *ready_executors;

static struct envelope envelope_of(uint8_t number)
{
    return (struct envelope){ COMM, number % (2 * BUFFER_COUNT), .call = COLLECTIVE_ALLREDUCE };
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

    /* A whole message that claims the ID of one that has begun. */
    seed_append_record(RECEIVE, (uint8_t[]){ 3 }, 1);
    frame_seed(0, FRAME_EAGER, 7, 0, 8);
    frame_seed(0, FRAME_EAGER, 3, 0, 256);
    seed_end();
}

/* The real pool rounds sizes up and reuses buffers, which would hide faults from ASan. */
void *pool_take(size_t bytes)
{
    assert(bytes <= peer->window);
    return malloc(bytes);
}

void pool_give(void *buffer, size_t bytes)
{
    (void)bytes;
    free(buffer);
}

struct endpoint *network_endpoint_create(int rank, struct endpoint **link)
{
    return *link = tcp_endpoint_create(runtime.tcp, rank);
}

static void call_describe(const struct envelope *theirs)
{
    char text[CALL_TEXT_BYTES];

    signature_describe((struct signature){ theirs->call, theirs->extent }, request.signature, text);
}

void mismatch_in_call(const struct gcoll_request *own, int rank, const struct envelope *theirs)
{
    assert(own == &request && rank == peer->rank);
    call_describe(theirs);
    failed = true;
}

void mismatch_in_count(const struct gcoll_request *own, int rank, size_t sent, size_t expected)
{
    assert(own == &request && rank == peer->rank && (sent || expected));
    failed = true;
}

void mismatch_in_history(const struct gcoll_request *own, int rank)
{
    assert(own == &request && rank == peer->rank);
    failed = true;
}

void mismatch_answer_query(const struct peer *asking, const struct envelope *awaited,
                           bool up_to_date)
{
    (void)up_to_date;
    assert(asking == peer);
    call_describe(awaited);
}

void failure_for_memory(void)
{
    abort();
}

bool failure_is_known(uint64_t comm)
{
    return failed && (settled || comm == COMM);
}

static void link_broken(int rank, const char *cause)
{
    assert(rank == peer->rank && *cause);
    failed = true;
}

static void link_wanted(int rank, int rail)
{
    assert(rank == peer->rank && rail < LINK_COUNT);
}

static void bytes_add(void *target, const void *operand, const void *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ((uint8_t *)target)[i] = ((const uint8_t *)operand)[i] + ((const uint8_t *)bytes)[i];
}

static void bytes_arrive(int rail, struct record record)
{
    struct link *link = &((struct tcp_endpoint *)peer->endpoint)->links[rail];
    int waiting;

    send(far_ends[rail], record.data, record.size, MSG_NOSIGNAL);
    while (link->state == LINK_OPEN && ioctl(link->fd, FIONREAD, &waiting) == 0 && waiting > 0)
        link->watcher.ready(&link->watcher, EPOLLIN);
}

static void receive_post(uint8_t number)
{
    struct envelope envelope = envelope_of(number);
    char *buffer = buffers[number % BUFFER_COUNT];

    transfer_recv(&executor, peer, &envelope, buffer,
                  envelope.number < BUFFER_COUNT ? NULL : buffer, sizes[number % BUFFER_COUNT], 0);
}

static void round_cancel(void)
{
    failed = true;
    transfers_cancel(&executor);
    transfers_drop_failed();
    executor.pending = 0;
}

/* True if the event ended a round. */
static bool event_play(struct record record)
{
    enum event event = record.kind % EVENT_COUNT;
    struct envelope envelope = envelope_of(0);

    if (event < LINK_COUNT)
        bytes_arrive(event, record);
    for (size_t i = 0; event == RECEIVE && i < record.size && i < 8 && !failed; i++)
        receive_post(((uint8_t *)record.data)[i]);
    if (event == SEND && !failed)
        transfer_send(&executor, peer, &envelope, buffers[1], sizes[1]);
    if (event == FAIL || failed)
        round_cancel();
    if (!executor.round_first || executor.pending > 0)
        return false;
    transfers_finish(&executor);
    return true;
}

static void links_open(void)
{
    static const struct transport_host host = { .deliver = transfer_deliver,
                                                .landing = transfer_landing,
                                                .sent = transfer_sent,
                                                .broken = link_broken,
                                                .link_wanted = link_wanted };
    static struct peer *peers[2];
    int ends[2];

    if (!runtime.table) {
        runtime.table = table_make(2, 1);
        runtime.peers = peers;
        runtime.tcp = tcp_create(&host, runtime.table, 0, epoll_create1(0));
        for (int i = 0; i < BUFFER_COUNT; i++)
            buffers[i] = calloc(sizes[i] ? sizes[i] : 1, 1);
    }
    peer = peer_create(1);
    peer->credit = 0; /* so that it offers */
    for (int rail = 0; rail < LINK_COUNT; rail++) {
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0)
            abort();
        tcp_link_opened(peer->endpoint, rail, ends[0]);
        far_ends[rail] = ends[1];
    }
}

static void queue_release(struct match_queue *queue)
{
    if (queue->buckets != &queue->first_bucket)
        free(queue->buckets);
}

static void links_close(void)
{
    struct tcp_endpoint *endpoint = (struct tcp_endpoint *)peer->endpoint;

    for (struct outgoing *control; (control = TAILQ_FIRST(&endpoint->queue));
         transfer_sent(control))
        TAILQ_REMOVE(&endpoint->queue, control, queued);
    tcp_close_links(runtime.tcp);
    for (int rail = 0; rail < LINK_COUNT; rail++) {
        const struct link_output *output = &endpoint->links[rail].output;

        if (output->busy && output->owner)
            transfer_sent(output->owner);
        else if (output->busy)
            free((void *)output->payload);
        close(far_ends[rail]);
    }
    LIST_INIT(&runtime.tcp->endpoints);
    LIST_INIT(&runtime.tcp->measured);
    free(endpoint);
    queue_release(&peer->posted);
    queue_release(&peer->unexpected);
    queue_release(&peer->awaiting_cts);
    free(peer);
    peer_list = NULL;
    for (struct transfer *spare; (spare = spare_transfers); free(spare))
        spare_transfers = spare->next_in_round;
}

bool fuzz_input(void *data, size_t size)
{
    request.reduce = bytes_add;
    request.signature.call = request.call.collective = COLLECTIVE_ALLREDUCE;
    executor = (struct executor){ .request = &request, .round_end = &executor.round_first };
    failed = settled = false;
    links_open();
    bool completed = records_each(data, size, event_play);

    settled = true;
    round_cancel();
    assert(transfers_remote == 0 && TAILQ_EMPTY(&peer->partial) && peer->posted.count == 0);
    links_close();
    return completed;
}
