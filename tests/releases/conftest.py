"""What only newer releases of Slurm have. tests/releases/run runs these, with the system tests'
options and fixtures."""

import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(TESTS), str(TESTS / "system")]

from system import conftest as system  # noqa: E402
from system.conftest import build, hello, make_cluster, prefix  # noqa: E402, F401
from vm.conftest import pytest_addoption  # noqa: E402, F401


def pytest_configure(config):
    config.addinivalue_line("markers", "wait_for_children: needs Slurm 25.05 or later")
    system.pytest_configure(config)
