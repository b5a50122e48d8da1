/* Other libraries' files that the launch looks at for each task, such as ~/.nccl.conf. They are
 * often on a shared file system, so the agent opens each path once, however many tasks name it. A
 * path is a `prefix` and then a `suffix`; with a NULL prefix there is no file. */
#pragma once

#include <stdbool.h>

struct user_files {
    void *by_path; /* a tsearch() tree */
};

/* Also true for a folder, and for what cannot be read. */
bool user_file_exists(struct user_files *files, const char *prefix, const char *suffix);

/* Whether the file has a KEY = VALUE line for this key. */
bool user_file_sets(struct user_files *files, const char *prefix, const char *suffix,
                    const char *key);

void user_files_forget(struct user_files *files);
