/* Inside srun: deciding whether the step gets gcoll, and forwarding the user's choices to the
 * nodes. */
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "spank/command_line.h"
#include "spank/plugin.h"
#include "step/exported.h"
#include "step/forwarded.h"

#define OWN_PROGRAM "/proc/self/exe"
/* Tells a restarted srun what the first one found out. */
#define RESTART_VARIABLE "GCOLL_SRUN_RESTARTED"

static struct {
    struct command_line line, environment; /* both as srun was started */
    int component_start;                   /* an index into `line` */
    int components;
    struct site_policy policy;
    enum wish wish; /* of the components so far */
    enum pmix_wish {
        PMIX_UNWANTED,
        PMIX_WELCOME,
        PMIX_NEEDED
    } guess;
    bool restarted, user_binds, heterogeneous;
} srun;

/* To srun, a lone colon always begins another component. */
static bool line_is_heterogeneous(const struct command_line *line)
{
    const char *groups = command_line_value(line, 1, line->count, "--het-group", 5);

    if (!groups)
        groups = command_line_value(line, 1, line->count, "--pack-group", 5);
    for (int i = 1; i < line->count; i++)
        if (!strcmp(line->words[i], ":"))
            return true;
    return groups && strpbrk(groups, ",-");
}

/* `flag` is the value of --gcoll-exchange, or NULL. A bad one is reported later. */
static enum pmix_wish pmix_wish_of(enum wish wish, const char *flag)
{
    const char *text = flag ? flag : getenv("GCOLL_EXCHANGE");
    struct settings parsed = { .exchange = srun.policy.exchange };
    struct error unused;

    if (wish == WISH_NONE && srun.policy.exchange == EXCHANGE_PMIX && !srun.heterogeneous &&
        policy_covers(&srun.policy, getenv("SLURM_JOB_PARTITION")))
        return PMIX_NEEDED;
    if (wish != WISH_ON || srun.policy.disabled)
        return PMIX_UNWANTED;
    if (text)
        setting_apply(&parsed, setting_find(word_of("exchange")), "", text, &unused);
    if (parsed.exchange == EXCHANGE_PMIX)
        return PMIX_NEEDED;
    /* With PMIx, the srun of Slurm 22.05 may hang when two components end at the same moment. */
    return parsed.exchange == EXCHANGE_DIRECT || srun.heterogeneous ? PMIX_UNWANTED : PMIX_WELCOME;
}

static enum pmix_wish pmix_wish_guess(void)
{
    enum wish wish = options_inherited_wish();
    struct error unused;
    bool on;

    for (int i = 1; i < srun.line.count; i++) {
        const char *word = srun.line.words[i];

        if (!strncmp(word, "--gcoll=", 8) && switch_parse(word + 8, &on, &unused) == 0)
            wish = on ? WISH_ON : WISH_OFF;
        else if (!strncmp(word, "--gcoll", 7))
            wish = WISH_ON;
    }
    return pmix_wish_of(wish,
                        command_line_value(&srun.line, 1, srun.line.count, "--gcoll-exchange", 9));
}

/* "verbose" and "quiet" alone ask for no binding. */
static bool binding_is_named(const char *text)
{
    struct word rest = word_of(text), item;

    while (word_split(&rest, ',', &item))
        if (item.length > 0 && !word_is(item, "verbose") && !word_is(item, "v") &&
            !word_is(item, "quiet") && !word_is(item, "q"))
            return true;
    return false;
}

/* Slurm's own value for a task has these two beside it, and ends with them. */
static bool environment_binds(void)
{
    const char *bind = getenv("SLURM_CPU_BIND"), *type = getenv("SLURM_CPU_BIND_TYPE");
    const char *list = getenv("SLURM_CPU_BIND_LIST");

    return bind && !(type && list && strstr(bind, type) && strstr(bind, list)) &&
           binding_is_named(bind);
}

void outer_step_forget(void)
{
    mpi_type_forget();
    exported_forget();
}

/* srun reads its MPI type before any option, and SPANK has no way to change it later. So guess now,
 * from a command line whose end is not yet known, and put it right in srun_options_done(). */
void srun_init(int argc, char **argv)
{
    const char *restart = getenv(RESTART_VARIABLE);
    struct error unused; /* The nodes report it, to the steps that it concerns. */

    policy_read(&srun.policy, argc, argv, &unused);
    command_line_read(&srun.line, "/proc/self/cmdline");
    srun.heterogeneous = line_is_heterogeneous(&srun.line);
    srun.restarted = restart != NULL;
    srun.guess = restart ? (enum pmix_wish)(*restart - '0') : pmix_wish_guess();
    unsetenv(RESTART_VARIABLE);
    unsetenv(FORWARDED_TICKET);
    srun.user_binds = environment_binds();
    if (srun.guess != PMIX_UNWANTED)
        mpi_type_select_pmix(srun.guess == PMIX_NEEDED);
}

/* Nothing has been allocated yet, so starting again is harmless. */
static void srun_restart(enum pmix_wish wish)
{
    struct command_line *environment = &srun.environment;
    char path[PATH_MAX], variable[sizeof(RESTART_VARIABLE) + 16];

    if (srun.restarted || srun.line.count == 0 ||
        !command_line_read(environment, "/proc/self/environ"))
        return;
    char **words = realloc(environment->words, (environment->count + 2) * sizeof(*words));

    if (!words)
        return;
    environment->words = words;
    snprintf(variable, sizeof(variable), RESTART_VARIABLE "=%d", wish);
    words[environment->count] = variable;
    words[environment->count + 1] = NULL;
    /* By its real path if possible, because a process is named after the file. */
    if (realpath(OWN_PROGRAM, path))
        execve(path, srun.line.words, words);
    execve(OWN_PROGRAM, srun.line.words, words);
}

static void forward(const char *name, const char *value)
{
    if ((value ? setenv(name, value, 1) : unsetenv(name)) < 0)
        command_fail("out of memory");
}

static bool step_has_asked(void)
{
    return srun.wish == WISH_ON && !srun.policy.disabled;
}

/* A flag beats a variable. Both are checked here, where the message is seen once. */
static void settings_forward(void)
{
    char name[SETTING_VARIABLE_BYTES], forwarded[SETTING_VARIABLE_BYTES];
    struct settings parsed;
    struct error error;

    if (step_has_asked() && settings_read_environment(&parsed, "GCOLL_", &error) < 0)
        command_fail(error.text);
    for (int i = 0; i < SETTING_COUNT; i++) {
        setting_variable(&setting_table[i], "GCOLL_", name);
        setting_variable(&setting_table[i], FORWARDED_PREFIX, forwarded);
        forward(forwarded, options.texts[i] ? options.texts[i] : getenv(name));
    }
}

/* slurmd rewrites every binding as masks, so only srun can tell whether the user asked for one. */
static void component_read(void)
{
    int first = srun.component_start + 1, end = srun.component_start + optind;
    const char *bind = command_line_value(&srun.line, first, end, "--cpu-bind", 7);
    bool cpus_given = command_line_value(&srun.line, first, end, "--cpus-per-task", 12) ||
                      getenv("SRUN_CPUS_PER_TASK");

    if (!bind)
        bind = command_line_value(&srun.line, first, end, "--cpu_bind", 6);
    srun.user_binds |= bind && binding_is_named(bind);
    for (int i = first; i < end && i < srun.line.count; i++)
        cpus_given |= !strncmp(srun.line.words[i], "-c", 2);
    forward(FORWARDED_USER_BINDS, step_has_asked() && srun.user_binds ? "1" : NULL);
    forward(FORWARDED_JOB_CPUS,
            step_has_asked() && !cpus_given ? getenv("SLURM_CPUS_PER_TASK") : NULL);
    for (srun.component_start = end; srun.component_start < srun.line.count; srun.component_start++)
        if (!strcmp(srun.line.words[srun.component_start], ":"))
            break;
}

/* What is forwarded cannot be taken back, once the step has been created. */
static void default_apply(const char *partition)
{
    bool covered = srun.wish == WISH_NONE && policy_covers(&srun.policy, partition);

    forward(FORWARDED_UNASKED, covered ? "1" : NULL);
    if (!covered)
        return;
    forward(FORWARDED_USER_BINDS, srun.user_binds ? "1" : NULL);
    settings_forward();
}

static void meeting_open_once(void)
{
    if ((step_has_asked() || getenv(FORWARDED_UNASKED)) && !getenv(FORWARDED_TICKET))
        meeting_open(srun.policy.ports);
}

void srun_options_done(void)
{
    const struct setting *exchange = setting_find(word_of("exchange"));

    if (srun.components++ > 0 && (options.wish == WISH_ON) != (srun.wish == WISH_ON))
        command_fail(
            "only some components of this step ask for gcoll; give --gcoll to each of them");
    if (srun.wish != WISH_OFF)
        srun.wish = options.wish;
    enum pmix_wish wish = pmix_wish_of(srun.wish, options.texts[exchange - setting_table]);

    if (wish != srun.guess)
        srun_restart(wish);
    component_read();
    forward(FORWARDED_STEP, step_has_asked() ? STEP_ASKED : NULL);
    forward(FORWARDED_UNASKED, NULL);
    forward(FORWARDED_MESH_TYPED, step_has_asked() && options.typed_mesh.axis_count ? "1" : NULL);
    if (step_has_asked())
        settings_forward();
    /* Variables that are set any later would reach only one component of a heterogeneous step. Its
     * partitions are not known yet. */
    if (srun.heterogeneous && srun.component_start >= srun.line.count) {
        default_apply(NULL);
        meeting_open_once();
    }
    options_next_component();
}

void srun_step_created(spank_t spank)
{
    uint32_t tasks, nodes;
    struct error error;

    if (srun.wish == WISH_ON && srun.policy.disabled)
        slurm_info("gcoll: warning: " DISABLED_TEXT);
    if (srun.heterogeneous ||
        spank_get_item(spank, S_JOB_TOTAL_TASK_COUNT, &tasks) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_JOB_NNODES, &nodes) != ESPANK_SUCCESS)
        return;
    default_apply(getenv("SLURM_JOB_PARTITION"));
    if (step_has_asked() && mesh_fit(&options.typed_mesh, tasks, &error) < 0) {
        slurm_error("gcoll: %s", error.text);
        /* Exiting here would leave the allocation behind, so the tasks are told to end at once. */
        forward(FORWARDED_STEP, STEP_REFUSED);
    } else if (nodes > 1) {
        meeting_open_once();
    }
}
