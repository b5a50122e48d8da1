"""The Python package with the CUDA double's memory. libgcoll sorts buffers when it prepares."""

import ctypes

import gcoll

DEVICE, MANAGED, TO_DEVICE, TO_HOST = 1, 3, 1, 2

cuda = ctypes.CDLL("libcuda.so.1")
cuda.double_allocate.restype = ctypes.c_void_p
world = gcoll.comm("world")
cuda.cudaSetDevice(world.rank)


class Array:
    """Without elements it has no address, as in PyTorch and CuPy."""

    def __init__(self, values, kind=DEVICE):
        self.host = (ctypes.c_int32 * len(values))(*values)
        self.bytes, self.address = ctypes.c_size_t(4 * len(values)), ctypes.c_void_p()
        if values:
            self.address.value = cuda.double_allocate(self.bytes, kind)
            cuda.cudaMemcpy(self.address, self.host, self.bytes, TO_DEVICE)
        data = self.address.value or 0, False
        self.__cuda_array_interface__ = {"typestr": "<i4", "shape": [len(values)], "data": data}

    def values(self):
        if self.host:
            cuda.cudaMemcpy(self.host, self.address, self.bytes, TO_HOST)
        return list(self.host)


def on_host(values):
    kind = ctypes.c_int32 * len(values)
    return kind(*values) if values else kind.from_address(0)


def alltoallv_without_rank_0(make):
    counts = [int(world.rank > 0 and peer > 0) for peer in range(world.size)]
    out = make([0] * sum(counts))
    world.alltoallv(make([world.rank] * sum(counts)), out, counts, counts)
    return out


total = Array([0])
world.allreduce(Array([1], MANAGED), total)
assert total.values() == [world.size]
senders = list(range(1, world.size)) if world.rank else []
assert list(alltoallv_without_rank_0(on_host)) == senders
assert alltoallv_without_rank_0(Array).values() == senders
print("right")
