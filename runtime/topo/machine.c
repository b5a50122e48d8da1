/* Loads a machine's hwloc topology, live or from XML, with the parts of hwloc that gcoll does not
 * need turned off. */
#include "topo/machine.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "topo/machine_devices.h"
#include "util/machine_file.h"

/* hwloc knows kinds of core from 2.4 on. */
#define HAVE_CORE_KINDS (HWLOC_API_VERSION >= 0x00020400)

/* hwloc takes some settings from the environment only, and children must not inherit ours. */
struct borrowed_variable {
    const char *name;
    char *previous;
};

static struct borrowed_variable variable_borrow(const char *name, const char *value)
{
    const char *previous = getenv(name);
    struct borrowed_variable variable = { name, previous ? strdup(previous) : NULL };

    setenv(name, value, 1);
    return variable;
}

static void variable_return(struct borrowed_variable variable)
{
    if (variable.previous)
        setenv(variable.name, variable.previous, 1);
    else
        unsetenv(variable.name);
    free(variable.previous);
}

static int topology_create(struct machine *machine, unsigned long flags)
{
    if (hwloc_topology_init(&machine->topology) < 0) {
        machine->topology = NULL;
        return -1;
    }
    hwloc_topology_set_cache_types_filter(machine->topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    /* Slurm keeps this level too, and it can change the order in which cores are numbered. */
    hwloc_topology_set_type_filter(machine->topology, HWLOC_OBJ_L3CACHE,
                                   HWLOC_TYPE_FILTER_KEEP_ALL);
    return hwloc_topology_set_flags(machine->topology,
                                    HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED | flags);
}

/* Cores of one design differ a little in their top frequency, and hwloc calls each a kind. */
static bool topology_is_hybrid(hwloc_topology_t topology)
{
#if HAVE_CORE_KINDS
    int kinds = hwloc_cpukinds_get_nr(topology, 0);
    long least_mhz = LONG_MAX, most_mhz = 0;

    for (int kind = 0; kind < kinds; kind++) {
        struct hwloc_info_s *infos;
        unsigned count = 0;
        long mhz = 0;

        hwloc_cpukinds_get_info(topology, kind, NULL, NULL, &count, &infos, 0);
        for (unsigned i = 0; i < count; i++)
            if (!strcmp(infos[i].name, "FrequencyMaxMHz"))
                mhz = strtol(infos[i].value, NULL, 10);
        least_mhz = mhz < least_mhz ? mhz : least_mhz;
        most_mhz = mhz > most_mhz ? mhz : most_mhz;
    }
    return kinds > 1 && (least_mhz <= 0 || least_mhz < most_mhz - most_mhz / 10);
#else
    (void)topology;
    return false;
#endif
}

int machine_core_kind(const struct machine *machine, hwloc_const_cpuset_t cpus)
{
    int kind = 0;

#if HAVE_CORE_KINDS
    if (machine->hybrid)
        kind = hwloc_cpukinds_get_by_cpuset(machine->topology, cpus, 0);
#else
    (void)machine, (void)cpus;
#endif
    return kind > 0 ? kind : 0;
}

/* Intel's efficiency cores have a PMU of their own. Elsewhere the best core has capacity 1024. */
static bool cores_may_differ(void)
{
    char last[64];

    snprintf(last, sizeof(last), "/sys/devices/system/cpu/cpu%ld",
             sysconf(_SC_NPROCESSORS_CONF) - 1);
    return access("/sys/devices/cpu_atom", F_OK) == 0 ||
           attribute_number("/sys/devices/system/cpu/cpu0", "cpu_capacity", 1024) < 1024 ||
           attribute_number(last, "cpu_capacity", 1024) < 1024;
}

static int topology_discover(struct machine *machine, struct error *error)
{
    /* To find the kinds, hwloc reads several files for each CPU. */
    bool wants_kinds = cores_may_differ();
#if HWLOC_API_VERSION >= 0x00020800
    unsigned long skipped =
        HWLOC_TOPOLOGY_FLAG_NO_MEMATTRS | (wants_kinds ? 0 : HWLOC_TOPOLOGY_FLAG_NO_CPUKINDS);
#else
    unsigned long skipped = 0;
#endif

    if (topology_create(machine, skipped) < 0 || hwloc_topology_load(machine->topology) < 0)
        return error_set(error,
                         "cannot discover this node's CPUs: %s; check that /sys is mounted and "
                         "that lstopo works",
                         strerror(errno));
    machine->hybrid = wants_kinds && topology_is_hybrid(machine->topology);
    return 0;
}

/* Says why hwloc has refused a file. It does not tell a later format from a damaged file. */
static int refusal_explain(const char *path, struct error *error)
{
    static const char tag[] = "<topology version=\"";
    char start[1024] = "";
    struct stat status;

    if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
        machine_file_read(start, sizeof(start), "%s", path);
    const char *found = strstr(start, tag);
    long format = found ? strtol(found + strlen(tag), NULL, 10) : 0;

    if (format > 2)
        return error_set(error,
                         "%s is in hwloc's XML format %ld, which this hwloc cannot read; convert "
                         "it with the hwloc that saved it: `lstopo --disallowed -i FILE.xml "
                         "--export-xml-flags v2 NEW.xml`",
                         path, format);
    return error_set(error,
                     "%s is not a topology that this hwloc can read; save one with "
                     "`lstopo --disallowed FILE.xml`",
                     path);
}

static int topology_read(struct machine *machine, const char *path, struct error *error)
{
    if (access(path, R_OK) < 0)
        return error_set(error, "cannot read the topology file %s: %s", path, strerror(errno));
    if (topology_create(machine, 0) < 0)
        return error_set(error, "cannot start hwloc to read %s: %s", path, strerror(errno));
    hwloc_topology_set_io_types_filter(machine->topology, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (hwloc_topology_set_xml(machine->topology, path) < 0 ||
        hwloc_topology_load(machine->topology) < 0)
        return refusal_explain(path, error);
    machine->hybrid = topology_is_hybrid(machine->topology);
    return 0;
}

int machine_discover(struct machine *machine, struct error *error)
{
    /*
     * Plugins pull in GPU runtimes, and the x86 component moves the process to every CPU in turn.
     * Naming the component also makes hwloc ignore a saved or synthetic topology set by the user.
     */
    struct borrowed_variable plugins = variable_borrow("HWLOC_PLUGINS_PATH", "");
    struct borrowed_variable components = variable_borrow("HWLOC_COMPONENTS", "linux,stop");

    *machine = (struct machine){ 0 };
    int rc = topology_discover(machine, error);
    variable_return(components);
    variable_return(plugins);
    if (rc < 0 || machine_add_sysfs_devices(machine, "", error) < 0) {
        machine_destroy(machine);
        return -1;
    }
    machine->allowed = hwloc_topology_get_allowed_cpuset(machine->topology);
    return 0;
}

int machine_load_xml(struct machine *machine, const char *path, struct error *error)
{
    /* The libxml plugin stays: hwloc's own parser rejects comments. */
    struct borrowed_variable plugins = variable_borrow(
        "HWLOC_PLUGINS_BLACKLIST",
        "hwloc_cuda,hwloc_gl,hwloc_levelzero,hwloc_nvml,hwloc_opencl,hwloc_pci,hwloc_rsmi");

    *machine = (struct machine){ 0 };
    int rc = topology_read(machine, path, error);
    variable_return(plugins);
    if (rc < 0 || machine_add_topology_devices(machine, error) < 0) {
        machine_destroy(machine);
        return -1;
    }
    machine->allowed = hwloc_topology_get_allowed_cpuset(machine->topology);
    return 0;
}

void machine_destroy(struct machine *machine)
{
    if (machine->topology)
        hwloc_topology_destroy(machine->topology);
    free(machine->gpus);
    free(machine->nics);
    *machine = (struct machine){ 0 };
}
