/* Starts a library thread inside the user's program. */
#pragma once

/* The thread is detached, and takes none of the program's signals. Returns 0 or an errno. */
int thread_start(const char *name, void *(*function)(void *), void *argument);
