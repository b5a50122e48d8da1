"""The options and fixtures of the system tests, with virtual machines for a cluster."""

import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(TESTS), str(TESTS / "system")]

from system import conftest as system  # noqa: E402
from system.conftest import build, exercise, hello, prefix, pytest_configure  # noqa: E402, F401

from vm.guests import Guests  # noqa: E402


def pytest_addoption(parser):
    system.pytest_addoption(parser)
    parser.addoption("--kernel", type=Path, required=True, help="what fetch-kernel printed")


@pytest.fixture(scope="session")
def guests(pytestconfig, prefix):  # noqa: F811
    kernel = pytestconfig.getoption("kernel")
    with Guests(prefix, kernel, system.visible_paths(pytestconfig)) as running:
        yield running
