/* Parses lists of numbers such as "0-7,64-71" strictly. hwloc's own parser accepts too much. */
#pragma once

#include <hwloc.h>
#include <stdbool.h>

/* False if the list is empty or malformed, or has a number that no machine's CPU has. */
bool cpu_list_parse(const char *list, hwloc_bitmap_t numbers);
