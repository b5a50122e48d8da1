/* Passes notes between programs and the relay's streams, and answers queries from journals. */
#include "launch/agent/ranks/relay.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "launch/agent/client.h"
#include "proto/journal.h"

struct early_record {
    TAILQ_ENTRY(early_record) others;
    size_t bytes;
    struct relay_record record; /* its data follows */
};

static const struct step_table *table_of(const struct relay *relay)
{
    return relay->streams.step->plan.table;
}

static int node_of(const struct relay *relay, uint32_t rank)
{
    return (int)table_ranks(table_of(relay))[rank].node;
}

static void record_send(struct relay *relay, struct relay_record record, const void *data,
                        size_t bytes)
{
    relay_stream_send(&relay->streams, node_of(relay, record.to_rank), record, data, bytes);
}

static bool rank_runs(const struct rank *rank, uint32_t epoch)
{
    return rank->program && epoch + 1 == rank->programs;
}

static void program_give(const struct rank *rank, uint32_t peer, enum relay_kind kind,
                         const char *data, size_t bytes)
{
    struct message message = { .kind = MESSAGE_RELAY, .rank = peer, .rail = kind, .comm = bytes };

    do {
        message.code = message.comm < RELAY_PIECE_BYTES ? (int)message.comm : RELAY_PIECE_BYTES;
        if (bytes > 0)
            memcpy(message.text, data + (bytes - message.comm), message.code);
        message.comm -= message.code;
        client_send(rank->program, &message, -1);
    } while (message.comm > 0);
}

/* Sends the packets for `peer` that it lacks by its note; or, without a note, all for all. */
static void journal_retransmit(struct relay *relay, const struct rank *rank, uint32_t peer,
                               const struct relay_note *note)
{
    static char copy[RELAY_MAX_BYTES];
    struct journal_packet packet;

    for (size_t at = 0; journal_next(rank->journal.data, rank->journal.size, &at, &packet);) {
        if (packet.rank >= table_of(relay)->rank_count || packet.sequence >= MAX_RAILS ||
            packet.bytes > sizeof(copy) || rank_find(relay->tasks, packet.rank) ||
            (note && (packet.rank != peer ||
                      (int32_t)(packet.number - note->received[packet.sequence]) < 0)))
            continue;
        memcpy(copy, packet.entry + 1, packet.bytes);
        if (journal_still_has(&packet))
            record_send(relay,
                        (struct relay_record){ 0, RELAY_RETRANSMIT, rank->programs - 1,
                                               rank->number, packet.rank },
                        copy, packet.bytes);
    }
}

static void record_answer(struct relay *relay, const struct relay_record *record,
                          enum relay_kind kind)
{
    record_send(relay,
                (struct relay_record){ 0, kind, record->epoch, record->to_rank, record->from_rank },
                NULL, 0);
}

static bool kind_wants_answer(uint32_t kind)
{
    return kind == RELAY_HELLO || kind == RELAY_PING || kind == RELAY_QUERY;
}

/* An ended program's packets went into the same stream before, so RELAY_ENDED follows them. */
static void record_deliver(struct relay *relay, struct rank *rank,
                           const struct relay_record *record, size_t bytes)
{
    if (rank_has_ended(rank, record->epoch)) {
        if (kind_wants_answer(record->kind))
            record_answer(relay, record, RELAY_ENDED);
    } else if (record->kind == RELAY_QUERY) {
        if (rank_runs(rank, record->epoch))
            journal_retransmit(relay, rank, record->from_rank, (const void *)(record + 1));
        record_answer(relay, record, RELAY_ALIVE);
    } else if (rank_runs(rank, record->epoch)) {
        program_give(rank, record->from_rank, record->kind, (const char *)(record + 1), bytes);
    } else {
        struct early_record *early = allocate(sizeof(*early) + bytes);

        early->bytes = bytes;
        early->record = *record;
        memcpy(early + 1, record + 1, bytes);
        TAILQ_INSERT_TAIL(&relay->early, early, others);
    }
}

/* The tree's own edge may be on the dead port, so a node that it concerns is told directly. */
static void note_weigh(struct relay *relay, int node, enum relay_kind kind,
                       const struct relay_note *note)
{
    const struct port_states *states = relay->streams.ports;
    const struct step *step = relay->streams.step;

    fabric_ports_take_note(&relay->ports, node, kind, note);
    if (!states->by_node || (kind != RELAY_CLOSE && kind != RELAY_LANE_WORKS))
        return;
    const struct ports_changed *own = &states->by_node[step->node];

    if (!relay->versions_told)
        relay->versions_told = allocate(table_of(relay)->node_count * sizeof(uint32_t));
    if (relay->versions_told[node] != own->version)
        relay_stream_send(&relay->streams, node, (struct relay_record){ .kind = RELAY_PORTS }, own,
                          sizeof(*own));
    relay->versions_told[node] = own->version;
}

static void ports_take(const struct relay *relay, int node, const struct ports_changed *ports)
{
    if (ports->node == (uint32_t)node)
        tree_publish(relay->streams.ports->tree,
                     &(struct event){ EVENT_PORTS_CHANGED, .ports = *ports });
}

static void record_received(struct relay_streams *streams, int node,
                            const struct relay_record *record, size_t bytes)
{
    struct relay *relay = container_of(streams, struct relay, streams);
    const struct step_table *table = table_of(relay);
    struct rank *rank = rank_find(relay->tasks, record->to_rank);
    bool is_note = record->kind <= RELAY_QUERY;

    if (record->kind == RELAY_PORTS && bytes == sizeof(struct ports_changed))
        ports_take(relay, node, (const void *)(record + 1));
    if (!rank || record->from_rank >= table->rank_count || record->kind >= RELAY_PORTS ||
        node_of(relay, record->from_rank) != node ||
        (is_note && (bytes < sizeof(struct relay_note) || bytes > RELAY_PIECE_BYTES)))
        return;
    if (is_note)
        note_weigh(relay, node, record->kind, (const void *)(record + 1));
    record_deliver(relay, rank, record, bytes);
}

static void record_undeliverable(struct relay_streams *streams, const struct relay_record *record)
{
    const struct relay *relay = container_of(streams, struct relay, streams);
    const struct rank *rank = rank_find(relay->tasks, record->from_rank);

    if (kind_wants_answer(record->kind) && rank_runs(rank, record->epoch))
        program_give(rank, record->to_rank, RELAY_ENDED, NULL, 0);
}

/* The agent keeps no descriptor for it. If this fails, the part mapped before still serves. */
static void journal_map(struct rank *rank, int fd)
{
    struct stat status;
    void *memory = fstat(fd, &status) == 0
                       ? mmap(NULL, status.st_size, PROT_READ, MAP_SHARED, fd, 0)
                       : MAP_FAILED;

    if (memory != MAP_FAILED) {
        sealed_unmap(&rank->journal);
        rank->journal = (struct bytes){ memory, status.st_size };
    }
}

void relay_take_message(struct relay *relay, struct rank *rank, const struct message *message,
                        int fd)
{
    struct relay_record record = { 0, message->rail, rank->programs - 1, rank->number,
                                   message->rank };
    size_t bytes = (uint32_t)message->code;
    struct relay_note note;

    if (message->kind == MESSAGE_JOURNAL) {
        journal_map(rank, fd);
    } else if (record.kind <= RELAY_QUERY && bytes >= sizeof(note) && bytes <= RELAY_PIECE_BYTES &&
               record.to_rank < table_of(relay)->rank_count &&
               !rank_find(relay->tasks, record.to_rank)) {
        memcpy(&note, message->text, sizeof(note));
        note_weigh(relay, node_of(relay, record.to_rank), record.kind, &note);
        record_send(relay, record, message->text, bytes);
    }
}

static void ports_tell(const struct relay *relay, const struct rank *rank, int node)
{
    const struct step_table *table = table_of(relay);
    uint64_t rails = ports_down(relay->streams.ports, node, RAILS_FABRIC);

    program_give(rank, table_order(table)[table_nodes(table)[node].first], RELAY_PORTS,
                 (const char *)&rails, sizeof(rails));
}

void relay_take_event(struct relay *relay, const struct event *event)
{
    if (event->kind == EVENT_NODE_LOST && relay->streams.step->table_fd >= 0)
        relay_stream_give_up(&relay->streams, (int)event->node_lost.node);
    if (event->kind != EVENT_PORTS_CHANGED)
        return;
    fabric_ports_take_event(&relay->ports, event);
    for (int i = 0; i < relay->tasks->rank_count; i++)
        if (relay->tasks->ranks[i]->program && table_fabric(table_of(relay)))
            ports_tell(relay, relay->tasks->ranks[i], (int)event->ports.node);
}

static void early_records_deliver(struct relay *relay, struct rank *rank)
{
    for (struct early_record *each = TAILQ_FIRST(&relay->early), *next; each; each = next) {
        uint32_t epoch = each->record.epoch;

        next = TAILQ_NEXT(each, others);
        if (each->record.to_rank == rank->number &&
            (rank_runs(rank, epoch) || rank_has_ended(rank, epoch))) {
            TAILQ_REMOVE(&relay->early, each, others);
            record_deliver(relay, rank, &each->record, each->bytes);
            free(each);
        }
    }
}

void relay_hand_over(struct relay *relay, struct rank *rank)
{
    for (int node = 0; relay->streams.ports->by_node && node < (int)table_of(relay)->node_count;
         node++)
        if (ports_down(relay->streams.ports, node, RAILS_FABRIC))
            ports_tell(relay, rank, node);
    early_records_deliver(relay, rank);
}

void relay_rank_ended(struct relay *relay, struct rank *rank)
{
    if (!rank->program) {
        journal_retransmit(relay, rank, 0, NULL);
        sealed_unmap(&rank->journal);
    }
    early_records_deliver(relay, rank);
}

void relay_init(struct relay *relay, struct port_states *ports, struct tasks *tasks)
{
    relay->streams = (struct relay_streams){ ports->tree->step, ports, record_received,
                                             .undeliverable = record_undeliverable };
    relay->tasks = tasks;
    TAILQ_INIT(&relay->early);
    relay_streams_init(&relay->streams, PURPOSE_RELAY, RELAY_MAX_BYTES);
    fabric_ports_init(&relay->ports, ports, tasks);
}
