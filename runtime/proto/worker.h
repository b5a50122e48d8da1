/* How a task's environment describes its workers under --gcoll-workers. A launcher passes the whole
 * environment on to each, so there is a record for every worker: the variables that are its own, as
 * "NAME=VALUE;...". */
#pragma once

#include "util/error.h"
#include "util/text.h"

#define WORKERS_VARIABLE "GCOLL_TASK_WORKERS"
#define WORKER_RECORD_FORMAT "GCOLL_WORKER_%d"

/* In a record: lists, and absent where the worker is not to be bound. */
#define WORKER_CPUS_VARIABLE "GCOLL_WORKER_CPUS"
#define WORKER_NUMA_VARIABLE "GCOLL_WORKER_NUMA"

/* This process's record, which is empty in a step without workers. NULL if the launcher's variables
 * do not fit the task's. */
const char *worker_record(struct error *error);

/* The worker's own value, or else the task's. Its start is NULL if there is neither. */
struct word worker_variable(const char *name);
