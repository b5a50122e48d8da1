"""Whether two operations use the same memory, so that the later one must wait for the earlier."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

_EVERYWHERE = 1 << 64


class Span(NamedTuple):
    """The addresses between which a tensor's elements lie."""

    low: int
    high: int
    written: bool
    tensor: Tensor


def spans_of(tensors: Iterable[tuple[Tensor, bool]]) -> list[Span]:
    """Takes each tensor with whether it is written."""
    return [Span(*_bounds(tensor), out, tensor) for tensor, out in tensors if tensor.numel()]


def may_conflict(first: list[Span], second: list[Span]) -> bool:
    """Quick, but also true for tensors that only interleave, as a matrix's columns do."""
    for low, high, written, _ in first:
        for other in second:
            if low < other[1] and other[0] < high and (written or other[2]):
                return True
    return False


def conflict(first: list[Span], second: list[Span]) -> bool:
    """True only if it is certain."""
    return any(may_conflict([a], [b]) and _share_bytes(a, b) for a in first for b in second)


def _bounds(tensor: Tensor) -> tuple[int, int]:
    low = 0 if tensor.is_sparse else tensor.data_ptr()
    if not low:
        # A sparse tensor, or a subclass that wraps other tensors, as DTensor does.
        return 0, _EVERYWHERE
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return low, low + (last + 1) * tensor.element_size()


def _share_bytes(a: Span, b: Span) -> bool:
    if a.tensor is b.tensor:
        return True
    if _EVERYWHERE in (a.high, b.high):
        return False
    if a.low == b.low or (a.tensor.is_contiguous() and b.tensor.is_contiguous()):
        return True
    low = min(a.low, b.low)
    marks = torch.zeros(max(a.high, b.high) - low, dtype=torch.bool, device="cpu")

    def marks_of(span: Span) -> Tensor:
        size = span.tensor.element_size()
        strides = [step * size for step in span.tensor.stride()]
        return marks.as_strided([*span.tensor.shape, size], [*strides, 1], span.low - low)

    marks_of(a).fill_(True)
    return bool(marks_of(b).any())
