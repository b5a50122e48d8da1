/* Prints the ordinal and the PCI address of the GPU that gcoll takes. With an argument, the program
 * first uses a buffer on the GPU of that ordinal. */
#include <cuda.h>
#include <cuda_runtime_api.h>

#include "tests/gpu/device.h"

int main(int argc, char **argv)
{
    gcoll_comm *world = comm_named("world");
    const struct gpu *taken;
    char pci[GPU_PCI_BYTES];
    void *buffer;

    if (argc > 1) {
        CHECK(cudaSetDevice((int)strtol(argv[1], NULL, 10)) == cudaSuccess);
        CHECK(cudaMalloc(&buffer, sizeof(int32_t)) == cudaSuccess);
        OK(gcoll_allreduce(world, buffer, buffer, 1, GCOLL_INT32, GCOLL_MAX, NULL));
    }
    OK(gcoll_private_gpu(world, &taken));
    CHECK(cuDeviceGetPCIBusId(pci, sizeof(pci), taken->ordinal) == CUDA_SUCCESS);
    printf("%d %s\n", taken->ordinal, pci);
    return EXIT_SUCCESS;
}
