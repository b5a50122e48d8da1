/* What the GPU test programs share. They reach the GPU through gcoll's own module, so one program
 * serves both vendors. */
#pragma once

#include "api/inspect.h"
#include "tests/system/programs/check.h"

#define GPU(call) device_check((call), #call, __LINE__)

extern const struct gpu *device;
extern const struct gpu_driver *driver;
extern void *stream;

/* Device memory, and a pinned copy. */
struct mirror {
    char *device, *host;
};

void device_check(int code, const char *call, int line);

/* Opens and enters the rank's GPU, and makes `stream`. */
void device_open(void);

struct mirror mirror_make(size_t bytes);

/* These only queue the copy. */
void mirror_upload(struct mirror mirror, size_t bytes);
void mirror_download(struct mirror mirror, size_t bytes);

/* The same on all ranks. */
uint64_t random_next(void);

/* As a program would. NULL if there is neither NCCL nor RCCL. */
void *nccl_load(void);

void kernels_check(bool quick);
void collectives_check(const char *path, bool quick);
void nccl_check(bool quick);
