"""What the installed header, library and plugin ask of a machine and offer to it."""

import re
import subprocess

import pytest

LIBRARY, PLUGIN = "lib/libgcoll.so", "lib/slurm/spank_gcoll.so"
NET_TABLES = {"ncclNetPlugin_v6", "ncclNetPlugin_v8"}


def tool(*command):
    return subprocess.check_output(command, text=True)


def symbols(path, which):
    return {line.split()[-1] for line in tool("nm", "-D", which, path).splitlines()}


@pytest.mark.parametrize("path", [LIBRARY, PLUGIN])
def test_only_libc_is_needed(prefix, pytestconfig, path):
    needed = set(re.findall(r"NEEDED\s+(\S+?)\.so", tool("objdump", "-p", prefix / path)))
    if path == LIBRARY and pytestconfig.getoption("sanitize"):
        needed -= {"libasan", "libubsan"}
    assert {name for name in needed if not name.startswith("ld-linux")} == {"libc"}


def test_the_mpi_library_needs_no_mpi_and_exports_only_its_names(prefix):
    path = prefix / "lib/gcoll/libgcoll-mpi.so"
    needed = set(re.findall(r"NEEDED\s+(lib\S+?)\.so", tool("objdump", "-p", path)))
    assert needed - {"libasan", "libubsan"} == {"libc", "libgcoll"}
    assert not [name for name in symbols(path, "--undefined-only") if "MPI" in name]
    exported = {name for name in symbols(path, "--defined-only") if not name.startswith("__")}
    names = {name for name in exported if name.startswith("MPI")}
    assert "MPI_Allreduce_c" in names and exported == names | {f"P{name}" for name in names}


def test_no_gpu_module_links_a_vendors_library(prefix):
    modules = [*prefix.glob("lib/gcoll/gpu-*.so"), *prefix.glob("lib/gcoll/lib?ccl-net-gcoll.so")]
    assert len(modules) >= 2
    for module in modules:
        assert not re.findall(r"NEEDED\s+lib(cu|amd|[nr]ccl)", tool("objdump", "-p", module))
        tables = {"gcoll_gpu_driver"} if "gpu-" in module.name else NET_TABLES
        tables = {"gcoll_before_exit"} if module.name == "gpu-exit.so" else tables
        exported = symbols(module, "--defined-only")
        assert {name for name in exported if not name.startswith("__odr_asan")} == tables


def test_the_library_exports_the_headers_functions_with_versions(prefix):
    header = "".join(path.read_text() for path in (prefix / "include").glob("gcoll*.h"))
    declared = set(re.findall(r"^\w[\w *]*?\b(gcoll_\w+)\(", header, re.MULTILINE))
    exported = symbols(prefix / LIBRARY, "--defined-only")
    private = {symbol for symbol in exported if symbol.endswith("@@GCOLL_PRIVATE")}
    assert all(symbol.startswith("gcoll_private_") for symbol in private)
    functions = {symbol for symbol in exported - private if not symbol.startswith("GCOLL_")}
    assert {symbol.split("@@GCOLL_")[0] for symbol in functions} == declared
    assert all("@@GCOLL_" in symbol for symbol in functions)


def test_the_plugin_exports_only_what_slurm_looks_up(prefix):
    exported = symbols(prefix / PLUGIN, "--defined-only")
    others = {symbol for symbol in exported if not symbol.startswith("slurm_spank_")}
    assert others - {"spank_plugin_version"} == {"plugin_name", "plugin_type", "plugin_version"}


@pytest.mark.parametrize(("compiler", "standard"), [("c++", "c++11"), ("cc", "c99")])
def test_the_header_serves_other_languages(prefix, tmp_path, compiler, standard):
    source = "#include <gcoll_nccl.h>\nint main(void) { return gcoll_rank(NULL) != GCOLL_OK; }"
    language = ["-x", standard[:-2], f"-std={standard}", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    target = [f"-I{prefix}/include", "-c", "-", "-o", tmp_path / "main.o"]
    subprocess.run([compiler, *language, *target], input=source + "\n", text=True, check=True)
    assert "U gcoll_rank\n" in tool("nm", tmp_path / "main.o")
