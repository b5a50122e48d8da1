/* A double of libcuda, with what the example needs of the runtime. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/doubles/gpu.h"

#define FATBIN_MAGIC "\x50\xed\x55\xba"

static _Atomic bool initialised;
static char contexts[16];

/* The machine's GPU behind an ordinal, or -1. CUDA_VISIBLE_DEVICES may list indexes. */
static int visible_gpu(int ordinal)
{
    char *list = getenv("CUDA_VISIBLE_DEVICES"), *end;
    long gpu = ordinal;

    for (int i = 0; list && i <= ordinal && (i == 0 || gpu >= 0); i++) {
        gpu = strtol(list, &end, 10);
        gpu = end > list && gpu < double_count() ? gpu : -1;
        list = end + (*end == ',');
    }
    return gpu < double_count() ? (int)gpu : -1;
}

static int visible_count(void)
{
    int count = 0;

    while (visible_gpu(count) >= 0)
        count++;
    return count;
}

CUresult cuInit(unsigned flags)
{
    DEMAND(flags == 0);
    initialised = visible_count() > 0;
    return initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
    *name = error == CUDA_ERROR_NO_DEVICE           ? "CUDA_ERROR_NO_DEVICE"
            : error == CUDA_ERROR_OUT_OF_MEMORY     ? "CUDA_ERROR_OUT_OF_MEMORY"
            : error == CUDA_ERROR_NO_BINARY_FOR_GPU ? "CUDA_ERROR_NO_BINARY_FOR_GPU"
                                                    : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count)
{
    DEMAND(initialised);
    *count = visible_count();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    DEMAND(initialised && ordinal >= 0 && ordinal < visible_count());
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *text, int bytes, CUdevice device)
{
    double_pci(text, bytes, visible_gpu(device));
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    *context = (CUcontext)&contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = double_current < 0 ? NULL : (CUcontext)&contexts[double_current];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    double_current = context ? (int)((char *)context - contexts) : -1;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    *device = double_current < 0 ? 12345 : double_current;
    return double_current < 0 ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr pointer)
{
    int ordinal;
    enum double_kind kind = double_locate((void *)pointer, &ordinal);

    for (unsigned i = 0; i < count && initialised; i++) {
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)values[i] = kind == DOUBLE_PINNED ? CU_MEMORYTYPE_HOST
                                     : kind                ? CU_MEMORYTYPE_DEVICE
                                                           : 0;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED)
            *(unsigned *)values[i] = kind == DOUBLE_MANAGED;
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)values[i] = ordinal;
        else
            double_refuse("a known attribute", __func__);
    }
    return initialised ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    static _Thread_local CUstreamCaptureMode own;
    CUstreamCaptureMode before = own;

    own = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    DEMAND(double_current >= 0 && memcmp(image, FATBIN_MAGIC, 4) == 0);
    *module = (CUmodule)image;
    return double_fails("load") ? CUDA_ERROR_NO_BINARY_FOR_GPU : CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    /* The header ends with the size of what follows it. */
    DEMAND(memmem(module, 16 + ((uint64_t *)module)[1], name, strlen(name) + 1));
    return (*function = double_function(name)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra)
{
    DEMAND(grid_y * grid_z * block_y * block_z == 1 && !shared && !parameters);
    double_launch(function, blocks, threads, stream, extra, CU_LAUNCH_PARAM_END);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t bytes)
{
    *pointer = (CUdeviceptr)double_allocate(bytes, DOUBLE_DEVICE);
    return double_fails("allocate") ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags)
{
    DEMAND(flags & CU_MEMHOSTALLOC_DEVICEMAP);
    *pointer = double_allocate(bytes, DOUBLE_PINNED);
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr pointer)
{
    double_share((void *)pointer, handle->reserved);
    return double_fails("share") ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *pointer, CUipcMemHandle handle, unsigned flags)
{
    DEMAND(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    *pointer = double_fails("borrow") ? 0 : (CUdeviceptr)double_borrow(handle.reserved);
    return *pointer ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    double_copy((void *)to, (void *)from, bytes, stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    DEMAND(flags == CU_STREAM_NON_BLOCKING);
    *stream = (CUstream)double_stream_create();
    return CUDA_SUCCESS;
}

/* Streams may share a hardware queue. If a test sets this one, every other ends only behind it. */
void *double_queue_ahead;

CUresult cuStreamSynchronize(CUstream stream)
{
    if (double_queue_ahead)
        double_finish(double_queue_ahead);
    double_finish(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    DEMAND(flags == 0);
    double_await(stream, (struct double_event *)event);
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    *status =
        *double_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    DEMAND(double_current >= 0 && flags == CU_EVENT_DISABLE_TIMING);
    *event = double_event_create();
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    DEMAND(!*double_capturing(stream));
    double_record((struct double_event *)event, stream);
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    return double_query((struct double_event *)event) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

cudaError_t cudaSetDevice(int ordinal)
{
    DEMAND(cuInit(0) == CUDA_SUCCESS && ordinal < visible_count());
    double_current = ordinal;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **pointer, size_t bytes)
{
    *pointer = double_allocate(bytes, DOUBLE_DEVICE);
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind)
{
    double_finish(NULL);
    memcpy(kind == cudaMemcpyHostToDevice ? double_reach(to, bytes) : to,
           kind == cudaMemcpyDeviceToHost ? double_reach(from, bytes) : from, bytes);
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error ? "an error" : "no error";
}
