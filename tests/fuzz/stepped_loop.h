/* The agent's loop, run by hand and on a clock of its own. */
#pragma once

#include "util/loop.h"

/* For the start of an input: the one loop, with no timer set, at the start of a second. */
struct loop *loop_reset(void);

/* Returns once no descriptor is ready. */
void loop_drain(void);

/* Skips to the next timer, if there is one, and runs it. */
void loop_skip(void);

/* Both ends are non-blocking. Returns one. */
int socket_pair(int *other);

/* A listener under a name of the kernel's choice, and a connection to the last such listener. */
int local_listen(void);
int local_connect(void);

/* Frees a search tree, but not its keys. */
void search_tree_free(void *root);
