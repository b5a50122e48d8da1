/* The entry points of gcoll's Slurm plugin: SPANK hooks, which only dispatch. The plugin runs
 * inside every srun and slurmstepd of a site, so it links libc alone. No hook on a node ever
 * returns a failure, because Slurm could then drain the node. */
#include "spank/plugin.h"

SPANK_PLUGIN(gcoll, 1)

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
    options_register(spank);
    if (spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_ALLOCATOR)
        outer_step_forget();
    if (spank_context() == S_CTX_LOCAL)
        srun_init(argc, argv);
    return ESPANK_SUCCESS;
}

int slurm_spank_init_post_opt(spank_t spank, int argc, char **argv)
{
    if (spank_context() == S_CTX_LOCAL)
        srun_options_done();
    else if (spank_context() == S_CTX_REMOTE)
        stepd_init(spank, argc, argv);
    return ESPANK_SUCCESS;
}

int slurm_spank_local_user_init(spank_t spank, int argc, char **argv)
{
    (void)argc;
    (void)argv;
    srun_step_created(spank);
    return ESPANK_SUCCESS;
}

int slurm_spank_task_init(spank_t spank, int argc, char **argv)
{
    stepd_task_init(spank, argc, argv);
    mpi_type_task_init(spank);
    return ESPANK_SUCCESS;
}

int slurm_spank_task_exit(spank_t spank, int argc, char **argv)
{
    (void)argc;
    (void)argv;
    stepd_task_exited(spank);
    return ESPANK_SUCCESS;
}

int slurm_spank_exit(spank_t spank, int argc, char **argv)
{
    (void)spank;
    (void)argc;
    (void)argv;
    if (spank_context() == S_CTX_REMOTE)
        stepd_exit();
    return ESPANK_SUCCESS;
}
