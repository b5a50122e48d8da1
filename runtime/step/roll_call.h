/* The roll call before the PMIx fence.
 *
 * While slurmstepd forks its tasks it runs as the user, and cannot authenticate the connections of
 * its PMIx server. A fence that reaches it then is lost, and hangs the step. An MPI program starts
 * too slowly to meet this often, but gcoll's fence comes at once. So each agent first reports to
 * gcoll-meet, a helper beside srun, which ends when every task has been counted.
 *
 * Nothing else depends on it: an agent goes on however its connection ends, or if there is none. */
#pragma once

#include <stdint.h>

/* gcoll-meet's descriptors. It ends too when srun closes the pipe, which first brings the token. */
enum {
    MEET_LISTENER_FD = 3,
    MEET_PIPE_FD
};

struct roll_call_answer {
    uint64_t token; /* random, so that a stray connection is not counted */
    uint32_t local_count, world_size;
};
