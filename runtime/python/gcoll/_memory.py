"""The memory of gcoll_alloc, which is freed when nothing refers to it."""

import ctypes
import math
import operator
import sys
import weakref
from collections.abc import Sequence
from typing import Any, SupportsIndex

from ._errors import ArgumentError
from ._library import check, library


def alloc(nbytes: SupportsIndex) -> memoryview:
    """Zeroed bytes that the node's ranks read with no copy.

    They are freed once this view and all that were made from it are released or gone.
    """
    try:
        count = operator.index(nbytes)
    except TypeError:
        raise ArgumentError(f"`nbytes` is {nbytes!r}; give an integer") from None
    if not 0 <= count <= sys.maxsize:
        raise ArgumentError(f"`nbytes` is {count}; give a size from 0 to {sys.maxsize}")
    address = ctypes.c_void_p()
    check(library().gcoll_alloc(count, ctypes.byref(address)))
    block: Any = (ctypes.c_uint8 * max(count, 1)).from_address(address.value or 0)
    # The cycle collector would finalize the block before a `__del__` in its cycle had done with it.
    # It leaves a code object alone, so that one ends only with the block's last reference.
    block.lifetime = compile("", "", "exec")
    # At exit, a request or a thread may still use the memory.
    weakref.finalize(block.lifetime, library().gcoll_free, address).atexit = False
    return memoryview(block).cast("B")[:count]


def zeros(shape: SupportsIndex | Sequence[SupportsIndex], dtype: Any = float) -> Any:
    """Like `numpy.zeros`, in the memory of `alloc`."""
    import numpy

    try:
        lengths, element = numpy.broadcast_shapes(shape), numpy.dtype(dtype)
        memory = alloc(math.prod(lengths) * element.itemsize)
        return numpy.frombuffer(memory, element).reshape(lengths)
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            f"there is no array of the shape {shape!r} and the type {dtype!r}: {error}"
        ) from None
