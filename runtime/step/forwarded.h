/* What srun's side of the plugin tells the nodes, beside the settings. Their names begin with
 * SLURM, which lets them through --export=NONE. No task sees them. */
#pragma once

#define FORWARDED_PREFIX "SLURM_GCOLL_"

/* Set for a step that uses gcoll. */
#define FORWARDED_STEP FORWARDED_PREFIX "STEP"
#define STEP_ASKED "asked"
#define STEP_REFUSED "refused" /* srun has said why the tasks must not run */

/* Set if the user bound the tasks with --cpu-bind. */
#define FORWARDED_USER_BINDS FORWARDED_PREFIX "USER_BINDS"
/* The job's --cpus-per-task, where srun did not take it over. */
#define FORWARDED_JOB_CPUS FORWARDED_PREFIX "JOB_CPUS"
/* TOKEN:PORT of the roll call, on the machine where srun runs. */
#define FORWARDED_MEETING FORWARDED_PREFIX "MEETING"
