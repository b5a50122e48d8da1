/* What the launch and libgcoll must know of a libfabric provider before it is loaded. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <strings.h>

enum {
    PROVIDER_CONFLICTS = 2
};

struct provider {
    bool joins_all_nics; /* any NIC reaches any NIC of another node */
    /* Without this variable, the provider may abort the process. libfabric reads it once, for the
     * process's first user, which may be MPI. */
    const char *variable, *value;
    const char *conflicts[PROVIDER_CONFLICTS]; /* variables beside which the provider does not take
                                                  that one */
};

static inline struct provider provider_find(const char *name)
{
    /* By default, it aborts when the NIC has no room for more unexpected messages. */
    if (!strcmp(name, "cxi"))
        return (struct provider){ true, "FI_CXI_RX_MATCH_MODE", .value = "hybrid" };
    /* By default, it aborts at a fork before Linux 5.13. On later kernels it ignores this. */
    if (!strcmp(name, "efa"))
        return (struct provider){
            true, "FI_EFA_FORK_SAFE", "1", { "FI_EFA_USE_HUGE_PAGE", "RDMAV_HUGEPAGES_SAFE" }
        };
    return (struct provider){ 0 };
}

/* `value` is that of one of the `conflicts`, or NULL. libfabric reads its own variables as
 * booleans, and libibverbs heeds any value. */
static inline bool provider_conflict_holds(const char *name, const char *value)
{
    return value && (strncmp(name, "FI_", 3) != 0 ||
                     (strcmp(value, "0") != 0 && strcasecmp(value, "false") != 0 &&
                      strcasecmp(value, "no") != 0 && strcasecmp(value, "off") != 0));
}
