/* What a benchmark program needs from the operating system. */
#ifndef BENCH_PROCESS_H
#define BENCH_PROCESS_H

#include <stddef.h>

_Noreturn void die(const char *reason);

/* Page-aligned, and already touched. */
void *allocate(size_t bytes);

double now_seconds(void);

/* This task's number and the step's task count, which are known before any library is open. */
int task_rank(void);
int task_count(void);

/* Moves task r to the (r mod n)-th of the machine's n CPUs, wherever the launcher put it. */
void pin_task(void);

#endif
