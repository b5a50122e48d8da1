/* The network plugin ABI of NCCL and RCCL, declared here because they install no header for it.
 * Version 6 serves NCCL 2.18 and later, and version 8 serves 2.20 and later. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "gpu/nccl/nccl_result.h"

enum {
    NET_HANDLE_BYTES = 128,
    NET_MAX_REQUESTS = 32,
    NET_HOST_POINTERS = 1,
    NET_LOG_WARN = 2,
    NET_LOG_INFO = 3,
    NET_LOG_INIT_AND_NET = 0x11
};

typedef void net_logger(int level, unsigned long subsystems, const char *file, int line,
                        const char *format, ...);

struct net_properties_v6 {
    const char *name, *pci_path;
    uint64_t guid;
    int pointer_kinds, mbps, port;
    float latency_us;
    int max_comms, max_receives;
};

struct net_properties_v8 {
    const char *name, *pci_path;
    uint64_t guid;
    int pointer_kinds, registration_is_global, mbps, port;
    float latency_us;
    int max_comms, max_receives, offload_type, offload_version;
};

/* The part that the two versions have in common, in the same order. */
struct net_transfers {
    void *register_dma_buffer;
    enum nccl_result (*deregister)(void *comm, void *memory);
    enum nccl_result (*send)(void *comm, void *data, int size, int tag, void *memory,
                             void **request);
    enum nccl_result (*receive)(void *comm, int count, void **data, int *sizes, int *tags,
                                void **memories, void **request);
    enum nccl_result (*flush)(void *comm, int count, void **data, int *sizes, void **memories,
                              void **request);
    enum nccl_result (*test)(void *request, int *done, int *size);
    enum nccl_result (*close_send)(void *comm);
    enum nccl_result (*close_receive)(void *comm);
    enum nccl_result (*close_listen)(void *listener);
};

struct net_table_v6 {
    const char *name;
    enum nccl_result (*init)(net_logger *logger);
    enum nccl_result (*devices)(int *count);
    enum nccl_result (*properties)(int device, struct net_properties_v6 *properties);
    enum nccl_result (*listen)(int device, void *handle, void **listener);
    enum nccl_result (*connect)(int device, void *handle, void **comm);
    enum nccl_result (*accept)(void *listener, void **comm);
    enum nccl_result (*register_memory)(void *comm, void *data, int size, int kind, void **memory);
    struct net_transfers transfers;
};

struct net_table_v8 {
    const char *name;
    enum nccl_result (*init)(net_logger *logger);
    enum nccl_result (*devices)(int *count);
    enum nccl_result (*properties)(int device, struct net_properties_v8 *properties);
    enum nccl_result (*listen)(int device, void *handle, void **listener);
    enum nccl_result (*connect)(int device, void *handle, void **comm, void **offload);
    enum nccl_result (*accept)(void *listener, void **comm, void **offload);
    enum nccl_result (*register_memory)(void *comm, void *data, size_t size, int kind,
                                        void **memory);
    struct net_transfers transfers;
    void *device_memory, *receive_consumed;
};
