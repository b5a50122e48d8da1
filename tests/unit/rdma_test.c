/* The RDMA transport over a fabric in memory that fails. GCOLL_RDMA_SEEDS=FIRST-LAST runs other
 * seeds than the usual ones. Each runs in a process of its own, since a transport is never freed.
 * Even seeds have a fabric like verbs, and odd ones like libfabric. */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "tests/unit/rdma_ranks.h"
#include "transport/rdma/fabric_parts.h"
#include "util/bits.h"

enum {
    STALL_MS = 2000,
    MIB = 1 << 20,
};

static int roll(int limit)
{
    return dice_below(&network.dice, limit);
}

static void start_alike(int count, int rails, uint64_t set)
{
    uint64_t nearest[NETWORK_NODES];

    for (int i = 0; i < count; i++)
        nearest[i] = set;
    ranks_start(count, rails, nearest);
}

static void exchange(int a, int b, size_t bytes, int within_ms)
{
    letter_send(a, b, bytes, false, bytes >= MIB && roll(2));
    letter_send(b, a, bytes, false, bytes >= MIB && roll(2));
    ranks_finish(within_ms);
}

static void port_kill(int node, int rail, int ms)
{
    struct port *port = &network.ports[node][rail];

    port->dead_until_ms = network.now_ms + ms;
    port->drops_only_long = roll(4) == 0;
    port->tells = roll(2);
}

static void fault_cause(int rails)
{
    int node = roll(ranks.count), ms = dice_magnitude(&network.dice, 12);

    switch (roll(7)) {
    case 0:
        ranks.ip_dead_until_ms = network.now_ms + ms;
        break;
    case 1:
        ranks.each[node].computes_until_ms = network.now_ms + ms;
        break;
    case 2:
    case 3:
        port_kill(node, roll(rails), ms);
        break;
    case 4:
        network_forget_sends();
        break;
    default:
        network_reset(node);
    }
}

static void random_faults(void)
{
    int count = 2 + roll(5), rails = 1 + roll(NETWORK_RAILS), leaver = roll(2 * count);
    struct letter *doomed = NULL;
    uint64_t nearest[NETWORK_NODES];

    network.driver.max_connections = roll(3);
    network.pace = 1 + roll(8);
    network.joins_all_nics = roll(3) == 0;
    for (int i = 0; i < count; i++) {
        nearest[i] = 1 + roll((1 << rails) - 1);
        network.ports[i][roll(rails)].cannot_read = roll(8) == 0;
        network.ports[i][roll(rails)].lacks_shared_queue = roll(2);
    }
    ranks_start(count, rails, nearest);
    for (int i = 0; i < 150; i++) {
        int from = roll(count), to = (from + 1 + roll(count - 1)) % count, kind = roll(12);

        if (roll(5) == 0)
            fault_cause(rails);
        if (doomed && roll(2) && rank_is_in_gcoll(doomed->from) && rank_is_in_gcoll(doomed->to)) {
            letter_cancel(doomed);
            doomed = NULL;
        }
        if (!rank_is_in_gcoll(from))
            continue;
        if (kind > 2)
            letter_send(from, to, dice_magnitude(&network.dice, 17), kind > 5, false);
        else if (kind > 0)
            letter_send(from, to, 1 + roll(MIB), false, true);
        else
            doomed = letter_send(from, to, 1 + roll(MIB), false, roll(2));
        ranks_run_for(dice_magnitude(&network.dice, 8));
    }
    /* One rank may exit as soon as its own part is done. */
    for (int64_t end_ms = network.now_ms + PEER_TIMEOUT_MS; leaver < count; ranks_step()) {
        int pending = 0;

        REQUIRE(network.now_ms < end_ms);
        for (int peer = 0; peer < count; peer++)
            pending += ranks.each[leaver].sending[peer] + ranks.each[leaver].awaiting[peer];
        if (pending == 0) {
            rank_exit(leaver);
            break;
        }
    }
    ranks_finish(PEER_TIMEOUT_MS);
    ranks_run_for(8000);
    for (int i = 0; i < count; i++) {
        const struct fabric *fabric = (struct fabric *)ranks.each[i].transport;
        int bound = network.driver.max_connections * fabric->rail_count;

        /* Only the tokens are still exposed. */
        REQUIRE(i == leaver || network.exposed[i] <= fabric->rail_count);
        REQUIRE(i == leaver || !bound || network.connected[i] <= bound);
    }
}

static void rail_dies_and_returns(void)
{
    int rails = 2 + roll(2), dead = roll(rails), node = roll(2);
    bool has_spares = roll(2);

    start_alike(2, rails, has_spares ? bit(dead) : bit(rails) - 1);
    exchange(0, 1, MIB, 500);
    for (int rail = 0; rail < rails; rail++)
        REQUIRE(network.ports[0][rail].is_open == (!has_spares || rail == dead));
    letter_send(0, 1, MIB, false, roll(2));
    ranks_run_for(roll(20));
    port_kill(node, dead, 6000);
    exchange(0, 1, MIB, STALL_MS);
    exchange(0, 1, MIB, STALL_MS);
    /* Attempts to reopen the lane hold nothing up. */
    while (network.now_ms < network.ports[node][dead].dead_until_ms + 5000) {
        exchange(0, 1, 40000, 300);
        ranks_run_for(50);
    }
    size_t before = network.ports[0][dead].carried_bytes;

    exchange(0, 1, MIB, 500);
    REQUIRE(network.ports[0][dead].carried_bytes > before + MIB / 8);
}

static void only_rail_has_an_outage(void)
{
    start_alike(2, 1, 1);
    if (roll(2))
        exchange(0, 1, 100, 500);
    port_kill(roll(2), 0, PEER_TIMEOUT_MS - 1000);
    exchange(0, 1, MIB, PEER_TIMEOUT_MS + 5000);
}

/* Sends that never end must neither keep their lane closed, nor use up the journal's budget. */
static void provider_forgets_sends(void)
{
    int rails = 1 + roll(2);

    start_alike(2, rails, bit(rails) - 1);
    for (int round = 0; round < 16; round++) {
        size_t before = network.ports[0][0].carried_bytes;

        exchange(0, 1, MIB, 500);
        REQUIRE(network.ports[0][0].carried_bytes > before + MIB / 8);
        letter_send(0, 1, 2 * MIB, false, false);
        letter_send(1, 0, 2 * MIB, false, false);
        ranks_run_for(10);
        network_forget_sends();
        port_kill(roll(2), 0, 3000);
        ranks_finish(3000 + STALL_MS);
        for (int i = 0; i < 20; i++, ranks_run_for(500))
            exchange(0, 1, 100, STALL_MS);
    }
}

static void sender_leaves_after_its_rail_died(void)
{
    start_alike(2, 1, 1);
    exchange(0, 1, 100, 500);
    ranks_run_for(roll(3000));
    network.ports[0][0].dead_until_ms = INT64_MAX;
    for (int i = 0; i < 10; i++)
        letter_send(0, 1, 1000, true, false);
    while (ranks.each[0].sending[1] > 0)
        ranks_step();
    if (roll(2))
        rank_exit(0);
    ranks.each[0].computes_until_ms = INT64_MAX;
    ranks_finish(STALL_MS);
    REQUIRE(ranks.retransmitted >= 10);
}

/* Where the NIC answers for its rank, this holds even without IP. */
static void peer_computes_for_long(void)
{
    bool have_met = roll(2);

    start_alike(2, 2, 3);
    if (have_met)
        exchange(0, 1, 100, 500);
    if (have_met && network.reliable_connections)
        ranks.ip_dead_until_ms = INT64_MAX;
    ranks.each[1].computes_until_ms = network.now_ms + 4 * PEER_TIMEOUT_MS;
    letter_send(0, 1, 3 * MIB, false, roll(2));
    ranks_finish(4 * PEER_TIMEOUT_MS + 500);
}

static void rail_dies_without_ip(void)
{
    start_alike(2, 2, 3);
    exchange(0, 1, MIB, 500);
    ranks.ip_dead_until_ms = INT64_MAX;
    network.ports[roll(2)][roll(2)].dead_until_ms = INT64_MAX;
    exchange(0, 1, MIB, 2 * STALL_MS);
    for (int i = 0; i < 2 * PEER_TIMEOUT_MS / 500; i++, ranks_run_for(500))
        exchange(0, 1, 100000, 2 * STALL_MS);
}

static void node_is_cut_off(void)
{
    start_alike(2, 2, 3);
    if (roll(2))
        exchange(0, 1, 100, 500);
    int64_t began_ms = network.now_ms;

    ranks.may_break = true;
    ranks.ip_dead_until_ms = INT64_MAX;
    network.ports[1][0].dead_until_ms = network.ports[1][1].dead_until_ms = INT64_MAX;
    letter_send(1, 0, MIB, false, false);
    ranks_run_for(PEER_TIMEOUT_MS + 5000);
    REQUIRE(ranks.each[0].broken_ms >= began_ms + PEER_TIMEOUT_MS);
    REQUIRE(ranks.each[1].broken_ms >= began_ms + PEER_TIMEOUT_MS);
}

static void idle_endpoints_close(void)
{
    network.driver.max_connections = 4;
    start_alike(NETWORK_NODES, 1, 1);
    for (int round = 0; round < 3; round++) {
        for (int peer = 1; peer < NETWORK_NODES; peer++)
            letter_send(round % 2 ? peer : 0, round % 2 ? 0 : peer, 5000, true, false);
        for (int64_t end_ms = network.now_ms + 5000; ranks.unfinished > 0; ranks_step())
            REQUIRE(network.now_ms < end_ms && network.connected[0] <= 2 * 4);
        ranks_run_for(1000);
        REQUIRE(network.connected[0] <= 4 && network.allocated[0] == network.connected[0]);
    }
    for (int peer = 1; peer < NETWORK_NODES; peer++) {
        exchange(0, peer, 5000, 500);
        REQUIRE(network.connected[0] <= 4);
    }
    /* Peers that do not poll hold no other up. */
    for (int peer = 2; peer < 12; peer++) {
        ranks.each[peer].computes_until_ms = INT64_MAX;
        letter_send(0, peer, 100, false, false);
    }
    const struct letter *last = letter_send(0, 1, 100, false, false);

    ranks_run_for(STALL_MS);
    REQUIRE(last->has_arrived);
}

/* Peers that do not poll hold memory, but no other peer up. */
static void journal_keeps_its_budget(void)
{
    start_alike(NETWORK_NODES, 1, 1);
    for (int bytes = 1000; bytes <= MIB; bytes *= 4) {
        for (int i = 0; i < (bytes < 20000 ? 32 : 1); i++)
            for (int peer = 1; peer < NETWORK_NODES; peer++)
                letter_send(0, peer, bytes, false, false);
        ranks_finish(5000);
    }
    for (int peer = 2; peer < NETWORK_NODES; peer++) {
        ranks.each[peer].computes_until_ms = network.now_ms + 5000;
        letter_send(0, peer, MIB, false, false);
    }
    const struct letter *last = letter_send(0, 1, 100000, false, false);

    ranks_run_for(4000);
    REQUIRE(last->has_arrived);
    ranks_finish(5000);
    REQUIRE(ranks.each[0].journal_bytes <= 7 * MIB);
}

static void senders_share_the_receive_buffers(void)
{
    network.pace = 32;
    start_alike(NETWORK_NODES, 1, 1);
    for (int round = 0; round < 2; round++) {
        network.not_ready = 0;
        for (int peer = 1; peer < NETWORK_NODES; peer++)
            letter_send(peer, 0, MIB, false, false);
        ranks_finish(5000);
    }
    REQUIRE(!network.reliable_connections || network.not_ready < 50);
}

static void reads_need_both_nics_and_unlimited_memory(void)
{
    int hindrance = roll(3);

    network.ports[roll(2)][roll(2)].cannot_read = hindrance == 1;
    if (hindrance == 2)
        ranks.lockable_bytes = 1 << 30;
    start_alike(2, 2, 3);
    exchange(0, 1, 100, 500);
    ranks_run_for(100);
    letter_send(0, 1, MIB, false, true);
    ranks_finish(500);
    REQUIRE((network.reads > 0) == (network.reliable_connections && hindrance == 0));
}

/* A connection's own buffers go with it, and a sender keeps within them. */
static void nics_without_a_shared_receive_queue(void)
{
    network.driver.max_connections = 2;
    network.pace = 32;
    for (int i = 0; i < 8; i++)
        network.ports[i][0].lacks_shared_queue = i == 0 || roll(2);
    start_alike(8, 1, 1);
    exchange(0, 1, 2 * MIB, 1000);
    ranks_run_for(1000);
    int others = network.registered[0] - network.allocated[0];

    network.not_ready = 0;
    letter_send(1, 0, 2 * MIB, false, false);
    ranks_finish(1000);
    REQUIRE(!network.reliable_connections || network.not_ready == 0);
    for (int i = 0; i < 40; i++)
        exchange(0, 1 + roll(7), 100, STALL_MS);
    ranks_run_for(2000);
    REQUIRE(network.allocated[0] <= 2);
    REQUIRE(!network.reliable_connections ||
            network.registered[0] == others + network.allocated[0]);
}

static void a_port_that_cannot_be_used_costs_only_its_rail(void)
{
    int rails = 2 + roll(2), bad = roll(rails);
    struct port *port = &network.ports[roll(2)][bad];

    *(roll(2) ? &port->cannot_open : &port->cannot_connect) = true;
    start_alike(2, rails, roll(2) ? bit(bad) : bit(rails) - 1);
    exchange(0, 1, MIB, STALL_MS);
    for (int i = 0; i < 2 * PEER_TIMEOUT_MS / 1000; i++, ranks_run_for(1000))
        exchange(0, 1, 100000, 500);
}

/* This is what turns a rank or a pair to TCP, so it must not wait for a timeout. */
static void ports_that_all_cannot_be_used_are_given_up_at_once(void)
{
    bool opens = roll(2);

    ranks.may_break = true;
    for (int rail = 0; rail < NETWORK_RAILS; rail++)
        *(opens ? &network.ports[0][rail].cannot_connect : &network.ports[0][rail].cannot_open) =
            true;
    start_alike(2, NETWORK_RAILS, 1 + roll(7));
    REQUIRE(!ranks.each[0].broken_ms == opens);
    int sender = roll(2);

    letter_send(sender, !sender, 100, false, false);
    ranks_run_for(STALL_MS);
    REQUIRE(ranks.each[0].broken_ms && ranks.each[1].broken_ms);
}

/* A pair would turn to TCP after 8 s. */
static void the_next_medium_serves_only_while_the_first_carries_nothing(void)
{
    int rails = 1 + roll(NETWORK_MAX_RAILS - 2), fault = roll(3);
    struct port *ports = network.ports[roll(2)];

    ranks.backup = 3 * bit(rails);
    for (int rail = 0; rail < rails; rail++) {
        ports[rail].dead_until_ms = fault == 0 ? network.now_ms + 3 * PEER_TIMEOUT_MS : 0;
        ports[rail].cannot_open = fault == 1;
    }
    start_alike(2, rails + 2, roll(2) ? bit(roll(rails)) : bit(rails) - 1);
    exchange(0, 1, MIB, 2 * STALL_MS);
    REQUIRE((ports[rails].is_open || ports[rails + 1].is_open) == (fault != 2));
    for (int i = 0; i < 4 * PEER_TIMEOUT_MS / 1000; i++, ranks_run_for(1000))
        exchange(0, 1, 100000, STALL_MS);
    size_t carried = ports[rails].carried_bytes + ports[rails + 1].carried_bytes;

    exchange(0, 1, MIB, STALL_MS);
    carried = ports[rails].carried_bytes + ports[rails + 1].carried_bytes - carried;
    REQUIRE(fault == 1 ? carried >= MIB / 2 : carried == 0);
}

static void a_pair_leaves_the_next_medium_for_any_rail_of_the_first(void)
{
    ranks.backup = bit(2);
    network.ports[0][0].dead_until_ms = INT64_MAX;
    network.ports[0][1].dead_until_ms = network.now_ms + 10000;
    start_alike(2, 3, 1);
    for (int i = 0; i < 30; i++, ranks_run_for(1000))
        exchange(0, 1, 100000, 2 * STALL_MS);
    size_t carried = network.ports[0][2].carried_bytes;

    exchange(0, 1, MIB, STALL_MS);
    /* It still carries pings. */
    REQUIRE(carried > 100000 && network.ports[0][2].carried_bytes - carried < 1024);
}

static void where_any_nic_reaches_any_a_rank_opens_only_its_own(void)
{
    const uint64_t nearest[] = { 1, 2, 4, 1, 2, 6 };

    network.joins_all_nics = true;
    ranks_start(6, NETWORK_RAILS, nearest);
    for (int a = 0; a < 6; a++)
        for (int b = 0; b < a; b++)
            exchange(a, b, MIB, 1000);
    for (int i = 0; i < 6; i++)
        for (int rail = 0; rail < NETWORK_RAILS; rail++)
            REQUIRE(network.ports[i][rail].is_open == bits_have(nearest[i], rail));
    int dead = roll(2);

    port_kill(dead, dead, 60000);
    exchange(0, 1, MIB, 2 * STALL_MS);
}

struct sample {
    struct packet_header header;
    struct frame frame;
    uint64_t payload[2];
};

/* Either would be delivered as a message that was never sent, which aborts. */
static void strange_and_malformed_packets(void)
{
    start_alike(2, 1, 1);
    exchange(0, 1, 100, 500);
    struct fabric *fabric = (struct fabric *)ranks.each[0].transport;
    const struct fabric_endpoint *endpoint = endpoint_find(fabric, 1);
    const struct sample good = { { endpoint->own_key, 1,
                                   .number = endpoint->sequences[0].received },
                                 .frame = { .total = 16, .length = 16 } };
    struct sample strange[] = { good, good, good, good };
    struct sample malformed[] = { good, good, good, good, good, good };

    strange[0].header.key++;
    strange[1].header.rank = 0;
    strange[2].header.rank = UINT32_MAX;
    strange[3].header.sequence = 1;
    for (int i = 0; i < 4; i++)
        packet_take(fabric, fabric->rails[0], (const char *)&strange[i], sizeof(good));
    packet_take(fabric, fabric->rails[0], (const char *)&good, sizeof(good.header) - 1);
    exchange(0, 1, 100, 500);
    malformed[0].frame.length = malformed[0].frame.total = 1 << 30;
    malformed[1].frame.offset = 16;
    malformed[2].frame.offset = UINT64_MAX - 15;
    malformed[3].header.kind = PACKET_RGET;
    malformed[4].header.kind = PACKET_RETURN;
    malformed[5].header.number = 1 << 20;
    for (int i = 0; i < 6; i++)
        malformed[i].header.number++;
    ranks.may_break = true;
    packet_take(fabric, fabric->rails[0], (const char *)&malformed[roll(6)], sizeof(good));
    ranks.each[0].sleeps_until_ms = 0;
    ranks_run_for(100);
    REQUIRE(ranks.each[0].broken_ms && ranks.each[1].broken_ms);
}

struct property {
    void (*play)(void);
    int seeds;
};

static void property_check(void **state)
{
    const struct property *property = *state;
    const char *range = getenv("GCOLL_RDMA_SEEDS");
    char *end = NULL;
    long first = range ? strtol(range, &end, 10) : 0;
    long last = !range ? property->seeds - 1 : *end ? strtol(end + 1, NULL, 10) : first;

    for (long seed = first; seed <= last; seed++) {
        int status;

        fflush(NULL);
        if (fork() == 0) {
            signal(SIGSEGV, SIG_DFL);
            network_start(seed, seed % 2 == 0);
            property->play();
            _exit(EXIT_SUCCESS);
        }
        if (wait(&status) < 0 || status != 0)
            fail_msg("replay with GCOLL_RDMA_SEEDS=%ld", seed);
    }
}

#define PROPERTY(play, seeds)                                                                      \
    {                                                                                              \
#play, property_check, .initial_state = &(struct property)                                 \
        {                                                                                          \
            play, seeds                                                                            \
        }                                                                                          \
    }

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        PROPERTY(random_faults, 60),
        PROPERTY(rail_dies_and_returns, 20),
        PROPERTY(only_rail_has_an_outage, 8),
        PROPERTY(provider_forgets_sends, 8),
        PROPERTY(sender_leaves_after_its_rail_died, 8),
        PROPERTY(peer_computes_for_long, 8),
        PROPERTY(rail_dies_without_ip, 8),
        PROPERTY(node_is_cut_off, 8),
        PROPERTY(idle_endpoints_close, 2),
        PROPERTY(journal_keeps_its_budget, 2),
        PROPERTY(senders_share_the_receive_buffers, 1),
        PROPERTY(reads_need_both_nics_and_unlimited_memory, 20),
        PROPERTY(nics_without_a_shared_receive_queue, 6),
        PROPERTY(a_port_that_cannot_be_used_costs_only_its_rail, 24),
        PROPERTY(ports_that_all_cannot_be_used_are_given_up_at_once, 12),
        PROPERTY(the_next_medium_serves_only_while_the_first_carries_nothing, 30),
        PROPERTY(a_pair_leaves_the_next_medium_for_any_rail_of_the_first, 8),
        PROPERTY(where_any_nic_reaches_any_a_rank_opens_only_its_own, 8),
        PROPERTY(strange_and_malformed_packets, 30),
    };

    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
