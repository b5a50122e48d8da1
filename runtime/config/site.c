/* Parses gcoll.conf, with inih, and applies the sources of settings in order. */
#include "config/site.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>

#include "algo/algorithm.h"
#include "config/plugstack_args.h"
#include "config/typos.h"
#include "proto/forwarded.h"
#include "proto/table.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0" /* as pasted from a web page */

enum {
    LINE_BYTES = 4 * SETTING_TEXT_BYTES
};

/* The state of reading gcoll.conf. inih's line limit, continuation lines and comments after a value
 * are fixed when inih is built, and differ between distributions. So inih gets only the start of
 * each line, unindented, and finds the sections, keys and comment lines. Values are taken from the
 * whole line. */
struct reading {
    FILE *file;
    struct settings *settings;
    char line[LINE_BYTES];
    bool line_cut;
    int number;
    struct error fault; /* of line `number`, at which reading stops */
};

/* Appends `c` and returns the new length. A no-break space becomes a space; leading spaces and a
 * byte order mark are dropped. */
static size_t line_extend(char *line, size_t length, char c)
{
    size_t mark = strlen(BYTE_ORDER_MARK), space = strlen(NO_BREAK_SPACE);

    line[length++] = c;
    if (length >= space && !memcmp(line + length - space, NO_BREAK_SPACE, space)) {
        length -= space;
        line[length++] = ' ';
    }
    if ((length == 1 && isspace((unsigned char)*line)) ||
        (length == mark && !memcmp(line, BYTE_ORDER_MARK, mark)))
        return 0;
    return length;
}

/* A line ends with LF, CRLF or CR. False at the end of the file, or at a fault. */
static bool line_read(struct reading *reading)
{
    size_t length = 0;
    int c;

    reading->number++;
    reading->line_cut = false;
    while ((c = getc(reading->file)) != EOF && c != '\0' && c != '\n' && c != '\r') {
        if (length == LINE_BYTES - 1)
            reading->line_cut = true;
        else
            length = line_extend(reading->line, length, (char)c);
    }
    reading->line[length] = '\0';
    if (c == '\r' && (c = getc(reading->file)) != '\n')
        ungetc(c, reading->file);
    else if (c == '\0')
        error_format(&reading->fault, "this is not plain text; save the file as UTF-8");
    if (ferror(reading->file))
        error_format(&reading->fault, "it cannot be read: %s", strerror(errno));
    return !reading->fault.text[0] && (length > 0 || !feof(reading->file));
}

static char *line_start_give(char *start, int bytes, void *context)
{
    struct reading *reading = context;

    if (reading->fault.text[0] || !line_read(reading))
        return NULL;
    snprintf(start, bytes, "%.*s\n", bytes - 3, reading->line);
    return start;
}

/* A semicolon within a word is part of it, as in libfabric's "verbs;ofi_rxm". */
static bool comment_starts(const char *at)
{
    return *at == '#' || (*at == ';' && (isspace((unsigned char)at[-1]) || !at[1] ||
                                         isspace((unsigned char)at[1])));
}

/* Cuts the line down to its value, without quotes and comment. NULL at a fault. */
static const char *value_take(struct reading *reading)
{
    char *value = reading->line + strcspn(reading->line, "=:") + 1, *end;

    value += strspn(value, " \t");
    if (*value == '"' || *value == '\'') {
        end = strchr(value + 1, *value);
        value++;
        if (!end || !strchr("#;", end[1 + strspn(end + 1, " \t")])) {
            error_format(&reading->fault, "put the whole value between a pair of quotes");
            return NULL;
        }
    } else {
        for (end = value; *end && !comment_starts(end); end++)
            continue;
        if (!*end && reading->line_cut) {
            error_format(&reading->fault, "a value has at most %d characters",
                         SETTING_TEXT_BYTES - 1);
            return NULL;
        }
        while (end > value && isspace((unsigned char)end[-1]))
            end--;
    }
    *end = '\0';
    return value;
}

/* True of keys that the plugin needs itself: the plugin does not read gcoll.conf. */
static bool is_plugins_own(struct word name)
{
    return policy_has_key(name) || word_is(name, "exchange");
}

static int setting_unknown(struct word name, struct error *error)
{
    const char *meant = setting_nearest(name);

    error_format(error, "there is no setting '%.*s'; ", name.length, name.start);
    if (meant) {
        error_append(error, "did you mean %s?", meant);
        return -1;
    }
    error_append(error, "use one of");
    for (int i = 0; i < SETTING_COUNT; i++)
        if (!is_plugins_own(word_of(setting_table[i].name)))
            error_append(error, "%s %s", i ? "," : "", setting_table[i].name);
    return -1;
}

/* A key may be written as the variable or the flag that it was copied from. */
static const char *key_bare(const char *key)
{
    static const char *const prefixes[] = { "export gcoll_", "gcoll_", "--gcoll-", "gcoll-" };

    for (size_t i = 0; i < sizeof(prefixes) / sizeof(prefixes[0]); i++)
        if (strncasecmp(key, prefixes[i], strlen(prefixes[i])) == 0)
            return key + strlen(prefixes[i]);
    return key;
}

static int entry_apply(struct reading *reading, const char *section, const char *name)
{
    const struct setting *setting = setting_find(word_of(name));
    char path[sizeof(GCOLL_SYSCONFDIR) + LINE_BYTES];
    struct error *fault = &reading->fault;
    uint64_t unused;

    if (*section && !word_is(word_of(section), "gcoll"))
        return error_set(fault, "this line is in the section [%s]; use [gcoll], or none", section);
    if (is_plugins_own(word_of(name)))
        return error_set(fault,
                         "'%s' is an argument of the plugin; move it to gcoll's line in "
                         "plugstack.conf",
                         name);
    if (!setting)
        return setting_unknown(word_of(name), fault);
    const char *value = value_take(reading);

    if (!value)
        return -1;
    if (setting->offset == offsetof(struct settings, algorithm) &&
        override_parse(setting->name, value, &unused, fault) < 0)
        return -1;
    /* Not relative to the working directory, which is each job's own. */
    if (setting->offset == offsetof(struct settings, tuning) && *value && *value != '/') {
        snprintf(path, sizeof(path), GCOLL_SYSCONFDIR "/%s", value);
        value = path;
    }
    return setting_apply(reading->settings, setting, setting->name,
                         *value ? value : setting->initial, fault);
}

static int entry_take(void *context, const char *section, const char *name, const char *cut_value)
{
    (void)cut_value;
    return entry_apply(context, section, key_bare(name)) == 0;
}

int site_file_apply(struct settings *settings, FILE *file, const char *path, struct error *error)
{
    struct reading reading = { .file = file, .settings = settings };
    int first_bad = ini_parse_stream(line_start_give, &reading, entry_take, &reading);

    if (reading.fault.text[0] && (first_bad == 0 || first_bad == reading.number))
        return error_set(error, "%s:%d: %s", path, reading.number, reading.fault.text);
    if (first_bad != 0)
        return error_set(error, "%s:%d: write NAME = VALUE, or begin a comment with #", path,
                         first_bad);
    return 0;
}

int site_file_load(struct settings *settings, struct error *error)
{
    FILE *file = fopen(SITE_FILE_PATH, "re");

    if (!file)
        return errno == ENOENT ? 0
                               : error_set(error,
                                           SITE_FILE_PATH ": it cannot be read: %s; make it "
                                                          "readable for all users",
                                           strerror(errno));
    int result = site_file_apply(settings, file, SITE_FILE_PATH, error);

    fclose(file);
    return result;
}

int site_argument_apply(struct settings *settings, struct word argument, struct error *error)
{
    char origin[SETTING_VARIABLE_BYTES], text[2 * SETTING_TEXT_BYTES];
    struct word key;

    word_split(&argument, '=', &key);
    const struct setting *setting = setting_find(key);

    if (policy_has_key(key))
        return 0;
    if (!setting || !argument.start)
        return error_set(error,
                         "plugstack.conf gives gcoll '%.*s', which is no setting with a "
                         "value; the site must correct or remove it",
                         key.length, key.start);
    snprintf(origin, sizeof(origin), "in plugstack.conf, %s", setting->name);
    argument = word_unquoted(argument);
    snprintf(text, sizeof(text), "%.*s", argument.length, argument.start);
    return setting_apply(settings, setting, origin, text, error);
}

static int length_check(const char *name, const char *text, size_t bytes, struct error *error)
{
    return strlen(text) < bytes
               ? 0
               : error_set(error, "the setting %s is too long; use at most %zu characters", name,
                           bytes - 1);
}

int site_settings_check(const struct settings *settings, struct error *error)
{
    const struct step_table *table = NULL;
    const char *variable = getenv("GCOLL_ALGORITHM");
    uint64_t unused;

    /* libgcoll reads and checks that variable itself, at any length. */
    if (!(variable && *variable) &&
        (length_check("algorithm", settings->algorithm, sizeof(table->algorithm), error) < 0 ||
         override_parse("algorithm", settings->algorithm, &unused, error) < 0))
        return -1;
    return length_check("nccl-prebuild", settings->nccl_prebuild, sizeof(table->nccl_prebuild),
                        error);
}

int site_settings_load(struct settings *settings, const char *arguments, struct error *error)
{
    struct word rest = word_of(arguments), argument;
    char sites_rails[sizeof(settings->rails)];

    settings_init(settings);
    if (site_file_load(settings, error) < 0)
        return -1;
    while (word_split(&rest, '\n', &argument) && argument.length > 0)
        if (site_argument_apply(settings, argument, error) < 0)
            return -1;
    memcpy(sites_rails, settings->rails, sizeof(sites_rails));
    if (settings_read_environment(settings, "GCOLL_", error) < 0 ||
        settings_read_environment(settings, FORWARDED_PREFIX, error) < 0)
        return -1;
    settings->rails_are_the_sites =
        !strcmp(settings->rails, sites_rails) && strcmp(sites_rails, "auto") != 0;
    return site_settings_check(settings, error);
}
