/* Background threads for GPU work, and their handling at exit. NCCL's calls can block and nobody
 * may be waiting for a queued collective, so threads build and end NCCL communicators and watch
 * jobs. */
#pragma once

#include <stdbool.h>

/* Starts a detached thread that takes none of the program's signals. */
bool gpu_thread_start(const char *name, void *(*function)(void *), void *argument);

/* Starts a thread that destroys or aborts an NCCL communicator, and calls gpu_ending_done() last.
 * exit() waits briefly for the thread, because the GPU's runtime would shut down beneath it. */
bool gpu_ending_start(void *(*function)(void *), void *argument);

/* The same wait for a thread that already runs. */
void gpu_ending_begin(void);
void gpu_ending_done(void);

/* Has exit() call the handler, perhaps twice. If the caller is the main thread and calls exit()
 * itself, the handler runs before all others, even those that a library has yet to register. */
void gpu_at_exit(void (*handler)(void));

/* For exit handlers. False if the lock cannot be had: it may be this thread's own, if a signal
 * handler exits. */
bool gpu_lock_at_exit(void);

/* Advances all requests as far as they go without waiting, and looks for failures. */
void gpu_progress(void);

/* Sleeps with the runtime lock released. */
void gpu_nap(int milliseconds);

/* From now on a thread looks after jobs that nobody waits for. A program that waits on its stream
 * would otherwise never learn that a peer has died. */
bool gpu_watch(void);
