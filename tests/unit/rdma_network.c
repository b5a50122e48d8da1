/* The NICs, connections and regions of the fabric in memory. */
#include "tests/unit/rdma_network.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>

enum {
    GIVE_UP_MS = 1900,
    MTU_BYTES = 1500,
    MAX_QUEUE_PAIRS = 1 << 16,
    MAX_REGIONS = 1 << 16,
};

struct operation {
    TAILQ_ENTRY(operation) others;
    struct work *work;
    struct sge local;
    struct queue_pair *queue_pair; /* NULL for a receive on the shared queue */
    bool is_receive, is_read, has_arrived;
    uint64_t from, key;
};

TAILQ_HEAD(operations, operation);

struct test_nic {
    struct nic nic;
    int node, rail;
    struct operations receives, finished;
    bool armed, interrupted;
};

struct queue_pair {
    struct connection connection;
    LIST_ENTRY(queue_pair) others;
    struct test_nic *nic, *peer_nic;
    int number, peer, unpolled, unpolled_receives;
    bool failed, disconnected;
    int64_t stuck_ms;
    struct operations posted, receives;
};

struct test_region {
    struct region region;
    struct test_nic *nic;
    char *start;
    size_t bytes;
    enum region_use use;
};

struct test_address {
    int node, rail, number;
};

struct network network;
static struct test_nic nics[NETWORK_NODES][NETWORK_MAX_RAILS];
static struct queue_pair *queue_pairs[MAX_QUEUE_PAIRS];
static LIST_HEAD(, queue_pair) existing;
static struct test_region *regions[MAX_REGIONS];
static int queue_pair_count, region_count;

static struct port *port_of(const struct test_nic *nic)
{
    return &network.ports[nic->node][nic->rail];
}

static bool port_passes(const struct test_nic *nic, size_t bytes)
{
    const struct port *port = port_of(nic);

    return network.now_ms >= port->dead_until_ms || (port->drops_only_long && bytes <= MTU_BYTES);
}

static int nic_refresh(struct nic *base, const struct table_port *port, struct error *error)
{
    const struct test_nic *nic = (struct test_nic *)base;

    REQUIRE(nic == &nics[port->address[0]][port->number]);
    errno = ENETDOWN;
    return port_of(nic)->tells && !port_passes(nic, 0) ? error_set(error, "it is not active") : 0;
}

static struct nic *nic_open(const struct table_port *port, const struct table_fabric *plan,
                            struct error *error)
{
    struct test_nic *nic = &nics[port->address[0]][port->number];
    bool reliable = network.reliable_connections;
    bool shares = !reliable || !network.ports[port->address[0]][port->number].lacks_shared_queue;

    (void)plan;
    *nic = (struct test_nic){ .node = port->address[0], .rail = (int)port->number };
    if (nic_refresh(&nic->nic, port, error) < 0)
        return NULL;
    if (port_of(nic)->cannot_open) {
        error_format(error, "it is forbidden");
        errno = EPERM;
        return NULL;
    }
    REQUIRE(!port_of(nic)->is_open);
    port_of(nic)->is_open = true;
    nic->nic = (struct nic){ NETWORK_PACKET_BYTES,
                             shares ? NETWORK_RECEIVES : 0,
                             shares ? 0 : NETWORK_CONNECTION_RECEIVES,
                             reliable ? eventfd(0, 0) : -1,
                             false,
                             reliable && !port_of(nic)->cannot_read,
                             .acknowledges = reliable };
    TAILQ_INIT(&nic->receives);
    TAILQ_INIT(&nic->finished);
    return &nic->nic;
}

static struct connection *queue_pair_prepare(struct nic *base, struct fabric_address *own,
                                             struct error *error)
{
    struct test_nic *nic = (struct test_nic *)base;

    if (port_of(nic)->cannot_connect) {
        error_format(error, "it makes no queue pair");
        errno = EINVAL;
        return NULL;
    }
    struct queue_pair *queue_pair = calloc(1, sizeof(*queue_pair));
    struct test_address address = { nic->node, nic->rail, ++queue_pair_count };

    REQUIRE(error && queue_pair && queue_pair_count < MAX_QUEUE_PAIRS);
    queue_pair->nic = nic;
    queue_pair->number = address.number;
    TAILQ_INIT(&queue_pair->posted);
    TAILQ_INIT(&queue_pair->receives);
    LIST_INSERT_HEAD(&existing, queue_pair, others);
    queue_pairs[address.number] = queue_pair;
    network.connected[nic->node]++;
    network.allocated[nic->node]++;
    own->length = sizeof(address);
    memcpy(own->bytes, &address, sizeof(address));
    return &queue_pair->connection;
}

static int queue_pair_connect(struct connection *base, const struct fabric_address *theirs,
                              struct error *error)
{
    struct queue_pair *queue_pair = (struct queue_pair *)base;
    struct test_address address;

    memcpy(&address, theirs->bytes, sizeof(address));
    REQUIRE(theirs->length == sizeof(address) &&
            (address.rail == queue_pair->nic->rail || network.joins_all_nics) &&
            !queue_pair->peer && !queue_pair->disconnected);
    errno = ENETDOWN;
    if (network.reliable_connections && !port_passes(&nics[address.node][address.rail], 0) &&
        dice_one_in(&network.dice, 2))
        return error_set(error, "it has no neighbour");
    queue_pair->peer = address.number;
    queue_pair->peer_nic = &nics[address.node][address.rail];
    return 0;
}

static void operation_finish(struct test_nic *nic, struct operations *from,
                             struct operation *operation, const char *error)
{
    TAILQ_REMOVE(from, operation, others);
    operation->work->error = error;
    TAILQ_INSERT_TAIL(&nic->finished, operation, others);
    nic->interrupted |= nic->armed;
    nic->armed = false;
}

static void queue_pair_disconnect(struct connection *base)
{
    struct queue_pair *queue_pair = (struct queue_pair *)base;

    REQUIRE(!queue_pair->disconnected);
    queue_pair->disconnected = true;
    queue_pair->failed |= network.reliable_connections;
    network.connected[queue_pair->nic->node]--;
}

static void queue_pair_release(struct connection *base)
{
    struct queue_pair *queue_pair = (struct queue_pair *)base;

    REQUIRE(queue_pair->disconnected && queue_pair->unpolled == 0 &&
            queue_pair->unpolled_receives == 0);
    network.allocated[queue_pair->nic->node]--;
    queue_pairs[queue_pair->number] = NULL;
    LIST_REMOVE(queue_pair, others);
    free(queue_pair);
}

static struct region *region_pin(struct nic *nic, void *start, size_t bytes, enum region_use use)
{
    struct test_region *region = malloc(sizeof(*region));

    REQUIRE(region && ++region_count < MAX_REGIONS);
    *region = (struct test_region){ { region_count }, (struct test_nic *)nic, start, bytes, use };
    network.registered[region->nic->node]++;
    network.exposed[region->nic->node] += use == REGION_EXPOSED;
    return &(regions[region_count] = region)->region;
}

/* The region stays allocated, so that a later use is seen. */
static void region_unpin(struct region *base)
{
    const struct test_region *region = (struct test_region *)base;

    REQUIRE(regions[base->remote_key]);
    network.registered[region->nic->node]--;
    network.exposed[region->nic->node] -= region->use == REGION_EXPOSED;
    regions[base->remote_key] = NULL;
}

static void range_check(uint64_t key, const struct test_nic *nic, const char *start, size_t bytes,
                        enum region_use use)
{
    const struct test_region *region = key < MAX_REGIONS ? regions[key] : NULL;

    REQUIRE(region && region->nic == nic && region->use == use && start >= region->start &&
            start + bytes <= region->start + region->bytes);
}

static char *local_of(const struct operation *operation, const struct test_nic *nic,
                      enum region_use use)
{
    const struct sge *local = &operation->local;

    range_check(local->region->remote_key, nic, local->start, local->bytes, use);
    return local->start;
}

static struct operation *operation_add(struct operations *to, struct work *work, struct sge local)
{
    struct operation *operation = calloc(1, sizeof(*operation));

    REQUIRE(operation && !work->context[0]);
    work->context[0] = operation;
    operation->work = work;
    operation->local = local;
    TAILQ_INSERT_TAIL(to, operation, others);
    return operation;
}

static int receive_post(struct nic *nic, struct work *work, struct sge to)
{
    REQUIRE(nic->receive_count > 0);
    operation_add(&((struct test_nic *)nic)->receives, work, to);
    return 0;
}

static int own_receive_post(struct connection *base, struct work *work, struct sge to)
{
    struct queue_pair *queue_pair = (struct queue_pair *)base;
    struct operation *receive = operation_add(&queue_pair->receives, work, to);

    REQUIRE(!queue_pair->disconnected &&
            queue_pair->unpolled_receives++ < queue_pair->nic->nic.connection_receive_count);
    receive->queue_pair = queue_pair;
    receive->is_receive = true;
    return 0;
}

static int send_post(struct connection *base, struct work *work, struct sge from)
{
    struct queue_pair *queue_pair = (struct queue_pair *)base;

    REQUIRE(queue_pair->peer && !queue_pair->disconnected &&
            queue_pair->unpolled < FABRIC_CONNECTION_DEPTH);
    if (!network.reliable_connections &&
        dice_one_in(&network.dice, port_passes(queue_pair->nic, 0) ? 20 : 2))
        return -EAGAIN;
    queue_pair->unpolled++;
    operation_add(&queue_pair->posted, work, from)->queue_pair = queue_pair;
    return 0;
}

static int read_post(struct connection *base, struct work *work, struct sge to, uint64_t from,
                     uint64_t key, bool fenced)
{
    struct queue_pair *queue_pair = (struct queue_pair *)base;

    (void)fenced;
    REQUIRE(queue_pair->nic->nic.reads && queue_pair->peer_nic->nic.reads);
    send_post(base, work, to);
    struct operation *read = TAILQ_LAST(&queue_pair->posted, operations);

    read->is_read = true;
    read->from = from;
    read->key = key;
    return 0;
}

static int nic_poll(struct nic *base, struct work **finished, int room)
{
    struct test_nic *nic = (struct test_nic *)base;
    int count = 0;

    for (struct operation *each = TAILQ_FIRST(&nic->finished), *next; each && count < room;
         each = next) {
        next = TAILQ_NEXT(each, others);
        TAILQ_REMOVE(&nic->finished, each, others);
        if (each->is_receive)
            each->queue_pair->unpolled_receives--;
        else if (each->queue_pair)
            each->queue_pair->unpolled--;
        each->work->context[0] = NULL;
        finished[count++] = each->work;
        free(each);
    }
    return count;
}

static void nic_arm(struct nic *nic)
{
    ((struct test_nic *)nic)->armed = true;
}

bool network_wakes(int node)
{
    bool wakes = false;

    for (int rail = 0; rail < NETWORK_MAX_RAILS; rail++) {
        wakes |= nics[node][rail].interrupted;
        nics[node][rail].interrupted = false;
    }
    return wakes;
}

/* False if the receiver is not ready. */
static bool operation_carry_out(struct operation *operation)
{
    struct test_nic *own = operation->queue_pair->nic, *other = operation->queue_pair->peer_nic;
    struct operations *receives = other->nic.receive_count
                                      ? &other->receives
                                      : &queue_pairs[operation->queue_pair->peer]->receives;
    struct operation *receive = TAILQ_FIRST(receives);
    size_t bytes = operation->local.bytes;

    if (operation->is_read) {
        const char *from = (const char *)(uintptr_t)operation->from;

        range_check(operation->key, other, from, bytes, REGION_EXPOSED);
        memcpy(local_of(operation, own, REGION_FILLED), from, bytes);
        port_of(other)->carried_bytes += bytes;
        network.reads++;
        return true;
    }
    network.not_ready += !receive;
    if (!receive || (!network.reliable_connections && !network.polling[other->node]))
        return false;
    REQUIRE(bytes <= receive->local.bytes);
    memcpy(local_of(receive, other, REGION_FILLED), local_of(operation, own, REGION_SENT), bytes);
    receive->work->bytes = bytes;
    operation_finish(other, receives, receive, NULL);
    port_of(own)->carried_bytes += bytes;
    return true;
}

static bool path_works(const struct queue_pair *queue_pair, size_t bytes)
{
    const struct queue_pair *peer = queue_pairs[queue_pair->peer];

    return port_passes(queue_pair->nic, bytes) && port_passes(queue_pair->peer_nic, bytes) &&
           !network.gone[queue_pair->peer_nic->node] &&
           (!network.reliable_connections ||
            (peer && !peer->failed && peer->peer == queue_pair->number));
}

/* An operation may have taken effect long before it ends, and then still end with an error. */
static bool queue_pair_advance(struct queue_pair *queue_pair)
{
    struct operation *operation = TAILQ_FIRST(&queue_pair->posted);

    if (queue_pair->failed && !TAILQ_EMPTY(&queue_pair->receives) &&
        dice_one_in(&network.dice, 2)) {
        operation_finish(queue_pair->nic, &queue_pair->receives, TAILQ_FIRST(&queue_pair->receives),
                         "flushed");
        return true;
    }
    if (!operation)
        return false;
    if (!network.reliable_connections && TAILQ_NEXT(operation, others) &&
        dice_one_in(&network.dice, 4))
        operation = TAILQ_NEXT(operation, others);
    if (queue_pair->failed) {
        operation_finish(queue_pair->nic, &queue_pair->posted, operation, "flushed");
        return true;
    }
    if (!path_works(queue_pair, operation->local.bytes)) {
        if (!queue_pair->stuck_ms)
            queue_pair->stuck_ms = network.now_ms;
        if (network.reliable_connections)
            queue_pair->failed = network.now_ms - queue_pair->stuck_ms > GIVE_UP_MS;
        else if (queue_pair->number % 2)
            operation_finish(queue_pair->nic, &queue_pair->posted, operation, NULL);
        return false;
    }
    queue_pair->stuck_ms = 0;
    if (!operation->has_arrived && !(operation->has_arrived = operation_carry_out(operation)))
        return false;
    if (dice_one_in(&network.dice, 8))
        return false;
    operation_finish(queue_pair->nic, &queue_pair->posted, operation, NULL);
    return true;
}

void network_step(void)
{
    struct queue_pair *each;

    LIST_FOREACH (each, &existing, others)
        for (int i = 0; i < network.pace && !network.gone[each->nic->node]; i++)
            if (!queue_pair_advance(each))
                break;
}

void network_reset(int node)
{
    struct queue_pair *each;

    LIST_FOREACH (each, &existing, others) {
        if (each->nic->node != node || each->disconnected || dice_one_in(&network.dice, 2))
            continue;
        const char *error = dice_one_in(&network.dice, 2) ? "reset" : NULL;

        each->failed = network.reliable_connections;
        while (!each->failed && !TAILQ_EMPTY(&each->posted))
            operation_finish(each->nic, &each->posted, TAILQ_FIRST(&each->posted), error);
        return;
    }
}

void network_forget_sends(void)
{
    static struct operations forgotten = TAILQ_HEAD_INITIALIZER(forgotten);
    struct queue_pair *each;

    LIST_FOREACH (each, &existing, others)
        if (!network.reliable_connections)
            TAILQ_CONCAT(&forgotten, &each->posted, others);
}

void network_start(uint64_t seed, bool reliable_connections)
{
    network = (struct network){
        seed,
        1000000,
        reliable_connections,
        .pace = 4,
        .driver = { .inject_bytes = reliable_connections ? SIZE_MAX : 2048,
                    .open = nic_open,
                    .refresh = nic_refresh,
                    .prepare = queue_pair_prepare,
                    .connect = queue_pair_connect,
                    .disconnect = queue_pair_disconnect,
                    .release_connection = queue_pair_release,
                    .pin = region_pin,
                    .unpin = region_unpin,
                    .receive = receive_post,
                    .receive_on = own_receive_post,
                    .send = send_post,
                    .read = read_post,
                    .poll = nic_poll,
                    .arm = nic_arm },
    };
}
