"""The torch.distributed backend "gcoll", and the init method "gcoll://".

Every `import torch` calls `register`, so this file does no more than it must: a PyTorch that the
backend does not fit fails only the programs that ask for it.
"""

import importlib
import os
from collections.abc import Iterator
from typing import Any

from .._errors import LibraryError


def register() -> None:
    """Needed by hand only for gcoll:// and workers under TORCH_DEVICE_BACKEND_AUTOLOAD=0."""
    # As Any, because PyTorch leaves these functions untyped.
    dist: Any = importlib.import_module("torch.distributed")

    # Importing PyTorch may just have called this function.
    if dist.is_available() and "gcoll" not in dist.Backend.backend_list:
        dist.Backend.register_backend("gcoll", _create, extended_api=True, devices=["cpu", "cuda"])
        dist.register_rendezvous_handler("gcoll", _meet)
        if "GCOLL_TASK_WORKERS" in os.environ:
            from . import _workers

            _workers.prepare()


def _create(options: Any, backend_options: object) -> Any:
    import torch

    version = [int(number) for number in torch.__version__.split(".")[:2]]
    if version < [2, 10]:
        raise LibraryError(f"this is PyTorch {torch.__version__}; the gcoll backend needs 2.10")
    if version < [2, 14]:
        from . import _before_2_14

        return _before_2_14.create(options)
    from . import _backend

    return _backend.create(options)


def _meet(url: str, **options: object) -> Iterator[tuple[Any, int, int]]:
    from ._rendezvous import rendezvous

    yield rendezvous(url)
