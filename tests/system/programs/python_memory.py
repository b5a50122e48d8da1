"""gcoll.alloc and gcoll.zeros: results, and when the memory is freed."""

import gc
import os
import sys
from pathlib import Path

import gcoll
from python_checks import raises, run_checks

world = gcoll.comm("world")
rank, size = world.rank, world.size
COUNT = 1 << 16


def is_mapped(address):
    lines = Path("/proc/self/maps").read_text().splitlines()
    return any(line.startswith(f"{address:x}-") and "gcoll-heap" in line for line in lines)


def check_bytes_need_no_numpy():
    with gcoll.alloc(4 * COUNT) as memory, memory.cast("i") as values:
        assert len(values) == COUNT and not any(values)
        values[-1] = rank + 1
        world.allreduce(values)
        assert values[-1] == size * (size + 1) // 2
    assert len(gcoll.alloc(0)) == 0
    assert "numpy" not in sys.modules


def check_arrays_have_their_shape_and_type():
    for shape, lengths in (5, (5,)), ((), ()), ([2, 0], (2, 0)), ((4, COUNT), (4, COUNT)):
        values = gcoll.zeros(shape, "float32")
        assert values.shape == lengths and values.dtype == "float32" and not values.any()
        values += rank
        world.allreduce(values, op="max")
        assert (values == size - 1).all()
    assert gcoll.zeros(1).dtype == "float64"


def check_the_last_view_frees_the_memory():
    values = gcoll.zeros((2, COUNT))
    address, row, view = values.ctypes.data, values[1], memoryview(values)
    del values, row
    assert is_mapped(address)
    view.release()
    assert not is_mapped(address)


def check_a_running_request_keeps_the_memory():
    values = gcoll.zeros(COUNT)
    address, request = values.ctypes.data, world.prepare.allreduce(values)
    request.start()
    del values
    gc.collect()
    assert is_mapped(address)
    request.wait()
    request.free()
    assert not is_mapped(address)


def check_a_finalizer_in_a_cycle_can_use_the_memory():
    seen = []

    class Holder:
        def __del__(self):
            seen.append(self.memory[0])

    memory, holder = gcoll.alloc(1), Holder()
    memory[0] = 7
    holder.memory, holder.cycle = memory, holder
    del memory, holder
    gc.collect()
    assert seen == [7]


def check_a_child_that_drops_an_array_frees_nothing():
    values = gcoll.zeros(COUNT)
    values += 1
    if (child := os.fork()) == 0:
        del values
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert (values == 1).all()


def check_bad_sizes_are_refused():
    for nbytes in -1, 1 << 64, 1.5:
        with raises(gcoll.ArgumentError, "`nbytes` is"):
            gcoll.alloc(nbytes)
    for shape, dtype in (-1, float), ((-1, -1), float), (1.5, float), (1, object), (1, "none"):
        with raises(gcoll.ArgumentError, "there is no array"):
            gcoll.zeros(shape, dtype)
    with raises(gcoll.ResourceError, "no room"):
        gcoll.alloc(1 << 60)


run_checks(globals())
