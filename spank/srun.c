/* Inside srun: choosing PMIx, and forwarding the user's choices to the nodes. */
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
#define MPI_VARIABLE "SLURM_MPI_TYPE"
/* Set beside it if the choice was gcoll's. The name lets it through --export=NONE. */
#define MPI_CHOSEN_VARIABLE "SLURM_MPI_TYPE_FROM_GCOLL"
/* Tells a restarted srun what the first one found out. */
#define RESTART_VARIABLE "GCOLL_SRUN_RESTARTED"

static struct {
    struct command_line line, environment; /* both as srun was started */
    int component_start;                   /* an index into `line` */
    int components;
    bool guessed_on, restarted, on;
    bool user_binds;
} srun;

static bool guess_on(void)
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
    return wish == WISH_ON;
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
    const char *type = getenv(MPI_VARIABLE);

    if (getenv(MPI_CHOSEN_VARIABLE) && type && !strncmp(type, "pmix", 4))
        unsetenv(MPI_VARIABLE);
    unsetenv(MPI_CHOSEN_VARIABLE);
    exported_forget();
}

/* "none" may be left over from a plain outer step, and asks for nothing that PMIx breaks. */
static void pmix_choose(void)
{
    const char *type = getenv(MPI_VARIABLE);

    if (type && strcmp(type, "none") != 0)
        return;
    setenv(MPI_VARIABLE, "pmix", 1);
    setenv(MPI_CHOSEN_VARIABLE, "1", 1);
}

/* srun reads its MPI type before any option, and SPANK has no way to change it later. So guess now,
 * from a command line whose end is not yet known, and put it right in srun_options_done(). */
void srun_init(void)
{
    const char *restart = getenv(RESTART_VARIABLE);

    command_line_read(&srun.line, "/proc/self/cmdline");
    srun.restarted = restart != NULL;
    srun.guessed_on = restart ? *restart == '1' : guess_on();
    unsetenv(RESTART_VARIABLE);
    srun.user_binds = environment_binds();
    if (srun.guessed_on)
        pmix_choose();
}

/* Nothing has been allocated yet, so starting again is harmless. */
static void srun_restart(void)
{
    struct command_line *environment = &srun.environment;
    char path[PATH_MAX];

    if (srun.restarted || srun.line.count == 0 ||
        !command_line_read(environment, "/proc/self/environ"))
        return;
    char **words = realloc(environment->words, (environment->count + 2) * sizeof(*words));

    if (!words)
        return;
    environment->words = words;
    words[environment->count] = srun.on ? RESTART_VARIABLE "=1" : RESTART_VARIABLE "=0";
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

/* A flag beats a variable. Both are checked here, where the message is seen once. */
static void settings_forward(void)
{
    char name[SETTING_VARIABLE_BYTES], forwarded[SETTING_VARIABLE_BYTES];
    struct settings parsed;
    struct error error;

    if (settings_read_environment(&parsed, "GCOLL_", &error) < 0)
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
    forward(FORWARDED_USER_BINDS, srun.on && srun.user_binds ? "1" : NULL);
    forward(FORWARDED_JOB_CPUS, srun.on && !cpus_given ? getenv("SLURM_CPUS_PER_TASK") : NULL);
    for (srun.component_start = end; srun.component_start < srun.line.count; srun.component_start++)
        if (!strcmp(srun.line.words[srun.component_start], ":"))
            break;
}

void srun_options_done(void)
{
    bool on = options.wish == WISH_ON;

    if (srun.components++ > 0 && on != srun.on)
        command_fail(
            "only some components of this step ask for gcoll; give --gcoll to each of them");
    srun.on = on;
    if (srun.on != srun.guessed_on)
        srun_restart();
    component_read();
    forward(FORWARDED_STEP, srun.on ? STEP_ASKED : NULL);
    if (srun.on)
        settings_forward();
    options_next_component();
}

void srun_step_created(spank_t spank)
{
    uint32_t tasks, nodes;
    struct error error;

    /* Of a heterogeneous step, this hook sees one component only. */
    if (!srun.on || srun.components > 1 ||
        spank_get_item(spank, S_JOB_TOTAL_TASK_COUNT, &tasks) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_JOB_NNODES, &nodes) != ESPANK_SUCCESS)
        return;
    if (mesh_fit(&options.typed_mesh, tasks, &error) < 0) {
        slurm_error("gcoll: %s", error.text);
        /* Exiting here would leave the allocation behind, so the tasks are told to end at once. */
        forward(FORWARDED_STEP, STEP_REFUSED);
    } else if (nodes > 1) {
        meeting_open();
    }
}
