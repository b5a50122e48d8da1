/* gcoll's threads for GPUs. */
#pragma once

#include <stdbool.h>

/* Starts a detached one that takes none of the program's signals. */
bool gpu_thread_start(const char *name, void *(*function)(void *), void *argument);

/* Starts one that destroys or aborts an NCCL communicator, and calls gpu_ending_done() last. An
 * exit waits a little for it, because the GPU's runtime would shut down beneath it. */
bool gpu_ending_start(void *(*function)(void *), void *argument);
void gpu_ending_done(void);

/* Advances all requests as far as they go without waiting, and looks for failures. */
void gpu_progress(void);

/* Lets go of the lock for so long. */
void gpu_nap(int milliseconds);

/* From now on a thread looks after jobs that nobody waits for. A program that waits on its stream
 * would otherwise never learn that a peer has died. */
bool gpu_watch(void);
