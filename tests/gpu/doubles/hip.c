/* A double of libamdhip64. DOUBLE_HIP_6=1 makes it number the kinds of memory as release 6 does. */
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/doubles/gpu.h"

#define BUNDLE_MAGIC "__CLANG_OFFLOAD_BUNDLE__"

enum {
    HSA_NOT_INITIALIZED = 0x100b
};

static _Thread_local hipError_t last_error;
static _Atomic bool started;

/* Of the layer beneath HIP, which HIP's first call starts. */
int hsa_system_get_info(int attribute, void *value)
{
    DEMAND(attribute == 0);
    if (!started)
        return HSA_NOT_INITIALIZED;
    *(uint16_t *)value = 1;
    return 0;
}

/* The program would take an error that was left here for one of its own. */
static hipError_t answer(hipError_t error)
{
    DEMAND(last_error == hipSuccess);
    if (!started)
        double_trace("HIP's runtime");
    started = true;
    return last_error = error;
}

hipError_t hipGetLastError(void)
{
    hipError_t error = last_error;

    last_error = hipSuccess;
    return error;
}

const char *hipGetErrorName(hipError_t error)
{
    return error == hipErrorNoDevice ? "hipErrorNoDevice" : "hipErrorUnknown";
}

hipError_t hipInit(unsigned flags)
{
    DEMAND(flags == 0);
    return answer(double_count() ? hipSuccess : hipErrorNoDevice);
}

hipError_t hipRuntimeGetVersion(int *version)
{
    *version = getenv("DOUBLE_HIP_6") ? 60241133 : 50221153;
    return answer(hipSuccess);
}

hipError_t hipGetDeviceCount(int *count)
{
    *count = double_count();
    return answer(hipSuccess);
}

hipError_t hipDeviceGet(hipDevice_t *device, int ordinal)
{
    *device = ordinal;
    return answer(ordinal < double_count() ? hipSuccess : hipErrorInvalidDevice);
}

hipError_t hipDeviceGetPCIBusId(char *text, int bytes, int ordinal)
{
    double_pci(text, bytes, ordinal);
    return answer(hipSuccess);
}

hipError_t hipSetDevice(int ordinal)
{
    double_current = ordinal;
    return answer(ordinal >= 0 && ordinal < double_count() ? hipSuccess : hipErrorInvalidDevice);
}

/* Every thread begins on the first GPU. */
hipError_t hipGetDevice(int *ordinal)
{
    *ordinal = double_current = double_current < 0 ? 0 : double_current;
    return answer(hipSuccess);
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t *attributes, const void *pointer)
{
    bool is_newer = getenv("DOUBLE_HIP_6");
    enum double_kind kind = double_locate(pointer, &attributes->device);
    int type = kind ? (kind != DOUBLE_PINNED) + is_newer : 0;

    memcpy(attributes, &type, sizeof(type));
    attributes->isManaged = kind == DOUBLE_MANAGED;
    return answer(kind || is_newer ? hipSuccess : hipErrorInvalidValue);
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode)
{
    *mode = hipStreamCaptureModeGlobal;
    return answer(hipSuccess);
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image)
{
    DEMAND(memcmp(image, BUNDLE_MAGIC, strlen(BUNDLE_MAGIC)) == 0 && (uintptr_t)image % 4096 == 0);
    *module = (hipModule_t)image;
    return answer(hipSuccess);
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name)
{
    DEMAND(memmem(module, 64 << 10, name, strlen(name) + 1));
    return answer((*function = double_function(name)) ? hipSuccess : hipErrorNotFound);
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks, unsigned grid_y,
                                 unsigned grid_z, unsigned threads, unsigned block_y,
                                 unsigned block_z, unsigned shared, hipStream_t stream,
                                 void **parameters, void **extra)
{
    DEMAND(grid_y * grid_z * block_y * block_z == 1 && !shared && !parameters);
    double_launch(function, blocks, threads, stream, extra, HIP_LAUNCH_PARAM_END);
    return answer(hipSuccess);
}

hipError_t hipMalloc(void **pointer, size_t bytes)
{
    *pointer = double_allocate(bytes, DOUBLE_DEVICE);
    return answer(hipSuccess);
}

hipError_t hipHostMalloc(void **pointer, size_t bytes, unsigned flags)
{
    DEMAND(flags & hipHostMallocMapped && flags & hipHostMallocCoherent);
    *pointer = double_allocate(bytes, DOUBLE_PINNED);
    return answer(hipSuccess);
}

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t *handle, void *pointer)
{
    double_share(pointer, handle->reserved);
    return answer(hipSuccess);
}

hipError_t hipIpcOpenMemHandle(void **pointer, hipIpcMemHandle_t handle, unsigned flags)
{
    DEMAND(flags == hipIpcMemLazyEnablePeerAccess);
    *pointer = double_fails("borrow") ? NULL : double_borrow(handle.reserved);
    return answer(*pointer ? hipSuccess : hipErrorInvalidValue);
}

hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind kind,
                          hipStream_t stream)
{
    DEMAND(kind == hipMemcpyDefault);
    double_copy(to, from, bytes, stream);
    return answer(hipSuccess);
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags)
{
    *stream = (hipStream_t)double_stream_create();
    return answer(flags == hipStreamNonBlocking ? hipSuccess : hipErrorInvalidValue);
}

hipError_t hipStreamSynchronize(hipStream_t stream)
{
    double_finish(stream);
    return answer(hipSuccess);
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags)
{
    double_await(stream, (struct double_event *)event);
    return answer(flags ? hipErrorInvalidValue : hipSuccess);
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status)
{
    *status = *double_capturing(stream) ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
    return answer(hipSuccess);
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags)
{
    *event = double_event_create();
    return answer(flags == hipEventDisableTiming ? hipSuccess : hipErrorInvalidValue);
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream)
{
    double_record((struct double_event *)event, stream);
    return answer(*double_capturing(stream) ? hipErrorCapturedEvent : hipSuccess);
}

hipError_t hipEventQuery(hipEvent_t event)
{
    return answer(double_query((struct double_event *)event) ? hipSuccess : hipErrorNotReady);
}
