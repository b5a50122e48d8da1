/* Reads other libraries' settings: files of KEY = VALUE lines, such as NCCL's and Open MPI's, and
 * no_proxy, the list of hosts that are reached without an HTTP proxy. */
#pragma once

#include "util/text.h"

enum {
    FOREIGN_FILE_BYTES = 1 << 16 /* how much of a file is read */
};

/* The key's last value in a file's text. Its `start` is NULL if there is no such key. */
struct word foreign_setting_in(const char *text, const char *key);

/* The key's last value in the file whose path is `prefix` and then `suffix`. The result is valid
 * until the next call, and its `start` is NULL if there is no such prefix, file or key. */
struct word foreign_setting(const char *prefix, const char *suffix, const char *key);

/* Whether an entry of the list covers a numeric address, as a suffix of its text or as a subnet.
 * These are gRPC's rules. */
bool no_proxy_holds(const char *list, const char *address);
