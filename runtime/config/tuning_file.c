/* Reads the JSON tuning table, and checks its format and ranges. */
#include "config/tuning_file.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"

enum {
    MAX_FILE_BYTES = 1 << 20
};

static int rule_parse(json_t *item, struct tuning_rule *rule, struct error *error)
{
    const char *collective, *algorithm;
    json_int_t nodes, ranks_per_node, rails, max_bytes = INT64_MAX;
    json_error_t cause;

    if (json_unpack_ex(item, &cause, JSON_STRICT, "{s:s, s:s, s:I, s:I, s:I, s?I}", "collective",
                       &collective, "algorithm", &algorithm, "nodes", &nodes, "ranks_per_node",
                       &ranks_per_node, "rails", &rails, "max_bytes", &max_bytes) < 0)
        return error_set(error, "%s", cause.text);
    if (nodes < 1 || nodes > MAX_NODES || ranks_per_node < 1 || ranks_per_node > MAX_LOCAL_TASKS ||
        rails < 0 || rails > MAX_RAILS || max_bytes < 0)
        return error_set(error, "a number is out of range");
    *rule = (struct tuning_rule){ .nodes = (uint32_t)nodes,
                                  .ranks_per_node = (uint32_t)ranks_per_node,
                                  .rails = (uint32_t)rails,
                                  .max_bytes = (uint64_t)max_bytes };
    if (!text_copy(rule->collective, sizeof(rule->collective), collective) ||
        !text_copy(rule->algorithm, sizeof(rule->algorithm), algorithm))
        return error_set(error, "a name is too long");
    return 0;
}

static int rules_parse(json_t *root, struct tuning *tuning, struct error *error)
{
    json_t *rules = json_object_get(root, "rules");
    struct error cause;

    if (json_integer_value(json_object_get(root, "format")) != TUNING_FORMAT ||
        !json_is_array(rules))
        return error_set(error, "it lacks \"format\": %d and a list of \"rules\"", TUNING_FORMAT);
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
        return error_set(error, "line %d: %s", cause.line, cause.text);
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
        result = error_set(error, "cannot read the tuning table %s (%s); correct GCOLL_TUNING",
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
