/* Background threads for GPU work, and their handling at exit. NCCL's calls can block and nobody
 * may be waiting for a queued collective, so threads build and end NCCL communicators and watch
 * jobs. The functions expect the context's lock, unless they say otherwise. */
#pragma once

#include "gpu/state.h"

/* Releases the lock until gpu_signal(), or for so long. */
void gpu_wait(struct gpu_context *own, int64_t milliseconds);

static inline void gpu_signal(struct gpu_context *own)
{
    pthread_cond_broadcast(&own->changed);
}

/* An ending is a thread's work of destroying or aborting an NCCL communicator. exit() waits briefly
 * for it, because the GPU's runtime would shut down beneath it. */
void gpu_ending_begin(struct gpu_context *own);
void gpu_ending_done(struct gpu_context *own);

/* Begins an ending on a new thread, which must call gpu_ending_done(). */
bool gpu_ending_start(struct gpu_context *own, void *(*function)(void *), void *argument);

/* Has exit() call the handler, perhaps twice. If the caller is the main thread and calls exit()
 * itself, the handler runs before all others, even those that a library has yet to register. */
void gpu_at_exit(struct gpu_context *own, void (*handler)(int status, void *own));

/* Takes the lock in an exit handler. False in a forked child, and if the lock cannot be had: it may
 * be this thread's own, if a signal handler exits. */
bool gpu_lock_at_exit(struct context *context);

/* From now on a thread looks after jobs that nobody waits for. A program that waits on its stream
 * would otherwise never learn that a peer has died. */
bool gpu_watch(struct gpu_context *own);
