/* Creates the shared-memory transport and its endpoints, and prepares them for sleep. Each ordered
 * pair of a node's ranks has two channels (channel.h), whose pages cost nothing until they are
 * used. */
#include <stdlib.h>

#include "transport/shm/shm_parts.h"
#include "util/bits.h"

enum {
    SPIN_POLLS = 32,
    SPIN_LOADS = 512, /* about as long as a system call */
    FIRST_SLEEP_MS = 1,
};

/* Delivers at most one fragment, and sends what there is room for. */
static bool shm_poll(struct transport *transport, int pending)
{
    struct shm *shm = (struct shm *)transport;
    bool moved = shm_receive(shm);

    (void)pending;
    return (!LIST_EMPTY(&shm->busy) && busy_advance(shm, false)) || moved;
}

static void shm_spin(struct transport *transport)
{
    const struct shm *shm = (struct shm *)transport;

    for (int loads = 0; loads < SPIN_LOADS && LIST_EMPTY(&shm->busy) && !shm_has_input(shm);)
        loads += shm->source_count + 1;
}

/* A peer stores a stamp or a head and then looks for a sleeper, with no fence in between, which
 * would cost every message a cache miss. So it may miss a flag that is set at the same moment, and
 * the first sleep after setting one is short. */
static int shm_arm(struct transport *transport)
{
    struct shm *shm = (struct shm *)transport;
    const struct shm_endpoint *to;
    bool is_first = false;

    sources_update(shm);
    for (int i = 0; i < shm->source_count; i++)
        if (shm->sources[i]->in->reader_awake)
            is_first |= atomic_exchange(&shm->sources[i]->in->reader_awake, 0);
    LIST_FOREACH (to, &shm->busy, busy)
        is_first |= !atomic_exchange(&to->out->writer_asleep, 1);
    if (busy_advance(shm, true) || shm_has_input(shm))
        return 0;
    return is_first ? FIRST_SLEEP_MS : -1;
}

static void shm_disarm(struct transport *transport)
{
    struct shm *shm = (struct shm *)transport;

    for (int first = 0; first < shm->local_count; first += 64)
        shm->state->awaited.words[first / 64] = 0;
}

/* Asking also has the agent end this rank's next sleep when the peer ends. */
static bool shm_has_ended(struct endpoint *endpoint)
{
    const struct shm_endpoint *from = (struct shm_endpoint *)endpoint;
    struct shm *shm = from->shm;

    local_set_add(&shm->state->awaited, from->local);
    /* In this order: whatever the peer wrote before it ended is then seen in the channel. */
    return atomic_load(&shared_state(shm->memory, from->local)->ended) && !next_is_stamped(from) &&
           !(local_set_holds(&shm->state->writers[true], from->local) &&
             next_is_stamped(shm_endpoint_of(shm, from->local, true)));
}

static const struct endpoint_ops endpoint_ops = { .send = shm_send,
                                                  .cancel = shm_cancel,
                                                  .has_ended = shm_has_ended,
                                                  .peek = shm_peek,
                                                  .consume = shm_consume,
                                                  .lending = shm_lending,
                                                  .release = shm_release };

struct shm_endpoint *shm_endpoint_of(struct shm *shm, int local, bool is_second)
{
    struct shm_endpoint *peer = &shm->endpoints[is_second * shm->local_count + local];

    if (!peer->shm) {
        peer->endpoint =
            (struct endpoint){ &endpoint_ops, (int)shm->ranks[local], SIZE_MAX, false };
        peer->shm = shm;
        peer->local = local;
        peer->is_second = is_second;
        peer->cells =
            is_second ? shared_second_cells(shm->local_count) : shared_cells(shm->local_count);
        peer->in = shared_channel(shm->memory, shm->local_count, local, shm->local, is_second);
        peer->out = shared_channel(shm->memory, shm->local_count, shm->local, local, is_second);
        peer->next = peer->in->cells;
        TAILQ_INIT(&peer->queue);
        TAILQ_INIT(&peer->loans);
    }
    return peer;
}

struct shm_endpoint *shm_endpoint_to(struct shm *shm, int local, bool is_second)
{
    struct shm_endpoint *to = shm_endpoint_of(shm, local, is_second);
    struct rank_state *reader = shared_state(shm->memory, local);

    if (!to->is_connected) {
        local_set_add(&reader->writers[is_second], shm->local);
        reader->writer_count++;
    }
    to->is_connected = true;
    return to;
}

static struct endpoint *shm_connect(struct transport *transport, int rank)
{
    struct shm *shm = (struct shm *)transport;

    return &shm_endpoint_to(shm, (int)table_ranks(shm->host->table)[rank].local, false)->endpoint;
}

static const struct transport_ops shm_ops = {
    .connect = shm_connect, .poll = shm_poll, .arm = shm_arm, .disarm = shm_disarm, .spin = shm_spin
};

struct transport *shm_create(const struct transport_host *host, void *memory)
{
    const struct table_node *node = table_node_of(host->table, host->rank);
    int local = (int)table_ranks(host->table)[host->rank].local;
    /* The list of sources follows the endpoints. */
    struct shm *shm = calloc(1, sizeof(*shm) + 2 * (size_t)node->count *
                                                   (sizeof(shm->endpoints[0]) + sizeof(void *)));

    if (!shm)
        return NULL;
    *shm = (struct shm){
        .transport = { &shm_ops, "shared memory", SPIN_POLLS },
        .host = host,
        .memory = memory,
        .ranks = table_order(host->table) + node->first,
        .state = shared_state(memory, local),
        .local = local,
        .local_count = (int)node->count,
        .sources = (struct shm_endpoint **)(shm->endpoints + 2 * (size_t)node->count),
        .idle_slots = UINT64_MAX >> (64 - SHARED_SLOTS),
    };
    identity_make(&shm->identity);
    return &shm->transport;
}
