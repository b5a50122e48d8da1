"""Runs a program on a PyTorch for the CPU that seems to have CUDA.

usage: torch_double.py PROGRAM [ARGUMENT...]

Its streams and events are those of the CUDA double, and its "CUDA tensors" lie in the double's
managed memory. Their only kernel is copy_. As in PyTorch, a thread starts on GPU 0, selecting a
stream makes a context on that stream's GPU, and freed memory is given out again at once,
unless record_stream was called for it.
"""

import collections
import contextlib
import ctypes
import os
import runpy
import sys
import threading
import time
import weakref
from ctypes import byref, c_size_t, c_void_p

import torch

MANAGED, NON_BLOCKING, DISABLE_TIMING = 3, 1, 2
OWN = torch.device("cuda", int(os.environ["GCOLL_TASK_DEVICE"]))

cuda = ctypes.CDLL("libcuda.so.1")
cuda.double_allocate.restype = c_void_p
contexts, kernels, spare = set(), [], collections.defaultdict(list)
recorded = set()
host_copy, host_empty, host_device = torch.Tensor.copy_, torch.empty, torch.Tensor.device
future_init = torch.futures.Future.__init__


def call(name, *arguments):
    cuda.cudaSetDevice(OWN.index)
    return getattr(cuda, name)(*arguments)


class Event:
    def __init__(self, stream):
        self.handle = c_void_p()
        call("cuEventCreate", byref(self.handle), DISABLE_TIMING)
        call("cuEventRecord", self.handle, stream.handle)

    def query(self):
        return not call("cuEventQuery", self.handle)

    def synchronize(self):
        while not self.query():
            time.sleep(0.001)


class Stream:
    device = OWN

    def __init__(self, device=None, priority=0):
        self.handle = c_void_p()
        call("cuStreamCreate", byref(self.handle), NON_BLOCKING)
        self.cuda_stream = self.handle.value

    def record_event(self):
        return Event(self)

    def wait_event(self, event):
        call("cuStreamWaitEvent", self.handle, event.handle, 0)


class Current(threading.local):
    device, stream = 0, Stream()


current = Current()


@contextlib.contextmanager
def selecting(name, value):
    before = getattr(current, name)
    setattr(current, name, value)
    try:
        yield
    finally:
        setattr(current, name, before)


@contextlib.contextmanager
def on_stream(stream):
    # Leaving selects the earlier stream again.
    contexts.add(current.device)
    with selecting("device", OWN.index), selecting("stream", stream):
        yield


def launch(action):
    kernels.append(ctypes.CFUNCTYPE(None, c_void_p)(lambda _: action()))
    call("double_queue", current.stream.handle, kernels[-1], None)


def is_cuda(tensor):
    return call("double_locate", c_void_p(tensor.data_ptr()), byref(ctypes.c_int())) == MANAGED


def empty(count, *, dtype, device):
    if device != OWN:
        return host_empty(count, dtype=dtype, device=device)
    size = count * dtype.itemsize
    address = spare[size].pop() if spare[size] else call("double_allocate", c_size_t(size), MANAGED)
    memory = (ctypes.c_char * size).from_address(address)
    weakref.finalize(memory, lambda: address in recorded or spare[size].append(address))
    return torch.frombuffer(memory, dtype=dtype)


def copy(target, source):
    """A kernel knows only addresses, and keeps no tensor alive."""
    assert target.is_contiguous() and source.is_contiguous()
    arguments = target.data_ptr(), source.data_ptr(), source.nbytes
    launch(lambda: ctypes.memmove(*arguments))


def to_host(tensor):
    current.stream.record_event().synchronize()
    return tensor.clone()


def without_devices(future, devices=()):
    future_init(future)


torch.empty, torch.futures.Future.__init__ = empty, without_devices
torch.Tensor.is_cuda = property(is_cuda)
torch.Tensor.is_cpu = property(lambda tensor: not is_cuda(tensor))
torch.Tensor.device = property(lambda t: OWN if is_cuda(t) else host_device.__get__(t))
torch.Tensor.copy_, torch.Tensor.cpu = copy, to_host
torch.Tensor.cuda = lambda t: host_copy(empty(t.numel(), dtype=t.dtype, device=OWN), t)
torch.cuda.Stream, torch.cuda.stream = Stream, on_stream
torch.cuda.device = lambda device: selecting("device", device.index)
torch.cuda.set_device = lambda index: setattr(current, "device", index)
torch.cuda.current_device = lambda: current.device
torch.cuda.current_stream = lambda device=None: current.stream
torch.Tensor.record_stream = lambda t, stream: recorded.add(t.untyped_storage().data_ptr())
torch.cuda.is_current_stream_capturing = lambda: False
torch.cuda._sleep = lambda cycles: launch(lambda: time.sleep(cycles / 1e9))
torch._C._cuda_hasPrimaryContext = contexts.__contains__

del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
