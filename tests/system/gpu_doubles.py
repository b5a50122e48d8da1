"""Fixtures that build the doubles of the GPU libraries, and the programs that use them."""

import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

TOP = Path(__file__).resolve().parents[2]
GPU_TESTS = TOP / "tests" / "gpu"


def cuda_root():
    nvcc = shutil.which("nvcc", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    return Path(nvcc).resolve().parents[1] if nvcc else None


class Workshop:
    def __init__(self, config, prefix):
        self.folder = config.getoption("programs").resolve()
        self.libdir = prefix / "lib"
        self.flags = [f"-I{TOP}", f"-I{TOP}/runtime", f"-I{prefix}/include", "-D_GNU_SOURCE"]
        self.flags += ["-O1", "-g", "-fPIC", "-pthread", "-Wall", "-Wextra", "-Werror"]
        # LeakSanitizer trips over the dynamic thread-local storage of a loaded library.
        self.flags += ["-ftls-model=initial-exec"]
        self.flags += shlex.split(config.getoption("sanitize"))
        if cuda_root():
            self.flags += ["-isystem", cuda_root() / "include"]

    def make(self, output, *arguments, compiler="cc"):
        path = self.folder / output
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([compiler, *self.flags, *arguments, "-o", path], check=True, cwd=GPU_TESTS)
        return path

    def library(self, folder, name, *arguments):
        return self.make(f"{folder}/{name}", "-shared", f"-Wl,-soname,{name}", *arguments, "-lm")

    def program(self, name, *arguments):
        linking = [f"-L{self.libdir}", f"-Wl,-rpath,{self.libdir}", "-lgcoll", "-ldl"]
        return self.make(name, *arguments, *linking)


@pytest.fixture(scope="session")
def workshop(pytestconfig, prefix):
    return Workshop(pytestconfig, prefix)


@pytest.fixture(scope="session")
def doubles(workshop):
    """The folder with cuda/, nccl/, hip/ and rccl/, each of which holds one library."""
    for module in ("gpu-cuda.so", "gpu-hip.so"):
        if not (workshop.libdir / "gcoll" / module).exists():
            pytest.skip(f"needs gcoll built with CUDA and HIP; {module} is missing")
    # A GPU faults on a vector that is not aligned.
    traps = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
    options = ["-c", "-fno-exceptions", "-fno-strict-aliasing", "-Wno-unknown-pragmas", *traps]
    kernels = workshop.make("doubles/kernels.o", *options, "doubles/kernels.cc", compiler="c++")
    older = ["-DOLD_RELEASE", '-DPLUGIN_PREFIX="librccl-net"']

    def vendor_make(vendor, driver_file, collectives, collectives_file, options):
        sources = [f"doubles/{name}.c" for name in ("memory", "stream", vendor)]
        driver = workshop.library(f"doubles/{vendor}", driver_file, *sources, kernels)
        sources = ["doubles/nccl_comm.c", "doubles/nccl_data.c", driver]
        workshop.library(f"doubles/{collectives}", collectives_file, *options, *sources)

    with ThreadPoolExecutor() as pool:
        cuda = pool.submit(vendor_make, "cuda", "libcuda.so.1", "nccl", "libnccl.so.2", [])
        vendor_make("hip", "libamdhip64.so", "rccl", "librccl.so.1", older)
        cuda.result()
    # An empty file hides a real library, which the machine may have.
    for folder, hidden in [("none", "libnccl.so.2"), ("none", "librccl.so.1")]:
        workshop.library(f"doubles/{folder}", hidden, "-xc", os.devnull)
    (workshop.folder / "doubles/hip/libcuda.so.1").touch()
    return workshop.folder / "doubles"


@pytest.fixture(scope="session")
def bundle(workshop):
    """What `make check-gpu` runs, moved away from where it was made."""
    made, moved = workshop.folder / "gpu-check", workshop.folder / "gpu-check-moved"
    command = ["make", "-s", "-j2", "-C", workshop.folder.parent, "gpu-check"]
    environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    subprocess.run([*command, f"GPU_CHECK_DIR={made}"], check=True, env=environment)
    shutil.rmtree(moved, ignore_errors=True)
    return made.rename(moved)
