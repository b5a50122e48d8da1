/* A program may test a weak reference, as in `if (MPI_Init)`, to learn whether it has MPI, or a
 * recent one. The functions of this library must not make it believe so. */
#pragma once

/* In all loaded objects, sets such references to NULL where only this library defines the function.
 * `mpi` is the real library, or NULL. */
void weak_references_clear(void *mpi);
