/* The cards of a step, and all that an agent makes of those that pass: rails, table and report. */
#include "plan/report.h"
#include "proto/table_check.h"
#include "tests/fuzz/fuzz.h"

static void card_seed(int node, int node_count, int port_count, bool routed)
{
    static const uint8_t families[] = { PORT_IPV4, PORT_IPV4, PORT_IPV6, PORT_FABRIC };
    struct card_draft draft;

    card_draft_begin(&draft, (char[]){ 'n', (char)('0' + node), '\0' }, 2, port_count);
    card_text cpus = card_draft_text(&draft, "0-3"), name = card_draft_text(&draft, "eth0");
    card_text rdma = card_draft_text(&draft, "mlx5_0:1");
    card_text warning = card_draft_text(&draft, "only 2 CPUs\n");
    struct card *card = card_draft_end(&draft);

    card->warning = warning;
    card->cpus = 4;
    card->modules = 1 << FABRIC_VERBS | 1 << FABRIC_OFI;
    for (int i = 0; i < card->task_count; i++)
        card_tasks(card)[i] = (struct card_task){ node + i * node_count, cpus, cpus, 0 };
    for (int i = 0; i < port_count; i++)
        card_ports(card)[i] = (struct card_port){
            .address = { { 10, i / 2, routed ? node : 0, 1 + 4 * node + i } },
            .link_local = { { 0xfe, 0x80, [15] = 1 + 4 * node + i } },
            .name = name,
            .rdma = i ? rdma : 0,
            .mbps = 25000 * i,
            .family = families[i],
            .prefix = 24,
            .kind = i == 3 ? PORT_INFINIBAND : PORT_ETHERNET,
            .link = i,
            .flags = routed ? PORT_ROUTED : PORT_CROWDED | PORT_HAS_LINK_LOCAL,
        };
    seed_append(card, card->bytes);
    free(card);
}

void fuzz_seeds(void)
{
    for (int node_count = 1; node_count <= 4; node_count++) {
        for (int routed = 0; routed < 2; routed++) {
            for (int node = 0; node < node_count; node++)
                card_seed(node, node_count, routed ? 1 : 4, routed);
            seed_end();
        }
    }
}

static void report_make(const struct survey *survey, const struct settings *settings)
{
    json_t *report = report_build(survey, settings, NULL, 0);
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);

    assert(report && stream);
    report_print_table(report, stream);
    fclose(stream);
    assert(!memchr(text, '\033', size));
    free(text);
    json_decref(report);
}

/* The last two bytes of each card's key, which nothing here reads, say what its probes find. */
static void probes_imagine(struct survey *survey)
{
    for (int node = 0; node < survey->roster.node_count; node++) {
        uint8_t found = survey->roster.cards[node]->public_key[KEY_BYTES - 1];

        survey->ip.silent[node] = found & 3;
        survey->ip.unreached[RING_NEXT][node] = found >> 2 & 7;
        survey->ip.unreached[RING_PREVIOUS][node] = found >> 5;
        found = survey->roster.cards[node]->public_key[KEY_BYTES - 2];
        survey->ip.lossy[node] = found & 3;
        survey->ip.lossy_to[RING_NEXT][node] = found >> 2 & 7;
        survey->ip.lossy_to[RING_PREVIOUS][node] = found >> 5;
    }
}

bool fuzz_input(void *data, size_t size)
{
    struct settings settings;
    struct survey survey;
    struct error error;

    settings_init(&settings);
    bool valid = survey_begin(&survey, data, size, &settings, &error) == 0;

    if (valid) {
        probes_imagine(&survey);
        valid = survey_finish(&survey, &settings, (struct tuning){ 0 }, 1, &error) == 0;
    }
    if (valid) {
        transport_plan_ports(&survey.transport, 0, survey.table);
        assert(table_is_sound(survey.table, survey.table->bytes, 0));
        uint64_t told = rails_for_address(&survey.ip) | rails_for_names(&survey.ip);

        for (int node = 0; node < survey.roster.node_count; node++)
            assert(!(told & ~survey.ip.present[node]) && !(told & survey.ip.silent[node]));
        survey_warnings(&survey, &settings, &error);
        report_make(&survey, &settings);
    }
    assert(valid || error.text[0]);
    survey_destroy(&survey);
    return valid;
}
