/* Parses CPU lists, and checks them against the CPUs that the machine has. */
#include "topo/machine_cpu_list.h"

#include <ctype.h>
#include <stdlib.h>

#include "topo/machine.h"

enum {
    HIGHEST_NUMBER = 1 << 20, /* bounds the memory that a bitmap can take */
    QUOTED_BYTES = 300,
};

/* Moves past the number and the spaces around it; -1 if there is none. */
static long number_take(const char **cursor)
{
    char *end;

    while (isspace((unsigned char)**cursor))
        ++*cursor;
    if (!isdigit((unsigned char)**cursor))
        return -1;
    long number = strtol(*cursor, &end, 10);
    while (isspace((unsigned char)*end))
        end++;
    *cursor = end;
    return number <= HIGHEST_NUMBER ? number : -1;
}

bool cpu_list_parse(const char *list, hwloc_bitmap_t numbers)
{
    hwloc_bitmap_zero(numbers);
    for (;; list++) {
        long first = number_take(&list), last = first;

        if (*list == '-') {
            list++;
            last = number_take(&list);
        }
        if (first < 0 || last < first || hwloc_bitmap_set_range(numbers, first, (int)last) < 0)
            return false;
        if (*list != ',')
            return *list == '\0';
    }
}

static int list_check(const char *list, hwloc_const_cpuset_t existing, hwloc_cpuset_t parsed,
                      struct error *error)
{
    char have[QUOTED_BYTES], lack[QUOTED_BYTES];

    hwloc_bitmap_list_snprintf(have, sizeof(have), existing);
    if (!cpu_list_parse(list, parsed))
        return error_set(error, "'%.*s' is not a CPU list such as 0-3,8; this machine has CPUs %s",
                         QUOTED_BYTES, list, have);
    if (hwloc_bitmap_isincluded(parsed, existing))
        return 0;
    hwloc_bitmap_andnot(parsed, parsed, existing);
    hwloc_bitmap_list_snprintf(lack, sizeof(lack), parsed);
    return error_set(error, "the CPU list '%.*s' names %s, but this machine has only CPUs %s",
                     QUOTED_BYTES, list, lack, have);
}

int machine_parse_cpus(const struct machine *machine, const char *list, hwloc_cpuset_t cpus,
                       struct error *error)
{
    hwloc_cpuset_t parsed = hwloc_bitmap_alloc();

    if (!parsed)
        return error_set(error, "out of memory while reading a CPU list");
    int rc = list_check(list, hwloc_topology_get_topology_cpuset(machine->topology), parsed, error);
    if (rc == 0 && hwloc_bitmap_copy(cpus, parsed) < 0)
        rc = error_set(error, "out of memory while reading a CPU list");
    hwloc_bitmap_free(parsed);
    return rc;
}
