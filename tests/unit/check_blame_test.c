/* The pairing and the blame of `gcoll check`, on seeded rails whose faults are known. */
#include <stdlib.h>
#include <sys/param.h>

#include "cli/check/evidence.h"
#include "tests/unit/step_fixture.h"
#include "util/bits.h"

enum {
    MOST_PORTS = 1000,
    SEEDS = 40
};

struct model {
    uint64_t seed;
    enum symptom faults[MOST_PORTS];
    bool one_way[MOST_PORTS]; /* a slow port only receives slowly */
    int split;                /* ports below this do not reach the others */
    int stall_percent;        /* of the survey's speeds, which a busy CPU cuts to a tenth */
    double survey_mbps;       /* where many pairs at once share a limit */
    struct port_evidence ports[MOST_PORTS];
    struct evidence evidence;
};

static struct model model;

static int draw(int below)
{
    model.seed = id_derive(model.seed, 0);
    return (int)(model.seed % below);
}

static void model_begin(int count, uint64_t seed)
{
    memset(&model, 0, sizeof(model));
    model.seed = id_derive(seed, count);
    model.survey_mbps = 1000;
    model.evidence = (struct evidence){ .port_count = count, .ports = model.ports };
}

static bool either_has(int a, int b, enum symptom fault)
{
    return model.faults[a] == fault || model.faults[b] == fault;
}

static double speed_draw(int from, int to)
{
    bool surveys = model.evidence.rounds < SURVEY_ROUNDS;
    double mbps = (surveys ? model.survey_mbps : 1000) * (0.8 + draw(21) / 100.0);

    if (either_has(from, to, SYMPTOM_LARGE) && !model.ports[from].small_mtu &&
        !model.ports[to].small_mtu)
        return 0;
    if (model.faults[to] == SYMPTOM_SLOW ||
        (model.faults[from] == SYMPTOM_SLOW && !model.one_way[from]))
        mbps /= 3;
    if (either_has(from, to, SYMPTOM_LOSS) || (surveys && draw(100) < model.stall_percent))
        mbps /= 10;
    return mbps;
}

static void pair_measure(int a, int b)
{
    struct figures figures = {
        .reached = !either_has(a, b, SYMPTOM_DEAD) && (a < model.split) == (b < model.split),
        .round_trip_us = (either_has(a, b, SYMPTOM_LATE) ? 2000 : 20) + draw(30),
        .packets = 1000,
        .lost = either_has(a, b, SYMPTOM_LOSS) ? 25 + draw(50) : draw(50) == 0,
        .send_mbps = speed_draw(a, b),
        .receive_mbps = speed_draw(b, a),
    };
    struct figures *mirrored = &model.ports[b].trials[model.evidence.rounds].figures;

    *mirrored = model.ports[a].trials[model.evidence.rounds].figures = figures;
    mirrored->send_mbps = figures.receive_mbps;
    mirrored->receive_mbps = figures.send_mbps;
}

/* Also checks that each round's pairs are disjoint. */
static void rounds_run(void)
{
    static double scratch[2 * MOST_PORTS];
    struct evidence *evidence = &model.evidence;
    int pairs;

    while (evidence->rounds < ROUNDS && (pairs = pairs_choose(evidence)) > 0) {
        for (int port = 0; port < evidence->port_count; port++) {
            int partner = model.ports[port].trials[evidence->rounds].partner;

            if (partner == NO_PARTNER)
                continue;
            assert_in_range(partner, 0, evidence->port_count - 1);
            assert_int_not_equal(partner, port);
            assert_int_equal(model.ports[partner].trials[evidence->rounds].partner, port);
            if (port < partner) {
                pair_measure(port, partner);
                pairs--;
            }
        }
        assert_int_equal(pairs, 0);
        evidence->rounds++;
        evidence_judge(evidence, scratch);
    }
}

static int bad_paths_count(void)
{
    int count = 0, times;

    for (int port = 0; port < model.evidence.port_count; port++)
        for (int round = 0; round < model.evidence.rounds; round++)
            count += path_symptom(&model.evidence, port, model.ports[port].trials[round].partner,
                                  &times) &&
                     times > 1;
    return count;
}

static void assert_exactly_the_faults_are_blamed(void)
{
    for (int port = 0; port < model.evidence.port_count; port++) {
        assert_int_equal(model.ports[port].symptom, model.faults[port]);
        assert_int_equal(model.ports[port].blamed, model.faults[port] != SYMPTOM_NONE);
    }
    assert_int_equal(bad_paths_count(), 0);
}

static void faults_draw(int count)
{
    while (count-- > 0) {
        int port = draw(model.evidence.port_count);

        model.faults[port] = SYMPTOM_DEAD + draw(SYMPTOMS - SYMPTOM_DEAD);
        model.one_way[port] = draw(2);
    }
}

static int size_after(int count)
{
    return count < 40 ? count + 1 : count * 5;
}

static void a_sound_rail_of_any_size_takes_three_rounds_and_two_partners(void **state)
{
    (void)state;
    for (int count = 2; count <= MOST_PORTS; count = size_after(count)) {
        model_begin(count, 0);
        rounds_run();
        assert_int_equal(model.evidence.rounds, SURVEY_ROUNDS);
        assert_exactly_the_faults_are_blamed();
        for (int port = 0; port < count; port++) {
            int lowest = count, highest = NO_PARTNER;

            for (int round = 0; round < SURVEY_ROUNDS; round++) {
                int partner = model.ports[port].trials[round].partner;

                lowest = partner == NO_PARTNER ? lowest : MIN(lowest, partner);
                highest = MAX(highest, partner);
            }
            assert_true(count == 2 ? lowest == highest : lowest < highest);
        }
    }
}

static void one_port_alone_has_no_round(void **state)
{
    (void)state;
    model_begin(1, 0);
    rounds_run();
    assert_int_equal(model.evidence.rounds, 0);
}

static void up_to_a_quarter_of_bad_ports_are_blamed_exactly(void **state)
{
    (void)state;
    for (int count = 3; count <= MOST_PORTS; count = size_after(count)) {
        for (int seed = 0; seed < SEEDS; seed++) {
            model_begin(count, seed);
            faults_draw(1 + draw(MAX(count / 4, 1)));
            rounds_run();
            assert_exactly_the_faults_are_blamed();
        }
    }
}

static void however_many_are_bad_no_sound_port_is_blamed(void **state)
{
    (void)state;
    for (int count = 2; count <= 200; count = size_after(count)) {
        for (int seed = 0; seed < SEEDS; seed++) {
            model_begin(count, seed);
            faults_draw(draw(2 * count));
            rounds_run();
            for (int port = 0; port < count; port++) {
                assert_true(model.faults[port] || !model.ports[port].blamed);
                /* These need no comparison, so they are never missed. */
                if (model.faults[port] && model.faults[port] <= SYMPTOM_LOSS)
                    assert_int_not_equal(model.ports[port].symptom, SYMPTOM_NONE);
            }
        }
    }
}

static void stalls_and_a_crowded_survey_blame_nobody(void **state)
{
    (void)state;
    for (int count = 2; count <= 200; count = size_after(count)) {
        for (int seed = 0; seed < SEEDS; seed++) {
            model_begin(count, seed);
            model.stall_percent = 20;
            model.survey_mbps = 300;
            rounds_run();
            assert_exactly_the_faults_are_blamed();
        }
    }
}

static void of_two_ports_neither_is_blamed(void **state)
{
    (void)state;
    model_begin(2, 0);
    model.faults[1] = SYMPTOM_LOSS;
    rounds_run();
    for (int port = 0; port < 2; port++)
        assert_true(model.ports[port].symptom == SYMPTOM_LOSS && !model.ports[port].blamed);
}

static void a_cut_between_switches_is_a_path_and_no_port(void **state)
{
    (void)state;
    for (int count = 4; count <= 40; count++) {
        for (int split = 2; split <= count - 2; split++) {
            model_begin(count, 0);
            model.split = split;
            rounds_run();
            for (int port = 0; port < count; port++)
                assert_int_equal(model.ports[port].symptom, SYMPTOM_NONE);
            assert_int_not_equal(bad_paths_count(), 0);
        }
    }
}

static void a_partner_with_a_small_mtu_clears_nobody(void **state)
{
    (void)state;
    model_begin(8, 0);
    model.faults[3] = SYMPTOM_LARGE;
    model.ports[4].small_mtu = true;
    rounds_run();
    assert_exactly_the_faults_are_blamed();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_rail_of_any_size_takes_three_rounds_and_two_partners),
        cmocka_unit_test(one_port_alone_has_no_round),
        cmocka_unit_test(up_to_a_quarter_of_bad_ports_are_blamed_exactly),
        cmocka_unit_test(however_many_are_bad_no_sound_port_is_blamed),
        cmocka_unit_test(stalls_and_a_crowded_survey_blame_nobody),
        cmocka_unit_test(of_two_ports_neither_is_blamed),
        cmocka_unit_test(a_cut_between_switches_is_a_path_and_no_port),
        cmocka_unit_test(a_partner_with_a_small_mtu_clears_nobody),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
