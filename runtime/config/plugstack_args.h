/* The site policy: the plugin's own arguments in plugstack.conf. They say which steps get gcoll
 * without --gcoll, and with which defaults and TCP ports. No user can set them. */
#pragma once

#include "config/settings.h"
#include "util/tcp_port.h"

struct site_policy {
    bool by_default, disabled;
    int exchange;                        /* also a setting, which users may override */
    char partitions[SETTING_TEXT_BYTES]; /* where `by_default` holds; empty for all */
    struct port_range ports;
    uint32_t default_timeout_ms;
    int default_bind;
};

/* The names of the arguments. Ends with NULL. */
extern const char *const policy_keys[];

void policy_init(struct site_policy *policy);

/* Whether the key belongs to the site policy alone, and is not also a setting. */
bool policy_has_key(struct word key);

enum {
    POLICY_ARGUMENT_BYTES = 4 * SETTING_TEXT_BYTES
};

/* Slurm splits the line at every space, also in `default = off` and `partitions=a, b`. Joins the
 * words of the argument that begins at `*at`, and moves past them. False if none is left. */
bool policy_argument_next(int count, char *const *words, int *at, char text[POLICY_ARGUMENT_BYTES]);

/* Applies one KEY=VALUE, and ignores keys that are not the policy's. */
int policy_argument_apply(struct site_policy *policy, struct word argument, struct error *error);

/* Reads all the arguments, even after a bad one, so that a typo cannot undo `disable`. */
int policy_read(struct site_policy *policy, int count, char *const *arguments, struct error *error);

/* Whether a step without --gcoll gets gcoll in that partition. `partition` may be NULL. */
bool policy_covers(const struct site_policy *policy, const char *partition);
