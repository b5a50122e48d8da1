/* Finds out which libraries the program has loaded. Device memory cannot exist without a GPU's
 * driver, so in a program without one gcoll never has to look up where a pointer points. */
#pragma once

/* Changes whenever a library is loaded. */
unsigned long long loaded_generation(void);

/* A handle of the first library whose file name has the prefix, or NULL. The library stays
 * loaded. */
void *loaded_find(const char *prefix);
