/* Reads Slurm's settings from srun's own copy of slurm.conf, because the public call for that
 * would ask the controller at every launch. Where srun does not export the copy, nothing is
 * known. */
#include <slurm/slurm.h>

#include "spank/plugin.h"

extern slurm_conf_t slurm_conf __attribute__((weak));

struct slurm_settings slurm_settings_get(void)
{
    if (!&slurm_conf)
        return (struct slurm_settings){ 0 };
    const uint16_t *ports = slurm_conf.srun_port_range;

    return (struct slurm_settings){
        .plugin_dir = slurm_conf.plugindir,
        .mpi_default = slurm_conf.mpi_default,
        .srun_ports = { ports ? ports[0] : 0, ports ? ports[1] : 0 },
        .kill_on_bad_exit = slurm_conf.kill_on_bad_exit,
    };
}
