/* The loadable GPU module, which implements gpu_driver.h. It is compiled once for each vendor, with
 * that vendor's image of the kernels. */
#include <stdio.h>
#include <string.h>

#include "reduce/reduce.h"
#ifdef VENDOR_HIP
#include "gpu/driver/hip.h"
#else
#include "gpu/driver/cuda.h"
#endif

enum {
    MAX_BLOCKS = 1 << 20
};

_Static_assert(sizeof(vendor_handle) == GPU_HANDLE_BYTES, "a handle has another size");

extern const char kernel_image[];

static vendor_function reduce_kernels_of[TYPE_COUNT], move_kernel;

static int start(int *count, int *current)
{
    int code = api.init(0);

    if (code == 0)
        code = api.device_count(count);
    if (code != 0 || vendor_result(api.current_device(current)) != 0)
        *current = -1;
    return vendor_result(code);
}

static int device_address(int ordinal, char pci[GPU_PCI_BYTES])
{
    int device, code = api.device_get(&device, ordinal);

    return vendor_result(code ? code : (int)api.device_pci(pci, GPU_PCI_BYTES, device));
}

static int device_open(int ordinal)
{
    int device, code = api.device_get(&device, ordinal);

    return vendor_result(code ? code : vendor_open(device));
}

static struct gpu_saved enter(void)
{
    vendor_capture_mode mode = VENDOR_CAPTURE_RELAXED;
    struct gpu_saved saved = { 0 };

    vendor_enter(&saved);
    vendor_result(api.capture_mode_swap(&mode));
    saved.capture_mode = mode;
    return saved;
}

static void leave(struct gpu_saved saved)
{
    vendor_capture_mode mode = saved.capture_mode;

    vendor_result(api.capture_mode_swap(&mode));
    vendor_leave(saved);
}

/* Fetching each kernel also loads it now. A later load could wait for a kernel that waits for a
 * peer. */
static int kernels_load(void)
{
    vendor_module module;
    int code = api.module_load(&module, kernel_image);
    char name[32];

    for (int type = 0; type < TYPE_COUNT && code == 0; type++) {
        snprintf(name, sizeof(name), GPU_REDUCE_KERNEL "%d", type);
        code = api.function_get(&reduce_kernels_of[type], module, name);
    }
    return vendor_result(code ? code
                              : (int)api.function_get(&move_kernel, module, GPU_MOVE_KERNEL));
}

static int allocate(size_t bytes, bool pinned, void **memory)
{
    vendor_pointer pointer = 0;

    if (pinned)
        return vendor_result(api.allocate_pinned(memory, bytes, VENDOR_PINNED_FLAGS));
    int code = api.allocate(&pointer, bytes);

    *memory = (void *)pointer;
    return vendor_result(code);
}

static int share(void *memory, char handle[GPU_HANDLE_BYTES])
{
    vendor_handle own = { 0 };
    int code = api.handle_get(&own, (vendor_pointer)memory);

    memcpy(handle, &own, sizeof(own));
    return vendor_result(code);
}

static int import(const char handle[GPU_HANDLE_BYTES], void **memory)
{
    vendor_pointer pointer = 0;
    vendor_handle theirs;

    memcpy(&theirs, handle, sizeof(theirs));
    int code = api.handle_open(&pointer, theirs, VENDOR_IPC_FLAGS);

    *memory = (void *)pointer;
    return vendor_result(code);
}

static int stream_create(void **stream)
{
    vendor_stream made = NULL;
    int code = api.stream_create(&made, VENDOR_STREAM_FLAGS);

    *stream = made;
    return vendor_result(code);
}

static int stream_finish(void *stream)
{
    return vendor_result(api.stream_finish(stream));
}

static int stream_await(void *stream, void *event)
{
    return vendor_result(api.stream_await(stream, event, 0));
}

static bool stream_is_capturing(void *stream)
{
    vendor_capture_status status;

    return vendor_result(api.stream_capture(stream, &status)) == 0 && status != VENDOR_CAPTURE_NONE;
}

static int event_create(void **event)
{
    vendor_event made = NULL;
    int code = api.event_create(&made, VENDOR_EVENT_FLAGS);

    *event = made;
    return vendor_result(code);
}

static int event_record(void *event, void *stream)
{
    return vendor_result(api.event_record(event, stream));
}

static int event_test(void *event, bool *reached)
{
    int code = vendor_result(api.event_query(event));

    *reached = code == 0;
    return code == VENDOR_NOT_READY ? 0 : code;
}

static int copy(void *to, const void *from, size_t bytes, void *stream)
{
    return vendor_result(vendor_copy(to, from, bytes, stream));
}

/* Older HIP takes arguments only as one block. */
static int launch(vendor_function kernel, unsigned blocks, const void *argument, size_t bytes,
                  void *stream)
{
    void *extra[] = { VENDOR_ARGUMENTS((void *)argument, &bytes) };

    return vendor_result(
        api.launch(kernel, blocks, 1, 1, GPU_BLOCK_THREADS, 1, 1, 0, stream, NULL, extra));
}

/* A vector for each thread keeps the most loads in flight. */
static int reduce(gcoll_type type, struct gpu_reduction work, void *stream)
{
    uint64_t blocks = work.count * type_bytes(type) / (GPU_VECTOR_BYTES * GPU_BLOCK_THREADS) + 1;

    work.blocks = blocks < MAX_BLOCKS ? (uint32_t)blocks : MAX_BLOCKS;
    return launch(reduce_kernels_of[type], work.blocks, &work, sizeof(work), stream);
}

static int move(const struct gpu_moves *moves, int count, void *stream)
{
    return launch(move_kernel, count, moves, sizeof(*moves), stream);
}

__attribute__((visibility("default"))) const struct gpu_driver gcoll_gpu_driver = {
    .release = PACKAGE_VERSION,
    .bind = vendor_bind,
    .error_name = vendor_error_name,
    .locate = vendor_locate,
    .start = start,
    .address = device_address,
    .open = device_open,
    .enter = enter,
    .leave = leave,
    .kernels_load = kernels_load,
    .allocate = allocate,
    .share = share,
    .import = import,
    .stream_create = stream_create,
    .stream_finish = stream_finish,
    .stream_await = stream_await,
    .stream_is_capturing = stream_is_capturing,
    .event_create = event_create,
    .event_record = event_record,
    .event_test = event_test,
    .copy = copy,
    .reduce = reduce,
    .move = move,
};
