"""These tests install into /, so they run only in the overlay that tests/packaging/run makes."""

import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from administrator import CLONE, REPOSITORY, SNIPPET, clone, shell  # noqa: E402
from cluster import enter_sandbox  # noqa: E402

OPTIONAL = ("apptainer", "distcheck", "rpm")


def pytest_addoption(parser):
    parser.addoption("--rpm", action="store_true", help="also build and try the RPMs")
    parser.addoption("--apptainer", action="store_true", help="also try Apptainer's snippet")
    parser.addoption("--distcheck", action="store_true", help="also run make distcheck")
    parser.addoption("--optimise", action="store_true", help="compile as for a release")
    parser.addoption("--previous", metavar="COMMIT", help="upgrade from that commit's packages")


def pytest_configure(config):
    if shell("findmnt --noheadings --output SOURCE /") != "throwaway\n" or not REPOSITORY.exists():
        raise pytest.UsageError(
            "these tests change the system: start them with tests/packaging/run"
        )
    enter_sandbox()
    if not config.getoption("optimise"):
        os.environ.update(CUDA_ARCHS="", HIP_ARCHS="gfx90a")


def pytest_ignore_collect(collection_path, config):
    subject = collection_path.stem.removeprefix("test_")
    return True if subject in OPTIONAL and not config.getoption(subject) else None


@pytest.fixture(scope="session")
def flags(pytestconfig):
    return "" if pytestconfig.getoption("optimise") else "CFLAGS=-O0"


@pytest.fixture(scope="session")
def tree(flags):
    """A fresh clone, configured for /usr/local."""
    clone(CLONE, flags)
    return CLONE


@pytest.fixture
def installed(tree):
    """gcoll in /usr/local, by `make install`."""
    shell("make -j$(nproc); make install", tree)
    SNIPPET.parent.mkdir(exist_ok=True)
    SNIPPET.symlink_to("/usr/local/share/gcoll/plugstack.conf.d/gcoll.conf")
    yield
    SNIPPET.unlink()
    shell("make uninstall", tree)
    assert shell("find /usr/local -xdev -path '*gcoll*' ! -type d") == ""
