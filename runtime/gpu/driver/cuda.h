/* What module.c needs of CUDA. The driver API is used, because a program has only one driver but
 * may have any runtime, or several. */
#pragma once

#include <cuda.h>

#include "gpu/driver/gpu_driver.h"

#define VENDOR_FUNCTIONS(X)                                                                        \
    X(init, cuInit)                                                                                \
    X(device_count, cuDeviceGetCount)                                                              \
    X(device_get, cuDeviceGet)                                                                     \
    X(device_pci, cuDeviceGetPCIBusId)                                                             \
    X(context_retain, cuDevicePrimaryCtxRetain)                                                    \
    X(context_get, cuCtxGetCurrent)                                                                \
    X(context_set, cuCtxSetCurrent)                                                                \
    X(current_device, cuCtxGetDevice)                                                              \
    X(error_name, cuGetErrorName)                                                                  \
    X(attributes, cuPointerGetAttributes)                                                          \
    X(capture_mode_swap, cuThreadExchangeStreamCaptureMode)                                        \
    X(module_load, cuModuleLoadData)                                                               \
    X(function_get, cuModuleGetFunction)                                                           \
    X(launch, cuLaunchKernel)                                                                      \
    X(allocate, cuMemAlloc)                                                                        \
    X(allocate_pinned, cuMemHostAlloc)                                                             \
    X(handle_get, cuIpcGetMemHandle)                                                               \
    X(handle_open, cuIpcOpenMemHandle)                                                             \
    X(copy, cuMemcpyAsync)                                                                         \
    X(stream_create, cuStreamCreate)                                                               \
    X(stream_finish, cuStreamSynchronize)                                                          \
    X(stream_await, cuStreamWaitEvent)                                                             \
    X(stream_capture, cuStreamIsCapturing)                                                         \
    X(event_create, cuEventCreate)                                                                 \
    X(event_record, cuEventRecord)                                                                 \
    X(event_query, cuEventQuery)

#include "gpu/driver/functions.h"

typedef CUdeviceptr vendor_pointer;
typedef CUipcMemHandle vendor_handle;
typedef CUmodule vendor_module;
typedef CUfunction vendor_function;
typedef CUstream vendor_stream;
typedef CUevent vendor_event;
typedef CUstreamCaptureMode vendor_capture_mode;
typedef CUstreamCaptureStatus vendor_capture_status;

#define VENDOR_NOT_READY CUDA_ERROR_NOT_READY
#define VENDOR_PINNED_FLAGS (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)
#define VENDOR_IPC_FLAGS CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
#define VENDOR_STREAM_FLAGS CU_STREAM_NON_BLOCKING
#define VENDOR_EVENT_FLAGS CU_EVENT_DISABLE_TIMING
#define VENDOR_CAPTURE_RELAXED CU_STREAM_CAPTURE_MODE_RELAXED
#define VENDOR_CAPTURE_NONE CU_STREAM_CAPTURE_STATUS_NONE
#define VENDOR_ARGUMENTS(buffer, size)                                                             \
    CU_LAUNCH_PARAM_BUFFER_POINTER, buffer, CU_LAUNCH_PARAM_BUFFER_SIZE, size, CU_LAUNCH_PARAM_END

static CUcontext primary_context;

static inline int vendor_result(int code)
{
    return code;
}

static inline const char *vendor_error_name(int code)
{
    const char *name;

    return api.error_name(code, &name) == CUDA_SUCCESS ? name : "an unknown error";
}

/* Before cuInit() this fails, and there is no device memory. */
static inline enum gpu_memory vendor_locate(const void *pointer, int *ordinal)
{
    CUpointer_attribute wanted[] = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                     CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL };
    unsigned type = 0, managed = 0;
    void *values[] = { &type, &managed, ordinal };

    if (api.attributes(3, wanted, values, (CUdeviceptr)pointer) != CUDA_SUCCESS)
        return GPU_MEMORY_HOST;
    return managed                        ? GPU_MEMORY_MANAGED
           : type == CU_MEMORYTYPE_DEVICE ? GPU_MEMORY_DEVICE
                                          : GPU_MEMORY_HOST;
}

/* The primary context is the one that the runtime uses. */
static inline int vendor_open(CUdevice device)
{
    return api.context_retain(&primary_context, device);
}

static inline void vendor_enter(struct gpu_saved *saved)
{
    CUcontext before = NULL;

    api.context_get(&before);
    saved->context = before;
    if (before != primary_context)
        api.context_set(primary_context);
}

static inline void vendor_leave(struct gpu_saved saved)
{
    if (saved.context != primary_context)
        api.context_set(saved.context);
}

static inline int vendor_copy(void *to, const void *from, size_t bytes, void *stream)
{
    return api.copy((CUdeviceptr)to, (CUdeviceptr)from, bytes, stream);
}
