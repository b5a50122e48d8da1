/* Examines a step's command for launchers such as torchrun and for GPUs that it hides, which
 * decide the variables that gcoll sets. The scan sees into `sh -c '...'`, but not into a
 * script's file, except for PYTHONPATH. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum launcher {
    LAUNCHER_UNSEEN,
    LAUNCHER_TORCHRUN, /* it takes the defaults of its options from PET_* */
    LAUNCHER_OTHER,    /* it numbers its processes by its own options alone */
};

/* Besides a number of nodes. */
enum {
    NNODES_UNSAID = 0,
    NNODES_OF_STEP = -1, /* by a variable that gcoll sets to the step's size */
    NNODES_OWN = -2      /* its options set up a group of their own, or cannot be read */
};

struct command_traits {
    int32_t torchrun_nodes; /* the most that its options allow */
    uint8_t launcher;       /* enum launcher */
    bool names_ranks;       /* it expands $RANK, $MASTER_ADDR or another of that family */
    bool minds_python_path; /* from command_minds_python_path() */
    uint8_t gpus_left; /* how many GPUs it leaves visible to each task, or 0 if it hides none */
};

/* `environment` is the task's, and ends with NULL. */
struct command_traits command_examine(char *const *words, int count, char *const *environment);

/* Whether PYTHONPATH is empty, and the command or a shell script that it names mentions it. Giving
 * it a value would then change what ${PYTHONPATH:-DIR} or DIR:$PYTHONPATH means. */
bool command_minds_python_path(char *const *words, int count, char *const *environment);

/* Reads a value of torchrun's --nnodes, such as "2" or "1:4". */
int command_nnodes_read(const char *value);
