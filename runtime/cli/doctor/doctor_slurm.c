/* Checks this machine's Slurm: its version, where its files are, and its PMIx. srun is never run,
 * because it loads the plugins. The installed version is the one that counts, since every step runs
 * srun and slurmstepd afresh. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"

#define PMIX_HELPER GCOLL_LIBEXECDIR "/gcoll-pmix"

/* From "slurm 22.05.8", without the third number. 0 if the line is something else. */
static unsigned version_parse(const char *line)
{
    const char *space = strrchr(line, ' ');
    struct word rest = word_of(space ? space : ""), part;
    long major, minor;

    return word_split(&rest, '.', &part) && word_to_number(part, UINT8_MAX, &major) &&
                   word_split(&rest, '.', &part) && word_to_number(part, UINT8_MAX, &minor)
               ? (unsigned)(major << 16 | minor << 8)
               : 0;
}

/* Some compute nodes have no client commands. */
static const char *program_find(struct slurm *slurm)
{
    const char *program = "sinfo";
    struct output output;
    enum outcome outcome = program_version(program, &output);

    if (outcome == OUTCOME_ABSENT)
        outcome = program_version(program = "slurmd", &output);
    if (outcome == OUTCOME_ABSENT)
        return NULL;
    const char *newline = strrchr(output.text, '\n');
    const char *last_line = newline ? newline + 1 : output.text;

    slurm->version = outcome == OUTCOME_DONE ? version_parse(last_line) : 0;
    if (slurm->version)
        finding_add("slurm", LEVEL_OK, NULL, "%s is installed", last_line);
    else
        finding_add("slurm", LEVEL_PROBLEM,
                    "repair slurm.conf; at a configless site, see that the controller answers",
                    "`%s --version` gives no version: %s", program, last_line);
    return program;
}

/* By default, plugins are beside the library that Slurm's programs share. */
static void default_folder_find(const char *program, char folder[PATH_MAX])
{
    static const char mark[] = "libslurmfull.so => ";
    struct output output;
    const char *start, *end;

    if (program_libraries(program, &output) == OUTCOME_DONE &&
        (start = strstr(output.text, mark)) && (end = strstr(start, "/libslurmfull.so (")))
        snprintf(folder, PATH_MAX, "%.*s", (int)(end - start - strlen(mark)), start + strlen(mark));
}

/* Searches for slurm.conf in Slurm's order. The last place is where slurmd or sackd keeps a
 * configless site's files. */
static bool conf_find(const char *plugin_folder, char path[PATH_MAX])
{
    const char *given = getenv("SLURM_CONF");
    char in_prefix[PATH_MAX + 32];

    if (given && *given)
        return text_copy(path, PATH_MAX, given);
    snprintf(in_prefix, sizeof(in_prefix), "%s/../../etc/slurm.conf", plugin_folder);
    const char *const places[] = { *plugin_folder ? in_prefix : "", "/etc/slurm/slurm.conf",
                                   "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf" };

    for (size_t i = 0; i < sizeof(places) / sizeof(places[0]); i++)
        if (access(places[i], F_OK) == 0)
            return text_copy(path, PATH_MAX, places[i]);
    return false;
}

void path_beside(const char *file, const char *name, char path[PATH_MAX])
{
    const char *slash = strrchr(file, '/');

    snprintf(path, PATH_MAX, "%.*s%s", slash && *name != '/' ? (int)(slash + 1 - file) : 0, file,
             name);
}

/* Slurm's own parser is out of reach: its library serves one release only. */
static int conf_read(const char *path, struct slurm *slurm, int *files_left)
{
    static const char separators[] = " \t\r\n=\"";
    FILE *file = --*files_left > 0 ? fopen(path, "re") : NULL;
    char *line = NULL, *rest, included[PATH_MAX];
    size_t room = 0;

    if (!file)
        return -1;
    while (getline(&line, &room, file) > 0) {
        line[strcspn(line, "#")] = '\0';
        const char *key = strtok_r(line, separators, &rest);
        const char *value = key ? strtok_r(NULL, separators, &rest) : NULL;

        if (!value)
            continue;
        if (!strcasecmp(key, "PlugStackConfig")) {
            text_copy(slurm->plugstack, sizeof(slurm->plugstack), value);
        } else if (!strcasecmp(key, "PluginDir")) {
            text_copy(slurm->plugin_folders, sizeof(slurm->plugin_folders), value);
        } else if (!strcasecmp(key, "Include")) {
            path_beside(path, value, included);
            conf_read(included, slurm, files_left);
        }
    }
    free(line);
    fclose(file);
    return 0;
}

static void plugstack_locate(const char *conf, struct slurm *slurm)
{
    int files_left = MAX_INCLUDED_FILES;
    char name[PATH_MAX];

    if (conf_read(conf, slurm, &files_left) < 0) {
        finding_add("slurm", LEVEL_PROBLEM, "correct SLURM_CONF, or make the file readable",
                    "%s cannot be read: %s", conf, strerror(errno));
        return;
    }
    text_copy(name, sizeof(name), *slurm->plugstack ? slurm->plugstack : "plugstack.conf");
    path_beside(conf, name, slurm->plugstack);
}

bool slurm_check(struct slurm *slurm)
{
    const char *program = program_find(slurm);
    char conf[PATH_MAX];

    if (program)
        default_folder_find(program, slurm->plugin_folders);
    bool has_conf = conf_find(slurm->plugin_folders, conf);

    if (!program)
        finding_add("slurm", LEVEL_NOTE, "if this machine has Slurm, put its commands on PATH",
                    "sinfo is not on PATH, so %s",
                    has_conf ? "Slurm's version is unknown" : "only `gcoll run` is checked");
    if (has_conf)
        plugstack_locate(conf, slurm);
    else if (program)
        finding_add("slurm", LEVEL_NOTE,
                    "set SLURM_CONF; at a configless site, run `srun gcoll doctor`",
                    "no slurm.conf is found here, so plugstack.conf is not checked");
    return program || has_conf;
}

bool slurm_plugin_find(const struct slurm *slurm, const char *name, char path[PATH_MAX])
{
    struct word rest = word_of(slurm->plugin_folders), folder;

    while (word_split(&rest, ':', &folder)) {
        snprintf(path, PATH_MAX, "%.*s/%s", folder.length, folder.start, name);
        if (folder.length > 0 && access(path, F_OK) == 0)
            return true;
    }
    text_copy(path, PATH_MAX, name);
    return false;
}

/* Returns the fix, or NULL if nothing is missing. */
static const char *pmix_lack(const struct slurm *slurm, struct error *lack)
{
    char path[PATH_MAX];
    struct binary plugin;
    struct output output;
    struct error cause;

    if (!slurm_plugin_find(slurm, "mpi_pmix.so", path) || binary_read(path, &plugin, &cause) < 0) {
        error_format(lack, "Slurm has no mpi_pmix.so in %s", slurm->plugin_folders);
        return "for PMIx, build Slurm with --with-pmix";
    }
    if (*plugin.libpmix && !library_loads(plugin.libpmix, &output)) {
        error_format(lack, "Slurm's PMIx plugin cannot load its library (%s)", output.text);
        return "install PMIx there; on Debian and Ubuntu, the package libpmix-dev";
    }
    if (program_libraries(PMIX_HELPER, &output) != OUTCOME_DONE ||
        strstr(output.text, "not found")) {
        error_format(lack, PMIX_HELPER " or one of its libraries is missing");
        return "install libpmix, and a gcoll that was built with it";
    }
    return NULL;
}

void pmix_check(const struct slurm *slurm, const struct settings *settings)
{
    struct error lack;
    const char *fix;

    if (!*slurm->plugin_folders)
        finding_add("pmix", LEVEL_NOTE, "name it as PluginDir in slurm.conf",
                    "Slurm's plugin folder is unknown, so PMIx is not checked");
    else if (!(fix = pmix_lack(slurm, &lack)))
        finding_add("pmix", LEVEL_OK, NULL, "Slurm and gcoll have PMIx");
    else if (settings->exchange == EXCHANGE_PMIX)
        finding_add("pmix", LEVEL_PROBLEM, fix, "%s, but exchange=pmix is set", lack.text);
    else
        finding_add("pmix", LEVEL_NOTE, fix, "%s, so steps use the direct exchange", lack.text);
}
