/* The in-process transport. A sender's port turns its messages into fragments, each with a time of
 * arrival, and the receiver's port keeps its inbox sorted by that time. */
#include "tests/engine/network.h"

#include <string.h>

#include "core/overlap.h"
#include "tests/engine/dice.h"
#include "util/clock.h"

enum {
    /* Long enough for a waiting rank to query its peers. A run has a few such stalls. */
    STALL_NS = 350000000,
    STALL_ODDS = 200,
    MAX_STALLS = 4,
    MAX_REPORT_NS = 100000000,
    MAX_FRAGMENTS = 8, /* of a message, on average */
    MAX_REGISTRATIONS = 256,
    MAX_IDLE_POLLS = 1000000,
};

/* A message that the transport holds. */
struct send {
    TAILQ_ENTRY(send) others;
    struct channel *channel;
    struct outgoing *outgoing;
    struct outgoing given; /* as the engine handed it over */
};

struct fragment {
    TAILQ_ENTRY(fragment) others;
    struct channel *channel;
    int64_t due_ns;
    struct frame frame;
    bool registered;    /* its sender's buffer is, so the receiver may read it by RDMA */
    struct send *owner; /* while the payload is still in the sender's buffer */
    char *target;       /* of a read that has begun, in a buffer of `holder` */
    const void *holder;
    char payload[];
};

/* One direction between two ranks, and the sender's endpoint. */
struct channel {
    struct endpoint endpoint;
    struct port *from, *to;
    int in_flight;
    int ordered_waiting;    /* ordered messages that have not been taken */
    int64_t ordered_due_ns; /* of the last ordered fragment */
    int64_t stalled_ns;     /* nothing arrives before */
    unsigned blocked_pass;
    bool broken;
};

/* A rank has two: for its node, and for all others. */
struct port {
    struct transport transport;
    struct network *network;
    struct member *member;
    TAILQ_HEAD(, send) sends;
    TAILQ_HEAD(inbox, fragment) inbox;
    int64_t sends_due_ns, report_due_ns;
    int broken_rank;
    unsigned pass;
    struct held_buffer registrations[MAX_REGISTRATIONS];
    int registration_count;
};

struct member {
    struct context *context;
    struct port ports[2];
    int kill_countdown, break_countdown;
    bool ended, killed, lost, in_broken_pair;
};

struct network {
    uint64_t dice;
    int size, delay_bits, stalls, broken_peer;
    int defer_odds, cut_odds, lazy_odds;
    size_t max_ordered_bytes;
    enum death death;
    bool exposes, settling;
    int64_t polled_ns;
    int idle_polls;
    struct member *members;
    struct channel *channels;
};

static struct channel *channel_between(const struct network *network, int from, int to)
{
    return &network->channels[from * network->size + to];
}

static int port_rank(const struct port *port)
{
    return port->member->context->rank;
}

static int64_t arrival_draw(struct network *network)
{
    bool stalls = network->stalls < MAX_STALLS && dice_one_in(&network->dice, STALL_ODDS);

    network->stalls += stalls;
    return clock_ns() + (stalls ? STALL_NS : dice_magnitude(&network->dice, network->delay_bits));
}

static void buffer_register(struct port *port, const struct held_buffer *buffer, const char *start,
                            size_t bytes)
{
    assert(buffer->holder && start >= buffer->start &&
           start + bytes <= buffer->start + buffer->bytes);
    for (int i = 0; i < port->registration_count; i++)
        if (!memcmp(&port->registrations[i], buffer, sizeof(*buffer)))
            return;
    assert(port->registration_count < MAX_REGISTRATIONS);
    port->registrations[port->registration_count++] = *buffer;
}

/* The engine must leave a message alone while the transport holds it. */
static void send_check(const struct send *send)
{
    const struct outgoing *now = send->outgoing, *given = &send->given;

    assert(now->data == given->data && now->frame.kind == given->frame.kind &&
           now->frame.id == given->frame.id && now->frame.total == given->frame.total &&
           !memcmp(&now->frame.envelope, &given->frame.envelope, sizeof(struct envelope)));
}

static bool send_has_left(const struct send *send)
{
    return send->outgoing->taken && send->outgoing->writing == 0;
}

static void payload_copy(struct fragment *fragment)
{
    struct send *send = fragment->owner;

    if (!send)
        return;
    send_check(send);
    memcpy(fragment->payload, send->given.data + fragment->frame.offset, fragment->frame.length);
    fragment->owner = NULL;
    if (--send->outgoing->writing == 0)
        send->channel->from->sends_due_ns = clock_ns();
}

/* Keeps fragments with equal times in order. */
static void inbox_insert(struct fragment *fragment)
{
    struct inbox *inbox = &fragment->channel->to->inbox;
    struct fragment *before = TAILQ_LAST(inbox, inbox);

    while (before && before->due_ns > fragment->due_ns)
        before = TAILQ_PREV(before, inbox, others);
    if (before)
        TAILQ_INSERT_AFTER(inbox, before, fragment, others);
    else
        TAILQ_INSERT_HEAD(inbox, fragment, others);
}

static void member_kill(struct member *member)
{
    struct network *network = member->ports[0].network;
    const struct context *context = member->context;
    const struct table_node *node = table_node_of(context->table, context->rank);
    const uint32_t *neighbours = table_order(context->table) + node->first;

    member->killed = true;
    member->ended |= network->death != DEATH_OF_NODE && !member->lost;
    for (uint32_t i = 0; i < node->count && network->death == DEATH_OF_NODE; i++)
        network->members[neighbours[i]].killed = network->members[neighbours[i]].lost = true;
}

static void member_count_fragment(struct member *member)
{
    if (member->kill_countdown > 0 && --member->kill_countdown == 0)
        member_kill(member);
}

/* The next fragment that can be delivered, whenever it is due. */
static struct fragment *inbox_next(const struct port *port)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not follow TAILQ_REMOVE. */
    return port->member->killed ? NULL : TAILQ_FIRST(&port->inbox);
}

static void channel_break(struct channel *channel)
{
    struct network *network = channel->from->network;

    channel->broken = channel->from->member->in_broken_pair = true;
    channel->to->member->in_broken_pair = true;
    channel->to->broken_rank = port_rank(channel->from);
    channel->from->broken_rank = network->broken_peer = port_rank(channel->to);
    channel->to->report_due_ns = clock_ns() + dice_below(&network->dice, MAX_REPORT_NS);
    channel->from->report_due_ns = clock_ns() + dice_below(&network->dice, MAX_REPORT_NS);
}

/* Ordered messages share a link, which carries nothing after a loss. Other links may go on. */
static bool fragment_is_lost(struct channel *channel, bool ordered)
{
    struct member *sender = channel->from->member;
    struct network *network = channel->from->network;

    if (channel->stalled_ns == NEVER)
        return channel->broken = true;
    if (sender->break_countdown > 0 && channel->from != channel->to && !network->settling &&
        --sender->break_countdown == 0) {
        channel_break(channel);
        return true;
    }
    return channel->broken && (ordered || dice_one_in(&network->dice, 2));
}

static size_t length_draw(struct network *network, const struct outgoing *outgoing)
{
    size_t left = outgoing->data ? outgoing->frame.total - outgoing->frame.offset : 0;

    if (left <= FRAME_ALIGNMENT || !dice_one_in(&network->dice, network->cut_odds))
        return left;
    int most = (int)(outgoing->frame.total / FRAME_ALIGNMENT * 2 / MAX_FRAGMENTS) + 1;
    size_t length = (size_t)(1 + dice_below(&network->dice, most)) * FRAME_ALIGNMENT;

    return length < left ? length : left;
}

static void fragment_take(struct send *send, int64_t due_ns)
{
    struct channel *channel = send->channel;
    struct network *network = channel->from->network;
    struct outgoing *outgoing = send->outgoing;
    size_t length = length_draw(network, outgoing);

    if (!fragment_is_lost(channel, outgoing->ordered || outgoing->frame.id == 0)) {
        struct fragment *fragment = malloc(sizeof(*fragment) + length);

        assert(fragment);
        *fragment = (struct fragment){ .channel = channel,
                                       .due_ns = due_ns,
                                       .frame = outgoing->frame,
                                       .registered = outgoing->buffer.holder,
                                       .owner = length ? send : NULL };
        fragment->frame.length = (uint32_t)length;
        outgoing->writing += length > 0;
        if (!dice_one_in(&network->dice, network->lazy_odds))
            payload_copy(fragment);
        channel->in_flight++;
        inbox_insert(fragment);
    }
    outgoing->frame.offset += length;
    outgoing->taken = !outgoing->data || outgoing->frame.offset == outgoing->frame.total;
    channel->ordered_waiting -= outgoing->taken && outgoing->ordered;
    member_count_fragment(channel->from->member);
}

/* Takes some of the message. One without an ID travels in one go, so that no other comes between
 * its fragments. */
static void send_advance(struct send *send)
{
    struct channel *channel = send->channel;
    struct network *network = channel->from->network;
    const struct outgoing *outgoing = send->outgoing;
    int64_t due_ns = 0;

    while (!outgoing->taken && !channel->from->member->killed) {
        if (!due_ns || outgoing->frame.id != 0) {
            if (dice_one_in(&network->dice, network->defer_odds))
                return;
            due_ns = arrival_draw(network);
        }
        if (due_ns < channel->stalled_ns && channel->stalled_ns != NEVER)
            due_ns = channel->stalled_ns;
        if (outgoing->ordered && due_ns < channel->ordered_due_ns)
            due_ns = channel->ordered_due_ns;
        if (outgoing->ordered)
            channel->ordered_due_ns = due_ns;
        fragment_take(send, due_ns);
    }
}

static struct send *send_find(const struct port *port, const struct outgoing *outgoing)
{
    struct send *send;

    TAILQ_FOREACH (send, &port->sends, others)
        if (send->outgoing == outgoing)
            break;
    return send;
}

static bool channel_send(struct endpoint *endpoint, struct outgoing *outgoing)
{
    struct channel *channel = (struct channel *)endpoint;
    struct port *port = channel->from;
    struct send *send = zeroed(1, sizeof(*send));

    assert(port->member->context->held && !send_find(port, outgoing));
    assert(outgoing->sent && outgoing->frame.offset == 0 && outgoing->frame.kind <= FRAME_QUERY);
    assert(!outgoing->ordered || !outgoing->data ||
           outgoing->frame.total <= endpoint->max_ordered_bytes);
    if (outgoing->buffer.holder) {
        assert(endpoint->exposes && outgoing->frame.kind == FRAME_DATA);
        buffer_register(port, &outgoing->buffer, outgoing->data, outgoing->frame.total);
    }
    outgoing->taken = false;
    outgoing->writing = 0;
    *send = (struct send){ .channel = channel, .outgoing = outgoing, .given = *outgoing };
    channel->ordered_waiting += outgoing->ordered;
    if (!outgoing->ordered || channel->ordered_waiting == 1)
        send_advance(send);
    if (send_has_left(send)) {
        free(send);
        return true;
    }
    TAILQ_INSERT_TAIL(&port->sends, send, others);
    if (port->sends_due_ns == NEVER)
        port->sends_due_ns = clock_ns();
    return false;
}

/* The fragments that have been taken still arrive. */
static void send_forget(struct send *send)
{
    struct channel *channel = send->channel;
    struct fragment *fragment;

    send_check(send);
    if (send->outgoing->writing > 0)
        TAILQ_FOREACH (fragment, &channel->to->inbox, others)
            if (fragment->owner == send)
                payload_copy(fragment);
    channel->ordered_waiting -= !send->outgoing->taken && send->outgoing->ordered;
    TAILQ_REMOVE(&channel->from->sends, send, others);
    free(send);
}

static void channel_cancel(struct endpoint *endpoint, struct outgoing *outgoing)
{
    struct send *send = send_find(((struct channel *)endpoint)->from, outgoing);

    assert(send && &send->channel->endpoint == endpoint);
    send_forget(send);
}

static bool sends_advance(struct port *port)
{
    struct network *network = port->network;
    bool moved = false, unfinished = false;

    if (port->sends_due_ns > clock_ns() && !network->settling)
        return false;
    port->pass++;
    for (struct send *send = TAILQ_FIRST(&port->sends), *next; send; send = next) {
        struct outgoing *outgoing = send->outgoing;

        next = TAILQ_NEXT(send, others);
        send_check(send);
        if (!outgoing->ordered || send->channel->blocked_pass != port->pass)
            send_advance(send);
        if (outgoing->ordered && !outgoing->taken)
            send->channel->blocked_pass = port->pass;
        unfinished |= !outgoing->taken;
        if (send_has_left(send)) {
            send_forget(send);
            outgoing->sent(outgoing);
            moved = true;
        }
    }
    port->sends_due_ns =
        unfinished ? clock_ns() + 1 + dice_magnitude(&network->dice, network->delay_bits) : NEVER;
    return moved;
}

static struct channel *channel_reverse(const struct endpoint *endpoint)
{
    const struct port *port = ((const struct channel *)endpoint)->from;

    return channel_between(port->network, endpoint->rank, port_rank(port));
}

static bool channel_has_ended(struct endpoint *endpoint)
{
    const struct channel *incoming = channel_reverse(endpoint);

    return incoming->stalled_ns != NEVER && incoming->from->member->ended &&
           incoming->in_flight == 0;
}

static void fragment_free(struct fragment *fragment)
{
    fragment->channel->in_flight--;
    member_count_fragment(fragment->channel->to->member);
    free(fragment);
}

static const char *channel_peek(struct endpoint *endpoint, const struct envelope *envelope,
                                size_t bytes)
{
    const struct channel *incoming = channel_reverse(endpoint);
    struct fragment *next = inbox_next(incoming->to);

    if (!next || next->channel != incoming || next->frame.kind != FRAME_EAGER ||
        next->frame.total != bytes || next->frame.length != bytes ||
        memcmp(&next->frame.envelope, envelope, sizeof(*envelope)) != 0)
        return NULL;
    payload_copy(next);
    return next->payload;
}

static void channel_consume(struct endpoint *endpoint)
{
    const struct channel *incoming = channel_reverse(endpoint);
    struct fragment *next = TAILQ_FIRST(&incoming->to->inbox);

    assert(next && next->channel == incoming && !next->owner);
    TAILQ_REMOVE(&incoming->to->inbox, next, others);
    fragment_free(next);
}

/* True if the fragment's target is registered, so that a read into it has begun. */
static bool read_begin(struct port *port, struct fragment *fragment)
{
    const struct transport_host *host = &port->member->context->host;
    struct held_buffer buffer = { 0 };

    fragment->registered = false;
    fragment->target =
        host->target(host->context, port_rank(fragment->channel->from), &fragment->frame, &buffer);
    if (!fragment->target)
        return false;
    buffer_register(port, &buffer, fragment->target, fragment->frame.total);
    fragment->holder = buffer.holder;
    fragment->due_ns = arrival_draw(port->network);
    inbox_insert(fragment);
    return true;
}

static void fragment_deliver(struct port *port, struct fragment *fragment)
{
    const struct transport_host *host = &port->member->context->host;
    const struct frame *frame = &fragment->frame;
    int rank = port_rank(fragment->channel->from);
    char *target = fragment->target;

    TAILQ_REMOVE(&port->inbox, fragment, others);
    if (fragment->registered && read_begin(port, fragment))
        return;
    payload_copy(fragment);
    if (!target && frame->length > 0 &&
        channel_between(port->network, host->rank, rank)->endpoint.ops &&
        dice_one_in(&port->network->dice, 2))
        target = host->target(host->context, rank, frame, NULL);
    if (target)
        memcpy(target + frame->offset, fragment->payload, frame->length);
    /* A rank that has ended answers no query. */
    if (!port->network->settling || frame->kind != FRAME_QUERY)
        host->deliver(host, rank, frame, target ? NULL : fragment->payload);
    fragment_free(fragment);
}

static int64_t port_due_ns(const struct port *port)
{
    const struct fragment *next = inbox_next(port);
    int64_t due_ns =
        port->sends_due_ns < port->report_due_ns ? port->sends_due_ns : port->report_due_ns;

    return port->member->killed ? NEVER : next && next->due_ns < due_ns ? next->due_ns : due_ns;
}

static bool port_poll(struct transport *transport, int pending)
{
    struct port *port = (struct port *)transport;
    struct network *network = port->network;
    struct context *context = port->member->context;
    int64_t now_ns = clock_ns();
    bool moved = false;

    assert(context->held && pending >= 0);
    network->idle_polls = now_ns == network->polled_ns ? network->idle_polls + 1 : 0;
    network->polled_ns = now_ns;
    assert(network->idle_polls < MAX_IDLE_POLLS && "a rank spins without ever yielding");
    if (port_due_ns(port) > now_ns)
        return false;
    if (port->report_due_ns <= now_ns) {
        port->report_due_ns = NEVER;
        context->host.broken(context, port->broken_rank, "fragments were lost");
    }
    for (struct fragment *next; (next = inbox_next(port)) && next->due_ns <= now_ns;) {
        fragment_deliver(port, next);
        moved = true;
        if (dice_one_in(&network->dice, 2))
            break;
    }
    return sends_advance(port) || moved;
}

/* The world wakes a sleeping rank at network_due_ns(), as a doorbell or a socket would. */
static int port_arm(struct transport *transport)
{
    return port_poll(transport, 0) ? 0 : -1;
}

static void port_cancel_reads(struct transport *transport, const void *holder)
{
    struct fragment *fragment;

    TAILQ_FOREACH (fragment, &((struct port *)transport)->inbox, others)
        if (fragment->holder == holder)
            fragment->holder = fragment->target = NULL;
}

static void port_deregister(struct transport *transport, const void *holder)
{
    struct port *port = (struct port *)transport;
    const struct fragment *fragment;
    const struct send *send;

    TAILQ_FOREACH (fragment, &port->inbox, others)
        assert(fragment->holder != holder);
    TAILQ_FOREACH (send, &port->sends, others)
        assert(send->given.buffer.holder != holder);
    for (int i = port->registration_count - 1; i >= 0; i--)
        if (port->registrations[i].holder == holder)
            port->registrations[i] = port->registrations[--port->registration_count];
}

static struct endpoint *port_connect(struct transport *transport, int rank)
{
    static const struct endpoint_ops near_ops = { .send = channel_send,
                                                  .cancel = channel_cancel,
                                                  .has_ended = channel_has_ended,
                                                  .peek = channel_peek,
                                                  .consume = channel_consume };
    static const struct endpoint_ops far_ops = { .send = channel_send,
                                                 .cancel = channel_cancel,
                                                 .has_ended = channel_has_ended };
    struct port *port = (struct port *)transport;
    struct network *network = port->network;
    struct channel *channel = channel_between(network, port_rank(port), rank);
    bool far = transport == port->member->context->internode;

    assert(channel->from == port && !channel->endpoint.ops);
    channel->endpoint = (struct endpoint){
        .ops = far ? &far_ops : &near_ops,
        .rank = rank,
        .max_ordered_bytes = far ? network->max_ordered_bytes : SIZE_MAX,
        .exposes = far && network->exposes,
    };
    return &channel->endpoint;
}

static void member_init(struct network *network, struct member *member, struct context *context)
{
    static const struct transport_ops ops = { .connect = port_connect,
                                              .poll = port_poll,
                                              .arm = port_arm,
                                              .cancel_reads = port_cancel_reads,
                                              .deregister = port_deregister };

    member->context = context;
    for (struct port *port = member->ports; port < member->ports + 2; port++) {
        *port = (struct port){ .transport = { .ops = &ops, .name = "test", .spin_polls = 1 },
                               .network = network,
                               .member = member,
                               .sends_due_ns = NEVER,
                               .report_due_ns = NEVER };
        TAILQ_INIT(&port->sends);
        TAILQ_INIT(&port->inbox);
    }
    context->intranode = &member->ports[0].transport;
    context->internode = context->table->node_count > 1 ? &member->ports[1].transport : NULL;
}

struct network *network_create(struct context *const *contexts, int size, uint64_t seed)
{
    struct network *network = zeroed(1, sizeof(*network));
    const struct table_rank *ranks = table_ranks(contexts[0]->table);
    uint64_t *dice = &network->dice;

    network->dice = seed;
    network->size = size;
    network->broken_peer = -1;
    network->delay_bits = 16 + dice_below(dice, 8);
    network->defer_odds = 2 + dice_magnitude(dice, 5);
    network->cut_odds = 1 + dice_magnitude(dice, 3);
    network->lazy_odds = 1 + dice_magnitude(dice, 5);
    network->max_ordered_bytes = (size_t)256 << dice_below(dice, 12);
    network->exposes = dice_one_in(dice, 2);
    network->members = zeroed(size, sizeof(struct member));
    network->channels = zeroed((size_t)size * size, sizeof(struct channel));
    for (int from = 0; from < size; from++) {
        member_init(network, &network->members[from], contexts[from]);
        for (int to = 0; to < size; to++) {
            bool far = ranks[from].node != ranks[to].node;

            channel_between(network, from, to)->from = &network->members[from].ports[far];
            channel_between(network, from, to)->to = &network->members[to].ports[far];
        }
    }
    return network;
}

/* True if there was anything left. Only control frames can be, since every request has ended. */
static bool port_drain(struct port *port)
{
    bool busy = !TAILQ_EMPTY(&port->sends) || !TAILQ_EMPTY(&port->inbox);
    struct context *context = port->member->context;
    const struct send *send;

    context_lock(context);
    TAILQ_FOREACH (send, &port->sends, others) {
        assert(!send->given.data);
        send->outgoing->taken |= port->member->killed;
    }
    sends_advance(port);
    for (struct fragment *next; (next = TAILQ_FIRST(&port->inbox));)
        fragment_deliver(port, next); /* NOLINT(clang-analyzer-unix.Malloc): it unlinks `next` */
    context_unlock(context);
    return busy;
}

/* Credit is with the sender, in an unexpected message, or yet to be returned. */
static void credit_check(const struct network *network, int from, int to)
{
    const struct peer *sender = peer_find(network->members[from].context, to);
    const struct peer *receiver = peer_find(network->members[to].context, from);
    const struct transfer *unexpected;

    if (!sender || network->members[from].killed || network->members[to].killed ||
        channel_between(network, from, to)->broken || channel_between(network, to, from)->broken)
        return;
    size_t credit = sender->credit;

    if (receiver) {
        assert(receiver->unreturned < receiver->window / 4);
        credit += receiver->unreturned;
        TAILQ_FOREACH (unexpected, &receiver->unexpected.all, queued)
            credit += unexpected->charged;
    }
    assert(credit == (receiver ? receiver : sender)->window);
}

void network_settle(struct network *network)
{
    network->settling = true;
    for (int rank = 0; rank < network->size; rank++)
        network->members[rank].kill_countdown = 0;
    for (bool busy = true; busy;) {
        busy = false;
        for (int i = 0; i < 2 * network->size; i++)
            busy |= port_drain(&network->members[i / 2].ports[i % 2]);
    }
    for (int from = 0; from < network->size; from++) {
        assert(network->members[from].ports[1].registration_count == 0);
        for (int to = 0; to < network->size; to++)
            credit_check(network, from, to);
    }
}

void network_destroy(struct network *network)
{
    free(network->members);
    free(network->channels);
    free(network);
}

int64_t network_due_ns(const struct network *network, int rank)
{
    int64_t near_ns = port_due_ns(&network->members[rank].ports[0]);
    int64_t far_ns = port_due_ns(&network->members[rank].ports[1]);

    return near_ns < far_ns ? near_ns : far_ns;
}

void network_end(struct network *network, int rank)
{
    network->members[rank].ended |= !network->members[rank].killed;
}

void network_kill_after(struct network *network, int rank, int fragments, enum death death)
{
    network->death = death;
    network->members[rank].kill_countdown = fragments;
    if (fragments == 0)
        member_kill(&network->members[rank]);
}

bool network_has_lost(const struct network *network, int rank)
{
    return network->members[rank].lost;
}

void network_stall(struct network *network, int node, int64_t ns)
{
    const struct table_rank *ranks = table_ranks(network->members[0].context->table);
    int64_t until_ns = ns == NEVER ? NEVER : clock_ns() + ns;

    for (int from = 0; from < network->size; from++) {
        for (int to = 0; to < network->size; to++) {
            struct channel *channel = channel_between(network, from, to);

            if (((int)ranks[from].node == node) != ((int)ranks[to].node == node) &&
                channel->stalled_ns < until_ns)
                channel->stalled_ns = until_ns;
        }
    }
}

bool network_has_killed(const struct network *network, int rank)
{
    return network->members[rank].killed;
}

void network_break_after(struct network *network, int rank, int fragments)
{
    network->members[rank].break_countdown = fragments + 1;
}

int network_broken_peer(const struct network *network)
{
    return network->broken_peer;
}

bool network_is_in_broken_pair(const struct network *network, int rank)
{
    return network->members[rank].in_broken_pair;
}

void network_break_no_more(struct network *network)
{
    for (int rank = 0; rank < network->size; rank++)
        network->members[rank].break_countdown = 0;
}

bool network_has_registered(const struct network *network, int rank, const void *start,
                            size_t bytes)
{
    const struct port *port = &network->members[rank].ports[1];

    for (int i = 0; i < port->registration_count; i++)
        if (ranges_overlap(port->registrations[i].start, port->registrations[i].bytes, start,
                           bytes))
            return true;
    return false;
}

bool network_uses(const struct network *network, int rank, const void *start, size_t bytes)
{
    const struct port *ports = network->members[rank].ports;
    const struct fragment *fragment;
    const struct send *send;

    for (const struct port *port = ports; port < ports + 2; port++) {
        TAILQ_FOREACH (send, &port->sends, others)
            if (send->given.data &&
                ranges_overlap(send->given.data, send->given.frame.total, start, bytes))
                return true;
        TAILQ_FOREACH (fragment, &port->inbox, others)
            if (fragment->target &&
                ranges_overlap(fragment->target, fragment->frame.total, start, bytes))
                return true;
    }
    return false;
}
