/* Connects the store's keys to ranks, to other agents and to the step's events. */
#include "launch/agent/store/service.h"

#include <fcntl.h>
#include <stdlib.h>

#include "util/bits.h"

struct connection {
    struct store_client client;
    struct wire wire;
    struct store *store;
};

/* The nodes are numbered only during the launch. */
static struct keys *keys_of(struct store *store)
{
    store->keys.node = store->streams.step->node;
    store->keys.node_count = store->streams.step->plan.node_map.node_count;
    return &store->keys;
}

static void node_send(struct keys *keys, int node, struct bytes record)
{
    relay_stream_send(&container_of(keys, struct store, keys)->streams, node,
                      (struct relay_record){ 0 }, record.data, record.size);
}

static void node_received(struct relay_streams *streams, int node,
                          const struct relay_record *record, size_t bytes)
{
    keys_take_record(keys_of(container_of(streams, struct store, streams)), node,
                     (struct bytes){ (void *)(record + 1), bytes });
}

/* The event of the node's end has failed the store already. */
static void node_undeliverable(struct relay_streams *streams, const struct relay_record *record)
{
    (void)streams;
    (void)record;
}

static void client_reply(struct store_client *client, struct bytes record)
{
    wire_send(&container_of(client, struct connection, client)->wire, 0, record.data, record.size);
}

static void connection_record(struct wire *wire, uint32_t kind, void *data, size_t bytes)
{
    struct connection *connection = container_of(wire, struct connection, wire);

    (void)kind;
    if (!keys_take_request(keys_of(connection->store), &connection->client,
                           (struct bytes){ data, bytes }))
        shutdown(wire->watch.fd, SHUT_RDWR);
}

static void connection_ended(struct wire *wire, int cause)
{
    struct connection *connection = container_of(wire, struct connection, wire);

    (void)cause;
    keys_forget_client(&connection->store->keys, &connection->client);
    wire_close(wire);
    free(connection);
}

void store_connect(struct store *store, uint32_t epoch, int fd)
{
    static const struct wire_handler handler = { connection_record, connection_ended };
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (copy < 0)
        return;
    struct connection *connection = allocate(sizeof(*connection));

    *connection = (struct connection){ .client.epoch = epoch, .store = store };
    fcntl(copy, F_SETFL, O_NONBLOCK);
    wire_open(&connection->wire, store->streams.step->loop, copy, &handler, STORE_MAX_RECORD_BYTES);
    store->is_used = true;
}

void store_take_event(struct store *store, const struct event *event)
{
    const struct step *step = store->streams.step;
    const struct step_table *table = step->plan.table;
    struct error cause = { "" };

    store->idle_nodes += event->kind == EVENT_NODE_IDLE;
    if (event->kind == EVENT_NODE_LOST) {
        error_format(&cause, "%s", event->sentence.text);
        if (store->streams.by_node)
            relay_stream_give_up(&store->streams, (int)event->node_lost.node);
    } else if (event->kind == EVENT_NODE_FINISHED) {
        /* After a failed launch, the nodes have no numbers. */
        error_format(&cause,
                     "a part of it was on %s, whose tasks have failed, never used it, or ended "
                     "over 10 minutes ago; see their output",
                     table ? step_nodeinfo(step, (int)event->node_finished.node)->name : "a node");
    } else if (event->kind == EVENT_RANKS_FAILED && event->group.status == STATUS_NEVER_STARTED &&
               table) {
        uint32_t rank = table_order(table)[event->group.first + bits_first(event->group.ranks)];

        rank_failure_describe(rank, table_node_of(table, (int)rank)->name, STATUS_NEVER_STARTED,
                              &cause);
    }
    if (cause.text[0])
        keys_fail(&store->keys, NO_EPOCH, cause.text);
    else if (event->kind == EVENT_WORKER_RESTARTED)
        keys_fail(&store->keys, event->worker_epoch,
                  "a launcher has restarted its workers after a failure; see their output");
}

void store_retire(struct store *store)
{
    if (store->is_used)
        tree_publish(store->streams.ports->tree,
                     &(struct event){ EVENT_NODE_IDLE,
                                      .node_finished.node = (uint32_t)store->streams.step->node });
}

bool store_is_needed(const struct store *store)
{
    return store->is_used && store->keys.first_epoch != NO_EPOCH &&
           store->idle_nodes < store->streams.step->plan.node_map.node_count;
}

void store_init(struct store *store, struct port_states *ports)
{
    *store = (struct store){
        .keys = { .send = node_send, .reply = client_reply },
        .streams = { ports->tree->step, ports, node_received, .undeliverable = node_undeliverable },
    };
    relay_streams_init(&store->streams, PURPOSE_STORE, STORE_MAX_RECORD_BYTES);
}
