"""Every operation in both calling modes, against NumPy."""

import array
import ctypes
import gc
import itertools
import weakref

import gcoll
import numpy as np
from python_checks import run_checks

world = gcoll.comm("world")
rank, size = world.rank, world.size
TYPES = "int8 uint8 int32 uint32 int64 uint64 float16 float32 float64".split()
REDUCERS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
}


class Prepared:
    """Looks like a communicator, and goes through requests."""

    def __getattr__(self, name):
        def run(*arguments, **named):
            request = getattr(world.prepare, name)(*arguments, **named)
            request.start()
            request.wait()
            request.free()

        return run


def data(count, dtype="int32"):
    """Row r is rank r's, and read-only."""
    rows = np.random.default_rng(count).integers(1, 4, (size, count)).astype(dtype)
    rows.flags.writeable = False
    return rows


def same(actual, expected):
    np.testing.assert_array_equal(actual.ravel(), np.ravel(expected))


def check_every_type_and_reduction():
    for dtype, (op, reducer) in itertools.product(TYPES, REDUCERS.items()):
        if "int" in dtype or not op.startswith("b"):
            rows = data(7, dtype)
            own = rows[rank].copy()
            world.allreduce(own, op=op)
            same(own, reducer.reduce(rows, dtype=dtype))
    # These tell signed from unsigned.
    for dtype in TYPES[:6]:
        own = np.array(-1 if rank == 0 else 1).astype(dtype)
        world.allreduce(own, op="max")
        same(own, np.iinfo(dtype).max if dtype[0] == "u" else 1 if size > 1 else -1)
    own = np.array([2.0 * rank])
    world.allreduce(own, op="avg")
    same(own, size - 1)


def check_every_collective():
    for comm, count in itertools.product((world, Prepared()), (0, 3, 100_000)):
        small, large, root = data(count), data(count * size), size - 1
        block = slice(rank * count, (rank + 1) * count)
        one, whole = np.zeros(count, "int32"), np.zeros((size, count), "int32")
        comm.barrier()
        comm.broadcast(small[root] if rank == root else one, root=root)
        same(one, 0 * one if rank == root else small[root])
        comm.reduce(small[rank], one if rank == root else None, op="max", root=root)
        same(one, small.max(0) if rank == root else small[root])
        comm.allreduce(small[rank], one)
        same(one, small.sum(0))
        comm.reduce_scatter(large[rank], one)
        same(one, large.sum(0)[block])
        comm.allgather(small[rank], whole)
        same(whole, small)
        comm.alltoall(large[rank], whole)
        same(whole, large[:, block])
        comm.gather(small[rank], whole if rank == root else None, root=root)
        same(whole, small if rank == root else large[:, block])
        comm.scatter(small if rank == root else None, one, root=root)
        same(one, small[rank])

        whole[:] = 0
        whole[rank] = small[rank]
        comm.allgather(whole[rank], whole)
        same(whole, small)
        own = large[rank].copy()
        comm.alltoall(own)
        same(own, large[:, block])
        own = large[rank].copy()
        comm.reduce_scatter(own, own[block])
        same(own[block], large.sum(0)[block])


def check_uneven_blocks():
    for comm in world, Prepared():
        counts, out = np.arange(size), np.full(size * size, -1)
        comm.allgatherv(np.full(rank, rank), out, counts)
        same(out[: counts.sum()], np.repeat(counts, counts))
        comm.allgatherv(np.full(rank, rank), out, counts, size * counts)
        same(out[size * (size - 1) :][: size - 1], [size - 1] * (size - 1))
        # Rank r is sent r elements by everyone.
        out = np.zeros(size * rank, "int64")
        comm.alltoallv(np.full(counts.sum(), rank), out, counts, [rank] * size)
        same(out, np.repeat(counts, rank))
        out = np.zeros(size, "int64")
        comm.alltoallv(counts + 10 * rank, out, [1] * size, [1] * size, counts[::-1], counts[::-1])
        same(out, size - 1 - rank + 10 * counts[::-1])


def check_requests_repeat_and_keep_their_arrays():
    sent, received = np.zeros(300_000), np.zeros(300_000)
    ring = [
        world.prepare.recv(received, (rank - 1) % size, tag=5),
        world.prepare.send(sent, (rank + 1) % size, tag=5),
    ]
    for turn in range(3):
        sent[:] = rank + turn
        gcoll.start_all(ring)
        gcoll.wait_all(ring, timeout=float("inf"))
        assert set(received) == {(rank - 1) % size + turn}
    ring[0].start()
    world.send(sent + 1, (rank + 1) % size, tag=5)
    while not ring[0].test():
        pass
    assert set(received) == {(rank - 1) % size + 3}
    world.recv(received, None)

    alive = weakref.ref(sent)
    del sent
    gc.collect()
    assert alive() is not None
    del ring
    assert alive() is None


def check_other_buffers():
    for buffer in array.array("d", [1, 2]), bytearray([1, 2]), (ctypes.c_long * 2)(1, 2):
        world.allreduce(buffer)
        assert list(buffer) == [size, 2 * size]
    out = bytearray(2 * size)
    world.allgather(b"ab", out)
    assert out == b"ab" * size


def check_scalars_and_views_of_other_types():
    world.allreduce(np.float32(2), total := np.zeros((), "float32"))
    assert total == 2 * size
    for dtype in ">f8", "bool", "complex64":
        values = (np.arange(3) * (rank == 0)).astype(dtype)
        world.broadcast(values.view("uint8"), root=np.int64(0))
        same(values, np.arange(3).astype(dtype))


def check_other_communicators():
    assert gcoll.comm() is world
    node, cross = gcoll.comm("node"), gcoll.comm("cross")
    assert node.world_rank(node.rank) == cross.world_rank(cross.rank) == rank
    part = world.split(None if rank == 0 else rank % 2, -rank)
    assert (part is None) == (rank == 0)
    if part:
        members = [other for other in range(size - 1, 0, -1) if other % 2 == rank % 2]
        for comm in part, world.create(members):
            out = np.zeros(comm.size, "int64")
            comm.allgather(np.array(rank), out)
            same(out, members)
            comm.free()


run_checks(globals())
