/* Reads a setting from another library's file of KEY = VALUE lines, such as NCCL's or Open
 * MPI's. */
#pragma once

#include "util/text.h"

/* The key's last value in the file whose path is `prefix` and then `suffix`. The result is valid
 * until the next call, and its `start` is NULL if there is no such prefix, file or key. */
struct word foreign_setting(const char *prefix, const char *suffix, const char *key);
