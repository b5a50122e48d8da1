/* plugstack.conf, as `gcoll doctor` reads it. No path in the input is opened: `include self` leads
 * back to the input, and all else to nothing. */
#include <stdarg.h>
#include <stdio.h>

#include "cli/doctor/doctor.h"
#include "tests/fuzz/fuzz.h"

static bool passed;

void fuzz_seeds(void)
{
    seed_texts((const char *[]){
        "# Plugins\noptional /usr/lib/spank_gcoll.so default=on ports=50000-50999 bind=cores\n",
        "required spank_pyxis.so\nrequired spank_gcoll.so disable\noptional gcoll.so\n",
        "include plugstack.conf.d/*.conf\r\nOptional gcoll\n", "include self\n", NULL });
}

void finding_add(const char *check, enum level level, const char *fix, const char *format, ...)
{
    struct error text;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text.text, sizeof(text.text), format, arguments);
    va_end(arguments);
    assert(check && (level == LEVEL_OK) == !fix);
    passed |= level == LEVEL_OK;
}

void finding_add_error(const char *check, const char *place, const struct error *error)
{
    finding_add(check, LEVEL_PROBLEM, error->text, "%s: %s", place, error->text);
}

void path_beside(const char *file, const char *name, char path[PATH_MAX])
{
    text_copy(path, PATH_MAX, strcmp(name, "self") == 0 ? file : "");
}

bool slurm_plugin_find(const struct slurm *slurm, const char *name, char path[PATH_MAX])
{
    (void)slurm;
    return text_copy(path, PATH_MAX, name);
}

int binary_read(const char *path, struct binary *binary, struct error *error)
{
    *binary = (struct binary){ 0 };
    return error_set(error, "%s is absent", path);
}

void plugin_check(const char *path, const struct slurm *slurm)
{
    (void)slurm;
    text_touch(path);
}

bool fuzz_input(void *data, size_t size)
{
    struct slurm slurm = { 0 };
    struct settings settings;

    text_copy(slurm.plugstack, sizeof(slurm.plugstack), file_of(data, size));
    settings_init(&settings);
    passed = false;
    plugstack_check(&slurm, &settings);
    return passed;
}
