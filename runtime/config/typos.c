/* Finds the real name that is nearest to a misspelt one, and values that lack their '='. */
#include "config/typos.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define PREFIX "GCOLL_"

enum {
    LONGEST_NAME = 40,
    SHORTEST_STEM = 3
};

static bool letters_match(char a, char b)
{
    return (a == '-' ? '_' : tolower((unsigned char)a)) ==
           (b == '-' ? '_' : tolower((unsigned char)b));
}

/* The fewest insertions, deletions, changes and swaps of neighbours that turn one into the other.
 */
static int edit_distance(struct word a, struct word b)
{
    int cost[LONGEST_NAME + 1][LONGEST_NAME + 1] = { { 0 } };

    for (int i = 0; i <= a.length; i++) {
        for (int j = 0; j <= b.length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            cost[i][j] = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1,
                             cost[i - 1][j - 1] + !letters_match(a.start[i - 1], b.start[j - 1]));
            if (i > 1 && j > 1 && letters_match(a.start[i - 1], b.start[j - 2]) &&
                letters_match(a.start[i - 2], b.start[j - 1]))
                cost[i][j] = MIN(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    }
    return cost[a.length][b.length];
}

/* Near is a slip in every third letter at most, or a name that was cut short or added to. */
void nearest_consider(struct nearest *nearest, const char *name)
{
    struct word typed = nearest->typed, real = word_of(name);
    int shorter = MIN(typed.length, real.length), common = 0;

    if (typed.length > LONGEST_NAME || real.length > LONGEST_NAME)
        return;
    while (common < shorter && letters_match(typed.start[common], real.start[common]))
        common++;
    int distance = edit_distance(typed, real);
    bool near = distance <= real.length / 3 || (common == shorter && common >= SHORTEST_STEM);

    if (near && (!nearest->name || distance < nearest->distance))
        *nearest = (struct nearest){ typed, name, distance };
}

const char *setting_nearest(struct word typed)
{
    struct nearest nearest = { .typed = typed };

    if (word_is(typed, "debug") || word_is(typed, "verbose"))
        return "log";
    for (int i = 0; i < SETTING_COUNT; i++)
        nearest_consider(&nearest, setting_table[i].name);
    return nearest.name;
}

bool variable_is_misspelt(const char *assignment, struct error *warning)
{
    /* What gcoll itself sets under names that are near those of settings. */
    static const char *const own[] = { PREFIX "EXPORTED=", PREFIX "WORKER_" };
    int length = (int)strcspn(assignment, "=");
    char real[SETTING_VARIABLE_BYTES];

    if (strncasecmp(assignment, PREFIX, strlen(PREFIX)) != 0)
        return false;
    for (size_t i = 0; i < sizeof(own) / sizeof(own[0]); i++)
        if (starts_with(assignment, own[i]))
            return false;
    const char *name =
        setting_nearest((struct word){ assignment + strlen(PREFIX), length - (int)strlen(PREFIX) });

    if (!name)
        return false;
    setting_variable(setting_find(word_of(name)), PREFIX, real);
    if (starts_with(assignment, real) && length == (int)strlen(real))
        return false;
    error_format(warning, "%.*s is no variable of gcoll's, and has no effect; did you mean %s?",
                 length, assignment, real);
    text_make_plain(warning->text, sizeof(warning->text));
    return true;
}

static bool program_exists(const char *name)
{
    struct word rest = word_of(getenv("PATH") ? getenv("PATH") : ""), folder;
    char path[PATH_MAX];
    bool found = access(name, X_OK) == 0;

    while (!found && word_split(&rest, ':', &folder)) {
        snprintf(path, sizeof(path), "%.*s/%s", folder.length, folder.start, name);
        found = access(path, X_OK) == 0;
    }
    return found;
}

/* A program may exist only on the nodes, so a word must also look like a value. */
static bool is_value_of(const struct setting *setting, const char *text)
{
    const char *extension = strrchr(text, '.');
    struct settings parsed;
    struct error unused;
    bool on;

    if (switch_parse(text, &on, &unused) == 0)
        return true;
    if (setting && strstr(setting->values, "FILE"))
        return extension && word_is(word_of(extension), ".json");
    return setting && setting_apply(&parsed, setting, "", text, &unused) == 0;
}

int detached_value_check(const char *option, const char *next, struct error *error)
{
    const char *name = option + (starts_with(option, "--gcoll-") ? strlen("--gcoll-")
                                 : starts_with(option, "--")     ? strlen("--")
                                                                 : strlen(option));
    const struct setting *setting = setting_find(word_of(name));
    bool optional = setting ? setting->flag == FLAG_OPTIONAL_VALUE : !strcmp(option, "--gcoll");

    if (!optional || !*next || !is_value_of(setting, next) || program_exists(next))
        return 0;
    return error_set(error,
                     "'%.200s' would be run as the program; write %s=%.200s, or put -- before a "
                     "program of that name",
                     next, option, next);
}
