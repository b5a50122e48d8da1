/*
 * Reads PCI functions from sysfs. hwloc can too, but it reads the configuration space and several
 * files of each of a server's hundreds of functions. Here one file rules out most of them.
 */
#include <dirent.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "topo/machine_devices.h"
#include "util/machine_file.h"

enum {
    MAX_GIGATRANSFERS = 4096 /* far above any generation of PCI Express */
};

/* Decimal, hexadecimal or fractional, as sysfs has all three; -1 if absent or absurd. */
static double read_number(const char *device, const char *attribute)
{
    char text[64];
    bool exists = machine_file_read(text, sizeof(text), "%s/%s", device, attribute);
    double number = strtod(text, NULL);

    return exists && number >= 0 && number < UINT_MAX ? number : -1;
}

static unsigned read_id(const char *device, const char *attribute)
{
    double id = read_number(device, attribute);

    return id > 0 ? (unsigned)id : 0;
}

static int read_link_mbps(const char *device)
{
    double gigatransfers = read_number(device, "current_link_speed");
    double lanes = read_number(device, "current_link_width");
    double payload = gigatransfers < 8 ? 8.0 / 10 : 128.0 / 130;

    /* 255 lanes is what a device that has no link of its own reports. */
    if (gigatransfers <= 0 || gigatransfers > MAX_GIGATRANSFERS || lanes <= 0 || lanes > 32)
        return 0;
    return (int)(gigatransfers * payload * lanes * 1000);
}

static hwloc_obj_t read_home(hwloc_topology_t topology, const char *device)
{
    double number = read_number(device, "numa_node");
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

static bool read_name(const char *device, const char *folder, char name[NIC_NAME_BYTES])
{
    char pattern[PATH_MAX];
    glob_t found;

    if (snprintf(pattern, sizeof(pattern), "%s/%s/*", device, folder) >= PATH_MAX ||
        glob(pattern, 0, NULL, &found) != 0)
        return false;
    snprintf(name, NIC_NAME_BYTES, "%s", strrchr(found.gl_pathv[0], '/') + 1);
    globfree(&found);
    return true;
}

static int add_device(struct machine *machine, const char *device, struct error *error)
{
    struct pci_function function = { .class_id = read_id(device, "class") >> 8 };

    if (pci_class_is_nic(function.class_id)) {
        function.link_mbps = read_link_mbps(device);
        if (!read_name(device, "net", function.interface))
            read_name(device, "virtio*/net", function.interface);
        read_name(device, "infiniband", function.rdma_device);
    } else if (!pci_class_may_be_gpu(function.class_id)) {
        return 0;
    }
    snprintf(function.address, PCI_ADDRESS_BYTES, "%s", strrchr(device, '/') + 1);
    function.vendor_id = read_id(device, "vendor");
    function.device_id = read_id(device, "device");
    function.place.home = read_home(machine->topology, device);
    read_bridges(device, function.place.bridges);
    return machine_add_function(machine, &function, error);
}

int machine_add_sysfs_devices(struct machine *machine, const char *root, struct error *error)
{
    char path[PATH_MAX];
    const struct dirent *entry;
    int rc = 0;

    snprintf(path, sizeof(path), "%s/sys/bus/pci/devices", root);
    DIR *devices = opendir(path);
    /* Some virtual machines have no PCI bus. */
    if (!devices)
        return 0;
    while (rc == 0 && (entry = readdir(devices))) {
        if (entry->d_name[0] == '.')
            continue;
        snprintf(path, sizeof(path), "%s/sys/bus/pci/devices/%s", root, entry->d_name);
        rc = add_device(machine, path, error);
    }
    closedir(devices);
    return rc;
}
