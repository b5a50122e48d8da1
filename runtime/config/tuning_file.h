/* Loads the tuning table: JSON rules that select algorithms, which `gcoll tune` writes and a site
 * installs. */
#pragma once

#include "proto/table.h"

#define TUNING_DEFAULT_PATH GCOLL_SYSCONFDIR "/tuning.json"

enum {
    TUNING_FORMAT = 1
};

struct tuning {
    struct tuning_rule *rules;
    uint32_t count;
};

/* An empty path means the site's table, if there is one. The caller frees the rules. */
int tuning_load(const char *path, struct tuning *tuning, struct error *error);

int tuning_parse(const char *text, size_t length, struct tuning *tuning, struct error *error);
