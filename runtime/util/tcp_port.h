/* Listens on or reserves TCP ports, on all of a machine's IPv4 and IPv6 addresses. The functions
 * that take a port return a non-blocking descriptor, or -1 with errno. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/text.h"

struct port_range {
    uint16_t low, high; /* both 0 for any port */
};

/* Where a process takes its ports. */
struct port_policy {
    /* The site's ports=, for its firewall. EADDRINUSE means that this range is full. */
    struct port_range required;
    /* SrunPortRange, which listeners try first. It is Slurm's: a listener goes elsewhere if the
     * range is nearly full, and no port is reserved there. */
    struct port_range preferred;
};

/* If so, a firewall may close all other ports. */
static inline bool port_policy_is_set(struct port_policy policy)
{
    return policy.required.high || policy.preferred.high;
}

static inline bool port_policy_covers(struct port_policy policy, uint16_t port)
{
    return (port >= policy.required.low && port <= policy.required.high) ||
           (port >= policy.preferred.low && port <= policy.preferred.high);
}

int tcp_port_listen(struct port_policy policy, uint16_t *port);

/* Keeps a port free for the application, which may bind it while the caller holds it. */
int tcp_port_reserve(struct port_policy policy, uint16_t *port);

/* Parses "LOW-HIGH". The caller checks the numbers. */
static inline bool port_range_read(const char *text, struct port_range *range)
{
    struct word high_text = word_of(text), low_text;
    long low, high;

    if (!word_split(&high_text, '-', &low_text) || !word_to_number(low_text, UINT16_MAX, &low) ||
        !word_to_number(high_text, UINT16_MAX, &high))
        return false;
    *range = (struct port_range){ (uint16_t)low, (uint16_t)high };
    return true;
}
