/* Identifies a GPU across processes, by PCI address and UUID. A CUDA or HIP ordinal will not do,
 * because ordinals differ from task to task. */
#pragma once

enum {
    GPU_MAX = 64, /* per node, so that a set of GPUs is one uint64_t */
    GPU_UUID_BYTES = 48,
    PCI_ADDRESS_BYTES = 20,
};

enum gpu_vendor {
    GPU_NVIDIA,
    GPU_AMD,
};

struct gpu_id {
    char pci[PCI_ADDRESS_BYTES]; /* "0000:c1:00.0" */
    char uuid[GPU_UUID_BYTES];   /* "GPU-...", or empty if unknown */
    enum gpu_vendor vendor;
    unsigned render_minor; /* of AMD's device file, which tells partitions apart; else 0 */
};
