/* Other libraries' files of KEY = VALUE lines, such as NCCL's and Open MPI's. */
#pragma once

#include "util/text.h"

/* The key's last value in the file whose path is `prefix` and then `suffix`; it lasts until the
 * next call. Its start is NULL if there is no such prefix, file or key. */
struct word foreign_setting(const char *prefix, const char *suffix, const char *key);
