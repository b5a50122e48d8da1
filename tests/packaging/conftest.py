"""These tests install into /, so they run only in the overlay that tests/packaging/run makes."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from administrator import BUNDLE, CLONE, clone, shell  # noqa: E402
from cluster import enter_sandbox  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--rpm", action="store_true", help="also build and try the RPMs")
    parser.addoption("--optimise", action="store_true", help="do not compile with -O0")
    parser.addoption("--previous", metavar="COMMIT", help="upgrade from that commit's packages")


def pytest_configure(config):
    if shell("findmnt --noheadings --output SOURCE /") != "throwaway\n" or not BUNDLE.exists():
        raise pytest.UsageError("these tests change the system: start them with tests/packaging/run")
    enter_sandbox()


def pytest_ignore_collect(collection_path, config):
    return collection_path.name == "test_rpm.py" and not config.getoption("rpm") or None


@pytest.fixture(scope="session")
def flags(pytestconfig):
    return "" if pytestconfig.getoption("optimise") else "CFLAGS=-O0"


@pytest.fixture(scope="session")
def tree(flags):
    """A fresh clone, configured for /usr/local."""
    clone(CLONE, flags)
    return CLONE
