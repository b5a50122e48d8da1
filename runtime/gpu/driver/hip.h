/* What module.c needs of HIP. Frameworks bring their own runtime, which may be of another major
 * release than these headers. */
#pragma once

#include <hip/hip_runtime_api.h>
#include <string.h>

#include "gpu/driver/gpu_driver.h"

#define VENDOR_FUNCTIONS(X)                                                                        \
    X(init, hipInit)                                                                               \
    X(version, hipRuntimeGetVersion)                                                               \
    X(device_count, hipGetDeviceCount)                                                             \
    X(device_get, hipDeviceGet)                                                                    \
    X(device_pci, hipDeviceGetPCIBusId)                                                            \
    X(device_set, hipSetDevice)                                                                    \
    X(current_device, hipGetDevice)                                                                \
    X(error_name, hipGetErrorName)                                                                 \
    X(error_take, hipGetLastError)                                                                 \
    X(attributes, hipPointerGetAttributes)                                                         \
    X(capture_mode_swap, hipThreadExchangeStreamCaptureMode)                                       \
    X(module_load, hipModuleLoadData)                                                              \
    X(function_get, hipModuleGetFunction)                                                          \
    X(launch, hipModuleLaunchKernel)                                                               \
    X(allocate, hipMalloc)                                                                         \
    X(allocate_pinned, hipHostMalloc)                                                              \
    X(handle_get, hipIpcGetMemHandle)                                                              \
    X(handle_open, hipIpcOpenMemHandle)                                                            \
    X(copy, hipMemcpyAsync)                                                                        \
    X(stream_create, hipStreamCreateWithFlags)                                                     \
    X(stream_finish, hipStreamSynchronize)                                                         \
    X(stream_await, hipStreamWaitEvent)                                                            \
    X(stream_capture, hipStreamIsCapturing)                                                        \
    X(event_create, hipEventCreateWithFlags)                                                       \
    X(event_record, hipEventRecord)                                                                \
    X(event_query, hipEventQuery)

#include "gpu/driver/functions.h"

typedef void *vendor_pointer;
typedef hipIpcMemHandle_t vendor_handle;
typedef hipModule_t vendor_module;
typedef hipFunction_t vendor_function;
typedef hipStream_t vendor_stream;
typedef hipEvent_t vendor_event;
typedef hipStreamCaptureMode vendor_capture_mode;
typedef hipStreamCaptureStatus vendor_capture_status;

#define VENDOR_NOT_READY hipErrorNotReady
#define VENDOR_PINNED_FLAGS (hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent)
#define VENDOR_IPC_FLAGS hipIpcMemLazyEnablePeerAccess
#define VENDOR_STREAM_FLAGS hipStreamNonBlocking
#define VENDOR_EVENT_FLAGS hipEventDisableTiming
#define VENDOR_CAPTURE_RELAXED hipStreamCaptureModeRelaxed
#define VENDOR_CAPTURE_NONE hipStreamCaptureStatusNone
#define VENDOR_ARGUMENTS(buffer, size)                                                             \
    HIP_LAUNCH_PARAM_BUFFER_POINTER, buffer, HIP_LAUNCH_PARAM_BUFFER_SIZE, size,                   \
        HIP_LAUNCH_PARAM_END

static int own_ordinal;

/* HIP keeps every failure, "not ready" too, for the program's next hipGetLastError(). */
static inline int vendor_result(int code)
{
    if (code != hipSuccess)
        (void)api.error_take();
    return code;
}

static inline const char *vendor_error_name(int code)
{
    return api.error_name(code);
}

/* Any call of HIP starts its runtime, which fixes the visible GPUs and does not survive a fork.
 * HSA, the layer beneath, tells without that. True also where HIP does not link HSA. */
static inline bool runtime_has_started(void)
{
    enum {
        INFO_VERSION_MAJOR = 0,
        ERROR_NOT_INITIALIZED = 0x100b
    };
    static int (*_Atomic info_get)(int attribute, void *value);
    static _Atomic bool started;
    uint16_t major;

    if (started)
        return true;
    if (!info_get)
        info_get = dlsym(vendor_library, "hsa_system_get_info");
    if (info_get && info_get(INFO_VERSION_MAJOR, &major) == ERROR_NOT_INITIALIZED)
        return false;
    return started = true;
}

/* Release 6 renamed the attributes' first field, and renumbered its values. */
static inline enum gpu_memory vendor_locate(const void *pointer, int *ordinal)
{
    hipPointerAttribute_t attributes = { 0 };
    int version = 0, type;

    if (!runtime_has_started() ||
        vendor_result(api.attributes(&attributes, pointer)) != hipSuccess ||
        vendor_result(api.version(&version)) != hipSuccess)
        return GPU_MEMORY_HOST;
    memcpy(&type, &attributes, sizeof(type));
    *ordinal = attributes.device;
    return attributes.isManaged                   ? GPU_MEMORY_MANAGED
           : type == (version < 60000000 ? 1 : 2) ? GPU_MEMORY_DEVICE
                                                  : GPU_MEMORY_HOST;
}

static inline int vendor_open(hipDevice_t device)
{
    own_ordinal = device;
    return hipSuccess;
}

static inline void vendor_enter(struct gpu_saved *saved)
{
    vendor_result(api.current_device(&saved->ordinal));
    if (saved->ordinal != own_ordinal)
        vendor_result(api.device_set(own_ordinal));
}

static inline void vendor_leave(struct gpu_saved saved)
{
    if (saved.ordinal != own_ordinal)
        vendor_result(api.device_set(saved.ordinal));
}

static inline int vendor_copy(void *to, const void *from, size_t bytes, void *stream)
{
    return api.copy(to, from, bytes, hipMemcpyDefault, stream);
}
