/* Keeps the library's file descriptors and the program's apart.
 *
 * A program may have closed its standard descriptors and still write to them, or may close every
 * descriptor and then open files under the same numbers. So the library's descriptors get high
 * numbers, and it stops using all of them once its socket to the agent has been closed. */
#pragma once

#include <stdbool.h>

/* Fills any gap among descriptors 0 to 2 with one that can be neither read nor written. Call it
 * before any is opened, also by a fabric's library. */
void descriptors_reserve_standard(void);

/* Moves a new descriptor out of the program's way, if there is room. Passes -1 through. */
int descriptor_move_up(int fd);

/* Remembers which file `runtime.agent_fd` is. */
void descriptors_note(void);

/* Whether `runtime.agent_fd` is still that file. Makes only a system call, so that a forked child
 * may ask. */
bool descriptors_are_own(void);

/* As descriptors_are_own(). If the descriptors have been closed, every communicator fails, and the
 * library forgets their numbers. */
bool descriptors_check(void);
