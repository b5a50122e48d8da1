/* `gcoll doctor` checks this machine's set-up, and gives a fix for each finding. It only reads: it
 * loads no Slurm plugin, and needs no Slurm controller. Under srun it also compares the nodes. */
#pragma once

#include <limits.h>
#include <sys/resource.h>

#include "config/plugstack_args.h"
#include "proto/nodeinfo.h"

enum level {
    LEVEL_OK,
    LEVEL_NOTE,   /* gcoll works, but without something */
    LEVEL_PROBLEM /* launches fail, are slow, or put other jobs at risk */
};

/* `fix` is NULL for LEVEL_OK only. */
void finding_add(const char *check, enum level level, const char *fix, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* The next findings are about that node, until NULL says this one again. */
void finding_node_set(const char *node);

/* Adds an error message as a problem. The advice after its semicolon becomes the fix. */
void finding_add_error(const char *check, const char *place, const struct error *error);

enum {
    MAX_INCLUDED_FILES = 256 /* by slurm.conf, which may include itself */
};

/* What is known of this machine's Slurm. Texts are empty, and the version is 0, if unknown. */
struct slurm {
    unsigned version; /* as Slurm packs it, without the third number */
    char plugstack[PATH_MAX];
    char plugin_folders[PATH_MAX]; /* with colons */
    bool lists_gcoll;              /* plugstack.conf does, with this policy */
    struct site_policy policy;
};

/* The checks. Those that take non-const settings apply the source that they check to them. */
bool slurm_check(struct slurm *slurm); /* false if there is no Slurm */
void plugstack_check(struct slurm *slurm, struct settings *settings);
void pmix_check(const struct slurm *slurm, const struct settings *settings);
void plugin_check(const char *path, const struct slurm *slurm);
void helpers_check(bool for_slurm);
void site_file_check(struct settings *settings);
void variables_check(struct settings *settings);
void tuning_check(const struct settings *settings);
void limits_check(bool has_rdma);
void locked_memory_check(struct rlimit locked);
void subnets_check(const struct settings *settings);
void expected_rails_check(const struct settings *settings, bool on_compute_node);
bool rdma_check(const struct settings *settings); /* false if there is no device */
void gpus_check(void);
void step_check(void); /* last, because it removes Slurm's variables */

/* Prints what must be alike on all nodes. */
void node_describe(const char *node, const struct slurm *slurm, const struct settings *settings);

/* Compares what the nodes of a hostlist have printed so. False if none has. Changes `text`. */
bool descriptions_compare(char *text, const char *node_list);

/* `name` if it is absolute, and otherwise that name in the folder of `file`. */
void path_beside(const char *file, const char *name, char path[PATH_MAX]);

/* Looks for a file as Slurm looks for a plugin. */
bool slurm_plugin_find(const struct slurm *slurm, const char *name, char path[PATH_MAX]);

/* What a program or library says of itself, read from its file. */
struct binary {
    char release[RELEASE_BYTES]; /* gcoll's; empty if it has none */
    char plugin_name[32];
    unsigned slurm_version;
    char libpmix[PATH_MAX]; /* the path that it opens, if that is written in it */
};

int binary_read(const char *path, struct binary *binary, struct error *error);

enum outcome {
    OUTCOME_DONE,
    OUTCOME_ABSENT,
    OUTCOME_FAILED /* also if it took too long */
};

struct output {
    char text[8192]; /* both streams, or why it failed */
};

/* These run in a child process with a limit of a few seconds. A program without a slash is sought
 * on PATH. */
enum outcome program_version(const char *program, struct output *output);
enum outcome program_libraries(const char *program, struct output *output); /* as ldd has them */
bool library_loads(const char *name, struct output *output);
