/* Finds the nodes of a step that differ from the others. Each node describes itself in lines of
 * "gcoll-fact NODE NAME VALUE", with tabs between, which are short enough for srun to keep whole.
 */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/doctor/doctor.h"
#include "config/tuning_file.h"
#include "plan/json_at.h"
#include "util/bits.h"
#include "util/ranges.h"

#define MARK "gcoll-fact"
#define RELEASE "release"
#define SAME_FILES "give all nodes the same gcoll.conf, and the same line in plugstack.conf"

/* Any other fact is a setting. */
static const struct fact {
    const char *name, *subject, *fix;
    enum level level;
    bool is_shown; /* the value is no hash */
} facts[] = {
    { RELEASE, "gcoll's release", "install one release on every node", LEVEL_PROBLEM, true },
    { "slurm", "Slurm's release", "finish the upgrade, and rebuild gcoll for it", LEVEL_NOTE,
      true },
    { "policy", "the site's policy in plugstack.conf", SAME_FILES, LEVEL_PROBLEM, true },
    { "rules", "the tuning table", "copy one table to every node", LEVEL_PROBLEM, false },
};

/* A launch fails if its nodes differ in one of these. */
static const char *const shared_settings[] = { "algorithm", "exchange",  "mesh",
                                               "mpi",       "transport", "workers" };

static void hash_print(const char *node, const char *name, const void *data, size_t bytes)
{
    uint64_t hash = 0;

    for (size_t i = 0; i < bytes; i++)
        hash = id_derive(hash, ((const uint8_t *)data)[i]);
    printf(MARK "\t%s\t%s\t%jx\n", node, name, (uintmax_t)hash);
}

/* A setting's field ends where the next begins. */
static size_t field_bytes(const struct setting *setting)
{
    size_t end = sizeof(struct settings);

    for (int i = 0; i < SETTING_COUNT; i++)
        if (setting_table[i].offset > setting->offset && setting_table[i].offset < end)
            end = setting_table[i].offset;
    return end - setting->offset;
}

void node_describe(const char *node, const struct slurm *slurm, const struct settings *settings)
{
    const struct site_policy *policy = &slurm->policy;
    struct tuning tuning;
    struct error unused;

    printf(MARK "\t%s\t" RELEASE "\t" PACKAGE_VERSION "\n", node);
    if (slurm->version)
        printf(MARK "\t%s\tslurm\t%u.%02u\n", node, slurm->version >> 16,
               slurm->version >> 8 & 0xff);
    if (slurm->lists_gcoll)
        printf(MARK "\t%s\tpolicy\t%sdefault=%s partitions=%.200s ports=%u-%u\n", node,
               policy->disabled ? "disable " : "", policy->by_default ? "on" : "off",
               policy->partitions, policy->ports.low, policy->ports.high);
    for (const struct setting *each = setting_table; each < setting_table + SETTING_COUNT; each++)
        hash_print(node, each->name, (const char *)settings + each->offset, field_bytes(each));
    if (tuning_load(settings->tuning, &tuning, &unused) == 0) {
        hash_print(node, "rules", tuning.rules, tuning.count * sizeof(*tuning.rules));
        free(tuning.rules);
    }
}

static json_t *object_at(json_t *object, const char *key)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_object());
    return json_object_get(object, key);
}

/* Gives {NAME: {NODE: VALUE}}. Other lines, such as a TaskProlog's, are skipped. */
static json_t *descriptions_parse(char *text)
{
    json_t *values = json_object();

    for (char *line; (line = strsep(&text, "\n"));) {
        char *fields[4];
        int count = 0;

        for (; count < 4 && (fields[count] = strsep(&line, "\t")); count++)
            text_make_plain(fields[count], strlen(fields[count]) + 1);
        if (count == 4 && !strcmp(fields[0], MARK))
            json_object_set_new(object_at(values, fields[2]), fields[1], json_string(fields[3]));
    }
    return values;
}

static struct fact fact_of(const char *name, struct error *subject)
{
    struct fact setting = { name, subject->text, SAME_FILES, LEVEL_NOTE, false };

    for (size_t i = 0; i < sizeof(facts) / sizeof(facts[0]); i++)
        if (!strcmp(name, facts[i].name))
            return facts[i];
    for (size_t i = 0; i < sizeof(shared_settings) / sizeof(shared_settings[0]); i++)
        if (!strcmp(name, shared_settings[i]))
            setting.level = LEVEL_PROBLEM;
    error_format(subject, "the setting `%s`", name);
    return setting;
}

/* Adds a finding for each node that lacks the commonest value, and notes those nodes in `odd`. */
static void values_compare(const char *name, json_t *by_node, json_t *odd)
{
    json_t *holders = json_object(), *value, *nodes, *most = NULL;
    const char *node, *text, *usual = "", *example = "";
    struct error subject, others;
    struct fact fact = fact_of(name, &subject);

    json_object_foreach (by_node, node, value)
        json_array_append_new(json_array_at(holders, json_string_value(value)), json_string(node));
    /* Ties go by the value, because the lines come in any order. */
    json_object_foreach (holders, text, nodes) {
        if (json_array_size(nodes) > json_array_size(most) ||
            (json_array_size(nodes) == json_array_size(most) && strverscmp(text, usual) > 0)) {
            most = nodes;
            usual = text;
        }
    }
    for (size_t i = 0; i < json_array_size(most); i++) {
        node = json_string_value(json_array_get(most, i));
        example = i == 0 || strverscmp(node, example) < 0 ? node : example;
    }
    error_format(&others, "%s", example);
    if (json_array_size(most) > 1)
        error_append(&others, " and %zu more", json_array_size(most) - 1);
    json_object_foreach (by_node, node, value) {
        if (!strcmp(json_string_value(value), usual))
            continue;
        json_object_set_new(odd, node, json_true());
        finding_node_set(node);
        if (fact.is_shown)
            finding_add("nodes", fact.level, fact.fix, "%s is `%s` here, but `%s` on %s",
                        fact.subject, json_string_value(value), usual, others.text);
        else
            finding_add("nodes", fact.level, fact.fix, "%s differs from that of %s", fact.subject,
                        others.text);
    }
    finding_node_set(NULL);
    json_decref(holders);
}

struct roll {
    const json_t *releases;
    int silent;
};

static void answer_check(const char *node, void *context)
{
    struct roll *roll = context;

    if (json_object_get(roll->releases, node))
        return;
    roll->silent++;
    finding_node_set(node);
    finding_add("nodes", LEVEL_PROBLEM, "install one release on every node, at one path",
                "this node does not describe itself, so its gcoll command is missing or older");
    finding_node_set(NULL);
}

bool descriptions_compare(char *text, const char *node_list)
{
    json_t *values = descriptions_parse(text), *odd = json_object(), *by_node, *unused;
    json_t *releases = json_object_get(values, RELEASE), *other_releases = json_object();
    struct roll roll = { releases, 0 };
    const char *name, *node;

    if (releases) {
        node_list_each(node_list, answer_check, &roll);
        values_compare(RELEASE, releases, other_releases);
        json_object_foreach (values, name, by_node) {
            /* Another release lays its settings out differently. */
            json_object_foreach (other_releases, node, unused)
                json_object_del(by_node, node);
            values_compare(name, by_node, odd);
        }
        if (roll.silent + json_object_size(other_releases) + json_object_size(odd) == 0)
            finding_add("nodes", LEVEL_OK, NULL,
                        "all %zu have the same releases, settings and tuning table",
                        json_object_size(releases));
    }
    bool answered = releases != NULL;

    json_decref(values);
    json_decref(odd);
    json_decref(other_releases);
    return answered;
}
