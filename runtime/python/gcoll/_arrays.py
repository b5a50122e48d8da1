"""Where an array's elements are, without a copy, and without importing NumPy or PyTorch."""

import ctypes
import functools
import math
import sys
from typing import Any, TypeAlias

from ._errors import ArgumentError

Array: TypeAlias = object
"""A PyTorch tensor, or anything with the buffer protocol or `__cuda_array_interface__`."""

# In the order of gcoll_type.
TYPE_NAMES = "int8 uint8 int32 uint32 int64 uint64 float16 bfloat16 float32 float64".split()
_TYPES = {name: number for number, name in enumerate(TYPE_NAMES)}

_KINDS = {"i": "int", "u": "uint", "f": "float"}
_FORMAT_KINDS = dict.fromkeys("bhilqn", "i") | dict.fromkeys("BHILQNc", "u")
_FORMAT_KINDS |= dict.fromkeys("efd", "f")
_NATIVE_ORDERS = "@=|" + ("<" if sys.byteorder == "little" else ">!")


class Memory:
    """Contiguous elements. `owner` keeps them in place; `stream` is None for host memory."""

    __slots__ = ("address", "count", "type", "stream", "owner")

    def __init__(
        self, address: int, count: int, type: int, stream: int | None, owner: object
    ) -> None:
        self.address, self.count, self.type = address, count, type
        self.stream, self.owner = stream, owner


class _PyBuffer(ctypes.Structure):
    """Python's Py_buffer, whose first field is the address."""

    _fields_ = [("buf", ctypes.c_void_p), ("rest", ctypes.c_void_p * 10)]


def memory_of(array: Array, name: str, written: bool) -> Memory:
    """`name` is the argument's, for errors."""
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        return _tensor_memory(torch, array, name)
    if hasattr(array, "__cuda_array_interface__"):
        return _cuda_memory(array, name, written)
    return _buffer_memory(array, name, written)


def _unsupported(name: str, dtype: object) -> ArgumentError:
    return ArgumentError(
        f"`{name}` has the unsupported type {dtype}; use one of {', '.join(TYPE_NAMES)}, in this "
        "machine's byte order. To move it unchanged, pass a view of it as uint8"
    )


def _not_contiguous(name: str, remedy: str) -> ArgumentError:
    return ArgumentError(f"`{name}` is not contiguous in C order; pass {remedy}")


def _read_only(name: str) -> ArgumentError:
    return ArgumentError(f"`{name}` is read-only, and this call writes to it; pass a writable copy")


@functools.cache
def _tensor_type(dtype: object) -> int | None:
    return _TYPES.get(str(dtype).removeprefix("torch."))


def _tensor_memory(torch: Any, tensor: Any, name: str) -> Memory:
    element = _tensor_type(tensor.dtype)
    if element is None:
        raise _unsupported(name, tensor.dtype)
    if tensor.layout is not torch.strided:
        raise ArgumentError(f"`{name}` has the layout {tensor.layout}; pass a dense tensor")
    if not tensor.is_contiguous():
        raise _not_contiguous(name, "tensor.contiguous()")
    if tensor.is_neg():
        raise ArgumentError(f"`{name}` is a negated view; pass tensor.resolve_neg()")
    if tensor.is_cpu:
        stream = None
    elif tensor.is_cuda:
        stream = torch.cuda.current_stream(tensor.device).cuda_stream
    else:
        raise ArgumentError(f"`{name}` is on the device {tensor.device}; move it to cpu or cuda")
    address, count = tensor.data_ptr(), tensor.numel()
    if count and not address:
        raise ArgumentError(
            f"`{name}` is a {type(tensor).__name__} with no memory of its own; pass a plain "
            "tensor, such as a DTensor's to_local()"
        )
    # The storage outlives an assignment to `tensor.data`.
    return Memory(address, count, element, stream, tensor.untyped_storage())


def _element_type(kind: str | None, element_bytes: int) -> int | None:
    return _TYPES.get(f"{_KINDS.get(kind or '')}{8 * element_bytes}")


def _cuda_memory(array: Any, name: str, written: bool) -> Memory:
    interface = array.__cuda_array_interface__
    text, shape, (address, read_only) = interface["typestr"], interface["shape"], interface["data"]
    element = _element_type(text[1], int(text[2:])) if text[0] in _NATIVE_ORDERS else None
    if element is None:
        raise _unsupported(name, getattr(array, "dtype", text))
    for axis, stride in enumerate(interface.get("strides") or ()):
        if shape[axis] > 1 and stride != int(text[2:]) * math.prod(shape[axis + 1 :]):
            raise _not_contiguous(name, "a contiguous copy")
    if written and read_only:
        raise _read_only(name)
    return Memory(address, math.prod(shape), element, interface.get("stream") or 0, array)


@functools.cache
def _format_type(format: str, element_bytes: int) -> int | None:
    return _element_type(_FORMAT_KINDS.get(format.lstrip(_NATIVE_ORDERS)), element_bytes)


def _buffer_memory(array: Any, name: str, written: bool) -> Memory:
    try:
        view = memoryview(array)
    except (TypeError, ValueError):
        if hasattr(array, "dtype") and hasattr(array, "__array_interface__"):
            raise _unsupported(name, array.dtype) from None
        raise ArgumentError(
            f"`{name}` is a {type(array).__name__}; pass a NumPy array, a tensor or another buffer"
        ) from None
    element = _format_type(view.format, view.itemsize)
    if element is None:
        raise _unsupported(name, getattr(array, "dtype", repr(view.format)))
    if not view.c_contiguous:
        raise _not_contiguous(name, "numpy.ascontiguousarray(array)")
    if written and view.readonly:
        if _is_numpy_scalar(array):
            raise ArgumentError(
                f"`{name}` is a NumPy scalar, which cannot be written to; pass numpy.array(value), "
                "or a slice such as values[:1]"
            )
        raise _read_only(name)
    return Memory(_address_of(view), view.nbytes // view.itemsize, element, None, view)


def _is_numpy_scalar(array: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(array, numpy.generic)


def _address_of(view: memoryview) -> int:
    if view.nbytes and not view.readonly:
        return ctypes.addressof(ctypes.c_char.from_buffer(view))
    # from_buffer refuses read-only and empty memory.
    buffer = _PyBuffer()
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(view), ctypes.byref(buffer), 0)
    address: int = buffer.buf or 0
    ctypes.pythonapi.PyBuffer_Release(ctypes.byref(buffer))
    return address
