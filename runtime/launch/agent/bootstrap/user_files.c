/* Reads a file on first use, and keeps its text under its path. */
#include "launch/agent/bootstrap/user_files.h"

#include <errno.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config/foreign_setting.h"
#include "util/loop.h"
#include "util/machine_file.h"

struct user_file {
    char *path;
    char *text; /* NULL if nothing is there */
};

static int path_compare(const void *first, const void *second)
{
    return strcmp(((const struct user_file *)first)->path,
                  ((const struct user_file *)second)->path);
}

static const char *text_get(struct user_files *files, const char *prefix, const char *suffix)
{
    static char text[FOREIGN_FILE_BYTES];
    char path[PATH_MAX];

    if (!prefix)
        return NULL;
    snprintf(path, sizeof(path), "%s%s", prefix, suffix);
    struct user_file **known =
        tfind(&(struct user_file){ .path = path }, &files->by_path, path_compare);

    if (known)
        return (*known)->text;
    struct user_file *file = allocate(sizeof(*file));
    bool exists = machine_file_read(text, sizeof(text), "%s", path) || errno != ENOENT;

    *file = (struct user_file){ allocated(strdup(path)), exists ? allocated(strdup(text)) : NULL };
    allocated(tsearch(file, &files->by_path, path_compare));
    return file->text;
}

bool user_file_exists(struct user_files *files, const char *prefix, const char *suffix)
{
    return text_get(files, prefix, suffix);
}

bool user_file_sets(struct user_files *files, const char *prefix, const char *suffix,
                    const char *key)
{
    const char *text = text_get(files, prefix, suffix);

    return text && foreign_setting_in(text, key).start;
}

static void file_free(void *node)
{
    struct user_file *file = node;

    free(file->path);
    free(file->text);
    free(file);
}

void user_files_forget(struct user_files *files)
{
    tdestroy(files->by_path, file_free);
    files->by_path = NULL;
}
