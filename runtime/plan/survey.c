#include "plan/survey.h"

#include <stdlib.h>
#include <string.h>

#include "util/bits.h"

/* Describes the first term of the given kind that no node matched. */
static bool term_is_unmatched(const struct roster *roster, const struct settings *settings,
                              bool excluding, struct error *text)
{
    struct rail_filter filter;
    struct error unused;
    uint64_t matched = 0;

    if (rail_filter_parse(settings->rails, &filter, &unused) < 0)
        return false;
    for (int node = 0; node < roster->node_count; node++)
        matched |= roster->cards[node]->matched_terms;
    for (int t = 0; t < filter.count; t++) {
        if (bits_have(matched, t) || filter.terms[t].excludes != excluding)
            continue;
        error_append(text,
                     "'%.*s' in --gcoll-rails matches nothing on any node; choose from those of ",
                     filter.terms[t].text.length, filter.terms[t].text.start);
        roster_offer(roster, 0, text);
        return true;
    }
    return false;
}

int survey_begin(struct survey *survey, const void *cards, size_t size,
                 const struct settings *settings, struct error *error)
{
    *survey = (struct survey){ 0 };
    *error = (struct error){ "" };
    if (roster_init(&survey->roster, cards, size, error) < 0 ||
        term_is_unmatched(&survey->roster, settings, false, error) ||
        rails_match(&survey->ip, &survey->roster, RAILS_IP, error) < 0 ||
        rails_match(&survey->fabric, &survey->roster, RAILS_FABRIC, error) < 0)
        return -1;
    return rails_check_joined(&survey->ip, survey->ip.present, error);
}

static int nodes_fill(const struct survey *survey, struct error *error)
{
    struct step_table *table = survey->table;
    uint64_t by_task[MAX_LOCAL_TASKS];
    uint32_t first = 0;

    for (uint32_t node = 0; node < table->node_count; node++) {
        const struct card *card = survey->roster.cards[node];
        struct table_node *entry = &table_nodes(table)[node];

        *entry = (struct table_node){ first, card->task_count, card->cpus,
                                      .rails = survey->ip.allowed[node] };
        memcpy(entry->name, card->name, sizeof(entry->name));
        if (rails_share(&survey->ip, (int)node, by_task, error) < 0)
            return -1;
        for (uint32_t local = 0; local < card->task_count; local++) {
            uint32_t rank = card_tasks(card)[local].rank;

            table_ranks(table)[rank] = (struct table_rank){ node, local, by_task[local] };
            table_order(table)[first++] = rank;
        }
    }
    return 0;
}

static void settings_fill(struct step_table *table, const struct settings *settings)
{
    struct error problem;

    table->progress_thread = settings->progress == PROGRESS_THREAD;
    text_copy(table->algorithm, sizeof(table->algorithm), settings->algorithm);
    text_copy(table->nccl_prebuild, sizeof(table->nccl_prebuild), settings->nccl_prebuild);
    table->collective_timeout_ms = settings->collective_timeout_ms;
    table->mesh = settings->mesh;
    if (mesh_fit(&table->mesh, table->rank_count, &problem) < 0) {
        table->mesh.axis_count = 0;
        text_copy(table->mesh_problem, sizeof(table->mesh_problem), problem.text);
    }
}

int survey_finish(struct survey *survey, const struct settings *settings, struct tuning tuning,
                  uint64_t id, struct error *error)
{
    struct step_table header =
        table_header(survey->roster.rank_count, survey->roster.node_count, tuning.count);

    rails_choose(&survey->ip);
    rails_choose(&survey->fabric);
    if (rails_check_joined(&survey->ip, survey->ip.allowed, error) < 0 ||
        transport_choose(&survey->transport, &survey->ip, &survey->fabric, &settings->transport,
                         error) < 0)
        return -1;
    if (survey->transport.kind != FABRIC_NONE)
        table_header_add_fabric(&header);
    struct step_table *table = survey->table = calloc(1, header.bytes);

    if (!table)
        return error_set(error, "out of memory");
    *table = header;
    table->id = id;
    for (int rail = 0; rail < survey->ip.count; rail++)
        table->rail_mbps[rail] = survey->ip.rails[rail].mbps;
    for (uint32_t i = 0; i < tuning.count; i++)
        table_rules(table)[i] = tuning.rules[i];
    settings_fill(table, settings);
    if (table_fabric(table) && transport_plan(&survey->transport, settings, table, error) < 0)
        return -1;
    return nodes_fill(survey, error);
}

void survey_destroy(struct survey *survey)
{
    free(survey->table);
    transport_choice_destroy(&survey->transport);
    rails_destroy(&survey->fabric);
    rails_destroy(&survey->ip);
    roster_destroy(&survey->roster);
    survey->table = NULL;
}

/* Describes the first rail whose traffic may all pass through one NIC of its subnet. */
static bool subnet_is_shared(const struct rails *rails, struct error *text)
{
    for (int node = 0; node < rails->roster->node_count; node++) {
        const struct card *card = rails->roster->cards[node];

        for (uint64_t set = rails->chosen[node]; set; set &= set - 1) {
            const struct card_port *port = rail_port(rails, node, bits_first(set));

            if (rails->rails[bits_first(set)].link_local || !(port->flags & PORT_CROWDED) ||
                port->flags & (PORT_STRICT_ARP | PORT_SOURCE_ROUTED))
                continue;
            error_append(
                text,
                "%s on %s shares its subnet with another NIC, and IPv6 link-local addresses "
                "do not work there, so one NIC may carry everything; on every node, run "
                "`sysctl net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2 "
                "net.ipv4.conf.all.rp_filter=2`, or `sysctl net.ipv6.conf.all.disable_ipv6=0`",
                card_string(card, port->name), card->name);
            return true;
        }
    }
    return false;
}

/* Describes a path that loses large packets: from a port that is to blame, if there is one. */
static bool path_is_lossy(const struct rails *rails, struct error *text)
{
    for (int node = 0; node < rails->roster->node_count; node++) {
        for (int side = 0; side < RING_SIDES; side++) {
            uint64_t lossy =
                rails->lossy[node] & rails->lossy_to[side][node] & rails->present[node];

            if (!lossy)
                continue;
            const struct card *card = rails->roster->cards[node];
            int rail = bits_first(lossy), other = rail_neighbour(rails, rail, node, side);

            error_append(text,
                         "%s on %s loses packets of full size to or from %s, so gcoll %s; give the "
                         "NICs and their switch ports the same MTU",
                         card_string(card, rail_port(rails, node, rail)->name), card->name,
                         rails->roster->cards[other]->name,
                         bits_have(rails->allowed[node], rail)
                             ? "sends small ones, and other libraries may hang"
                             : "does not use it");
            return true;
        }
    }
    return false;
}

/* Nodes word one fault alike up to its first value, so that much tells whether it is new. */
static void warnings_merge(const char *more, struct error *lines)
{
    struct word rest = word_of(more), line;

    while (word_split(&rest, '\n', &line) && line.length > 0) {
        size_t stem = strcspn(line.start, "=0123456789\n");
        bool known = false;

        for (const char *at = lines->text; at && !known; at = strchr(at, '\n')) {
            at += *at == '\n';
            known = strncmp(at, line.start, stem) == 0;
        }
        if (!known)
            error_append(lines, "%.*s\n", line.length, line.start);
    }
}

void survey_warnings(const struct survey *survey, const struct settings *settings,
                     struct error *lines)
{
    const struct roster *roster = &survey->roster;

    *lines = (struct error){ "" };
    if (survey->transport.downgrade.text[0])
        error_append(lines, "%s\n", survey->transport.downgrade.text);
    for (int node = 0; node < roster->node_count; node++)
        warnings_merge(card_string(roster->cards[node], roster->cards[node]->warning), lines);
    if (term_is_unmatched(roster, settings, true, lines))
        error_append(lines, "\n");
    if (roster->node_count > 1 && (survey->ip.surplus || survey->fabric.surplus))
        error_append(lines,
                     "the nodes share more than %d rails, and only the best %d are considered; "
                     "choose among them with --gcoll-rails\n",
                     MAX_RAILS, MAX_RAILS);
    if (path_is_lossy(&survey->ip, lines))
        error_append(lines, "\n");
    if (roster->node_count > 1 && subnet_is_shared(&survey->ip, lines))
        error_append(lines, "\n");
}
