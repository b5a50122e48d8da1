#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "place_fixture.h"
#include "topo/machine_devices.h"
#include "topo/step_cpus.h"

static const struct shape no_devices = { 2, 1, 4, 2, 0, 0, 0, 0, false };

static void write_attribute(const char *root, const char *device, const char *name,
                            const char *text)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "sys/devices/%s/%s", device, name);
    scratch_write(root, path, text);
}

/* `ids` is the class, vendor, device and NUMA node; `child` names a driver's device. */
static void add_function(const char *root, const char *device, const char *ids, const char *child)
{
    const char *names[] = { "class", "vendor", "device", "numa_node" };
    char words[64], *rest = words, link[PATH_MAX], target[PATH_MAX];

    snprintf(words, sizeof(words), "%s", ids);
    for (int i = 0; i < 4; i++)
        write_attribute(root, device, names[i], strsep(&rest, " "));
    if (child)
        write_attribute(root, device, child, "");
    scratch_write(root, "sys/bus/pci/devices/.keep", "");
    snprintf(link, sizeof(link), "%s/sys/bus/pci/devices%s", root, strrchr(device, '/'));
    snprintf(target, sizeof(target), "../../../devices/%s", device);
    assert_int_equal(symlink(target, link), 0);
}

static void load_sysfs(const char *root, struct machine *machine)
{
    struct error error;

    shape_load(&no_devices, machine);
    assert_int_equal(machine_add_sysfs_devices(machine, root, &error), 0);
}

static void only_compute_gpus_count_and_come_in_pci_order(void **state)
{
    const char *root = *state;
    struct machine machine;

    add_function(root, "pci0000:c0/0000:c0:01.0/0000:c1:00.0", "0x030200 0x10de 0x2330 1", NULL);
    add_function(root, "pci0000:c0/0000:c0:01.0/0000:c1:00.1", "0x040300 0x10de 0x1aef 1", NULL);
    add_function(root, "soc/a.pcie/pcie/pci0000:10/0000:10:00.0", "0x120000 0x1002 0x74a1 -1",
                 NULL);
    add_function(root, "pci0000:00/0000:00:02.0", "0x030000 0x1a03 0x2000 0", NULL);
    add_function(root, "pci0000:00/0000:00:03.0", "0x030000 0x1002 0x515e 0", NULL);
    add_function(root, "pci0000:00/0000:00:04.0", "0x068000 0x10de 0x22a3 0", NULL);
    load_sysfs(root, &machine);

    assert_int_equal(machine.gpu_count, 2);
    assert_int_equal(machine.gpus[0].id.vendor, GPU_AMD);
    assert_string_equal(machine.gpus[0].place.bridges, "pci0000:10/");
    assert_null(machine.gpus[0].place.home->parent);
    assert_string_equal(machine.gpus[1].place.bridges, "pci0000:c0/0000:c0:01.0/");
    assert_string_equal(listed(machine.gpus[1].place.home->cpuset), "4-7,12-15");
    assert_int_equal(machine_find_gpu(&machine, "0000:c1:00.0"), 1);
    assert_int_equal(machine_find_gpu(&machine, "0000:10:00.3"), 0);
    assert_int_equal(machine_find_gpu(&machine, "0000:00:02.0"), -1);
    assert_int_equal(machine_find_gpu(&machine, ""), -1);
    machine_destroy(&machine);
}

static void a_nics_kind_comes_from_its_ids_and_its_rdma_device(void **state)
{
    const char *root = *state;
    struct machine machine;

    add_function(root, "pci0000:00/0000:00:01.0", "0x020000 0x8086 0x1592 0", NULL);
    add_function(root, "pci0000:00/0000:00:02.0", "0x020000 0x15b3 0x101d 0", "infiniband/roce0");
    add_function(root, "pci0000:00/0000:00:03.0", "0x020000 0x17db 0x0501 0", NULL);
    add_function(root, "pci0000:00/0000:00:04.0", "0x020700 0x15b3 0x101b 1", NULL);
    load_sysfs(root, &machine);

    assert_int_equal(machine.nic_count, 4);
    assert_int_equal(machine.nics[0].kind, NIC_PLAIN);
    assert_int_equal(machine.nics[1].kind, NIC_ROCE);
    assert_int_equal(machine.nics[2].kind, NIC_FABRIC);
    assert_int_equal(machine.nics[3].kind, NIC_FABRIC);
    machine_destroy(&machine);
}

static void add_nic(struct machine *machine, struct pci_function function)
{
    struct error error;

    snprintf(function.address, sizeof(function.address), "0000:00:%02x.0", machine->nic_count);
    assert_int_equal(machine_add_function(machine, &function, &error), 0);
}

static void assert_rails(const struct machine *machine, const char *expected)
{
    char names[256] = "";
    int rails[8];
    size_t used = 0;

    for (int i = 0, count = machine_likely_rails(machine, rails, 8); i < count; i++)
        used += snprintf(names + used, sizeof(names) - used, "%s ", machine->nics[rails[i]].name);
    assert_string_equal(names, expected);
}

#define NIC(...) ((struct pci_function){ .class_id = __VA_ARGS__ })

static void likely_rails_are_the_best_kind_or_the_fastest(void **state)
{
    struct machine machine = { 0 };

    (void)state;
    assert_rails(&machine, "");
    add_nic(&machine, NIC(0x0200, .interface = "eth0"));
    assert_rails(&machine, "eth0 ");
    add_nic(&machine, NIC(0x0200, .link_mbps = 16000, .interface = "eno1"));
    add_nic(&machine, NIC(0x0200, .link_mbps = 256000, .interface = "ens1"));
    add_nic(&machine, NIC(0x0200, .link_mbps = 256000, .interface = "ens2"));
    add_nic(&machine, NIC(0x0207, .link_mbps = 256000));
    assert_rails(&machine, "ens1 ens2 ");
    add_nic(&machine, NIC(0x0200, .link_mbps = 128000, .rdma_device = "roce0"));
    assert_rails(&machine, "roce0 ");
    add_nic(&machine, NIC(0x0200, .vendor_id = 0x17db, .interface = "hsn0"));
    add_nic(&machine, NIC(0x0207, .interface = "ib0"));
    assert_rails(&machine, "hsn0 ib0 ");
    machine_destroy(&machine);
}

static void the_live_node_is_found_without_plugins_or_the_users_settings(void **state)
{
    struct machine machine;
    struct error error;
    char line[PATH_MAX];

    (void)state;
    setenv("HWLOC_SYNTHETIC", "pack:3 core:1 pu:1", 1);
    setenv("HWLOC_COMPONENTS", "synthetic,stop", 1);
    unsetenv("HWLOC_PLUGINS_PATH");
    assert_int_equal(machine_discover(&machine, &error), 0);
    assert_string_equal(getenv("HWLOC_COMPONENTS"), "synthetic,stop");
    assert_null(getenv("HWLOC_PLUGINS_PATH"));
    unsetenv("HWLOC_SYNTHETIC");
    unsetenv("HWLOC_COMPONENTS");
    assert_true(hwloc_topology_is_thissystem(machine.topology));
    assert_false(hwloc_bitmap_iszero(machine.allowed));

    FILE *maps = fopen("/proc/self/maps", "r");
    assert_non_null(maps);
    while (fgets(line, sizeof(line), maps))
        assert_null(strstr(line, "/hwloc/hwloc_"));
    fclose(maps);
    machine_destroy(&machine);
}

static void a_missing_or_broken_file_is_named(void **state)
{
    const char *texts[] = { NULL, "", "not XML", "<topology version=\"2.0\"><object type=\"Mach" };
    char path[PATH_MAX];
    struct machine machine;
    struct error error;

    snprintf(path, sizeof(path), "%s/node.xml", (char *)*state);
    for (size_t i = 0; i < sizeof(texts) / sizeof(texts[0]); i++) {
        if (texts[i])
            scratch_write(*state, "node.xml", texts[i]);
        assert_int_equal(machine_load_xml(&machine, path, &error), -1);
        assert_non_null(strstr(error.text, path));
        machine_destroy(&machine);
    }
}

static void cpu_lists_are_strict_and_errors_list_what_exists(void **state)
{
    const char *bad[] = { "",    " ",   "1,",  ",1",   "1-",    "-1",           "3-1",
                          "1 2", "0x1", "1;2", "0-16", "1-2-3", "0-9999999999", "all" };
    hwloc_cpuset_t cpus = bits("");
    struct machine machine;
    struct error error;

    (void)state;
    shape_load(&no_devices, &machine);
    assert_int_equal(machine_parse_cpus(&machine, " 0 - 3 , 08,15\n", cpus, &error), 0);
    assert_string_equal(listed(cpus), "0-3,8,15");
    for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++) {
        assert_int_equal(machine_parse_cpus(&machine, bad[i], cpus, &error), -1);
        assert_non_null(strstr(error.text, bad[i]));
        assert_non_null(strstr(error.text, "CPUs 0-15"));
    }
    machine_destroy(&machine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_live_node_is_found_without_plugins_or_the_users_settings),
        cmocka_unit_test_setup_teardown(only_compute_gpus_count_and_come_in_pci_order,
                                        scratch_create, scratch_remove),
        cmocka_unit_test_setup_teardown(a_nics_kind_comes_from_its_ids_and_its_rdma_device,
                                        scratch_create, scratch_remove),
        cmocka_unit_test(likely_rails_are_the_best_kind_or_the_fastest),
        cmocka_unit_test_setup_teardown(a_missing_or_broken_file_is_named, scratch_create,
                                        scratch_remove),
        cmocka_unit_test(cpu_lists_are_strict_and_errors_list_what_exists),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
