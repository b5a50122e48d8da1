/* Finds launchers in a step's command. The words are cut into tokens roughly as a shell would,
 * since one of them may be a whole shell script. Nothing is run, and only plain variables among
 * torchrun's options are expanded. */
#include "launch/task/command.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "util/bounds.h"
#include "util/text.h"

enum {
    SCRIPT_BYTES = 1 << 16, /* that are read of a script */
    SCRIPT_DEPTH = 3
};

#define COMMAND_ENDS ";&|\n()"

/* Where a token stands in a simple command. */
enum position {
    BEFORE_PROGRAM,
    IN_TORCHRUN_OPTIONS,
    IN_ARGUMENTS,
};

struct scan {
    struct command_traits traits;
    enum position position;
    char previous[PATH_MAX];
    uint8_t gpus_left, gpus_left_for_good; /* for this simple command, and for those after it */
    char *const *words, *const *environment;
    int word_count;
};

/* Whether `test` holds for the text and one of the patterns, which end with NULL. */
static bool any(bool (*test)(const char *, const char *), const char *text,
                const char *const *patterns)
{
    while (*patterns && !test(text, *patterns))
        patterns++;
    return *patterns;
}

#define ANY(test, text, ...) any(test, text, (const char *const[]){ __VA_ARGS__, NULL })

static bool equals(const char *text, const char *other)
{
    return strcmp(text, other) == 0;
}

static bool contains(const char *text, const char *part)
{
    return strstr(text, part);
}

/* Whether the text has $NAME or ${NAME for a name that starts with `prefix`. */
static bool expands(const char *text, const char *prefix)
{
    for (const char *at = strchr(text, '$'); at; at = strchr(at + 1, '$'))
        if (starts_with(at + 1 + (at[1] == '{'), prefix))
            return true;
    return false;
}

static bool is_python_file(const char *token)
{
    const char *dot = strrchr(token, '.');

    return dot && equals(dot, ".py");
}

int command_nnodes_read(const char *value)
{
    const char *colon = strchr(value, ':');
    long nodes;

    if (ANY(expands, value, "WORLD_SIZE", "GCOLL_SIZE"))
        return NNODES_OF_STEP;
    return word_to_number(word_of(colon ? colon + 1 : value), MAX_NODES, &nodes) && nodes > 0
               ? (int)nodes
               : NNODES_OWN;
}

/* argparse takes '_' for '-' in torchrun's options, and any abbreviation that is not ambiguous. */
static bool option_is(const char *token, const char *name, size_t shortest)
{
    size_t length = strcspn(token, "=");

    for (size_t i = 0; i < length; i++)
        if (name[i] != (token[i] == '_' ? '-' : token[i]))
            return false;
    return length >= shortest;
}

static void torchrun_nodes_limit(struct command_traits *traits, int nodes)
{
    bool agrees = traits->torchrun_nodes == NNODES_UNSAID || traits->torchrun_nodes == nodes;

    traits->torchrun_nodes = agrees ? nodes : NNODES_OWN;
}

static void torchrun_option_note(struct command_traits *traits, const char *name, const char *value)
{
    if (option_is(name, "--nnodes", 4))
        torchrun_nodes_limit(traits, command_nnodes_read(value));
    else if ((option_is(name, "--rdzv-endpoint", 8) || option_is(name, "--master-addr", 10)) &&
             ANY(starts_with, value, "localhost", "127.", "::1", "[::1]"))
        torchrun_nodes_limit(traits, 1);
}

static bool option_takes_value(const char *token)
{
    return token[0] == '-' && !strchr(token, '=') && !equals(token, "-m") &&
           !option_is(token, "--module", 5) && !option_is(token, "--no-python", 5) &&
           !option_is(token, "--run-path", 4) && !option_is(token, "--use-env", 3) &&
           !option_is(token, "--standalone", 6);
}

static void torchrun_token_note(struct scan *scan, const char *token)
{
    const char *assignment = strchr(token, '=');

    if (option_is(token, "--standalone", 6)) {
        torchrun_nodes_limit(&scan->traits, NNODES_OWN);
    } else if (token[0] == '-') {
        if (assignment)
            torchrun_option_note(&scan->traits, token, assignment + 1);
    } else if (option_takes_value(scan->previous) && !is_python_file(token)) {
        torchrun_option_note(&scan->traits, scan->previous, token);
    } else {
        /* A variable in the script's place may hold further options. */
        if (token[0] == '$' && !strchr(token, '/') && !is_python_file(token) &&
            scan->traits.torchrun_nodes == NNODES_UNSAID)
            torchrun_nodes_limit(&scan->traits, NNODES_OWN);
        scan->position = IN_ARGUMENTS;
    }
}

/* The value that the task has for `$NAME` or `${NAME}`. NULL for any other text, and for a variable
 * that is unset or that the command sets itself. */
static const char *variable_value(const struct scan *scan, const char *text)
{
    bool braced = starts_with(text, "${");
    char assignment[NAME_MAX];

    if (text[0] != '$')
        return NULL;
    snprintf(assignment, sizeof(assignment), "%.*s=", (int)strlen(text) - 1 - 2 * braced,
             text + 1 + braced);
    for (int i = 0; i < scan->word_count; i++)
        if (contains(scan->words[i], assignment))
            return NULL;
    return environment_find(scan->environment, assignment);
}

/* A variable may be an option's value, or hold several options and the script. */
static void torchrun_token_expand(struct scan *scan, const char *token)
{
    size_t head = strcspn(token, "$");
    const char *value = variable_value(scan, token + head);
    char expanded[PATH_MAX], *rest;

    snprintf(expanded, sizeof(expanded), "%.*s%s", (int)head, token, value ? value : token + head);
    for (char *part = strtok_r(expanded, value ? " \t\n" : "", &rest);
         part && scan->position == IN_TORCHRUN_OPTIONS; part = strtok_r(NULL, " \t\n", &rest)) {
        torchrun_token_note(scan, part);
        text_copy(scan->previous, sizeof(scan->previous), part);
    }
}

/* What follows these is no program, as in `module load deepspeed` or `which mpirun`. */
static bool starts_no_program(const char *previous, const char *token)
{
    bool begins_command = !previous[0] || ANY(equals, previous, "-c", "-lc", "-ec", "then", "do");

    return equals(token, "activate") ||
           (begins_command && ANY(equals, token, "cd", "module", "ml", "spack", "pip", "which",
                                  "type", "echo", "ls"));
}

static bool is_other_launcher(const char *previous, const char *token)
{
    const char *name = basename(token), *before = basename(previous);

    /* It is also a common name for an environment or a strategy. */
    if (equals(name, "deepspeed"))
        return previous[0] != '-';
    return (equals(name, "launch") && equals(before, "accelerate")) ||
           (equals(name, "run") && ANY(equals, before, "fabric", "colossalai")) ||
           ANY(equals, name, "accelerate-launch", "accelerate.commands.launch",
               "deepspeed.launcher.launch", "deepspeed.launcher.runner", "horovodrun", "mpirun",
               "mpiexec") ||
           ANY(starts_with, name, "mpirun.", "mpiexec.");
}

/* How many GPUs an assignment to CUDA_VISIBLE_DEVICES or the like leaves visible; 0 for any
 * other token, or if the value does not tell. */
static uint8_t gpus_left_by(const char *token)
{
    int count = 0;
    long index;

    if (!ANY(starts_with, token,
             "CUDA_VISIBLE_DEVICES=", "HIP_VISIBLE_DEVICES=", "ROCR_VISIBLE_DEVICES="))
        return 0;
    const char *value = strchr(token, '=') + 1;

    if (ANY(contains, value, "SLURM_LOCALID", "SLURM_PROCID", "GCOLL_LOCAL_RANK", "GCOLL_RANK"))
        return 1;
    for (struct word rest = word_of(value), item; word_split(&rest, ',', &item); count++)
        if (count == UINT8_MAX || !word_to_number(item, INT_MAX, &index))
            return 0;
    return (uint8_t)count;
}

static void program_token_note(struct scan *scan, const char *token)
{
    if (gpus_left_by(token))
        scan->traits.gpus_left = scan->gpus_left = gpus_left_by(token);
    if (starts_no_program(scan->previous, token)) {
        scan->position = IN_ARGUMENTS;
    } else if (ANY(equals, basename(token), "torchrun", "torch.distributed.run",
                   "torch.distributed.launch")) {
        if (scan->traits.launcher == LAUNCHER_UNSEEN)
            scan->traits.launcher = LAUNCHER_TORCHRUN;
        scan->position = IN_TORCHRUN_OPTIONS;
    } else if (is_other_launcher(scan->previous, token)) {
        scan->traits.launcher = LAUNCHER_OTHER;
        scan->position = IN_ARGUMENTS;
    } else if (is_python_file(token) || equals(scan->previous, "-m")) {
        scan->traits.gpus_left = scan->gpus_left;
        scan->position = IN_ARGUMENTS;
    }
}

/* Copies a token without its quotes, and gives what follows it. A $(...) stays in one piece. */
static const char *token_read(const char *text, char token[PATH_MAX])
{
    size_t length = 0;

    for (int depth = 0; *text; text++) {
        if (*text == '(' && (depth > 0 || (length > 0 && token[length - 1] == '$')))
            depth++;
        else if (*text == ')' && depth > 0)
            depth--;
        else if (depth == 0 && strchr(" \t" COMMAND_ENDS, *text))
            break;
        if (*text == '\\' && text[1] == '\n')
            text++;
        else if (!strchr("'\"\\", *text) && length < PATH_MAX - 1)
            token[length++] = *text;
    }
    token[length] = '\0';
    return text;
}

/* Assignments that stand before a program hold only for that program. */
static void simple_command_end(struct scan *scan)
{
    if (scan->position == BEFORE_PROGRAM && strchr(scan->previous, '='))
        scan->gpus_left_for_good = scan->gpus_left;
    scan->gpus_left = scan->gpus_left_for_good;
    scan->position = BEFORE_PROGRAM;
    scan->previous[0] = '\0';
}

static void word_scan(struct scan *scan, const char *text)
{
    char token[PATH_MAX];

    scan->traits.names_ranks |=
        ANY(expands, text, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_");
    for (; *text; text += *text != '\0') {
        text = token_read(text, token);
        if (token[0] && scan->position == IN_TORCHRUN_OPTIONS) {
            torchrun_token_expand(scan, token);
        } else if (token[0]) {
            if (scan->position == BEFORE_PROGRAM)
                program_token_note(scan, token);
            text_copy(scan->previous, sizeof(scan->previous), token);
        }
        if (*text && strchr(COMMAND_ENDS, *text))
            simple_command_end(scan);
    }
}

struct command_traits command_examine(char *const *words, int count, char *const *environment)
{
    struct scan scan = { .position = BEFORE_PROGRAM, .words = words, .environment = environment };

    while (scan.word_count < count && words[scan.word_count])
        scan.word_count++;
    for (int i = 0; i < scan.word_count; i++)
        word_scan(&scan, words[i]);
    return scan.traits;
}

/* Only a regular file is opened, because reading a pipe would take the task's input. */
static char *script_read(const char *path)
{
    struct stat status;
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
    char *text = file ? calloc(1, SCRIPT_BYTES) : NULL;

    if (text)
        text[fread(text, 1, SCRIPT_BYTES - 1, file)] = '\0';
    if (file)
        fclose(file);
    return text;
}

static bool may_be_shell_script(const char *previous, const char *token, int depth)
{
    const char *dot = strrchr(token, '.');

    return !is_python_file(token) &&
           ((!previous[0] && depth == 0) || (dot && equals(dot, ".sh")) ||
            ANY(equals, basename(previous), "sh", "bash", "zsh", "source", ".", "exec", "-c"));
}

/* Also in the scripts that the text names. `previous` is the command's last token so far. */
/* NOLINTNEXTLINE(misc-no-recursion): SCRIPT_DEPTH bounds it. */
static bool text_mentions(const char *text, const char *name, char previous[PATH_MAX], int depth)
{
    char token[PATH_MAX];
    bool found = contains(text, name);

    for (; *text && !found && depth < SCRIPT_DEPTH; text += *text != '\0') {
        text = token_read(text, token);
        char *script =
            token[0] && may_be_shell_script(previous, token, depth) ? script_read(token) : NULL;

        found = script && text_mentions(script, name, (char[PATH_MAX]){ "" }, depth + 1);
        free(script);
        /* A shell's options stand between it and its script. */
        if (token[0] && (token[0] != '-' || equals(token, "-c")))
            text_copy(previous, PATH_MAX, token);
        if (*text && strchr(COMMAND_ENDS, *text))
            previous[0] = '\0';
    }
    return found;
}

bool command_minds_python_path(char *const *words, int count, char *const *environment)
{
    const char *value = environment_find(environment, "PYTHONPATH=");
    char previous[PATH_MAX] = "";

    for (int i = 0; !(value && *value) && i < count && words[i]; i++)
        if (text_mentions(words[i], "PYTHONPATH", previous, 0))
            return true;
    return false;
}
