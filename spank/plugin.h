/* The internal interface of gcoll's Slurm SPANK plugin, grouped by source file. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include <slurm/spank.h>

#include "config/plugstack_args.h"

#define DISABLED_TEXT "the site has disabled gcoll, so this step runs without it"

/* options.c: the flags of srun, sbatch and salloc. */

enum request {
    REQUEST_NONE,
    REQUEST_OFF,
    REQUEST_ON
};

struct options {
    enum request request;
    bool typed;                 /* any gcoll option is on this command line */
    char *texts[SETTING_COUNT]; /* as given, or NULL */
    struct mesh typed_mesh;     /* on this command line, as against inherited from sbatch */
};

extern struct options options;

void options_register(spank_t spank);

/* What --gcoll says in the environment that sbatch or salloc left. */
enum request options_inherited_request(void);

/* Before a further component of a heterogeneous step is parsed. */
void options_next_component(void);

/* Prints the error and exits, because Slurm ignores an optional plugin's failures. */
_Noreturn void command_fail(const char *text);

/* srun.c */

/* In srun, sbatch and salloc: drops what gcoll set for the task that runs the command. */
void outer_step_forget(void);

void srun_init(int argc, char **argv);
void srun_options_done(void);
void srun_step_created(spank_t spank);

/* Each is zero if it is not known. */
struct slurm_settings {
    const char *plugin_dir, *mpi_default;
    struct port_range srun_ports;
    bool kill_on_bad_exit;
};

struct slurm_settings slurm_settings_get(void);

/* mpi_type.c */

/* Undoes the choice that gcoll made for an outer step. */
void mpi_type_forget(void);
void mpi_type_select_pmix(bool heterogeneous);

/* Whether the command shows MPICH, and gcoll may give it PMI-2, without which it has no world. */
bool mpi_type_needs_pmi2(char *const *command, int words);
void mpi_type_select_pmi2(void);

/* The user has given --mpi, which beats gcoll's choice. */
void mpi_type_yield(void);

/* In every task, as the user, once gcoll has done with PMIx. */
void mpi_type_task_init(spank_t spank);

/* stepd.c */

void stepd_init(spank_t spank, int argc, char **argv);
void stepd_task_init(spank_t spank, int argc, char **argv);
void stepd_task_exited(spank_t spank);
void stepd_exit(void);

void task_variables_remove(spank_t spank, const char *prefix);
