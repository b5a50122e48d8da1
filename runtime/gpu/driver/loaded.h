/* Finds out which libraries the program has loaded. Device memory cannot exist without a GPU's
 * driver, so in a program without one gcoll never has to look up where a pointer points. */
#pragma once

#include <link.h>
#include <stdbool.h>

/* The link that follows the marked library, or one that is never NULL. */
extern struct link_map *const *loaded_watch __attribute__((visibility("hidden")));

/* True only if no driver was found, and nothing has been loaded since the mark. */
__attribute__((always_inline)) static inline bool loaded_is_at_rest(void)
{
    return !__atomic_load_n(__atomic_load_n(&loaded_watch, __ATOMIC_RELAXED), __ATOMIC_RELAXED);
}

/* Before the first search: marks the newest library. That one then stays loaded. */
void loaded_mark(void);

/* After a search. One thread at a time may call these two. */
void loaded_rest(bool driverless);

/* Changes whenever a library is loaded. */
unsigned long long loaded_generation(void);

/* A handle of the first library whose file name has the prefix, or NULL. The library stays
 * loaded. */
void *loaded_find(const char *prefix);
