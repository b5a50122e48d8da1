/* A SPANK plugin that stands in for more nodes than there are: `huge_step.so NAME VALUE` changes
 * one of Slurm's variables before gcoll's plugin reads it. */
#include <slurm/spank.h>

SPANK_PLUGIN(huge_step, 1)

int slurm_spank_task_init(spank_t spank, int argc, char **argv)
{
    return argc == 2 ? (int)spank_setenv(spank, argv[0], argv[1], 1) : -1;
}
