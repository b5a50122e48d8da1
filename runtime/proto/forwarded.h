/* The environment variables by which srun's side of the plugin informs the nodes, beside the
 * settings. Their names begin with SLURM, which lets them through --export=NONE. No task sees
 * them. */
#pragma once

#define FORWARDED_PREFIX "SLURM_GCOLL_"

/* Set for a step that has gcoll. */
#define FORWARDED_STEP FORWARDED_PREFIX "STEP"
#define STEP_ASKED "asked"
#define STEP_BY_DEFAULT "default" /* the site's */
#define STEP_REFUSED "refused"    /* srun has said why the tasks must not run */

/* Set if the user bound the tasks with --cpu-bind. */
#define FORWARDED_USER_BINDS FORWARDED_PREFIX "USER_BINDS"
/* Set if the mesh was typed on srun's command line, and so must fit the step. */
#define FORWARDED_MESH_TYPED FORWARDED_PREFIX "MESH_TYPED"

/* The job's --cpus-per-task, where srun did not take it over. */
#define FORWARDED_JOB_CPUS FORWARDED_PREFIX "JOB_CPUS"

/* Set if a task that fails ends the step, by --kill-on-bad-exit or the site's default for it. */
#define FORWARDED_KILL_ON_BAD_EXIT FORWARDED_PREFIX "KILL_ON_BAD_EXIT"
/* Set under --wait-for-children. */
#define FORWARDED_WAIT_FOR_CHILDREN FORWARDED_PREFIX "WAIT_FOR_CHILDREN"

/* LOW-HIGH: slurm.conf's SrunPortRange, if it has one. */
#define FORWARDED_SRUN_PORTS FORWARDED_PREFIX "SRUN_PORTS"

/* PORT:TICKET of gcoll-meet, on the machine where srun runs; or else why there is none. The ticket
 * is the secret that authenticates the meeting's records. */
#define FORWARDED_TICKET FORWARDED_PREFIX "TICKET"
/* A second secret of that length, which lets a node say only that it cannot start its agent. */
#define FORWARDED_WITHDRAWAL FORWARDED_PREFIX "WITHDRAWAL"

enum {
    TICKET_LETTERS = 32
};

/* The release of srun's plugin. Unlike the rest, it is set only for `gcoll doctor`, also without
 * --gcoll, and the task sees it. */
#define SRUN_RELEASE_VARIABLE "SLURM_SPANK_GCOLL_RELEASE"

/* gcoll-meet's descriptors. The pipe brings the two secrets, and closes when srun ends. */
enum {
    MEET_LISTENER_FD = 3,
    MEET_PIPE_FD
};
