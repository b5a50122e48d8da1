/* The plugin's part in srun: it decides whether the step gets gcoll, starts gcoll-meet, and
 * forwards the user's choices to the nodes as environment variables. */
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include <slurm/slurm.h>

#include "config/typos.h"
#include "proto/exported.h"
#include "proto/forwarded.h"
#include "spank/command_line.h"
#include "spank/plugin.h"
#include "util/close_failing.h"
#include "util/spawn.h"

#define MEET_PROGRAM GCOLL_LIBEXECDIR "/gcoll-meet"
#define OWN_PROGRAM "/proc/self/exe"
/* Tells a restarted srun what the first one found out. */
#define RESTART_VARIABLE "GCOLL_SRUN_RESTARTED"

/* What the step's MPI type is chosen for. Each is a value of RESTART_VARIABLE. */
enum mpi_need {
    NEEDS_NOTHING = '0',
    NEEDS_PMIX = '1',
    NEEDS_PMI2 = '2'
};

static struct {
    struct command_line line, environment; /* both as srun was started */
    int component_start;                   /* an index into `line` */
    int components;
    struct site_policy policy;
    enum request request; /* of the components so far */
    enum mpi_need guess;  /* when the step's MPI type was chosen */
    bool restarted, user_binds, heterogeneous;
    bool kills, waits_for_children; /* --kill-on-bad-exit, --wait-for-children */
} srun;

/* srun's own copy of slurm.conf, because the public call would ask the controller at every launch.
 * Where srun does not export the copy, nothing is known. */
extern slurm_conf_t slurm_conf __attribute__((weak));

struct slurm_settings slurm_settings_get(void)
{
    if (!&slurm_conf)
        return (struct slurm_settings){ 0 };
    const uint16_t *ports = slurm_conf.srun_port_range;

    return (struct slurm_settings){
        .plugin_dir = slurm_conf.plugindir,
        .mpi_default = slurm_conf.mpi_default,
        .srun_ports = { ports ? ports[0] : 0, ports ? ports[1] : 0 },
        .kill_on_bad_exit = slurm_conf.kill_on_bad_exit,
    };
}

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

static bool request_guess(void)
{
    enum request request = options_inherited_request();
    struct error unused;
    bool on;

    for (int i = 1; i < srun.line.count; i++) {
        const char *word = srun.line.words[i];

        if (!strncmp(word, "--gcoll=", 8) && switch_parse(word + 8, &on, &unused) == 0)
            request = on ? REQUEST_ON : REQUEST_OFF;
        else if (!strncmp(word, "--gcoll", 7))
            request = REQUEST_ON;
    }
    return request == REQUEST_ON;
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

/* Whether the user set SLURM_CPU_BIND. The value that Slurm itself sets for a task comes with
 * SLURM_CPU_BIND_TYPE and SLURM_CPU_BIND_LIST, and ends with their values. */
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
    const char *restart = getenv(RESTART_VARIABLE), *kills = getenv("SLURM_KILL_BAD_EXIT");
    struct error unused; /* The nodes report a bad policy, to the steps that it concerns. */

    policy_read(&srun.policy, argc, argv, &unused);
    command_line_read(&srun.line, "/proc/self/cmdline");
    srun.heterogeneous = line_is_heterogeneous(&srun.line);
    srun.restarted = restart != NULL;
    srun.guess = restart ? (enum mpi_need)restart[0] : request_guess() ? NEEDS_PMIX : NEEDS_NOTHING;
    unsetenv(RESTART_VARIABLE);
    unsetenv(FORWARDED_TICKET);
    srun.user_binds = environment_binds();
    srun.kills = kills ? strcmp(kills, "0") != 0 : slurm_settings_get().kill_on_bad_exit;
    if (srun.guess == NEEDS_PMIX)
        mpi_type_select_pmix(srun.heterogeneous);
    else if (srun.guess == NEEDS_PMI2)
        mpi_type_select_pmi2();
}

/* Executes srun again after a wrong guess. Nothing has been allocated yet, so that is harmless. */
static void srun_restart(enum mpi_need need)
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
    snprintf(variable, sizeof(variable), RESTART_VARIABLE "=%c", need);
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
    return srun.request == REQUEST_ON && !srun.policy.disabled;
}

/* What the agents must know of Slurm's own settings. */
static void slurm_options_forward(void)
{
    struct port_range ports = slurm_settings_get().srun_ports;
    char range[16];

    snprintf(range, sizeof(range), "%u-%u", ports.low, ports.high);
    forward(FORWARDED_SRUN_PORTS, ports.high ? range : NULL);
    forward(FORWARDED_KILL_ON_BAD_EXIT, srun.kills ? "1" : NULL);
    forward(FORWARDED_WAIT_FOR_CHILDREN, srun.waits_for_children ? "1" : NULL);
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
        if (options.texts[i])
            unsetenv(name); /* libgcoll reads some variables itself */
    }
    for (char **each = environ; *each && srun.components == 1; each++)
        if (variable_is_misspelt(*each, &error))
            slurm_info("gcoll: warning: %s", error.text);
    slurm_options_forward();
}

/* Where the current component's options end and its command begins, and where that ends. */
static int command_start(void)
{
    return srun.component_start + optind;
}

static int command_end(void)
{
    int end = command_start();

    while (end < srun.line.count && strcmp(srun.line.words[end], ":") != 0)
        end++;
    return end;
}

/* mpirun starts its daemons with srun, and so would inherit `sbatch --gcoll`. Such tasks are no
 * ranks, and the real ranks would inherit whatever gcoll set for them. */
static bool component_is_another_launchers(void)
{
    return getenv("SLURM_EXTERNAL_LAUNCHER") ||
           command_line_value(&srun.line, srun.component_start + 1, command_start(),
                              "--external-launcher", 6) ||
           command_line_runs_launcher(&srun.line, command_start(), command_end());
}

static bool component_runs_doctor(void)
{
    int start = command_start();

    return start + 1 < command_end() && !strcmp(basename(srun.line.words[start]), "gcoll") &&
           !strcmp(srun.line.words[start + 1], "doctor");
}

/* slurmd rewrites every binding as masks, so only srun can tell whether the user asked for one. */
static void component_read(void)
{
    int first = srun.component_start + 1, end = command_start();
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
    srun.kills = command_line_kills(&srun.line, first, end, srun.kills);
    srun.waits_for_children |=
        command_line_value(&srun.line, first, end, "--wait-for-children", 8) != NULL;
    if (command_line_value(&srun.line, first, end, "--mpi", 4))
        mpi_type_yield();
    if (component_runs_doctor())
        forward(SRUN_RELEASE_VARIABLE, PACKAGE_VERSION);
    srun.component_start = command_end();
}

static bool is_one(const char *count)
{
    return count && (!strcmp(count, "1") || !strcmp(count, "1-1"));
}

/* Under --async, srun ends before the step begins, and gcoll-meet would end with it. How many
 * nodes the step gets is not known yet. */
static void async_check(void)
{
    int first = srun.component_start + 1, end = command_start();
    bool has_one_node = is_one(getenv("SLURM_JOB_NUM_NODES")) ||
                        is_one(command_line_value(&srun.line, first, end, "--nodes", 7)) ||
                        is_one(command_line_value(&srun.line, first, end, "--ntasks", 8));

    if (!step_has_asked() || !command_line_value(&srun.line, first, end, "--async", 4))
        return;
    for (int i = first; i < end && i < srun.line.count; i++) {
        const char *word = srun.line.words[i];

        if (starts_with(word, "-N") || starts_with(word, "-n"))
            has_one_node |= is_one(word[2] ? word + 2 : srun.line.words[i + 1]);
    }
    if (!has_one_node)
        command_fail("the nodes of a step meet at srun, which --async ends too early; run "
                     "`srun ... &` instead, or add -N1 or --gcoll=off");
}

/* What is forwarded cannot be taken back, once the step has been created. */
static void default_apply(const char *partition)
{
    if (srun.request != REQUEST_NONE || !policy_covers(&srun.policy, partition))
        return;
    forward(FORWARDED_STEP, STEP_BY_DEFAULT);
    forward(FORWARDED_USER_BINDS, srun.user_binds ? "1" : NULL);
    settings_forward();
}

/* The pipe's other end stays open for as long as srun lives. */
static int meet_start(int listener, char secrets[2][TICKET_LETTERS + 1])
{
    char *const no_variables[] = { NULL };
    uint64_t random[2][2];
    int ends[2];

    if (getrandom(random, sizeof(random), 0) != sizeof(random) || pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    for (int i = 0; i < 2; i++)
        snprintf(secrets[i], TICKET_LETTERS + 1, "%016" PRIx64 "%016" PRIx64, random[i][0],
                 random[i][1]);
    if (dprintf(ends[1], "%s%s", secrets[0], secrets[1]) != 2 * TICKET_LETTERS ||
        spawn(MEET_PROGRAM, no_variables, (int[]){ listener, ends[0] }, 2, SPAWN_DETACHED) < 0) {
        close_failing(ends[1]);
        return close_failing(ends[0]);
    }
    close(ends[0]);
    return 0;
}

/* Forwards the port and the secret ticket of gcoll-meet to the nodes. If it cannot be started, the
 * nodes are told why, and may do without it. */
static void meeting_open_once(void)
{
    char secrets[2][TICKET_LETTERS + 1] = { "" }; /* the ticket, and that of a withdrawal */
    struct error text;
    uint16_t port;

    if (!getenv(FORWARDED_STEP) || getenv(FORWARDED_TICKET))
        return;
    /* The nodes must reach srun itself in Slurm's range, so no firewall hides that. */
    int listener = tcp_port_listen(
        (struct port_policy){ srun.policy.ports, slurm_settings_get().srun_ports }, &port);

    if (listener < 0)
        error_format(&text, "srun cannot listen for the nodes (%s)%s", strerror(errno),
                     errno == EADDRINUSE ? "; ask the site to widen ports= in plugstack.conf" : "");
    else if (meet_start(listener, secrets) < 0)
        error_format(&text, "srun cannot run " MEET_PROGRAM " (%s); install gcoll where srun runs",
                     strerror(errno));
    else
        error_format(&text, "%u:%s", port, secrets[0]);
    setenv(FORWARDED_TICKET, text.text, 1);
    setenv(FORWARDED_WITHDRAWAL, secrets[1], 1);
    if (listener >= 0)
        close(listener);
}

/* srun does not read gcoll.conf, so it knows of a flag or a variable only. */
static bool step_forwards_mpi(void)
{
    const struct setting *setting = setting_find(word_of("mpi"));
    const char *text = options.texts[setting - setting_table];
    struct settings parsed;
    struct error unused;

    text = text ? text : getenv("GCOLL_MPI");
    return text && setting_apply(&parsed, setting, "", text, &unused) == 0 && parsed.mpi;
}

static enum mpi_need component_need(void)
{
    int start = command_start();

    if (srun.request != REQUEST_ON)
        return NEEDS_NOTHING;
    return step_forwards_mpi() && start < srun.line.count &&
                   !command_line_value(&srun.line, 1, start, "--mpi", 4) &&
                   mpi_type_needs_pmi2(srun.line.words + start, command_end() - start)
               ? NEEDS_PMI2
               : NEEDS_PMIX;
}

static void command_check(void)
{
    int start = command_start();
    struct error error;

    if (start > 0 && start < srun.line.count &&
        starts_with(srun.line.words[start - 1], "--gcoll") &&
        detached_value_check(srun.line.words[start - 1], srun.line.words[start], &error) < 0)
        command_fail(error.text);
}

void srun_options_done(void)
{
    bool foreign = component_is_another_launchers();
    bool overruled =
        foreign && options.request == REQUEST_ON && (options.typed || step_forwards_mpi());

    command_check();
    if (foreign)
        options.request = REQUEST_OFF;
    if (srun.components++ > 0 && (options.request == REQUEST_ON) != (srun.request == REQUEST_ON))
        command_fail(
            "only some components of this step ask for gcoll; give --gcoll to each of them");
    if (srun.request != REQUEST_OFF)
        srun.request = options.request;
    enum mpi_need need = component_need();

    if (need != srun.guess)
        srun_restart(need);
    if (overruled)
        slurm_info("gcoll: warning: this step runs without gcoll, because it starts another "
                   "launcher; start the program itself with srun");
    async_check();
    component_read();
    forward(FORWARDED_STEP, step_has_asked() ? STEP_ASKED : NULL);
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

    if (srun.request == REQUEST_ON && srun.policy.disabled)
        slurm_info("gcoll: warning: " DISABLED_TEXT);
    if (srun.heterogeneous ||
        spank_get_item(spank, S_JOB_TOTAL_TASK_COUNT, &tasks) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_JOB_NNODES, &nodes) != ESPANK_SUCCESS)
        return;
    default_apply(getenv("SLURM_JOB_PARTITION"));
    /* Only the nodes can count workers. */
    if (step_has_asked() && !getenv(FORWARDED_PREFIX "WORKERS") &&
        mesh_fit(&options.typed_mesh, tasks, &error) < 0) {
        slurm_error("gcoll: %s", error.text);
        /* Exiting here would leave the allocation behind, so the tasks are told to end at once. */
        forward(FORWARDED_STEP, STEP_REFUSED);
    } else if (nodes > 1) {
        meeting_open_once();
    }
}
