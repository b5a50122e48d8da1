/* Checks gcoll's own installation: the plugin, the helpers, gcoll.conf, the GCOLL_ variables and
 * the tuning table. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "algo/algorithm.h"
#include "cli/doctor/doctor.h"
#include "config/site.h"
#include "config/tuning_file.h"
#include "config/typos.h"

#define REINSTALL "install all of gcoll from one build, on every node"

static bool release_check(const char *check, const char *path, const struct binary *binary)
{
    if (!strcmp(binary->release, PACKAGE_VERSION))
        return true;
    finding_add(check, LEVEL_PROBLEM, REINSTALL,
                "%s is from %s%s, and this command from gcoll " PACKAGE_VERSION, path,
                *binary->release ? "gcoll " : "an earlier release", binary->release);
    return false;
}

void plugin_check(const char *path, const struct slurm *slurm)
{
    struct binary plugin;
    struct error cause = { "it is no Slurm plugin" };

    if (binary_read(path, &plugin, &cause) < 0 || !plugin.slurm_version) {
        finding_add("plugin", LEVEL_PROBLEM,
                    "correct the path in plugstack.conf, or install gcoll there, readable for all",
                    "Slurm cannot load %s: %s", path, cause.text);
        return;
    }
    unsigned major = plugin.slurm_version >> 16, minor = plugin.slurm_version >> 8 & 0xff;
    bool same_release = release_check("plugin", path, &plugin);

    /* Slurm ignores the third number. */
    if (slurm->version && slurm->version >> 8 != plugin.slurm_version >> 8)
        finding_add("plugin", LEVEL_PROBLEM,
                    "rebuild gcoll with this Slurm's headers, and install it on every node",
                    "%s was built for Slurm %u.%02u, so Slurm %u.%02u does not load it", path,
                    major, minor, slurm->version >> 16, slurm->version >> 8 & 0xff);
    else if (same_release)
        finding_add("plugin", LEVEL_OK, NULL, "%s is gcoll " PACKAGE_VERSION " for Slurm %u.%02u",
                    path, major, minor);
}

static bool helper_check(const char *name, bool needed)
{
    char path[PATH_MAX];
    struct binary helper;
    struct output output;
    struct error cause;

    snprintf(path, sizeof(path), GCOLL_LIBEXECDIR "/%s", name);
    if (!needed && access(path, F_OK) < 0)
        return true;
    if ((access(path, X_OK) < 0 ? error_set(&cause, "%s", strerror(errno))
                                : binary_read(path, &helper, &cause)) < 0) {
        finding_add("helpers", LEVEL_PROBLEM, REINSTALL, "%s cannot be run: %s", path, cause.text);
        return false;
    }
    if (!release_check("helpers", path, &helper))
        return false;
    char *missing = needed && program_libraries(path, &output) == OUTCOME_DONE
                        ? strstr(output.text, " => not found")
                        : NULL;

    if (missing) {
        *missing = '\0';
        const char *tab = strrchr(output.text, '\t');

        finding_add("helpers", LEVEL_PROBLEM, "install that library on every node",
                    "%s needs %s, which is missing", path, tab ? tab + 1 : output.text);
    }
    return !missing;
}

void helpers_check(bool for_slurm)
{
    bool sound = helper_check("gcoll-task", true);

    sound &= helper_check("gcoll-agent", true);
    sound &= helper_check("gcoll-meet", for_slurm);
    sound &= helper_check("gcoll-pmix", false);
    if (sound)
        finding_add("helpers", LEVEL_OK, NULL,
                    "those in " GCOLL_LIBEXECDIR " are gcoll " PACKAGE_VERSION);
}

void site_file_check(struct settings *settings)
{
    struct error error;

    if (site_file_load(settings, &error) < 0)
        finding_add_error("settings", "", &error);
    else
        finding_add("settings", LEVEL_OK, NULL, SITE_FILE_PATH " is %s",
                    access(SITE_FILE_PATH, F_OK) == 0 ? "valid" : "absent, and not needed");
}

void variables_check(struct settings *settings)
{
    uint64_t unused;
    struct error error;

    if (settings_read_environment(settings, "GCOLL_", &error) < 0 ||
        site_settings_check(settings, &error) < 0 ||
        override_parse("algorithm", settings->algorithm, &unused, &error) < 0)
        finding_add_error("settings", "", &error);
    for (char **each = environ; *each; each++)
        if (variable_is_misspelt(*each, &error))
            finding_add_error("settings", "", &error);
}

void tuning_check(const struct settings *settings)
{
    const char *path = *settings->tuning ? settings->tuning : TUNING_DEFAULT_PATH;
    struct tuning tuning;
    struct error error;

    if (tuning_load(settings->tuning, &tuning, &error) < 0) {
        finding_add_error("tuning", "", &error);
        return;
    }
    bool sound = true;

    for (uint32_t i = 0; sound && i < tuning.count; i++)
        sound = rule_names_check(i + 1, tuning.rules[i].collective, tuning.rules[i].algorithm,
                                 &error) == 0;
    if (!sound)
        finding_add_error("tuning", path, &error);
    else if (tuning.rules)
        finding_add("tuning", LEVEL_OK, NULL, "%s is valid", path);
    else
        finding_add("tuning", LEVEL_OK, NULL, "there is no table, so the built-in rules apply");
    free(tuning.rules);
}
