/* Keeps the library's file descriptors and the program's apart.
 *
 * A program may have closed its standard descriptors and still write to them, or may close every
 * descriptor and then open files under the same numbers. So the library's descriptors get high
 * numbers. */
#pragma once

#include <stdbool.h>

/* Fills any gap among descriptors 0 to 2 with one that can be neither read nor written. Call it
 * before any is opened, also by a fabric's library. False if there is no room for another. */
bool descriptors_reserve_standard(void);

/* Moves a new descriptor out of the program's way, if there is room. Passes -1 through. */
int descriptor_move_up(int fd);
