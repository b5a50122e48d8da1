/* Registers and parses --gcoll and the --gcoll-* options of srun, sbatch and salloc. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "spank/plugin.h"

/* How sbatch and salloc hand an option on. srun replays these before it reads its command line. */
#define INHERITED_PREFIX "SLURM_SPANK__SLURM_SPANK_OPTION_gcoll_gcoll"

enum {
    SWITCH = SETTING_COUNT,
    OPTION_COUNT,
    SWITCH_OFF = OPTION_COUNT, /* never inherited */
    NAME_BYTES = 48,
    MAX_VALUES_BYTES = 40 /* Slurm cuts an option and its values at 80 columns */
};

struct options options;

static char names[OPTION_COUNT][NAME_BYTES];
static bool replay_due[OPTION_COUNT];
static int component, typed_in[SETTING_COUNT]; /* both count from 1 */
static enum request inherited_switch, typed_switch;

void command_fail(const char *text)
{
    slurm_error("gcoll: %s", text);
    exit(EXIT_FAILURE);
}

static const char *inherited_value(int option)
{
    char name[sizeof(INHERITED_PREFIX) + NAME_BYTES];

    snprintf(name, sizeof(name), INHERITED_PREFIX "%s%s", option == SWITCH ? "" : "_",
             option == SWITCH ? "" : setting_table[option].name);
    for (char *c = name; (c = strchr(c, '-'));)
        *c = '_';
    return getenv(name);
}

/* An option without a value arrives in any of three ways. */
static const char *value_or(const char *text, const char *otherwise)
{
    return !text || !*text || !strcmp(text, "(null)") ? otherwise : text;
}

enum request options_inherited_request(void)
{
    struct error unused;
    bool on = false;

    if (inherited_value(SWITCH))
        return switch_parse(value_or(inherited_value(SWITCH), "on"), &on, &unused) == 0 && on
                   ? REQUEST_ON
                   : REQUEST_OFF;
    for (int i = 0; i < SETTING_COUNT; i++)
        on |= inherited_value(i) != NULL;
    return on ? REQUEST_ON : REQUEST_NONE;
}

void options_next_component(void)
{
    for (int i = 0; i < OPTION_COUNT; i++)
        replay_due[i] = spank_context() == S_CTX_LOCAL && inherited_value(i);
    component++;
    inherited_switch = typed_switch = options.request = REQUEST_NONE;
}

static void switch_take(const char *text, bool inherited)
{
    struct error cause, error;
    bool on;

    if (switch_parse(value_or(text, "on"), &on, &cause) < 0) {
        error_format(&error, "--gcoll=%.200s is not valid: %s", text, cause.text);
        command_fail(error.text);
    }
    options.request = *(inherited ? &inherited_switch : &typed_switch) =
        on ? REQUEST_ON : REQUEST_OFF;
}

/* The components of a heterogeneous step are one world, and so share their settings. */
static void text_keep(int option, const char *text, bool inherited)
{
    bool settled = typed_in[option] && typed_in[option] != component;
    struct error error;

    if (settled && !inherited && strcasecmp(text, options.texts[option]) != 0) {
        error_format(&error,
                     "the components of this step differ in --%s; give one value, which holds for "
                     "all of them",
                     names[option]);
        command_fail(error.text);
    }
    if (settled)
        return;
    typed_in[option] = inherited ? 0 : component;
    free(options.texts[option]);
    if (!(options.texts[option] = strdup(text)))
        command_fail("out of memory");
}

/* Any setting implies --gcoll, unless --gcoll=off stands beside it. */
static void setting_take(int option, const char *text, bool inherited)
{
    const struct setting *setting = &setting_table[option];
    char origin[NAME_BYTES + 2];
    struct settings parsed;
    struct error error;

    text = value_or(text, setting->flag == FLAG_OPTIONAL_VALUE ? "on" : "");
    snprintf(origin, sizeof(origin), "--%s", names[option]);
    if (setting_apply(&parsed, setting, origin, text, &error) < 0)
        command_fail(error.text);
    if (!inherited && setting->offset == offsetof(struct settings, mesh))
        options.typed_mesh = parsed.mesh;
    if (spank_context() == S_CTX_LOCAL)
        text_keep(option, text, inherited);
    if ((inherited ? inherited_switch : typed_switch) == REQUEST_NONE)
        options.request = REQUEST_ON;
}

/* On a node this callback runs as root, and so parses nothing: srun forwards what is needed. */
static int option_take(int option, const char *text, int remote)
{
    if (remote)
        return 0;
    if (option == SWITCH_OFF) {
        switch_take("off", false);
        return 0;
    }
    bool inherited = replay_due[option];

    replay_due[option] = false;
    options.typed |= !inherited;
    if (option == SWITCH)
        switch_take(text, inherited);
    else
        setting_take(option, text, inherited);
    return 0;
}

void options_register(spank_t spank)
{
    struct spank_option option = {
        .name = "gcoll",
        .usage = "Bind the tasks, match their networks, and give them ready communicators. "
                 "--gcoll=off opts out.",
        .has_arg = FLAG_OPTIONAL_VALUE,
        .val = SWITCH,
        .cb = option_take,
    };

    spank_option_register(spank, &option);
    /* sbatch would hand on both --gcoll and --no-gcoll, and lose their order. */
    option = (struct spank_option){ "no-gcoll", NULL,       "The same as --gcoll=off.",
                                    0,          SWITCH_OFF, option_take };
    if (spank_context() != S_CTX_ALLOCATOR)
        spank_option_register(spank, &option);
    for (int i = 0; i < SETTING_COUNT; i++) {
        const struct setting *setting = &setting_table[i];
        const char *values = strlen(setting->values) < MAX_VALUES_BYTES ? setting->values : "LIST";

        snprintf(names[i], NAME_BYTES, "gcoll-%s", setting->name);
        option = (struct spank_option){
            names[i], (char *)values, (char *)setting->help, (int)setting->flag, i, option_take
        };
        spank_option_register(spank, &option);
    }
    options_next_component();
}
