/* The table of settings, and a parser for each kind of value. */
#include "config/settings.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config/duration.h"
#include "config/rail_filter.h"
#include "proto/profile.h"
#include "util/log.h"

/* What Slurm, NCCL and others call the same values. */
static struct word synonym_resolve(const struct setting *setting, const char *text)
{
    static const struct {
        const char *setting, *typed, *meant;
    } synonyms[] = {
        { "bind", "core", "cores" },
        { "bind", "ldom", "numa" },
        { "bind", "ldoms", "numa" },
        { "bind", "no", "none" },
        { "bind", "off", "none" },
        { "collective-timeout", "infinite", "0" },
        { "collective-timeout", "none", "0" },
        { "collective-timeout", "off", "0" },
        { "collective-timeout", "unlimited", "0" },
        { "log", "warning", "warn" },
        { "transport", "cxi", "ofi:cxi" },
        { "transport", "efa", "ofi:efa" },
        { "transport", "ib", "verbs" },
        { "transport", "ibverbs", "verbs" },
        { "transport", "libfabric", "ofi" },
        { "transport", "slingshot", "ofi:cxi" },
    };

    for (size_t i = 0; i < sizeof(synonyms) / sizeof(synonyms[0]); i++)
        if (!strcmp(setting->name, synonyms[i].setting) &&
            word_is(word_of(text), synonyms[i].typed))
            return word_of(synonyms[i].meant);
    return word_of(text);
}

int switch_parse(const char *text, bool *on, struct error *error)
{
    static const char *const words[] = { "off", "on", "no", "yes", "false", "true", "0", "1" };

    for (size_t i = 0; i < sizeof(words) / sizeof(words[0]); i++) {
        if (word_is(word_of(text), words[i])) {
            *on = i % 2;
            return 0;
        }
    }
    return error_set(error, "use on or off");
}

static int parse_mesh(const struct setting *setting, const char *text, void *field,
                      struct error *error)
{
    (void)setting;
    return mesh_parse(text, field, error);
}

static int choice_index(const char *choices, struct word wanted)
{
    struct word rest = word_of(choices), choice;
    char name[SETTING_VARIABLE_BYTES];

    for (int index = 0; word_split(&rest, '|', &choice); index++) {
        snprintf(name, sizeof(name), "%.*s", choice.length, choice.start);
        if (word_is(wanted, name))
            return index;
    }
    return -1;
}

static int choices_offer(const char *choices, struct error *error)
{
    struct word rest = word_of(choices), choice;

    for (int i = 0; word_split(&rest, '|', &choice); i++)
        error_append(error, "%s%.*s",
                     i == 0       ? "use "
                     : rest.start ? ", "
                                  : " or ",
                     choice.length, choice.start);
    return -1;
}

/* Where the first choice is "off", "on" and its synonyms stand for the second choice. */
static int parse_choice(const struct setting *setting, const char *text, void *field,
                        struct error *error)
{
    int index = choice_index(setting->values, synonym_resolve(setting, text));
    bool on;

    if (index < 0 && !strncmp(setting->values, "off|", 4) && switch_parse(text, &on, error) == 0)
        index = on;
    if (index < 0) {
        *error = (struct error){ "" };
        return choices_offer(setting->values, error);
    }
    *(int *)field = index;
    return 0;
}

/* After "none", the choices are the bits in order. Naming any keeps the standard variables. */
static int parse_exports(const struct setting *setting, const char *text, void *field,
                         struct error *error)
{
    struct word rest = word_of(text), item;
    unsigned exports = 0;

    while (word_split(&rest, ',', &item)) {
        int index = choice_index(setting->values, item);

        if (index < 0 && item.length > 0) {
            error_format(error, "gcoll does not set '%.*s'; ", item.length, item.start);
            return choices_offer(setting->values, error);
        }
        if (index > 0)
            exports |= EXPORT_STANDARD | 1U << (index - 1);
    }
    *(unsigned *)field = exports;
    return 0;
}

static int parse_seconds(const struct setting *setting, const char *text, void *field,
                         struct error *error)
{
    bool zero_allowed = !strcmp(setting->initial, "0");
    uint32_t ms;

    if (!duration_parse(synonym_resolve(setting, text).start, &ms) || (ms == 0 && !zero_allowed))
        return error_set(error,
                         "use a number of seconds from %s to %d, or a time such as 5m or 00:02:30",
                         zero_allowed ? "0" : "0.001", MAX_DURATION_SECONDS);
    *(uint32_t *)field = ms;
    return 0;
}

static int parse_text(const struct setting *setting, const char *text, void *field,
                      struct error *error)
{
    struct word word = word_of(text);

    (void)setting;
    if (word.length >= SETTING_TEXT_BYTES)
        return error_set(error, "use at most %d characters", SETTING_TEXT_BYTES - 1);
    /* The doctor compares whole fields, so nothing of a longer value may remain. */
    memset(field, 0, SETTING_TEXT_BYTES);
    snprintf(field, SETTING_TEXT_BYTES, "%.*s", word.length, word.start);
    return 0;
}

static int parse_rails(const struct setting *setting, const char *text, void *field,
                       struct error *error)
{
    struct rail_filter filter;

    if (rail_filter_parse(text, &filter, error) < 0)
        return -1;
    return parse_text(setting, text, field, error);
}

static int parse_transport(const struct setting *setting, const char *text, void *field,
                           struct error *error)
{
    struct word provider = synonym_resolve(setting, text), kind;
    struct transport_setting wanted = { 0 };

    word_split(&provider, ':', &kind);
    wanted.kind = choice_index("auto|tcp|verbs|ofi", kind);
    if (wanted.kind < 0 || (provider.start && wanted.kind != TRANSPORT_OFI)) {
        *error = (struct error){ "" };
        return choices_offer(setting->values, error);
    }
    if (provider.start)
        provider = word_of(provider.start);
    if (provider.length >= PROVIDER_NAME_BYTES)
        return error_set(error, "a provider's name has at most %d characters",
                         PROVIDER_NAME_BYTES - 1);
    for (int i = 0; provider.start && i < provider.length; i++)
        wanted.provider[i] = (char)tolower((unsigned char)provider.start[i]);
    *(struct transport_setting *)field = wanted;
    return 0;
}

/* The greatest value ends `values`. Fabrics' own tools print these numbers in hexadecimal. */
static int parse_fabric_number(const struct setting *setting, const char *text, void *field,
                               struct error *error)
{
    const char *greatest = strrchr(setting->values, '-') + 1;
    struct word word = word_of(text);
    char *end;
    bool is_hex = word.length > 2 && !strncasecmp(word.start, "0x", 2);
    long number = strtol(word.start, &end, is_hex ? 16 : 10);

    if (word_is(word, "auto"))
        number = SETTING_AUTO;
    else if (!isdigit((unsigned char)*word.start) || end != word.start + word.length ||
             number > strtol(greatest, NULL, 0))
        return error_set(error, "use auto, or a number from 0 to %s", greatest);
    *(int *)field = (int)number;
    return 0;
}

static int parse_workers(const struct setting *setting, const char *text, void *field,
                         struct error *error)
{
    struct word word = word_of(text);
    long count = 0;

    (void)setting;
    if (word_is(word, "gpu") || word_is(word, "gpus"))
        count = WORKERS_PER_GPU;
    else if (!word_is(word, "none") && !word_is(word, "off") &&
             !word_to_number(word, MAX_LOCAL_TASKS, &count))
        return error_set(error, "use gpu, none, or a number up to %d", MAX_LOCAL_TASKS);
    *(int *)field = (int)count;
    return 0;
}

/* Takes MPI's spelling, as in MPI_Bcast, and gcoll's. */
static int mpi_word_index(struct word item)
{
    char text[SETTING_VARIABLE_BYTES];

    snprintf(text, sizeof(text), "%.*s", item.length, item.start);
    for (char *c = text; *c; c++)
        *c = (char)(*c == '-' ? '_' : tolower((unsigned char)*c));
    struct word name = word_of(text + (starts_with(text, "mpi_") ? strlen("mpi_") : 0));

    return word_is(name, "broadcast")        ? CALL_BCAST
           : word_is(name, "reduce_scatter") ? CALL_REDUCE_SCATTER_BLOCK
           : word_is(name, "multi_node")     ? CALL_OTHER
                                             : choice_index(MPI_SELECTION_WORDS, name);
}

/* A list that names no collective means all. */
static int parse_mpi(const struct setting *setting, const char *text, void *field,
                     struct error *error)
{
    struct word rest = word_of(text), item;
    unsigned selection = 0;
    bool on = !word_is(rest, "none") && rest.length > 0;

    (void)setting;
    if (!on || switch_parse(text, &on, error) == 0) {
        *(unsigned *)field = on ? SELECTION_ALL : 0;
        return 0;
    }
    while (word_split(&rest, ',', &item)) {
        int index = mpi_word_index(item);

        if (index >= 0) {
            selection |= 1U << index;
        } else if (word_is(item, "all")) {
            selection |= SELECTION_ALL;
        } else if (item.length > 0) {
            error_format(error, "gcoll takes no '%.*s' from MPI; ", item.length, item.start);
            return choices_offer("off|all|" MPI_SELECTION_WORDS, error);
        }
    }
    *(unsigned *)field = selection & SELECTION_ALL ? selection : selection | SELECTION_ALL;
    return 0;
}

static int parse_profile(const struct setting *setting, const char *text, void *field,
                         struct error *error)
{
    bool on;

    if (switch_parse(text, &on, error) == 0)
        text = on ? PROFILE_TO_STDERR : "";
    return parse_text(setting, text, field, error);
}

static int parse_trace(const struct setting *setting, const char *text, void *field,
                       struct error *error)
{
    bool on;

    if (switch_parse(text, &on, error) < 0)
        return parse_text(setting, text, field, error);
    return on ? error_set(error, "name a file, such as trace.json")
              : parse_text(setting, "", field, error);
}

#define AT(field) offsetof(struct settings, field)

const struct setting setting_table[] = {
    { "mesh", parse_mesh, AT(mesh), "", "NAME=SIZE,...",
      "Add communicators along these axes. One size may be *; the last axis varies fastest.",
      FLAG },
    { "workers", parse_workers, AT(workers), "none", "N|gpu|none",
      "Each task starts N ranks, or one for each of its GPUs, as torchrun does.", FLAG },
    { "mpi", parse_mpi, AT(mpi), "off", "LIST",
      "Run an MPI program's collectives on gcoll: all, or those in LIST.", FLAG_OPTIONAL_VALUE },
    { "bind", parse_choice, AT(bind), "auto", "auto|none|numa|cores",
      "How tasks are bound to CPUs and memory.", FLAG },
    { "rails", parse_rails, AT(rails), "auto", "auto|[^]NAME,SUBNET,...",
      "Use only these interfaces, RDMA devices or subnets; with ^, all others.", FLAG },
    { "transport", parse_transport, AT(transport), "auto", "auto|tcp|verbs|ofi[:PROVIDER]",
      "What carries data between nodes.", FLAG },
    { "traffic-class", parse_fabric_number, AT(traffic_class), "auto", "auto|0-255",
      "The traffic class of verbs on RoCE; auto takes NCCL_IB_TC.", FLAG },
    { "service-level", parse_fabric_number, AT(service_level), "auto", "auto|0-15",
      "The service level of verbs; auto takes NCCL_IB_SL.", FLAG },
    { "partition-key", parse_fabric_number, AT(partition_key), "auto", "auto|0-0xffff",
      "The InfiniBand partition of verbs.", FLAG },
    { "exchange", parse_choice, AT(exchange), "auto", "auto|pmix|direct",
      "How the nodes learn of each other: over PMIx, or through srun.", FLAG },
    { "nccl-net", parse_choice, AT(nccl_net), "off", "off|on",
      "Give NCCL and RCCL all Ethernet rails, through gcoll's network plugin.",
      FLAG_OPTIONAL_VALUE },
    { "timeout", parse_seconds, AT(timeout_ms), "120", "SECONDS", "Time allowed for the launch.",
      FLAG },
    { "report", parse_choice, AT(report), "off", "off|table|json",
      "Print each rank's CPUs, GPUs and rails on standard error.", FLAG_OPTIONAL_VALUE },
    { "profile", parse_profile, AT(profile), "off", "FILE",
      "Sum the step up when it ends: on standard error, or as JSON in FILE.", FLAG_OPTIONAL_VALUE },
    { "trace", parse_trace, AT(trace), "off", "FILE",
      "Write one timeline of all ranks' calls, which Perfetto opens.", FLAG },
    { "log", parse_choice, AT(log), "warn", LOG_LEVELS,
      "How much the library and the agent say on standard error.", FLAG },
    { "export", parse_exports, AT(exports), "standard",
      "none|standard|NCCL_IB_HCA|UCX_NET_DEVICES|FI_TCP_IFACE|OMP_NUM_THREADS",
      "Which variables are set for other libraries.", FLAG },
    { "algorithm", parse_text, AT(algorithm), "auto", "auto|[COLLECTIVE:]NAME,...",
      "Override the choice of algorithms.", FLAG },
    { "tuning", parse_text, AT(tuning), "", "FILE", "The table that `gcoll tune` wrote.", FLAG },
    { "progress", parse_choice, AT(progress), "off", "off|thread",
      "Advance started requests on a thread while the program computes.", FLAG },
    { "peer-timeout", parse_seconds, AT(peer_timeout_ms), "30", "SECONDS",
      "How long a node may be cut off before it counts as lost.", FLAG },
    { "collective-timeout", parse_seconds, AT(collective_timeout_ms), "0", "SECONDS",
      "How long a rank waits in a collective before it fails; 0 is for ever.", FLAG },
    { "nccl-prebuild", parse_text, AT(nccl_prebuild), "", "NAME,...",
      "Build these NCCL communicators on a thread, from the first gcoll call on.", FLAG },
};

void settings_init(struct settings *settings)
{
    struct error unused;

    memset(settings, 0, sizeof(*settings));
    for (int i = 0; i < SETTING_COUNT; i++)
        setting_apply(settings, &setting_table[i], "", setting_table[i].initial, &unused);
}

const struct setting *setting_find(struct word name)
{
    char variable[SETTING_VARIABLE_BYTES];

    for (int i = 0; i < SETTING_COUNT; i++) {
        setting_variable(&setting_table[i], "", variable);
        if (word_is(name, setting_table[i].name) || word_is(name, variable))
            return &setting_table[i];
    }
    return NULL;
}

int setting_apply(struct settings *settings, const struct setting *setting, const char *origin,
                  const char *text, struct error *error)
{
    struct error cause;

    if (setting->parse(setting, text, (char *)settings + setting->offset, &cause) < 0) {
        error_format(error, "%s=%.200s is not valid: %s", origin, text, cause.text);
        text_make_plain(error->text, sizeof(error->text));
        return -1;
    }
    return 0;
}

void setting_variable(const struct setting *setting, const char *prefix,
                      char name[SETTING_VARIABLE_BYTES])
{
    snprintf(name, SETTING_VARIABLE_BYTES, "%s%s", prefix, setting->name);
    for (char *c = name; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));
}

int settings_read_environment(struct settings *settings, const char *prefix, struct error *error)
{
    char name[SETTING_VARIABLE_BYTES];

    for (int i = 0; i < SETTING_COUNT; i++) {
        setting_variable(&setting_table[i], prefix, name);
        const char *text = getenv(name);

        if (text && *text && setting_apply(settings, &setting_table[i], name, text, error) < 0)
            return -1;
    }
    return 0;
}
