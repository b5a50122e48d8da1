/*
 * Reads PCI functions from sysfs. hwloc can too, but it reads the configuration space and several
 * files of each of a server's hundreds of functions. Here one file rules out most of them.
 */
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "topo/machine_devices.h"
#include "util/machine_file.h"

static hwloc_obj_t read_home(hwloc_topology_t topology, const char *device)
{
    double number = attribute_number(device, "numa_node", -1);
    hwloc_obj_t home =
        number < 0 ? NULL : hwloc_get_numanode_obj_by_os_index(topology, (unsigned)number);

    while (home && hwloc_obj_type_is_memory(home->type))
        home = home->parent;
    return home ? home : hwloc_get_root_obj(topology);
}

/* The link reads ../../../devices/pci0000:00/0000:00:01.0/0000:01:00.0, or has more in front. */
static void read_bridges(const char *device, char bridges[PCI_PATH_BYTES])
{
    char target[PATH_MAX];
    ssize_t length = readlink(device, target, sizeof(target) - 1);

    if (length < 0)
        return;
    target[length] = '\0';
    for (char *host = strstr(target, "/pci"); host; host = strstr(host + 1, "/pci")) {
        const char *domain = host + strlen("/pci");

        if (domain[strspn(domain, "0123456789abcdef")] == ':') {
            snprintf(bridges, PCI_PATH_BYTES, "%.*s", (int)(strrchr(host, '/') - host), host + 1);
            return;
        }
    }
}

static void read_rdma_device(const char *device, char name[NIC_NAME_BYTES])
{
    char pattern[PATH_MAX];
    glob_t found;

    if (snprintf(pattern, sizeof(pattern), "%s/infiniband/*", device) >= PATH_MAX ||
        glob(pattern, 0, NULL, &found) != 0)
        return;
    snprintf(name, NIC_NAME_BYTES, "%s", strrchr(found.gl_pathv[0], '/') + 1);
    globfree(&found);
}

static int add_device(struct machine *machine, const char *device, struct error *error)
{
    struct pci_function function = { .class_id =
                                         (unsigned)attribute_number(device, "class", 0) >> 8 };

    if (pci_class_is_nic(function.class_id))
        read_rdma_device(device, function.rdma_device);
    else if (!pci_class_may_be_gpu(function.class_id))
        return 0;
    snprintf(function.address, PCI_ADDRESS_BYTES, "%s", strrchr(device, '/') + 1);
    function.vendor_id = (unsigned)attribute_number(device, "vendor", 0);
    function.device_id = (unsigned)attribute_number(device, "device", 0);
    function.place.home = read_home(machine->topology, device);
    read_bridges(device, function.place.bridges);
    return machine_add_function(machine, &function, error);
}

int machine_add_sysfs_devices(struct machine *machine, const char *root, struct error *error)
{
    char pattern[PATH_MAX];
    glob_t devices = { 0 };
    int rc = 0;

    /* Some virtual machines have no PCI bus, and then nothing matches. */
    snprintf(pattern, sizeof(pattern), "%s/sys/bus/pci/devices/*", root);
    glob(pattern, GLOB_NOSORT, NULL, &devices);
    for (size_t i = 0; rc == 0 && i < devices.gl_pathc; i++)
        rc = add_device(machine, devices.gl_pathv[i], error);
    globfree(&devices);
    return rc;
}
