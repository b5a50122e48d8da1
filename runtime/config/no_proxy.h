/* Matches an address against a no_proxy list, the hosts that are reached without an HTTP proxy, by
 * the rules of gRPC. */
#pragma once

#include <stdbool.h>

/* Whether an entry of the list covers a numeric address, as a suffix of its text or as a subnet. */
bool no_proxy_holds(const char *list, const char *address);
