/* Reads the JSON tuning table, and checks its format and ranges. */
#include "config/tuning_file.h"

#include <ctype.h>
#include <errno.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config/typos.h"
#include "util/text.h"

enum {
    MAX_FILE_BYTES = 1 << 20
};

/* Rules are looked up by exact name, so a name gets the case and the separator of gcoll's own. */
static bool name_copy(char *target, size_t bytes, const char *text, char separator)
{
    struct word name = word_of(text);

    if ((size_t)name.length >= bytes)
        return false;
    for (int i = 0; i < name.length; i++)
        target[i] =
            (char)(strchr("-_", name.start[i]) ? separator : tolower((unsigned char)name.start[i]));
    target[name.length] = '\0';
    return true;
}

/* Other programs write 4 as 4.0 or "4". Negative for what is no whole number from 0 up. */
static json_int_t number_of(const json_t *value)
{
    double real = json_real_value(value);
    long number;

    if (json_is_string(value))
        return word_to_number(word_of(json_string_value(value)), LONG_MAX, &number) ? number : -1;
    if (json_is_real(value))
        return real >= 0 && real < 0x1p63 && real == (double)(json_int_t)real ? (json_int_t)real
                                                                              : -1;
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

/* Finds the value of each of `keys`, or NULL. If `strict`, refuses any other key, since a rule that
 * lost a misspelt limit would apply to every size. */
static int members_find(json_t *object, const char *const *keys, json_t **values, bool strict,
                        struct error *error)
{
    const char *key;
    json_t *value;

    json_object_foreach (object, key, value) {
        struct nearest nearest = { .typed = word_of(key) };
        int index = 0;

        for (; keys[index]; index++) {
            nearest_consider(&nearest, keys[index]);
            if (nearest.name && nearest.distance == 0)
                break;
        }
        if (keys[index]) {
            if (values[index])
                return error_set(error, "it has \"%s\" twice", nearest.name);
            values[index] = value;
        } else if (strict && nearest.name) {
            return error_set(error, "there is no key \"%s\", but there is \"%s\"", key,
                             nearest.name);
        } else if (strict) {
            return error_set(error, "there is no key \"%.100s\", and notes go under \"comment\"",
                             key);
        }
    }
    return 0;
}

static int rule_parse(json_t *item, struct tuning_rule *rule, struct error *error)
{
    enum {
        COLLECTIVE,
        ALGORITHM,
        NODES,
        RANKS,
        RAILS,
        BYTES,
        COMMENT,
        KEYS
    };
    static const char *const keys[KEYS + 1] = { "collective",     "algorithm", "nodes",
                                                "ranks_per_node", "rails",     "max_bytes",
                                                "comment" };
    static const json_int_t highest[KEYS] = {
        [NODES] = MAX_NODES, [RANKS] = MAX_LOCAL_TASKS, [RAILS] = MAX_RAILS, [BYTES] = INT64_MAX
    };
    json_t *values[KEYS] = { 0 };
    json_int_t numbers[KEYS];

    if (members_find(item, keys, values, true, error) < 0)
        return -1;
    for (int key = COLLECTIVE; key <= ALGORITHM; key++)
        if (!json_is_string(values[key]))
            return error_set(error, "it needs a name as its \"%s\"", keys[key]);
    for (int key = NODES; key <= BYTES; key++) {
        bool unlimited = key == BYTES && (!values[key] || json_is_null(values[key]));
        int lowest = key == NODES || key == RANKS;

        numbers[key] = unlimited ? INT64_MAX : number_of(values[key]);
        if (numbers[key] < lowest || numbers[key] > highest[key])
            return error_set(error, "it needs a whole number from %d to %lld as its \"%s\"", lowest,
                             (long long)highest[key], keys[key]);
    }
    *rule = (struct tuning_rule){ .nodes = (uint32_t)numbers[NODES],
                                  .ranks_per_node = (uint32_t)numbers[RANKS],
                                  .rails = (uint32_t)numbers[RAILS],
                                  .max_bytes = (uint64_t)numbers[BYTES] };
    if (!name_copy(rule->collective, sizeof(rule->collective),
                   json_string_value(values[COLLECTIVE]), '_') ||
        !name_copy(rule->algorithm, sizeof(rule->algorithm), json_string_value(values[ALGORITHM]),
                   '-'))
        return error_set(error, "a name is too long");
    return 0;
}

static int rules_parse(json_t *root, struct tuning *tuning, struct error *error)
{
    static const char *const keys[] = { "format", "rules", NULL };
    json_t *values[2] = { 0 };
    struct error cause;

    if (members_find(root, keys, values, false, error) < 0)
        return -1;
    json_t *rules = values[1];

    if (number_of(values[0]) != TUNING_FORMAT || !json_is_array(rules))
        return error_set(error, "it needs \"format\": %d and a list of \"rules\"", TUNING_FORMAT);
    if (json_array_size(rules) > MAX_TUNING_RULES)
        return error_set(error, "it has more than %d rules", MAX_TUNING_RULES);
    struct tuning parsed = { calloc(json_array_size(rules) + 1, sizeof(*parsed.rules)), 0 };

    if (!parsed.rules)
        return error_set(error, "out of memory");
    for (; parsed.count < json_array_size(rules); parsed.count++) {
        if (rule_parse(json_array_get(rules, parsed.count), &parsed.rules[parsed.count], &cause) <
            0) {
            free(parsed.rules);
            return error_set(error, "rule %u: %s", parsed.count + 1, cause.text);
        }
    }
    *tuning = parsed;
    return 0;
}

int tuning_parse(const char *text, size_t length, struct tuning *tuning, struct error *error)
{
    size_t mark = length >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0;
    json_error_t cause;
    json_t *root = json_loadb(text + mark, length - mark, JSON_REJECT_DUPLICATES, &cause);

    if (!root)
        return error_set(error, "line %d: %s%s", cause.line, cause.text,
                         json_error_code(&cause) == json_error_invalid_syntax
                             ? ", and JSON allows no comments, single quotes or trailing commas"
                             : "");
    int result = rules_parse(root, tuning, error);

    json_decref(root);
    return result;
}

int tuning_load(const char *path, struct tuning *tuning, struct error *error)
{
    const char *used = *path ? path : TUNING_DEFAULT_PATH;
    FILE *file = fopen(used, "re");
    struct error cause;

    *tuning = (struct tuning){ 0 };
    if (!file && errno == ENOENT && !*path)
        return 0;
    char *text = file ? malloc(MAX_FILE_BYTES) : NULL;
    size_t length = text ? fread(text, 1, MAX_FILE_BYTES, file) : 0;
    int result = 0;

    if (!text || ferror(file))
        result = error_set(error,
                           "cannot read the tuning table %s (%s); correct --gcoll-tuning, "
                           "GCOLL_TUNING or gcoll.conf",
                           used, strerror(errno));
    else if (tuning_parse(text, length, tuning, &cause) < 0)
        result = error_set(error,
                           "the tuning table %s is not valid (%s); write it anew with "
                           "`gcoll tune`",
                           used, cause.text);
    free(text);
    if (file)
        fclose(file);
    return result;
}
