"""An operation's event in torch.profiler, which lasts from its issue to its end."""

import queue
from typing import Any

import torch
from torch import Tensor

from .. import _background


class Event:
    def __init__(self, title: str, inputs: list[Tensor]) -> None:
        record = torch._C._autograd._record_function_with_args_enter(f"gcoll:{title}", *inputs)
        self._ended: torch.futures.Future[None] = torch.futures.Future()
        # The future carries this thread's profiler to the thread that ends the event.
        operators: Any = torch.ops.profiler
        with torch._C.DisableTorchFunction():
            operators._call_end_callbacks_on_jit_fut._RecordFunction(record, self._ended)

    def end(self) -> None:
        """The profiler takes an event for asynchronous only if another thread ends it."""
        done: queue.SimpleQueue[None] = queue.SimpleQueue()
        _background.run(lambda: self._ended.set_result(None), done.put)
        done.get()
