/* The transport's host and agent for each rank, the checks on what it delivers, and the clock. */
#include "tests/unit/rdma_ranks.h"

#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

#include "proto/journal.h"
#include "proto/relay.h"
#include "tests/unit/table_fixture.h"

enum {
    MAX_LETTERS = 1 << 16
};

/* On its way to the receiver's agent, and then in the receiver's inbox. */
struct note {
    STAILQ_ENTRY(note) next;
    int to;
    struct message message;
};

struct ranks ranks = { .lockable_bytes = RLIM_INFINITY };
static STAILQ_HEAD(, note) travelling = STAILQ_HEAD_INITIALIZER(travelling);
static struct letter *letters[MAX_LETTERS];
static uint32_t letter_count;
static struct context *running;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_sched_yield(void);
int __wrap_timerfd_settime(int fd, int flags, const struct itimerspec *time, void *old);
int __wrap_getrlimit(int resource, struct rlimit *limit);
int __real_getrlimit(int resource, struct rlimit *limit);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = (struct timespec){ network.now_ms / 1000, network.now_ms % 1000 * 1000000 };
    return 0;
}

int __wrap_sched_yield(void)
{
    network.now_ms++;
    network_step();
    return 0;
}

int __wrap_timerfd_settime(int fd, int flags, const struct itimerspec *time, void *old)
{
    REQUIRE(fd >= 0 && !flags && !old);
    running->sleeps_until_ms = network.now_ms + time->it_value.tv_nsec / 1000000;
    return 0;
}

int __wrap_getrlimit(int resource, struct rlimit *limit)
{
    *limit = (struct rlimit){ ranks.lockable_bytes, ranks.lockable_bytes };
    return resource == RLIMIT_MEMLOCK ? 0 : __real_getrlimit(resource, limit);
}
/* NOLINTEND(bugprone-reserved-identifier) */

const void *module_load(const char *file, const char *symbol, struct error *error)
{
    REQUIRE(file && symbol && error);
    return &network.driver;
}

static void note_post(int to, const struct message *message)
{
    struct note *note = malloc(sizeof(*note));

    REQUIRE(note);
    *note = (struct note){ .to = to, .message = *message };
    STAILQ_INSERT_TAIL(&travelling, note, next);
}

static void agent_say(int from, int to, enum relay_kind kind, const char *data, size_t bytes)
{
    struct message message = { .kind = MESSAGE_RELAY, .rank = from, .rail = kind, .comm = bytes };

    do {
        message.code = message.comm < RELAY_PIECE_BYTES ? (int)message.comm : RELAY_PIECE_BYTES;
        memcpy(message.text, data + (bytes - message.comm), message.code);
        message.comm -= message.code;
        note_post(to, &message);
    } while (message.comm > 0);
}

static void agent_retransmit(int from, int to, const struct relay_note *note)
{
    const struct context *rank = &ranks.each[from];
    struct journal_packet packet;

    for (size_t at = 0; journal_next(rank->journal, rank->journal_bytes, &at, &packet);) {
        if (note && ((int)packet.rank != to ||
                     (int32_t)(packet.number - note->received[packet.sequence]) < 0))
            continue;
        agent_say(from, (int)packet.rank, RELAY_RETRANSMIT, (const char *)(packet.entry + 1),
                  packet.bytes);
        ranks.retransmitted++;
    }
}

static void agents_step(void)
{
    for (struct note *note; network.now_ms >= ranks.ip_dead_until_ms &&
                            (note = STAILQ_FIRST(&travelling)) &&
                            !dice_one_in(&network.dice, 50);) {
        int from = (int)note->message.rank, kind = (int)note->message.rail;

        STAILQ_REMOVE_HEAD(&travelling, next);
        if (network.gone[note->to]) {
            if (kind == RELAY_HELLO || kind == RELAY_PING || kind == RELAY_QUERY)
                agent_say(note->to, from, RELAY_ENDED, "", 0);
        } else if (kind == RELAY_QUERY) {
            agent_retransmit(note->to, from, (const struct relay_note *)note->message.text);
            agent_say(note->to, from, RELAY_ALIVE, "", 0);
        } else {
            STAILQ_INSERT_TAIL(&ranks.each[note->to].inbox, note, next);
            continue;
        }
        free(note);
    }
}

static void agent_tell(struct context *rank, struct message *message, int fd)
{
    int to = (int)message->rank;
    struct stat status;

    if (message->kind == MESSAGE_RELAY) {
        message->rank = rank->host.rank;
        note_post(to, message);
        return;
    }
    REQUIRE(message->kind == MESSAGE_JOURNAL && fstat(fd, &status) == 0);
    rank->journal_bytes = status.st_size;
    rank->journal = mmap(NULL, status.st_size, PROT_READ, MAP_SHARED, fd, 0);
}

static bool inbox_read(struct context *rank)
{
    bool moved = !STAILQ_EMPTY(&rank->inbox);

    for (struct note *note; (note = STAILQ_FIRST(&rank->inbox)); free(note)) {
        STAILQ_REMOVE_HEAD(&rank->inbox, next);
        rank->transport->ops->relayed(rank->transport, &note->message);
    }
    return moved;
}

/* No two messages begin at the same place of it. */
static const char *pattern_of(uint32_t id)
{
    static uint64_t pattern[(4 << 20) / 8];

    for (size_t i = 0; !pattern[sizeof(pattern) / 8 - 1]; i++)
        pattern[i] = id_derive(0, i);
    return (const char *)&pattern[id];
}

static void receive_end(struct letter *letter)
{
    struct context *rank = &ranks.each[letter->to];

    rank->awaiting[letter->from]--;
    ranks.unfinished--;
    rank->transport->ops->deregister(rank->transport, &letter->target);
    free(letter->target);
    letter->target = NULL;
}

static void fragment_deliver(const struct transport_host *host, int from, const struct frame *frame,
                             const char *payload)
{
    struct letter *letter = letters[frame->id];

    REQUIRE(letter->from == from && letter->to == host->rank && frame->total == letter->bytes &&
            frame_is_within(frame) && !letter->has_arrived);
    if (letter->outgoing.ordered && letter->received == 0)
        REQUIRE(host->context->turns_received[from]++ == letter->turn);
    for (size_t at = frame->offset; at < frame->offset + frame->length; at += FRAME_ALIGNMENT)
        REQUIRE(!letter->marks[at / FRAME_ALIGNMENT]++);
    if (payload || letter->target)
        REQUIRE(memcmp(payload ? payload : letter->target + frame->offset,
                       pattern_of(frame->id) + frame->offset, frame->length) == 0);
    else
        REQUIRE(letter->is_cancelled);
    letter->received += frame->length;
    letter->has_arrived = letter->received == letter->bytes;
    if (letter->has_arrived && !letter->is_cancelled)
        receive_end(letter);
}

static char *target_find(struct context *rank, int from, const struct frame *frame,
                         struct held_buffer *buffer)
{
    struct letter *letter = letters[frame->id];

    REQUIRE(letter->from == from && letter->to == rank->host.rank);
    *buffer = (struct held_buffer){ &letter->target, letter->target, letter->bytes };
    return letter->target;
}

static void peer_broken(struct context *rank, int peer, const char *cause)
{
    if (!ranks.may_break)
        fprintf(stderr, "rank %d has lost rank %d: %s\n", rank->host.rank, peer, cause);
    REQUIRE(ranks.may_break);
    rank->broken_ms = network.now_ms;
}

static void letter_sent(struct outgoing *outgoing)
{
    struct letter *letter = (struct letter *)outgoing;
    struct context *rank = &ranks.each[letter->from];

    REQUIRE(!letter->is_sent);
    letter->is_sent = true;
    memset(letter->data, 0xee, letter->bytes);
    rank->sending[letter->to]--;
    ranks.unfinished--;
    rank->transport->ops->deregister(rank->transport, letter);
    if (!letter->is_cancelled)
        free(letter->data);
}

static struct endpoint *endpoint_get(struct context *rank, int peer)
{
    if (!rank->endpoints[peer])
        rank->endpoints[peer] = rank->transport->ops->connect(rank->transport, peer);
    rank->sleeps_until_ms = 0;
    return rank->endpoints[peer];
}

struct letter *letter_send(int from, int to, size_t bytes, bool ordered, bool reads)
{
    struct letter *letter = letters[++letter_count] = calloc(1, sizeof(*letter));
    struct context *sender = &ranks.each[from];
    struct endpoint *out = endpoint_get(sender, to), *in = endpoint_get(&ranks.each[to], from);

    REQUIRE(letter && letter_count + 1 < MAX_LETTERS);
    *letter = (struct letter){ .from = from,
                               .to = to,
                               .turn = ordered ? sender->turns_sent[to]++ : 0,
                               .data = malloc(bytes + 1),
                               .target = reads && letter_count % 2 ? malloc(bytes) : NULL,
                               .marks = calloc(bytes / FRAME_ALIGNMENT + 1, 1),
                               .bytes = bytes };
    REQUIRE(letter->data && letter->marks);
    memcpy(letter->data, pattern_of(letter_count), bytes);
    letter->outgoing = (struct outgoing){ .sent = letter_sent,
                                          .frame = { .total = bytes, .id = letter_count },
                                          .data = bytes ? letter->data : NULL,
                                          .ordered = ordered };
    if (reads && out->exposes)
        letter->outgoing.buffer = (struct held_buffer){ letter, letter->data, bytes };
    sender->sending[to]++;
    ranks.each[to].awaiting[from]++;
    ranks.unfinished += 2;
    if (rank_is_in_gcoll(to))
        in->ops->expect(in);
    if (out->ops->send(out, &letter->outgoing))
        letter_sent(&letter->outgoing);
    return letter;
}

/* As when a communicator is aborted. What still arrives must be right. */
void letter_cancel(struct letter *letter)
{
    struct endpoint *out = endpoint_get(&ranks.each[letter->from], letter->to);
    struct transport *receiver = ranks.each[letter->to].transport;

    if (letter->is_sent || letter->has_arrived)
        return;
    letter->is_cancelled = true;
    out->ops->cancel(out, &letter->outgoing);
    letter_sent(&letter->outgoing);
    receiver->ops->cancel_reads(receiver, &letter->target);
    receive_end(letter);
    ranks.each[letter->to].sleeps_until_ms = 0;
}

bool rank_is_in_gcoll(int rank)
{
    return !network.gone[rank] && network.now_ms >= ranks.each[rank].computes_until_ms;
}

void rank_exit(int rank)
{
    network.gone[rank] = true;
    agent_retransmit(rank, -1, NULL);
}

/* As the engine does: polls, and if nothing moves, arms, audits and sleeps. */
static void rank_step(struct context *rank)
{
    struct transport *transport = rank->transport;
    int pending = 0;

    if (!network_wakes(rank->host.rank) && STAILQ_EMPTY(&rank->inbox) &&
        network.now_ms < rank->sleeps_until_ms)
        return;
    running = rank;
    rank->sleeps_until_ms = 0;
    for (int peer = 0; peer < ranks.count; peer++)
        pending += rank->sending[peer] + rank->awaiting[peer];
    for (int polls = 0; transport->ops->poll(transport, pending); polls++)
        if (polls == 16)
            return;
    if (inbox_read(rank))
        return;
    rank->sleeps_until_ms = INT64_MAX;
    int limit_ms = transport->ops->arm(transport);

    if (limit_ms >= 0 && network.now_ms + limit_ms < rank->sleeps_until_ms)
        rank->sleeps_until_ms = network.now_ms + limit_ms;
    for (int peer = 0; peer < ranks.count; peer++)
        if (rank->sending[peer] + rank->awaiting[peer] > 0)
            REQUIRE(!rank->endpoints[peer]->ops->has_ended(rank->endpoints[peer]) ||
                    (network.gone[peer] && (ranks.may_break || rank->awaiting[peer] == 0)));
}

void ranks_step(void)
{
    network.now_ms += dice_below(&network.dice, 5);
    for (int i = 0; i < ranks.count; i++)
        if ((network.polling[i] = rank_is_in_gcoll(i)))
            rank_step(&ranks.each[i]);
    network_step();
    agents_step();
}

void ranks_run_for(int ms)
{
    for (int64_t end_ms = network.now_ms + ms; network.now_ms < end_ms;)
        ranks_step();
}

void ranks_finish(int within_ms)
{
    for (int64_t end_ms = network.now_ms + within_ms; ranks.unfinished > 0; ranks_step())
        REQUIRE(network.now_ms < end_ms);
}

static struct step_table *table_for(int rank, int rails, const uint64_t *nearest)
{
    struct step_table *table = table_make(NETWORK_NODES, 1);
    struct table_fabric *fabric = table_fabric(table);

    *fabric = (struct table_fabric){ FABRIC_VERBS, true, PEER_TIMEOUT_MS, .name = "test",
                                     .backup = ranks.backup };
    if (network.joins_all_nics)
        strcpy(fabric->provider, "efa");
    for (int i = 0; i < ranks.count; i++) {
        fabric->rails[i] = nearest[i];
        fabric->rails[NETWORK_NODES + i] = (bit(rails) - 1) & ~ranks.backup;
    }
    for (int rail = 0; rail < rails; rail++)
        fabric->ports[rail] = (struct table_port){ { (char)('0' + rail) },
                                                   .number = rail,
                                                   .address = { (uint8_t)rank } };
    return table;
}

void ranks_start(int count, int rails, const uint64_t *nearest)
{
    static struct log logs[NETWORK_NODES];
    static _Atomic uint32_t fallback_told;
    struct error error;

    ranks.count = count;
    for (int i = 0; i < count; i++) {
        struct context *rank = &ranks.each[i];

        logs[i].level = log_level_find(getenv("GCOLL_LOG"), LEVEL_WARN);
        snprintf(logs[i].origin, sizeof(logs[i].origin), "rank %d", i);
        STAILQ_INIT(&rank->inbox);
        rank->host = (struct transport_host){ rank,
                                              table_for(i, rails, nearest),
                                              i,
                                              epoll_create1(0),
                                              &logs[i],
                                              .deliver = fragment_deliver,
                                              .target = target_find,
                                              .broken = peer_broken,
                                              .tell_agent = agent_tell,
                                              .poll_watchers = inbox_read };
        if (fabric_create(&rank->host, &fallback_told, &rank->transport, &error) < 0) {
            REQUIRE(ranks.may_break);
            rank->broken_ms = network.now_ms;
        }
    }
}
