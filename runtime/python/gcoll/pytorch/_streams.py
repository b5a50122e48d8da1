"""CUDA streams, by the rules of PyTorch's NCCL backend.

A group's collectives run on a stream of the group's own, behind what the caller had queued when it
issued them. Waiting orders the caller's stream behind an operation's end. Messages have a stream
for each peer and direction, so that none waits for a collective that the peer issues later.
"""

import contextlib
from collections.abc import Hashable, Iterable, Iterator

import torch

from .._errors import StateError


class Streams:
    """A group's. They are made on first use, so that a program on the CPU never starts CUDA."""

    def __init__(self) -> None:
        self._made: dict[Hashable, torch.cuda.Stream] = {}

    def get(self, device: torch.device, purpose: Hashable) -> torch.cuda.Stream:
        """`purpose` is None for collectives."""
        if (device, purpose) not in self._made:
            # PyTorch deals streams from a pool for each priority, so the two kinds share none.
            priority = -1 if purpose is None else 0
            self._made[device, purpose] = torch.cuda.Stream(device, priority)  # type: ignore[no-untyped-call]
        return self._made[device, purpose]

    def synchronize(self) -> None:
        """Wait for the last copies of the collectives that have ended."""
        for (_, purpose), stream in list(self._made.items()):
            if purpose is None:
                stream.record_event().synchronize()


class Turn:
    """One operation's stretch of a stream."""

    def __init__(self, stream: torch.cuda.Stream) -> None:
        if torch.cuda.is_current_stream_capturing():
            raise StateError("a CUDA graph cannot hold gcoll's operations; use the nccl backend")
        self.stream = stream
        self._issued: torch.Event | torch.cuda.Event | None = None
        self._end: torch.Event | torch.cuda.Event | None = None

    def issue(self) -> None:
        """Once its tensors are made. The operation may start later, and on another thread."""
        self._issued = torch.cuda.current_stream(self.stream.device).record_event()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        # A new thread is on GPU 0, and would make a context there when it leaves the stream.
        with torch.cuda.device(self.stream.device), torch.cuda.stream(self.stream):
            yield

    def begin(self, earlier: Iterable["Turn"]) -> None:
        for event in self._issued, *(turn._end for turn in earlier):
            if event:
                self.stream.wait_event(event)

    def end(self) -> None:
        self._end = self.stream.record_event()

    def join(self) -> None:
        """Let the calling thread's stream see the results."""
        if self._end:
            torch.cuda.current_stream(self.stream.device).wait_event(self._end)

    def has_ended(self) -> bool:
        return not self._end or self._end.query()

    def synchronize(self) -> None:
        if self._end:
            self._end.synchronize()
