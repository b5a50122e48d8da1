/* What sysfs says of a PCI function and of its RDMA port. `run` makes the folders, and a record is
 * the content of the file that its kind names. */
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

#include "tests/fuzz/fuzz.h"
#include "topo/machine_devices.h"
#include "topo/ports.h"
#include "util/machine_file.h"

#define ROOT "machines/nic"

static struct file {
    const char *name, *seeds[2];
    char *text;
} files[] = {
    { "/link",
      .seeds = { "../../../devices/pci0000:00/0000:00:01.0/0000:01:00.0", "/pcie/pci0:1/a" } },
    { "/class", .seeds = { "0x020700\n", "0x030200\n" } },
    { "/vendor", .seeds = { "0x1d0f\n", "0x10de\n" } },
    { "/device", .seeds = { "0xefa1\n", "0x2330\n" } },
    { "/numa_node", .seeds = { "1\n", "-1\n" } },
    { "/link_layer", .seeds = { "InfiniBand\n", "Ethernet\n" } },
    { "/gids/0", .seeds = { "fe80:0000:0000:0000:0002:c903:0000:0001\n", "\n" } },
    { "/rate", .seeds = { "2.5 Gb/sec (1X SDR)\n", "400 Gb/sec (4X NDR)\n" } },
    { "/state", .seeds = { "4: ACTIVE\n", "1: DOWN\n" } },
    { "/ndevs/0", .seeds = { "ib1\n", "eth0\n" } },
    { "/sm_lid", .seeds = { "0x1\n", "0x0\n" } },
    { "/lid", .seeds = { "0x1\n", "0xffff\n" } },
    { "/cap_mask", .seeds = { "0xa751e84a\n", "0x00010000\n" } },
    { "/ibdev", .seeds = { "mlx5_0\n", "mlx5_01\n" } },
    { "/dev_port", .seeds = { "0\n", "1\n" } },
};

void fuzz_seeds(void)
{
    static const char *const extremes[] = { "nan", "1e99", "-5", "1e9", "9223372036854775807" };

    for (size_t seed = 0; seed < 2 + COUNT_OF(extremes); seed++) {
        for (size_t i = 0; i < COUNT_OF(files); i++) {
            bool is_measure = strstr("/numa_node/rate/dev_port/sm_lid/cap_mask", files[i].name);
            const char *text =
                seed >= 2 && is_measure ? extremes[seed - 2] : files[i].seeds[seed == 1];

            seed_append_record(i, text, strlen(text));
        }
        seed_end();
    }
}

bool machine_file_read(char *text, size_t text_bytes, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;

    va_start(arguments, path_format);
    size_t length = vsnprintf(path, sizeof(path), path_format, arguments);
    va_end(arguments);

    for (const struct file *file = files; file < files + COUNT_OF(files); file++) {
        if (!strcmp(path + length - strlen(file->name), file->name)) {
            text_copy(text, text_bytes, file->text ? file->text : "");
            return file->text;
        }
    }
    abort(); /* the table lacks a file that is read */
}

/* fuzz.mk points machine_sysfs.c here. */
ssize_t fuzz_readlink(const char *path, char *target, size_t bytes)
{
    return machine_file_read(target, bytes, "%s/link", path) ? (ssize_t)strlen(target) : -1;
}

static bool file_take(struct record record)
{
    struct file *file = &files[record.kind % COUNT_OF(files)];

    free(file->text);
    file->text = text_of(record.data, record.size);
    return true;
}

static void place_check(const struct pci_place *place)
{
    size_t length = strlen(place->bridges);

    assert(place->home && !hwloc_obj_type_is_memory(place->home->type));
    assert(length == 0 || length == PCI_PATH_BYTES - 1 || place->bridges[length - 1] == '/');
}

static bool function_read(void)
{
    static hwloc_topology_t topology;
    struct error error;

    if (!topology &&
        (setenv("HWLOC_PLUGINS_PATH", "", 1) || hwloc_topology_init(&topology) ||
         hwloc_topology_set_synthetic(topology, "numa:2 pu:2") || hwloc_topology_load(topology)))
        abort();
    struct machine machine = { .topology = topology };
    int result = machine_add_sysfs_devices(&machine, ROOT, &error);

    assert(result == 0 && machine.gpu_count + machine.nic_count <= 1);
    if (machine.gpu_count)
        place_check(&machine.gpus->place);
    if (machine.nic_count)
        place_check(&machine.nics->place);
    free(machine.gpus);
    free(machine.nics);
    return machine.gpu_count + machine.nic_count > 0;
}

static void port_read(void)
{
    static struct port_list list;

    list.count = 0;
    struct port *interface = port_add(&list, "eth0"), *fabric = interface + 1;

    interface->nodeinfo.family = PORT_IPV4;
    text_copy(interface->pci, sizeof(interface->pci), "0000:01:00.0");
    ports_add_rdma(&list, ROOT);
    assert(!*interface->rdma || !strcmp(interface->rdma, "mlx5_0:1"));
    if (list.count > 1)
        assert(list.count == 2 && interface->nodeinfo.kind != PORT_ROCE &&
               !strcmp(fabric->name, "mlx5_0:1") && !strcmp(fabric->pci, interface->pci));
}

bool fuzz_input(void *data, size_t size)
{
    for (struct file *file = files; file < files + COUNT_OF(files); file++) {
        free(file->text);
        file->text = NULL;
    }
    records_each(data, size, file_take);
    port_read();
    return function_read();
}
