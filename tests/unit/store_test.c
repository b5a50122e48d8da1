/* The store's keys on simulated nodes, whose records arrive in a seeded order. */

#include <stdlib.h>

#include "launch/agent/store/keys.h"
#include "tests/unit/step_fixture.h"
#include "util/bits.h"
#include "util/loop.h"

enum {
    MAX_SIMULATED = 2000,
    RANKS_PER_NODE = 8,
    KEY_TEXT_BYTES = 40
};

struct flight {
    int from, to;
    struct bytes record;
};

struct asker {
    struct store_client client;
    struct store_header answer;
    char value[ERROR_TEXT_BYTES];
    bool waits;
};

static struct keys nodes[MAX_SIMULATED];
static struct asker ranks[MAX_SIMULATED * RANKS_PER_NODE];
static struct flight flights[1 << 17];
static long served[MAX_SIMULATED];
static int node_count, first_flight, flight_count;
static uint64_t dice;

void fatal(const char *action)
{
    fail_msg("cannot %s", action);
    abort();
}

static int roll(int sides)
{
    return (int)((dice = id_derive(dice, 1)) % (uint64_t)sides);
}

static struct flight *flight_at(int index)
{
    return &flights[(first_flight + index) % (sizeof(flights) / sizeof(flights[0]))];
}

static void record_send(struct keys *keys, int node, struct bytes record)
{
    assert_true(flight_count < (int)(sizeof(flights) / sizeof(flights[0])));
    *flight_at(flight_count++) = (struct flight){
        keys->node, node, { memcpy(allocate(record.size), record.data, record.size), record.size }
    };
}

static void answer_take(struct store_client *client, struct bytes record)
{
    struct asker *asker = (struct asker *)client;

    assert_true(asker->waits);
    asker->waits = false;
    asker->answer = *(struct store_header *)record.data;
    snprintf(asker->value, sizeof(asker->value), "%.*s", (int)(record.size - sizeof(asker->answer)),
             (char *)record.data + sizeof(asker->answer));
}

/* Delivers the oldest record between the two nodes of the one at `index`. */
static void deliver(int index)
{
    int oldest = 0;

    while (flight_at(oldest)->from != flight_at(index)->from ||
           flight_at(oldest)->to != flight_at(index)->to)
        oldest++;
    struct flight flight = *flight_at(oldest);

    for (; oldest > 0; oldest--)
        *flight_at(oldest) = *flight_at(oldest - 1);
    first_flight++;
    flight_count--;
    served[flight.to]++;
    assert_true(keys_take_record(&nodes[flight.to], flight.from, flight.record));
    free(flight.record.data);
}

static void settle(void)
{
    while (flight_count > 0)
        deliver(0);
}

static void nodes_begin(int count)
{
    for (; flight_count > 0; flight_count--)
        free(flight_at(flight_count - 1)->record.data);
    for (int node = 0; node < node_count; node++)
        keys_fail(&nodes[node], NO_EPOCH, "the test is over");
    for (int node = 0; node < count; node++)
        nodes[node] = (struct keys){ node, count, record_send, .reply = answer_take };
    memset(ranks, 0, sizeof(ranks[0]) * RANKS_PER_NODE * count);
    memset(served, 0, sizeof(served));
    node_count = count;
}

static void ask(int rank, gcoll_store_op op, const char *key, const char *value, int64_t number)
{
    struct {
        struct store_header header;
        char text[2 * KEY_TEXT_BYTES];
    } record = { { op, .key_bytes = (uint32_t)strlen(key), .number = number }, "" };
    size_t bytes =
        sizeof(record.header) + snprintf(record.text, sizeof(record.text), "%s%s", key, value);

    ranks[rank].waits = true;
    served[rank / RANKS_PER_NODE]++;
    assert_true(keys_take_request(&nodes[rank / RANKS_PER_NODE], &ranks[rank].client,
                                  (struct bytes){ &record, bytes }));
}

static const struct asker *call(int rank, gcoll_store_op op, const char *key, const char *value,
                                int64_t number)
{
    ask(rank, op, key, value, number);
    settle();
    assert_false(ranks[rank].waits);
    return &ranks[rank];
}

static void each_request_means_what_c10d_says(void **state)
{
    (void)state;
    for (int count = 1; count <= 7; count++) {
        int far = count * RANKS_PER_NODE - 1, listed = 0;

        nodes_begin(count);
        assert_int_equal(call(far, GCOLL_STORE_GET, "k", "", 0)->answer.code, 0);
        assert_int_equal(call(0, GCOLL_STORE_COMPARE_SET, "k", "oldnew", 3)->answer.code, 0);
        assert_string_equal(call(0, GCOLL_STORE_COMPARE_SET, "k", "old", 0)->value, "old");
        assert_string_equal(call(0, GCOLL_STORE_COMPARE_SET, "k", "odd!", 3)->value, "old");
        assert_string_equal(call(0, GCOLL_STORE_COMPARE_SET, "k", "oldnew", 3)->value, "new");
        call(1, GCOLL_STORE_APPEND, "k", "er", 0);
        assert_int_equal(call(0, GCOLL_STORE_ADD, "k", "", 1)->answer.code, GCOLL_ERR_ARGUMENT);
        assert_string_equal(call(far, GCOLL_STORE_WAIT, "k", "", 0)->value, "newer");
        call(0, GCOLL_STORE_SET, "n", "-5", 0);
        assert_int_equal(call(far, GCOLL_STORE_ADD, "n", "", 7)->answer.number, 2);
        for (int node = 0; call(0, GCOLL_STORE_LIST, "k", "", node)->answer.code; node++)
            listed += strcmp(ranks[0].value, "k") == 0;
        assert_int_equal(listed, 1);
        ranks[2].client.epoch = 1;
        assert_int_equal(call(2, GCOLL_STORE_GET, "k", "", 0)->answer.code, 0);
        assert_int_equal(call(0, GCOLL_STORE_DELETE, "k", "", 0)->answer.code, 1);
        assert_int_equal(call(0, GCOLL_STORE_DELETE, "k", "", 0)->answer.code, 0);
        ask(far, GCOLL_STORE_WAIT, "k", "", 0);
        ask(far - 1, GCOLL_STORE_WAIT, "k", "", 0);
        settle();
        keys_forget_client(&nodes[count - 1], &ranks[far - 1].client);
        call(0, GCOLL_STORE_SET, "k", "", 0);
        settle();
        assert_true(!ranks[far].waits && ranks[far].answer.code == 1 && ranks[far - 1].waits);
        ask(0, GCOLL_STORE_WAIT, "never", "", 0);
        ask(2, GCOLL_STORE_WAIT, "never", "", 0);
        settle();
        keys_fail(&nodes[0], 1, "a restart");
        assert_true(strstr(ranks[0].value, "a restart") && ranks[2].waits);
        assert_int_equal(call(0, GCOLL_STORE_GET, "n", "", 0)->answer.code, GCOLL_ERR_PEER);
    }
}

/* Every add gets a sum of its own, and nothing gives less than what any rank has been told. */
static void no_answer_is_older_than_an_earlier_one(void **state)
{
    enum {
        REQUESTS = 400,
        MAX_NODES_HERE = 13
    };

    (void)state;
    for (uint64_t seed = 0; seed < 300; seed++) {
        int64_t floors[MAX_NODES_HERE * RANKS_PER_NODE] = { 0 }, known = 0, adds = 0;
        int ops[MAX_NODES_HERE * RANKS_PER_NODE] = { 0 }, asked = 0, open = 0; /* 1 + the op */
        bool given[REQUESTS + 1] = { false };

        dice = seed;
        nodes_begin(1 + roll(MAX_NODES_HERE));
        while (asked < REQUESTS || open > 0) {
            int rank = roll(node_count * RANKS_PER_NODE);

            if (asked < REQUESTS && !ops[rank] && roll(3) == 0) {
                int op = asked++ == 0 || roll(3) == 0 ? GCOLL_STORE_ADD : roll(2);

                ops[rank] = 1 + op;
                floors[rank] = known;
                adds += op == GCOLL_STORE_ADD;
                open++;
                ask(rank, op, "counter", "", 1);
            } else if (flight_count > 0) {
                deliver(roll(flight_count));
            } else {
                assert_int_equal(open, 0);
            }
            for (rank = 0; rank < node_count * RANKS_PER_NODE; rank++) {
                if (!ops[rank] || ranks[rank].waits)
                    continue;
                bool added = ops[rank] == 1 + GCOLL_STORE_ADD;
                int64_t seen =
                    added ? ranks[rank].answer.number : strtol(ranks[rank].value, NULL, 10);

                assert_in_range(seen, floors[rank] + added, adds);
                assert_false(added && given[seen]);
                given[seen] |= added;
                known = seen > known ? seen : known;
                ops[rank] = 0;
                open--;
            }
        }
    }
}

/* Groups of `size` ranks that are `stride` apart: the first sets a key, for which the others wait.
 * Each rank's request settles before the next, so that none can be combined with another. */
static void ids_pass(const char *axis, int size, int stride)
{
    for (int rank = node_count * RANKS_PER_NODE - 1; rank >= 0; rank--) {
        int first = rank - rank / stride % size * stride;
        char key[KEY_TEXT_BYTES];

        snprintf(key, sizeof(key), "%s/%d", axis, first);
        ask(rank, rank == first ? GCOLL_STORE_SET : GCOLL_STORE_WAIT, key, "id", 0);
        settle();
    }
    for (int rank = 0; rank < node_count * RANKS_PER_NODE; rank++)
        assert_false(ranks[rank].waits);
}

static void share_check(const char *load, int most_shares)
{
    long all = 0, most = 0;

    for (int node = 0; node < node_count; node++) {
        all += served[node];
        most = served[node] > most ? served[node] : most;
    }
    print_message("%s: the busiest of %d agents takes %ld of %ld records, %.3f%%\n", load,
                  node_count, most, all, 100.0 * (double)most / (double)all);
    assert_true(most * node_count <= most_shares * all);
    nodes_begin(node_count);
}

static void no_agent_of_2000_serves_much_more_than_its_share(void **state)
{
    const int size = MAX_SIMULATED * RANKS_PER_NODE;
    char key[KEY_TEXT_BYTES];

    (void)state;
    nodes_begin(MAX_SIMULATED);
    ids_pass("world", size, 1);
    share_check("NCCL's ID for one group", 10);
    ids_pass("tp", 8, 1);
    ids_pass("pp", 8, 8);
    ids_pass("dp", size / 64, 64);
    share_check("the IDs of a mesh", 10);
    /* Gloo has every rank read every rank's address. A sample of the addresses will do. */
    for (int writer = 0; writer < size; writer += size / 10) {
        snprintf(key, sizeof(key), "gloo/%d", writer);
        call(writer, GCOLL_STORE_SET, key, "address", 0);
        for (int rank = 0; rank < size; rank++)
            call(rank, GCOLL_STORE_WAIT, key, "", 0);
    }
    share_check("Gloo's addresses", 10);
    for (int rank = 0; rank < size; rank++)
        ask(rank, GCOLL_STORE_ADD, "barrier", "", 1);
    settle();
    assert_string_equal(call(0, GCOLL_STORE_GET, "barrier", "", 0)->value, "16000");
    share_check("adds to one key, all at once", 40);
    nodes_begin(0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_request_means_what_c10d_says),
        cmocka_unit_test(no_answer_is_older_than_an_earlier_one),
        cmocka_unit_test(no_agent_of_2000_serves_much_more_than_its_share),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
