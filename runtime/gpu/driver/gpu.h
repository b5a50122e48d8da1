/* The one GPU of this rank: finding its vendor's driver, and opening it. Any thread may call
 * these functions. */
#pragma once

#include <stdint.h>

#include "gpu/driver/gpu_driver.h"
#include "util/error.h"

enum {
    GPU_VENDORS = 2
};

struct gpu_vendor {
    const char *name, *collectives; /* as "CUDA" and "NCCL" */
    const char *module, *architectures_variable;
    const char *driver_prefix, *driver_files[5];
    const char *nccl_prefix, *nccl_file;
};

extern const struct gpu_vendor gpu_vendors[GPU_VENDORS];

/* Set once, by gpu_open(). */
extern struct gpu {
    const struct gpu_vendor *vendor;
    const struct gpu_driver *driver;
    int ordinal;
    uint64_t identity; /* within a node; equal for ranks that NCCL takes to share a GPU */
} gpu;

struct gpu_place {
    enum gpu_memory memory;
    const struct gpu_vendor *vendor;
    int ordinal;
};

/* Asking the dynamic linker about drivers costs a third of a short call. So calls ask only once
 * this is set: when the machine has a GPU's device file, the task has a GPU, or a driver has been
 * seen. */
extern _Atomic bool gpu_is_possible __attribute__((visibility("hidden")));

/* Sets `gpu_is_possible` if there is a reason to. */
void gpu_drivers_expect(void);

/* Whether the program has loaded a driver that gcoll has a module for. It loads no driver. */
bool gpu_drivers_notice(void);

/* Fails if the program has loaded a driver that gcoll cannot use. */
int gpu_drivers_check(struct error *error);

/* After gpu_drivers_notice(). */
struct gpu_place gpu_locate(const void *pointer);

/* The GPU that is open, or GCOLL_TASK_DEVICE if the user has set it; otherwise -1. */
int gpu_assigned(void);

/* Opens the assigned GPU, if that has not been done. A rank without one takes `ordinal`, or for -1
 * the launch's GPU, found by its address, or else the thread's current GPU, or one by its `local`
 * rank. A NULL vendor is whichever has a driver. */
int gpu_open(const struct gpu_vendor *vendor, int ordinal, int local, struct error *error);

/* After gpu_open(). Later calls give the first one's result. */
int gpu_kernels_load(struct error *error);
