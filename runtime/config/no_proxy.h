/* The list of hosts that are dialled without an HTTP proxy, as gRPC reads it. */
#pragma once

#include <stdbool.h>

/* Whether the list holds a numeric address: by the end of its text, or by a subnet. */
bool no_proxy_holds(const char *list, const char *address);
