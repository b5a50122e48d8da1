/* Checks that plugstack.conf lists gcoll correctly. It reads the file as strictly as Slurm does,
 * because Slurm skips the lines that it cannot use. */
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"
#include "config/plugstack_args.h"
#include "config/site.h"

#define SEPARATORS " \t\n"

enum {
    LINE_BYTES = 4096, /* Slurm's */
    MAX_DEPTH = 16
};

struct stack {
    struct slurm *slurm;
    struct settings *settings;
    char plugin[PATH_MAX];           /* the first gcoll that is listed */
    struct error gcoll_at, pyxis_at; /* FILE:LINE; empty until it is seen */
    bool faulty, endless;
};

static void stack_read(struct stack *stack, const char *path, int depth);

static void fault_add(struct stack *stack, const char *place, const char *fix, const char *fault)
{
    finding_add("plugstack", LEVEL_PROBLEM, fix, "%s: %s", place, fault);
    stack->faulty = true;
}

static void arguments_check(struct stack *stack, const char *place, char *rest)
{
    struct site_policy policy;
    char *words[POLICY_ARGUMENT_BYTES / 2], argument[POLICY_ARGUMENT_BYTES];
    struct error error;
    int count = 0;

    policy_init(&policy);
    while (count < POLICY_ARGUMENT_BYTES / 2 && (words[count] = strtok_r(NULL, SEPARATORS, &rest)))
        count++;
    for (int at = 0; policy_argument_next(count, words, &at, argument);) {
        if (policy_argument_apply(&policy, word_of(argument), &error) < 0 ||
            site_argument_apply(stack->settings, word_of(argument), &error) < 0) {
            finding_add_error("plugstack", place, &error);
            stack->faulty = true;
        }
    }
    stack->slurm->lists_gcoll = true;
    stack->slurm->policy = policy;
    if (policy.disabled)
        finding_add("plugstack", LEVEL_NOTE, "remove `disable` to let steps use gcoll",
                    "%s: gcoll is switched off", place);
}

static void gcoll_line_check(struct stack *stack, const char *place, const char *path,
                             bool required, char *rest)
{
    struct error fault;

    if (stack->gcoll_at.text[0]) {
        error_format(&fault, "gcoll is listed again, after %s", stack->gcoll_at.text);
        fault_add(stack, place, "remove one of the two lines", fault.text);
        return;
    }
    error_format(&stack->gcoll_at, "%s", place);
    text_copy(stack->plugin, sizeof(stack->plugin), path);
    if (required)
        fault_add(stack, place, "write `optional` for `required`",
                  "gcoll is required, so whenever it cannot be loaded, as after an upgrade of "
                  "Slurm, every job fails");
    if (stack->pyxis_at.text[0]) {
        error_format(&fault,
                     "gcoll comes after pyxis (%s), so it would look for its helpers inside "
                     "the container",
                     stack->pyxis_at.text);
        fault_add(stack, place,
                  "list gcoll before pyxis; included files are read in the order of "
                  "their names",
                  fault.text);
    }
    arguments_check(stack, place, rest);
}

static void files_include(struct stack *stack, const char *pattern, int depth)
{
    glob_t found = { 0 };

    if (glob(pattern, 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            stack_read(stack, found.gl_pathv[i], depth);
    globfree(&found);
}

static void plugin_line_check(struct stack *stack, const char *place, const char *name,
                              bool required, char *rest)
{
    char path[PATH_MAX];
    struct binary binary;
    struct error unused;

    if (*name == '/')
        text_copy(path, sizeof(path), name);
    else
        slurm_plugin_find(stack->slurm, name, path);
    /* A plugin is known by the name inside it, and a missing one by its file's. */
    binary_read(path, &binary, &unused);
    const char *known_as = *binary.plugin_name ? binary.plugin_name : basename(path);

    if (*binary.plugin_name ? !strcmp(known_as, "gcoll") : strstr(known_as, "gcoll") != NULL)
        gcoll_line_check(stack, place, path, required, rest);
    else if (strstr(known_as, "pyxis"))
        error_format(&stack->pyxis_at, "%s", place);
}

static void line_check(struct stack *stack, const char *file, const char *place, char *line,
                       int depth)
{
    char *rest, pattern[PATH_MAX];

    line[strcspn(line, "#")] = '\0';
    bool names_gcoll = strstr(line, "gcoll");
    const char *kind = strtok_r(line, SEPARATORS, &rest);
    const char *name = kind ? strtok_r(NULL, SEPARATORS, &rest) : NULL;

    if (name && strchr(name, '\r') && (names_gcoll || !strcmp(kind, "include")))
        fault_add(stack, place, "save the file with Unix line ends",
                  "Slurm takes the line's carriage return as part of the path");
    else if (name && !strcmp(kind, "include")) {
        path_beside(file, name, pattern);
        files_include(stack, pattern, depth + 1);
    } else if (name && (!strcmp(kind, "optional") || !strcmp(kind, "required")))
        plugin_line_check(stack, place, name, !strcmp(kind, "required"), rest);
    else if (names_gcoll)
        fault_add(stack, place,
                  "write `optional PATH`, in lower case, in a file without a byte order mark",
                  "Slurm ignores this line");
}

static void stack_read(struct stack *stack, const char *path, int depth)
{
    char line[LINE_BYTES];
    struct error place;

    if (depth > MAX_DEPTH) {
        fault_add(stack, path, "remove the `include` that leads back to it",
                  "the file includes itself");
        stack->endless = true;
    }
    FILE *file = stack->endless ? NULL : fopen(path, "re");

    if (!file) {
        if (!stack->endless && errno != ENOENT)
            fault_add(stack, path, "make it readable for all users", strerror(errno));
        return;
    }
    for (int number = 1; !stack->endless && fgets(line, sizeof(line), file); number++) {
        error_format(&place, "%s:%d", path, number);
        line_check(stack, path, place.text, line, depth);
    }
    fclose(file);
}

void plugstack_check(struct slurm *slurm, struct settings *settings)
{
    struct stack stack = { .slurm = slurm, .settings = settings };
    char installed[PATH_MAX];
    struct error fix;

    path_beside(GCOLL_MODULEDIR, "slurm/spank_gcoll.so", installed);
    bool is_installed = access(installed, F_OK) == 0;

    if (*slurm->plugstack)
        stack_read(&stack, slurm->plugstack, 0);
    if (*stack.plugin && !stack.faulty) {
        finding_add("plugstack", LEVEL_OK, NULL, "%s lists gcoll", stack.gcoll_at.text);
    } else if (*slurm->plugstack && !stack.faulty) {
        error_format(&fix, "%sadd the line `optional %s`",
                     is_installed ? "" : "install gcoll with its plugin, and ", installed);
        finding_add("plugstack", LEVEL_PROBLEM, fix.text, "%s does not list gcoll",
                    slurm->plugstack);
    }
    if (*stack.plugin || is_installed)
        plugin_check(*stack.plugin ? stack.plugin : installed, slurm);
}
