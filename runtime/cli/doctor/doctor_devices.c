/* Checks RDMA devices and GPUs, from the kernel's files, and the libraries that they need. */
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"
#include "topo/gpu_visible.h"
#include "util/machine_file.h"

#define RDMA_CLASS "/sys/class/infiniband/"

/* The caller frees the result with globfree(). */
static glob_t paths_find(const char *pattern)
{
    glob_t found = { 0 };

    glob(pattern, 0, NULL, &found);
    return found;
}

static bool any_exists(const char *pattern)
{
    glob_t found = paths_find(pattern);
    bool any = found.gl_pathc > 0;

    globfree(&found);
    return any;
}

/* `names` lists the library's file names, separated by spaces, the newest release first. */
static void library_check(const char *check, const char *names, enum level if_absent,
                          const char *fix)
{
    struct word rest = word_of(names), each;
    struct output output;
    char name[ATTRIBUTE_BYTES];

    while (word_split(&rest, ' ', &each)) {
        snprintf(name, sizeof(name), "%.*s", each.length, each.start);
        if (library_loads(name, &output)) {
            finding_add(check, LEVEL_OK, NULL, "%s loads", name);
            return;
        }
    }
    finding_add(check, if_absent, fix, "%s does not load: %s", name, output.text);
}

/* An idle port beside a working one is usual: many adapters have one of two cabled. */
static void rdma_ports_check(const glob_t *ports)
{
    char state[ATTRIBUTE_BYTES], rate[ATTRIBUTE_BYTES];
    bool any_active = false;

    for (size_t i = 0; i < ports->gl_pathc; i++)
        any_active |= strstr(attribute_read(ports->gl_pathv[i], "state", state), "ACTIVE") != NULL;
    for (size_t i = 0; i < ports->gl_pathc; i++) {
        const char *folder = ports->gl_pathv[i], *device = folder + strlen(RDMA_CLASS);
        int length = (int)strcspn(device, "/");

        if (strstr(attribute_read(folder, "state", state), "ACTIVE"))
            finding_add("rdma", LEVEL_OK, NULL, "%.*s:%s is active at %s", length, device,
                        basename(folder), attribute_read(folder, "rate", rate));
        else if (strstr(state, "DOWN"))
            finding_add("rdma", any_active ? LEVEL_NOTE : LEVEL_PROBLEM,
                        "if it should be in use, check its cable, and that its interface is up",
                        "%.*s:%s is down", length, device, basename(folder));
        else
            finding_add("rdma", LEVEL_PROBLEM, "start the fabric's subnet manager, such as opensm",
                        "%.*s:%s has a link but is not active (%s)", length, device,
                        basename(folder), state);
    }
}

static void rdma_access_check(void)
{
    glob_t verbs = paths_find("/sys/class/infiniband_verbs/uverbs*");
    char path[PATH_MAX], device[ATTRIBUTE_BYTES];

    if (verbs.gl_pathc == 0)
        finding_add("rdma", LEVEL_PROBLEM, "run `modprobe ib_uverbs`",
                    "the kernel offers programs no access to the RDMA devices");
    for (size_t i = 0; i < verbs.gl_pathc; i++) {
        snprintf(path, sizeof(path), "/dev/infiniband/%s", basename(verbs.gl_pathv[i]));
        attribute_read(verbs.gl_pathv[i], "ibdev", device);
        if (access(path, R_OK | W_OK) < 0)
            finding_add("rdma", LEVEL_PROBLEM,
                        "install rdma-core's udev rules, which give it mode 666; pass it into "
                        "containers",
                        "%s, of %s, cannot be opened: %s", path, device, strerror(errno));
    }
    globfree(&verbs);
}

bool rdma_check(const struct settings *settings)
{
    glob_t ports = paths_find(RDMA_CLASS "*/ports/*");
    bool has_verbs = ports.gl_pathc > 0, has_slingshot = any_exists("/sys/class/cxi/*");
    bool needs_libfabric = has_slingshot || any_exists("/sys/bus/pci/drivers/efa/*:*") ||
                           settings->transport.kind == TRANSPORT_OFI;

    if (has_verbs) {
        rdma_ports_check(&ports);
        rdma_access_check();
        library_check("rdma", "libibverbs.so.1", LEVEL_PROBLEM,
                      "install libibverbs and its providers, from rdma-core");
    } else if (settings->transport.kind == TRANSPORT_VERBS) {
        finding_add("rdma", LEVEL_PROBLEM, "load the adapter's driver, or set transport=auto",
                    "transport=verbs is set, but there is no RDMA device");
    } else if (!has_slingshot) {
        finding_add("rdma", LEVEL_OK, NULL, "there is no RDMA device");
    }
    if (has_verbs || needs_libfabric)
        library_check("rdma", "libfabric.so.1", needs_libfabric ? LEVEL_PROBLEM : LEVEL_NOTE,
                      "for transport=ofi, install libfabric, or put it on LD_LIBRARY_PATH");
    globfree(&ports);
    return has_verbs || has_slingshot;
}

/* Counts only GPUs without a display, so that a console's graphics chip is left out. */
static int accelerators_count(const char *vendor)
{
    glob_t devices = paths_find("/sys/bus/pci/devices/*");
    char text[ATTRIBUTE_BYTES];
    int count = 0;

    for (size_t i = 0; i < devices.gl_pathc; i++) {
        long class = (long)attribute_number(devices.gl_pathv[i], "class", 0) >> 8;

        count += (class == 0x0302 || class == 0x0380 || class == 0x1200) &&
                 !strcmp(attribute_read(devices.gl_pathv[i], "vendor", text), vendor);
    }
    globfree(&devices);
    return count;
}

static const struct gpu_maker {
    const char *name, *pci_vendor, *driver_files;
    const char *runtime, *runtime_fix, *collectives, *collectives_fix;
} makers[] = {
    [GPU_NVIDIA] = { "NVIDIA", "0x10de", "/proc/driver/nvidia/gpus/*", "libcuda.so.1",
                     "install the libraries of NVIDIA's driver, in the kernel module's release",
                     "libnccl.so.2",
                     "install NCCL or load its module, unless programs bring their own" },
    [GPU_AMD] = { "AMD", "0x1002", "/sys/class/kfd/kfd/topology/nodes/*",
                  "libamdhip64.so.7 libamdhip64.so.6 libamdhip64.so.5 libamdhip64.so",
                  "install ROCm's HIP runtime, or load its module", "librccl.so.1",
                  "install RCCL or load its module, unless programs bring their own" },
};

static bool maker_check(enum gpu_vendor vendor, int usable)
{
    const struct gpu_maker *maker = &makers[vendor];
    int on_bus = accelerators_count(maker->pci_vendor);

    if (usable == 0 && on_bus == 0)
        return false;
    if (usable > 0)
        finding_add("gpu", LEVEL_OK, NULL, "%s GPUs that can be opened: %d", maker->name, usable);
    else if (any_exists(maker->driver_files))
        finding_add("gpu", LEVEL_NOTE,
                    "ask for GPUs, as in `srun --gpus=1 gcoll doctor`; else check the modes of "
                    "their files in /dev",
                    "none of the %s GPUs can be opened here", maker->name);
    else
        finding_add("gpu", LEVEL_PROBLEM, "install the driver, and load its kernel module",
                    "the %s GPUs have no driver", maker->name);
    library_check("gpu", maker->runtime, LEVEL_PROBLEM, maker->runtime_fix);
    library_check("gpu", maker->collectives, LEVEL_NOTE, maker->collectives_fix);
    return true;
}

void gpus_check(void)
{
    struct gpu_id gpus[GPU_MAX];
    int count = gpu_visible_list("", (char *[]){ NULL }, gpus), usable[2] = { 0 };

    for (int i = 0; i < count; i++)
        usable[gpus[i].vendor]++;
    bool any = maker_check(GPU_NVIDIA, usable[GPU_NVIDIA]);

    any |= maker_check(GPU_AMD, usable[GPU_AMD]);
    if (!any)
        finding_add("gpu", LEVEL_OK, NULL, "there is no GPU");
}
