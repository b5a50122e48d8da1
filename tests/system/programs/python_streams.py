"""Host memory that poses as a GPU's, with stream_recorder.c as GCOLL_LIBRARY."""

import ctypes
import os

import gcoll
import numpy as np
from python_checks import raises, run_checks

world = gcoll.comm("world")
last_stream = ctypes.c_void_p.in_dll(ctypes.CDLL(os.environ["GCOLL_LIBRARY"]), "last_stream")


class Posing:
    def __init__(self, array, stream=None):
        self.array = array
        self.__cuda_array_interface__ = {**array.__array_interface__, "stream": stream}


def check_each_start_has_its_arrays_stream():
    first, second = Posing(np.ones((2, 3)), 11), Posing(np.ones(2, "int32"), 22)
    request = world.prepare.allreduce(first)
    world.allreduce(second)
    assert last_stream.value == 22 and (second.array == world.size).all()
    request.start()
    request.wait()
    assert last_stream.value == 11 and (first.array == world.size).all()


def check_bad_input():
    for arguments, pattern in [
        ([Posing(np.ones((2, 3)).T)], "not contiguous"),
        ([Posing(np.frombuffer(bytes(8)))], "read-only"),
        ([Posing(np.ones(1, "complex64"))], "unsupported type"),
        ([Posing(np.ones(1)), np.ones(1)], "only one of"),
    ]:
        with raises(gcoll.ArgumentError, pattern):
            world.allreduce(*arguments)


run_checks(globals())
