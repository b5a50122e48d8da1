/* What whole calls cost a node, with the automatic choice, on the library's own communicators over
 * a step table of 1,000 nodes of 128 ranks.
 *
 * Ranks differ only by their place in a tree or ring, so a few stand for all: the root, the ranks
 * beside it, and some on other nodes. A node is charged 128 times the links of the worst of them.
 * Small steps count every rank. SCALE_FULL=1 adds ranks and orders of ranks. */
#include <malloc.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include <cmocka.h>

#include "core/comm_make.h"
#include "core/executor.h"
#include "core/p2p/transfer_parts.h"
#include "proto/table_check.h"
#include "tests/engine/context_fixture.h"
#include "tests/sim/census.h"
#include "tests/sim/transport_memory.h"
#include "util/bits.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum {
    NODES = 1000,
    PER_NODE = 128,
    RANKS = NODES * PER_NODE,
    RAILS = 4,
    DEBIAN_FILES = 131072, /* slurmd's limit */
    ROOT = 77,
    COMMS = 16,
    PEERS = 1024,

    /* What a rank's memory is charged, beside the pool and what is measured. */
    UNACKNOWLEDGED_BYTES = 4 << 20, /* over TCP */
    STRUCTURE_BYTES = 7 << 19,      /* the bound on what is measured */
    SPLIT_BYTES =
        16 * RANKS, /* the colors and keys in gcoll_comm_split(), and as much to sort them */
    RANK_BYTES = 32 << 20
};

struct step {
    struct step_table *table;
    struct context *context;
    int agent_fd;
};

static bool is_full(void)
{
    return getenv("SCALE_FULL");
}

/* Ranks are dealt to the nodes `plane` at a time, and each is near one rail. The context is rank
 * 0's. */
static struct step step_open(int nodes, int per_node, int plane, int rails, uint32_t files)
{
    struct step_table header = table_header(nodes * per_node, nodes, 0);
    struct step step = { .table = zeroed(1, header.bytes) };

    *step.table = header;
    step.table->link_budget = table_link_budget(files, per_node);
    for (int node = 0; node < nodes; node++)
        table_nodes(step.table)[node] =
            (struct table_node){ node * per_node, per_node, per_node, .rails = (1U << rails) - 1 };
    for (int rank = 0; rank < nodes * per_node; rank++) {
        int node = rank / plane % nodes, local = rank / plane / nodes * plane + rank % plane;

        table_ranks(step.table)[rank] =
            (struct table_rank){ node, local, local, .rails = bit(local * rails / per_node) };
        table_order(step.table)[node * per_node + local] = rank;
    }
    assert_true(table_is_sound(step.table, header.bytes, 0));
    step.context = context_open(step.table, 0, &step.agent_fd);
    assert_non_null(step.context);
    return step;
}

static void step_close(struct step *step)
{
    context_close(step->context);
    close(step->agent_fd);
    free(step->table);
}

static gcoll_comm *laid_out(gcoll_comm *comm)
{
    assert_int_equal(comm_lay_out(comm), GCOLL_OK);
    return comm;
}

/* A call on 4-byte elements, or with `halves` on 2-byte ones that accumulate in 4. */
struct trial {
    enum collective collective;
    size_t bytes; /* of a block */
    bool halves;
    int root;
    int neighbours; /* in an alltoallv, how many ranks on each side have data; 0 for all */
};

static struct census trial_census(const gcoll_comm *comm, struct trial trial, int rank,
                                  bool *is_peer)
{
    struct layout layout = comm->layout;
    size_t element_bytes = trial.halves ? 2 : 4, size = comm->size;
    struct shape shape = { &layout,
                           trial.collective,
                           trial.root,
                           trial.bytes / element_bytes,
                           element_bytes,
                           .in_place = true,
                           .partial_bytes = trial.halves ? 4 : 0 };
    size_t *counts = NULL;

    layout_set_rank(&layout, rank);
    if (trial.collective >= COLLECTIVE_ALLGATHERV) {
        counts = zeroed(2 * size, sizeof(size_t));
        for (int peer = 0; peer < comm->size; peer++) {
            int distance = int_min(wrap(peer - rank, comm->size), wrap(rank - peer, comm->size));
            bool is_near = !trial.neighbours || distance <= trial.neighbours * layout.max_local;

            counts[peer] = is_near && (!trial.neighbours || distance % layout.max_local == 0)
                               ? shape.count
                               : 0;
            counts[size + peer] = peer * shape.count;
        }
        shape.out = (struct blocks){ counts, counts + size };
        shape.in = trial.collective == COLLECTIVE_ALLTOALLV ? shape.out : shape.in;
    }
    struct census census = census_take(comm, &shape, is_peer);

    free(counts);
    return census;
}

/* Also adds the rails on which the rank meets them to `rails`. */
static int peers_count(const gcoll_comm *comm, int rank, const bool *is_peer, uint64_t *rails)
{
    int count = 0;

    for (const bool *at = is_peer; (at = memchr(at, true, is_peer + comm->size - at)); at++) {
        *rails |= table_pair_rails(comm->context->table, comm_world_rank(comm, rank),
                                   comm_world_rank(comm, (int)(at - is_peer)));
        count++;
    }
    return count;
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

static size_t transport_bytes(void)
{
    return larger(tcp_memory(PEERS, UNACKNOWLEDGED_BYTES), fabric_memory(PEERS, RAILS, 1));
}

static size_t rank_bytes(const struct step *step, const struct census *census)
{
    size_t in_use = census->scratch + census->staged + census->windows + WINDOW_GROWTH_BYTES;

    return larger(in_use, POOL_BYTES) + STRUCTURE_BYTES + SPLIT_BYTES + transport_bytes() +
           (shared_first_bytes(PER_NODE) + step->table->bytes) / PER_NODE;
}

static void trial_check(const struct step *step, const gcoll_comm *comm, struct trial trial)
{
    const int samples[] = {
        trial.root, 0, comm->size / 2 + trial.root, comm->size - 1, trial.root + 1, comm->size / 3
    };
    bool has_blocks = trial.collective > COLLECTIVE_ALLREDUCE;
    struct census worst = { 0 };
    size_t links = 0, bytes = 0, nics = 0;

    for (size_t i = 0; i < (is_full() ? COUNT_OF(samples) : 3); i++) {
        bool *is_peer = zeroed(comm->size, sizeof(bool));
        struct census census = trial_census(comm, trial, samples[i], is_peer);
        uint64_t rails = 0;

        links = larger(links,
                       (size_t)peers_count(comm, samples[i], is_peer, &rails) * PER_NODE * RAILS);
        nics = larger(nics, bits_count(rails));
        worst.outgoing = larger(worst.outgoing, census.outgoing);
        bytes = larger(bytes, rank_bytes(step, &census));
        worst.choice = census.choice;
        worst.scratch = larger(worst.scratch, census.scratch);
        worst.staged = larger(worst.staged, census.staged);
        worst.copies = (long)larger(worst.copies, census.copies);
        free(is_peer);
    }
    print_message("%-14s %10zu B%s %-18s %5zu segments, %5zu links, %4zu KiB scratch, %4zu KiB "
                  "staged, %5zu KiB outgoing, %7ld copies, %.1f MiB\n",
                  collective_name(trial.collective), trial.bytes, trial.halves ? "h" : " ",
                  worst.choice.algorithm->name, worst.choice.segments, links, worst.scratch / KIB,
                  worst.staged / KIB, worst.outgoing / KIB, worst.copies, (double)bytes / MIB);
    assert_in_range(links, 1, 16384);
    assert_in_range(links, 1, step->table->link_budget);
    /* Segments have at least 1 KiB of each block, or 256 KiB of a vector. An alltoallv has one more
     * for its counts. */
    assert_in_range(worst.choice.segments, 1,
                    1 +
                        (trial.bytes - 1) / (!has_blocks           ? 256 * KIB
                                             : comm->size == RANKS ? KIB
                                                                   : 256) +
                        (trial.collective == COLLECTIVE_ALLTOALLV));
    assert_in_range(worst.scratch, 0, 4 * MIB);
    assert_in_range(worst.staged, 0, 4 * MIB);
    assert_in_range(bytes, 0, RANK_BYTES);
    /* What the transports are charged for, with the two exceptions of docs/limits.md. */
    const struct algorithm *algorithm = worst.choice.algorithm;

    assert_in_range(nics, 1,
                    algorithm == &allgather_ring || algorithm == &reduce_scatter_ring ? 2 : 1);
    assert_in_range(worst.outgoing, 0,
                    algorithm == &broadcast_knomial && comm->size < RANKS ? 15 * MIB
                                                                          : UNACKNOWLEDGED_BYTES);
}

static void collectives_check(const struct step *step, const gcoll_comm *comm)
{
    static const size_t vectors[] = { 8, KIB, 64 * KIB, MIB, 4 * MIB, 256 * MIB, 4096 * MIB };
    static const size_t blocks[] = { 8, 32, 64, 256, KIB, 8 * KIB, 20 * KIB, 64 * KIB };

    for (enum collective each = COLLECTIVE_BROADCAST; each < COLLECTIVE_SEND; each++) {
        bool has_blocks = each > COLLECTIVE_ALLREDUCE;

        for (size_t i = 0; i < (has_blocks ? COUNT_OF(blocks) : COUNT_OF(vectors)); i++)
            for (int halves = 0; halves <= collective_reduces(each); halves++)
                trial_check(
                    step, comm,
                    (struct trial){ each, has_blocks ? blocks[i] : vectors[i], halves, ROOT, 0 });
    }
    trial_check(step, comm, (struct trial){ COLLECTIVE_ALLTOALLV, MIB, .neighbours = 3 });
}

static void whole_calls_on_the_world_stay_within_bounds(void **state)
{
    const int planes[] = { PER_NODE, 1, 2 };

    (void)state;
    print_message("tcp %zu KiB; a fabric %zu KiB, and %zu KiB with two NICs\n",
                  tcp_memory(PEERS, UNACKNOWLEDGED_BYTES) / KIB,
                  fabric_memory(PEERS, RAILS, 1) / KIB, fabric_memory(PEERS, RAILS, 2) / KIB);
    for (size_t i = 0; i < (is_full() ? COUNT_OF(planes) : 1); i++) {
        struct step step = step_open(NODES, PER_NODE, planes[i], RAILS, DEBIAN_FILES);

        collectives_check(&step, laid_out(context_comm(step.context, "world")));
        step_close(&step);
    }
}

/* However high the limit on files is. */
static void all_cross_communicators_at_once_stay_within_bounds(void **state)
{
    struct step step = step_open(NODES, PER_NODE, PER_NODE, RAILS, UINT32_MAX);

    (void)state;
    collectives_check(&step, laid_out(context_comm(step.context, "cross")));
    step_close(&step);
}

static void every_rank_of_a_node_reduces_a_share_of_a_large_allreduce(void **state)
{
    struct step step = step_open(NODES, PER_NODE, PER_NODE, RAILS, DEBIAN_FILES);
    gcoll_comm *world = laid_out(context_comm(step.context, "world"));
    bool *is_peer = zeroed(RANKS, sizeof(bool));
    struct trial trial = { .collective = COLLECTIVE_ALLREDUCE, .bytes = 64 * MIB };

    (void)state;
    for (int rank = 0; rank < PER_NODE; rank++)
        assert_in_range(trial_census(world, trial, rank, is_peer).reduced, trial.bytes / 2,
                        2 * trial.bytes);
    free(is_peer);
    step_close(&step);
}

static void adjacent_blocks_are_copied_together(void **state)
{
    struct step step = step_open(NODES, PER_NODE, PER_NODE, RAILS, DEBIAN_FILES);
    gcoll_comm *world = laid_out(context_comm(step.context, "world"));
    bool *is_peer = zeroed(RANKS, sizeof(bool));

    (void)state;
    for (size_t bytes = 8; bytes <= KIB; bytes *= 2)
        assert_in_range(
            trial_census(world,
                         (struct trial){ .collective = COLLECTIVE_ALLGATHER, .bytes = bytes }, 0,
                         is_peer)
                .copies,
            1, NODES + 1);
    free(is_peer);
    step_close(&step);
}

/* The links that the first node's ranks have after all collectives, of all sizes and roots. */
static int links_after_everything(int nodes, int per_node, int rails, uint32_t files, int *budget)
{
    struct step step = step_open(nodes, per_node, per_node, rails, files);
    gcoll_comm *world = laid_out(context_comm(step.context, "world"));
    int links = 0;

    for (int rank = 0; rank < per_node; rank++) {
        bool *is_peer = zeroed(world->size, sizeof(bool));
        uint64_t used = 0;

        for (enum collective each = COLLECTIVE_BROADCAST; each < COLLECTIVE_SEND; each++)
            for (size_t bytes = 8; bytes <= 64 * KIB; bytes *= 2)
                for (int root = 0; root < (collective_is_rooted(each) ? world->size : 1); root++)
                    trial_census(world, (struct trial){ each, bytes, .root = root }, rank, is_peer);
        links += peers_count(world, rank, is_peer, &used) * rails;
        free(is_peer);
    }
    *budget = (int)step.table->link_budget;
    step_close(&step);
    return links;
}

static void small_steps_stay_within_a_low_limit_on_files(void **state)
{
    const int steps[][2] = { { 8, 16 }, { 4, 24 } };

    (void)state;
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        int budget, links = links_after_everything(steps[i][0], steps[i][1], 1, 512, &budget);

        print_message("%d x %d: %d links of %d\n", steps[i][0], steps[i][1], links, budget);
        assert_in_range(links, 1, budget);
    }
}

static void pairs_that_fit_talk_directly(void **state)
{
    int budget;

    (void)state;
    assert_int_equal(links_after_everything(3, 4, 2, DEBIAN_FILES, &budget), 4 * 8 * 2);
}

static size_t head_after(const size_t (*count_of)[2], int rich_ranks)
{
    struct step step = step_open(8, 16, 16, 1, 512);
    gcoll_comm *world = laid_out(context_comm(step.context, "world"));
    struct layout layout = world->layout;
    struct votes votes = { 0 };
    size_t counts[128];

    for (int rank = 0; rank < 128; rank++) {
        layout_set_rank(&layout, rank);
        for (int peer = 0; peer < 128; peer++)
            counts[peer] = (*count_of)[rank < rich_ranks || peer < rich_ranks];
        votes_add(&votes,
                  head_vote(&(struct shape){ &layout, .in.counts = counts, .out.counts = counts }));
    }
    step_close(&step);
    return votes_result(&votes);
}

static void an_alltoallv_pads_only_what_saves_links(void **state)
{
    (void)state;
    assert_int_equal(head_after(&(const size_t[2]){ 4096, 4096 }, 0), 4096);
    assert_in_range(head_after(&(const size_t[2]){ 5000, 0 }, 3), 5000, 5000 * 9 / 8);
    assert_in_range(head_after(&(const size_t[2]){ 0, 1 << 20 }, 1), 0, (1 << 20) / 64);
    assert_int_equal(head_after(&(const size_t[2]){ 0, 0 }, 0), 0);
}

#ifdef __SANITIZE_ADDRESS__
size_t __sanitizer_get_current_allocated_bytes(void);
#endif

static size_t allocated_bytes(void)
{
#ifdef __SANITIZE_ADDRESS__
    return __sanitizer_get_current_allocated_bytes();
#else
    return mallinfo2().uordblks + mallinfo2().hblkhd;
#endif
}

static bool message_take(struct endpoint *endpoint, struct outgoing *outgoing)
{
    (void)endpoint, (void)outgoing;
    return true;
}

static struct endpoint *endpoint_make(struct transport *transport, int rank)
{
    static const struct endpoint_ops ops = { .send = message_take };
    static struct endpoint endpoint = { &ops, .max_ordered_bytes = SIZE_MAX };

    (void)transport, (void)rank;
    return &endpoint;
}

/* Nothing arrives, and the transports' own memory is charged apart. */
static void transports_stand_in(struct context *context)
{
    static const struct transport_ops ops = { .connect = endpoint_make };
    static struct transport transport = { .ops = &ops, .name = "none" };

    context->intranode = context->internode = &transport;
}

/* Communicator i lacks `i * lost` ranks. */
static size_t communicators_bytes(int plane, int lost)
{
    struct step step = step_open(NODES, PER_NODE, plane, RAILS, DEBIAN_FILES);
    size_t before = allocated_bytes();
    gcoll_comm *comms[COMMS];

    transports_stand_in(step.context);
    for (int i = 0; i < COMMS; i++) {
        int *members = zeroed(RANKS, sizeof(int)), size = 0;

        for (int rank = 0; rank < RANKS; rank++)
            if (rank % 1999 != 1000 || rank / 1999 >= i * lost)
                members[size++] = rank;
        assert_int_equal(comm_make(step.context, i + 1, "copy", members, size, &comms[i]), 0);
        laid_out(comms[i]);
    }
    for (int i = 0; i < PEERS; i++)
        assert_non_null(peer_get(step.context, i * 125));
    /* Each communicator keeps its last request of each kind. */
    size_t requests = (size_t)COMMS * COLLECTIVE_COUNT *
                      (sizeof(struct gcoll_request) + 4 * sizeof(struct executor));
    size_t bytes = allocated_bytes() - before + sizeof(struct context) + requests;

    print_message("plane %d, %d ranks lost: %zu KiB\n", plane, lost, bytes / KIB);
    assert_true(bytes > requests + COMMS * sizeof(struct gcoll_comm));
    for (int i = 0; i < COMMS; i++)
        comm_release(comms[i]);
    step_close(&step);
    return bytes;
}

static void sixteen_communicators_of_world_size_are_small(void **state)
{
    (void)state;
    assert_in_range(communicators_bytes(PER_NODE, 0), 0, STRUCTURE_BYTES);
    assert_in_range(communicators_bytes(PER_NODE, 4), 0, STRUCTURE_BYTES);
    assert_in_range(communicators_bytes(1, 1), 0, STRUCTURE_BYTES);
    assert_in_range(communicators_bytes(2, 0), 0, STRUCTURE_BYTES);
}

static void windows_grow_for_a_few_peers_and_within_a_bound(void **state)
{
    struct step step = step_open(NODES, PER_NODE, PER_NODE, RAILS, DEBIAN_FILES);
    size_t growth = 0;

    (void)state;
    transports_stand_in(step.context);
    for (int node = 1; node < NODES; node++) {
        struct peer *peer = peer_get(step.context, node * PER_NODE);

        growth += peer_widen(peer, 256 * KIB);
        if (node <= 3)
            assert_true(peer->window > 4 * (256 * KIB + KIB));
    }
    assert_int_equal(growth, WINDOW_GROWTH_BYTES);
    step_close(&step);
}

/* How many messages that cost 1 KiB each leave before one waits for its receive. */
static int eager_messages(gcoll_comm *comm, int rank, uint32_t round)
{
    static const char data[KIB - MESSAGE_COST_BYTES];
    struct gcoll_request request = { .comm = comm, .context = comm->context };
    struct batch batch;
    int count = -1;

    for (batch_init(&batch, &request, NULL); batch.pending == 0; count++)
        transfer_send(&batch, rank, &(struct envelope){ .round_id = round }, data, sizeof(data));
    batch_cancel(&batch);
    return count;
}

static void sends_have_128_kib_of_which_collectives_take_only_their_share(void **state)
{
    struct step step = step_open(NODES, PER_NODE, PER_NODE, RAILS, DEBIAN_FILES);
    gcoll_comm *world = context_comm(step.context, "world");

    (void)state;
    transports_stand_in(step.context);
    assert_int_equal(eager_messages(world, 1, ROUND_POINT_TO_POINT), 128);
    assert_int_equal(eager_messages(world, RANKS - 1, ROUND_POINT_TO_POINT), 128);
    assert_int_equal(eager_messages(world, 2, 0), 32);
    assert_int_equal(eager_messages(world, RANKS - 2, 0), 16);
    assert_int_equal(eager_messages(world, RANKS - 2, ROUND_POINT_TO_POINT), 128 - 16);
    step_close(&step);
}

static void a_fabrics_rails_count_in_the_share_of_links(void **state)
{
    struct step step = step_open(8, 16, 16, 1, 512);
    struct step_table header = *step.table;

    (void)state;
    table_header_add_fabric(&header);
    struct step_table *table = memcpy(zeroed(1, header.bytes), step.table, step.table->bytes);

    *table = header;
    for (uint32_t node = 0; node < table->node_count; node++)
        table_fabric(table)->rails[table->rank_count + node] = 0xf;
    step.context->table = table;
    assert_int_equal(laid_out(context_comm(step.context, "world"))->layout.pair_budget,
                     table->link_budget / 4);
    step_close(&step);
    free(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whole_calls_on_the_world_stay_within_bounds),
        cmocka_unit_test(all_cross_communicators_at_once_stay_within_bounds),
        cmocka_unit_test(every_rank_of_a_node_reduces_a_share_of_a_large_allreduce),
        cmocka_unit_test(adjacent_blocks_are_copied_together),
        cmocka_unit_test(small_steps_stay_within_a_low_limit_on_files),
        cmocka_unit_test(pairs_that_fit_talk_directly),
        cmocka_unit_test(an_alltoallv_pads_only_what_saves_links),
        cmocka_unit_test(sixteen_communicators_of_world_size_are_small),
        cmocka_unit_test(windows_grow_for_a_few_peers_and_within_a_bound),
        cmocka_unit_test(sends_have_128_kib_of_which_collectives_take_only_their_share),
        cmocka_unit_test(a_fabrics_rails_count_in_the_share_of_links),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
