/* Keeps MPI moving while this rank waits for gcoll. A peer may be unable to reach the collective
 * until a send, a receive or a one-sided call has advanced here, and the last has no request by
 * which to tell. */
#pragma once

/* Both are local. */
int poll_open(void);
void poll_close(void);

/* Only for a thread that is inside a call of the program's to MPI. */
void poll_mpi(void);

/* For each call that gcoll takes. A rank that always comes last never waits in gcoll. */
void poll_mpi_now_and_then(void);
