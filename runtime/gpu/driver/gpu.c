/* Loads the vendor's module, chooses this rank's GPU and opens it. */
#include "gpu/driver/gpu.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "gpu/driver/loaded.h"
#include "proto/exported.h"
#include "proto/worker.h"
#include "util/bits.h"
#include "util/text.h"

#define DEVICE_VARIABLE "GCOLL_TASK_DEVICE"
#define ADDRESSES_VARIABLE "GCOLL_TASK_GPUS"

const struct gpu_vendor gpu_vendors[GPU_VENDORS] = {
    { "CUDA",
      "NCCL",
      "gpu-cuda.so",
      "CUDA_ARCHS",
      "libcuda.so",
      { "libcuda.so.1" },
      "libnccl.so",
      "libnccl.so.2" },
    { "HIP",
      "RCCL",
      "gpu-hip.so",
      "HIP_ARCHS",
      "libamdhip64",
      { "libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5" },
      "librccl.so",
      "librccl.so.1" },
};

struct gpu gpu;
_Atomic bool gpu_is_possible;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const struct gpu_driver *_Atomic drivers[GPU_VENDORS];
static struct error problems[GPU_VENDORS]; /* of a driver that is loaded and cannot be used */
static _Atomic unsigned long long noticed_generation;
static _Atomic bool is_open;
static int kernels_code;

static void driver_bind(int index, void *library)
{
    const struct gpu_vendor *vendor = &gpu_vendors[index];
    struct error cause;
    const struct gpu_driver *driver = module_load(vendor->module, GPU_DRIVER_SYMBOL, &cause);
    const char *missing;

    if (!driver)
        error_format(
            &problems[index],
            "gcoll's %s module cannot be loaded (%s); build this release where %s is installed",
            vendor->name, cause.text, vendor->name);
    else if ((missing = driver->bind(library)))
        error_format(&problems[index], "the %s driver lacks %s; use a newer one", vendor->name,
                     missing);
    else
        drivers[index] = driver;
    gpu_is_possible = true;
}

static bool driver_is_known(int index)
{
    return drivers[index] || problems[index].text[0];
}

bool gpu_drivers_notice(void)
{
    if (is_open)
        return true;
    unsigned long long generation = loaded_generation();

    if (generation != noticed_generation) {
        pthread_mutex_lock(&lock);
        for (int index = 0; index < GPU_VENDORS; index++) {
            void *library =
                driver_is_known(index) ? NULL : loaded_find(gpu_vendors[index].driver_prefix);

            if (library)
                driver_bind(index, library);
        }
        noticed_generation = generation;
        pthread_mutex_unlock(&lock);
    }
    return drivers[0] || drivers[1];
}

int gpu_drivers_check(struct error *error)
{
    int result = 0;

    if (gpu_drivers_notice())
        return 0;
    pthread_mutex_lock(&lock);
    for (int index = 0; index < GPU_VENDORS; index++)
        if (problems[index].text[0])
            result = error_set(error, "%s", problems[index].text);
    pthread_mutex_unlock(&lock);
    return result;
}

struct gpu_place gpu_locate(const void *pointer)
{
    struct gpu_place place = { .memory = GPU_MEMORY_HOST };

    for (int index = 0; index < GPU_VENDORS && place.memory == GPU_MEMORY_HOST; index++) {
        const struct gpu_driver *driver = drivers[index];

        place.vendor = &gpu_vendors[index];
        if (driver)
            place.memory = driver->locate(pointer, &place.ordinal);
    }
    return place;
}

static int variable_ordinal(void)
{
    const char *given = getenv(DEVICE_VARIABLE);
    struct word text = given ? word_of(given) : worker_variable(DEVICE_VARIABLE);
    long ordinal;

    return text.start && word_to_number(text, INT32_MAX, &ordinal) ? (int)ordinal : -1;
}

void gpu_drivers_expect(void)
{
    static const char *const devices[] = { "/dev/nvidiactl", "/dev/kfd", "/dev/dxg" };
    bool possible = gpu_drivers_notice() || worker_variable(ADDRESSES_VARIABLE).length > 0 ||
                    variable_ordinal() >= 0;

    for (size_t i = 0; i < sizeof(devices) / sizeof(devices[0]) && !possible; i++)
        possible = access(devices[i], F_OK) == 0;
    if (possible)
        gpu_is_possible = true;
}

int gpu_assigned(void)
{
    if (is_open)
        return gpu.ordinal;
    return exported_is_unchanged(DEVICE_VARIABLE) || !getenv(DEVICE_VARIABLE) ? -1
                                                                              : variable_ordinal();
}

/* The function number does not count: some releases of HIP give 0 for that of every partition. */
static bool is_the_tasks(const struct gpu_driver *driver, int ordinal)
{
    struct word rest = worker_variable(ADDRESSES_VARIABLE), address;
    char pci[GPU_PCI_BYTES] = "";

    if (driver->address(ordinal, pci) != 0)
        return false;
    int length = (int)strcspn(pci, ".") + 1;

    while (word_split(&rest, ',', &address))
        if (address.length > length && strncasecmp(address.start, pci, length) == 0)
            return true;
    return false;
}

/* The launch's ordinal may be stale: a wrapper or a task prolog can change what is visible, and
 * CUDA may number GPUs in another order. -1 if none of the launch's GPUs is visible. */
static int launched_ordinal(const struct gpu_driver *driver, int count)
{
    int told = variable_ordinal();

    if (told >= 0 && told < count && is_the_tasks(driver, told))
        return told;
    for (int ordinal = 0; ordinal < count && told >= 0; ordinal++)
        if (is_the_tasks(driver, ordinal))
            return ordinal;
    return -1;
}

static int driver_load(int index, struct error *error)
{
    const struct gpu_vendor *vendor = &gpu_vendors[index];
    void *library = loaded_find(vendor->driver_prefix);

    for (const char *const *file = vendor->driver_files; *file && !library; file++)
        library = dlopen(*file, RTLD_LAZY);
    if (!library)
        return error_set(error, "the %s driver is missing (%s)", vendor->name, dlerror());
    if (!driver_is_known(index))
        driver_bind(index, library);
    return drivers[index] ? 0 : error_set(error, "%s", problems[index].text);
}

static uint64_t text_mix(uint64_t id, const char *text)
{
    while (text && *text)
        id = id_derive(id, (unsigned char)*text++);
    return id;
}

static int vendor_open(int index, int ordinal, int local, struct error *error)
{
    const struct gpu_vendor *vendor = &gpu_vendors[index];
    char pci[GPU_PCI_BYTES] = "";
    int count = 0, current, code;

    if (driver_load(index, error) < 0)
        return -1;
    const struct gpu_driver *driver = drivers[index];

    if ((code = driver->start(&count, &current)) != 0 || count == 0)
        return error_set(error, "the %s driver finds no GPU (%s)", vendor->name,
                         driver->error_name(code));
    if (gpu_assigned() >= 0)
        ordinal = gpu_assigned();
    if (ordinal < 0)
        ordinal = launched_ordinal(driver, count);
    if (ordinal < 0)
        ordinal = current >= 0 ? current : local % count;
    if (ordinal >= count)
        return error_set(error, DEVICE_VARIABLE " is %d, but %s shows %d GPUs", ordinal,
                         vendor->name, count);
    if ((code = driver->address(ordinal, pci)) != 0 || (code = driver->open(ordinal)) != 0)
        return error_set(error, "%s cannot open GPU %d (%s)", vendor->name, ordinal,
                         driver->error_name(code));
    gpu =
        (struct gpu){ vendor, driver, ordinal, text_mix(text_mix(0, pci), getenv("NCCL_HOSTID")) };
    is_open = true;
    return 0;
}

int gpu_open(const struct gpu_vendor *vendor, int ordinal, int local, struct error *error)
{
    const char *text = is_open ? NULL : getenv(DEVICE_VARIABLE);
    struct error cause;

    if (text && word_of(text).length > 0 && variable_ordinal() < 0)
        return error_set(error, DEVICE_VARIABLE "=%.100s is not valid: give a GPU's ordinal", text);
    error->text[0] = '\0';
    if (is_open)
        return 0;
    pthread_mutex_lock(&lock);
    for (int index = 0; index < GPU_VENDORS && !is_open; index++)
        if ((!vendor || vendor == &gpu_vendors[index]) &&
            vendor_open(index, ordinal, local, &cause) < 0)
            error_append(error, "%s; ", cause.text);
    pthread_mutex_unlock(&lock);
    error_append(error, "check that the task has a GPU, as with --gpus-per-node, and can see it");
    return is_open ? 0 : -1;
}

static void kernels_load(void)
{
    struct gpu_saved saved = gpu.driver->enter();

    kernels_code = gpu.driver->kernels_load();
    gpu.driver->leave(saved);
}

int gpu_kernels_load(struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, kernels_load);
    if (kernels_code != 0)
        return error_set(
            error,
            "%s cannot load gcoll's kernels (%s); configure gcoll with this GPU in %s, "
            "and with a toolkit that is no newer than the driver",
            gpu.vendor->name, gpu.driver->error_name(kernels_code),
            gpu.vendor->architectures_variable);
    return 0;
}
