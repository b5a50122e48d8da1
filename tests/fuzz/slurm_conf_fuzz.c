/* What `gcoll doctor` reads of Slurm: its version, its libraries, and slurm.conf. No path in the
 * input is opened: a name that ends in `self` leads back to the input, and all else to nothing. */
#include <stdarg.h>
#include <stdio.h>

#include "cli/doctor/doctor.h"
#include "tests/fuzz/fuzz.h"

enum source {
    VERSION,
    LIBRARIES,
    CONF,
    SOURCE_COUNT
};

static struct output outputs[CONF];
static const char *conf;
static int opened, problems;

void fuzz_seeds(void)
{
    static const char *const seeds[][SOURCE_COUNT] = {
        { "slurm 22.05.8", "\tlibslurmfull.so => /usr/lib/slurm/libslurmfull.so (0x7f00)\n",
          "ClusterName=c # one\nPlugStackConfig=/etc/plugstack.conf\n" },
        { "sinfo: warning\nslurm-wlm 24.11.0-0rc1", "libpmix.so.2 => not found",
          "plugindir = \"/a:/b\"\r\nInclude other.conf\nplugstackconfig=stack.conf" },
        { "", "", "include self\n" },
    };

    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        for (int source = 0; source < SOURCE_COUNT; source++)
            seed_append_record(source, seeds[i][source], strlen(seeds[i][source]));
        seed_end();
    }
}

/* fuzz.mk points doctor_slurm.c to these two. */
int fuzz_access(const char *path, int mode)
{
    (void)mode;
    return strstr(path, "mpi_pmix") ? 0 : -1;
}

FILE *fuzz_fopen(const char *path, const char *mode)
{
    if (!conf || strcmp(basename(path), "self") != 0)
        return NULL;
    assert(++opened <= MAX_INCLUDED_FILES);
    return fopen(conf, mode);
}

void finding_add(const char *check, enum level level, const char *fix, const char *format, ...)
{
    struct error text;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text.text, sizeof(text.text), format, arguments);
    va_end(arguments);
    assert(check && (level == LEVEL_OK) == !fix);
    problems += level == LEVEL_PROBLEM;
}

enum outcome program_version(const char *program, struct output *output)
{
    (void)program;
    *output = outputs[VERSION];
    return *output->text ? OUTCOME_DONE : OUTCOME_ABSENT;
}

enum outcome program_libraries(const char *program, struct output *output)
{
    (void)program;
    *output = outputs[LIBRARIES];
    return OUTCOME_DONE;
}

bool library_loads(const char *name, struct output *output)
{
    (void)output;
    return *name;
}

int binary_read(const char *path, struct binary *binary, struct error *error)
{
    (void)error;
    text_touch(path);
    *binary = (struct binary){ 0 };
    return 0;
}

static bool source_take(struct record record)
{
    enum source source = record.kind % SOURCE_COUNT;
    char *text = text_of(record.data, record.size);

    if (source == CONF)
        conf = file_of(record.data, record.size);
    else
        text_copy(outputs[source].text, sizeof(outputs[source].text), text);
    free(text);
    return true;
}

bool fuzz_input(void *data, size_t size)
{
    struct slurm slurm = { 0 };

    setenv("SLURM_CONF", "/conf/self", 1);
    *outputs[VERSION].text = *outputs[LIBRARIES].text = '\0';
    conf = NULL;
    opened = problems = 0;
    records_each(data, size, source_take);
    slurm_check(&slurm);
    assert((slurm.version & ~0xffff00U) == 0);
    assert(problems == !conf + (*outputs[VERSION].text && !slurm.version));
    assert(*slurm.plugstack == (conf ? '/' : '\0') && !strpbrk(slurm.plugstack, "#\r\n"));
    pmix_check(&slurm, &(struct settings){ 0 });
    return slurm.version && conf;
}
