/* Coroutines, so that each rank can be an ordinary blocking program in a process with one thread.
 * With threads, every turn would wait for the kernel's scheduler, which is slow on a busy
 * machine. */
#pragma once

#include <stdbool.h>

struct fiber *fiber_create(void (*run)(void *argument), void *argument);
void fiber_destroy(struct fiber *fiber);

/* Runs the fiber until it pauses, or returns: then the result is false. */
bool fiber_resume(struct fiber *fiber);

/* Returns from the running fiber to the caller of fiber_resume(). */
void fiber_pause(void);
