/* An NCCL program without the usual preamble, in which rank 0 calls ncclGetUniqueId, MPI_Bcast
 * carries the ID, and every rank picks a GPU and calls ncclCommInitRank.
 *
 *     cc nccl.c $(pkg-config --cflags --libs gcoll) -lnccl -lcudart
 *     srun --gcoll -N2 --ntasks-per-node=4 --gpus-per-node=4 ./a.out
 */
#include <stdio.h>
#include <stdlib.h>

#include <cuda_runtime_api.h>
#include <gcoll_nccl.h>
#include <nccl.h>

static void require(int failed, const char *cause)
{
    if (failed) {
        fprintf(stderr, "%s\n", cause);
        exit(EXIT_FAILURE);
    }
}

static void require_cuda(cudaError_t result)
{
    require(result != cudaSuccess, cudaGetErrorString(result));
}

static void require_nccl(ncclResult_t result)
{
    require(result != ncclSuccess, ncclGetErrorString(result));
}

int main(void)
{
    ncclComm_t comm;
    int gpu, rank, sum;
    void *buffer;

    int result = gcoll_nccl_get("world", &comm);

    require(result != GCOLL_OK, gcoll_last_error());

    require_nccl(ncclCommCuDevice(comm, &gpu));
    require_nccl(ncclCommUserRank(comm, &rank));
    require_cuda(cudaSetDevice(gpu));
    require_cuda(cudaMalloc(&buffer, sizeof(rank)));
    require_cuda(cudaMemcpy(buffer, &rank, sizeof(rank), cudaMemcpyHostToDevice));
    require_nccl(ncclAllReduce(buffer, buffer, 1, ncclInt, ncclSum, comm, NULL));
    require_cuda(cudaMemcpy(&sum, buffer, sizeof(sum), cudaMemcpyDeviceToHost));
    printf("rank %d on GPU %d: the ranks add up to %d\n", rank, gpu, sum);
    require_nccl(ncclCommDestroy(comm));
    return EXIT_SUCCESS;
}
