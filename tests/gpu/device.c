#include "tests/gpu/device.h"

#include <dlfcn.h>

#include "util/bits.h"

const struct gpu *device;
const struct gpu_driver *driver;
void *stream;

void device_check(int code, const char *call, int line)
{
    if (code != 0) {
        fprintf(stderr, "line %d: %s gave %s\n", line, call, driver->error_name(code));
        exit(EXIT_FAILURE);
    }
}

void device_open(void)
{
    OK(gcoll_private_gpu(comm_named("world"), &device));
    driver = device->driver;
    driver->enter();
    GPU(driver->stream_create(&stream));
}

struct mirror mirror_make(size_t bytes)
{
    void *on_device, *on_host;

    GPU(driver->allocate(bytes, false, &on_device));
    GPU(driver->allocate(bytes, true, &on_host));
    return (struct mirror){ on_device, on_host };
}

void mirror_upload(struct mirror mirror, size_t bytes)
{
    GPU(driver->copy(mirror.device, mirror.host, bytes, stream));
}

void mirror_download(struct mirror mirror, size_t bytes)
{
    GPU(driver->copy(mirror.host, mirror.device, bytes, stream));
}

uint64_t random_next(void)
{
    static uint64_t draws;

    return id_derive(1, draws++);
}

/* A machine with an AMD GPU may have NCCL installed too. */
void *nccl_load(void)
{
    bool has_cuda = dlopen("libcuda.so.1", RTLD_LAZY);

    return dlopen(has_cuda ? "libnccl.so.2" : "librccl.so.1", RTLD_LAZY);
}
