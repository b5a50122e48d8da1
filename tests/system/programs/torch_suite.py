"""Runs PyTorch's own distributed tests, from the installed package, on three ranks.

usage: torch_suite.py BACKEND [TEST...]

The tests are those that PyTorch would run on Gloo, so `gloo` shows which ones can pass here. One
set of ranks runs them all, because PyTorch's runner would import itself anew for each.
"""

import importlib
import os
import sys
import time
import traceback
import types
import unittest
import warnings
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

backend, *chosen = sys.argv[1:]
rank, size = int(os.environ["GCOLL_RANK"]), int(os.environ["GCOLL_SIZE"])
folder = Path(f"suite.{os.environ.get('SLURM_JOB_ID', backend)}").absolute()


class LikeGloo(str):
    """A backend's name, for tests that have a branch for each of PyTorch's own."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other in ("gloo", str(self))


# The tests' base class comes from this package, but these tests use nothing of it.
sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)
# Its decorators pick the tests during the import, and the tests then read these names.
os.environ.update(BACKEND="gloo", WORLD_SIZE=str(size))
suite = importlib.import_module("torch.testing._internal.distributed.distributed_test")
suite.BACKEND = LikeGloo(backend)
os.environ["BACKEND"] = backend
suite.PROFILING_SUPPORTED_BACKENDS.append(backend)
suite.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.append(backend)
for backends in suite.DistTestCases.backend_feature.values():
    backends.add(backend)

# Its barrier polls files ten times a second, which would be most of the run.
suite.time = types.SimpleNamespace(**vars(time))
suite.time.sleep = lambda seconds: time.sleep(0.004 if seconds == 0.1 else seconds)
SKIPS = {skip.exit_code for skip in suite.TEST_SKIPS.values()}


class Tests(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def _barrier(self, wait_for=None, timeout=None):
        """The machine may be busy."""
        super()._barrier(wait_for, timeout=100)


def outcome_of(test, name):
    try:
        getattr(test, name)()
    except unittest.SkipTest:
        return "skipped"
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and error.code in SKIPS:
            return "skipped"
        print(f"{name} on rank {rank}: {traceback.format_exc()}", file=sys.stderr, flush=True)
        return "failed"
    return "passed"


def run(name):
    own = folder / name
    for part in "barrier", "test_dir":
        (own / part).mkdir(parents=True, exist_ok=True)
    os.environ["TEMP_DIR"], suite.Barrier.barrier_id = str(own), 0
    test = Tests(name)
    test.rank, test.file_name = rank, str(own / "store")
    timeout = timedelta(seconds=suite.default_pg_timeout)
    dist.init_process_group(backend, test.init_method, timeout, size, rank)
    test._barrier()
    sys.modules["torch.testing._internal.common_utils"].set_rng_seed(0)
    outcome = outcome_of(test, name)
    # A rank that has failed may have left some barriers out.
    suite.Barrier.barrier_id = 1 << 30
    test._barrier()
    if dist.is_initialized():
        dist.destroy_process_group()
    return outcome


warnings.simplefilter("ignore")
for name in chosen or unittest.defaultTestLoader.getTestCaseNames(Tests):
    if not getattr(getattr(Tests, name), "__unittest_skip__", False):
        print(f"{run(name)} {name}\n", end="", flush=True)
