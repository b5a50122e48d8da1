/* Parses the plugin's arguments in plugstack.conf into the site policy. */
#include "config/plugstack_args.h"

#include <stdio.h>
#include <string.h>

enum key {
    KEY_DEFAULT,
    KEY_DISABLE,
    KEY_PARTITIONS,
    KEY_PORTS,
    KEY_DEFAULT_TIMEOUT,
    KEY_DEFAULT_BIND,
    KEY_EXCHANGE,
    KEY_NONE
};

enum {
    DEFAULT_TIMEOUT_MS = 10000,
    LOWEST_PORT = 1024,
    FEWEST_PORTS = 16
};

const char *const policy_keys[KEY_NONE + 1] = { "default", "disable",         "partitions",
                                                "ports",   "default-timeout", "default-bind",
                                                "exchange" };

static enum key key_find(struct word word)
{
    char name[SETTING_VARIABLE_BYTES];
    enum key key = KEY_DEFAULT;

    snprintf(name, sizeof(name), "%.*s", word.length, word.start);
    for (char *c = name; (c = strchr(c, '_'));)
        *c = '-';
    while (key < KEY_NONE && !word_is(word_of(name), policy_keys[key]))
        key++;
    return key;
}

void policy_init(struct site_policy *policy)
{
    *policy =
        (struct site_policy){ .default_timeout_ms = DEFAULT_TIMEOUT_MS, .default_bind = BIND_NONE };
}

bool policy_has_key(struct word key)
{
    return key_find(key) < KEY_EXCHANGE;
}

static int ports_parse(const char *text, struct port_range *range, struct error *error)
{
    struct port_range read;

    if (!port_range_read(text, &read) || read.low < LOWEST_PORT ||
        read.high - read.low + 1 < FEWEST_PORTS)
        return error_set(error, "use a range of %d or more ports from %d on, such as 50000-50999",
                         FEWEST_PORTS, LOWEST_PORT);
    *range = read;
    return 0;
}

/* Parses a policy value with the parser of the setting `name`. */
static int parse_as(const char *name, const char *text, void *field, struct error *error)
{
    const struct setting *setting = setting_find(word_of(name));

    return setting->parse(setting, text, field, error);
}

static int value_apply(struct site_policy *policy, enum key key, const char *text,
                       struct error *error)
{
    switch (key) {
    case KEY_DEFAULT:
        return switch_parse(*text ? text : "on", &policy->by_default, error);
    case KEY_DISABLE:
        policy->disabled = true;
        return *text ? switch_parse(text, &policy->disabled, error) : 0;
    case KEY_PARTITIONS:
        if (!*text || !text_copy(policy->partitions, sizeof(policy->partitions), text))
            return error_set(error, "list partitions with commas, in at most %d characters",
                             SETTING_TEXT_BYTES - 1);
        return 0;
    case KEY_PORTS:
        return ports_parse(text, &policy->ports, error);
    case KEY_DEFAULT_TIMEOUT:
        return parse_as("timeout", text, &policy->default_timeout_ms, error);
    case KEY_DEFAULT_BIND:
        return parse_as("bind", text, &policy->default_bind, error);
    case KEY_EXCHANGE:
        return parse_as("exchange", text, &policy->exchange, error);
    default:
        return 0;
    }
}

static bool word_goes_on(const char *before, const char *next)
{
    struct word value = word_of(next), key;

    if (*next == '=' || *next == ',')
        return true;
    word_split(&value, '=', &key);
    return *before && strchr("=,", before[strlen(before) - 1]) && key_find(key) == KEY_NONE &&
           !setting_find(key);
}

bool policy_argument_next(int count, char *const *words, int *at, char text[POLICY_ARGUMENT_BYTES])
{
    int first = *at;

    text[0] = '\0';
    for (; *at < count && (*at == first || word_goes_on(words[*at - 1], words[*at])); ++*at)
        text_copy(text + strlen(text), POLICY_ARGUMENT_BYTES - strlen(text), words[*at]);
    return *at > first;
}

int policy_argument_apply(struct site_policy *policy, struct word argument, struct error *error)
{
    struct word value = argument, key;
    char text[2 * SETTING_TEXT_BYTES];
    struct error cause;

    if (!word_split(&value, '=', &key))
        return 0;
    value = word_unquoted(value);
    snprintf(text, sizeof(text), "%.*s", value.length, value.start ? value.start : "");
    if (value_apply(policy, key_find(key), text, &cause) < 0)
        return error_set(error, "in plugstack.conf, %.*s=%.200s is not valid: %s", key.length,
                         key.start, text, cause.text);
    return 0;
}

int policy_read(struct site_policy *policy, int count, char *const *arguments, struct error *error)
{
    char argument[POLICY_ARGUMENT_BYTES];
    int result = 0;

    policy_init(policy);
    for (int at = 0; policy_argument_next(count, arguments, &at, argument);)
        result |= policy_argument_apply(policy, word_of(argument), error);
    return result;
}

/* Slurm's partition names are case-sensitive. */
bool policy_covers(const struct site_policy *policy, const char *partition)
{
    struct word rest = word_of(policy->partitions), name;

    if (!policy->by_default || policy->disabled)
        return false;
    while (partition && word_split(&rest, ',', &name))
        if (strlen(partition) == (size_t)name.length &&
            !strncmp(name.start, partition, name.length))
            return true;
    return !policy->partitions[0];
}
