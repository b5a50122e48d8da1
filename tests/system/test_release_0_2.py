"""What users made with release 0.2 works with this one.

release-0.2/ has that release's headers, list of exported symbols and gcoll.conf, and a table that
its `gcoll tune` wrote. A linker takes only a library's name and versioned symbols, so programs are
linked against empty functions with those, and no history is needed. GCOLL_TEST_HISTORY=1 builds
the real library from git, and checks that it gives programs with the same code and tables.
"""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import header
import pytest
from steps import assert_right, errors_without_pmix, output_of

TOP = Path(__file__).resolve().parents[2]
OLD = TOP / "tests/system/release-0.2"
COMMIT = "3c5a53d"
FUNCTIONS = set(re.findall(r"(gcoll_\w+);", (OLD / "libgcoll.map").read_text()))


def shell(command, directory):
    return subprocess.check_output(command, shell=True, cwd=directory, text=True)


def empty_library(directory):
    (directory / "empty.c").write_text("".join(f"void {f}(void) {{}}\n" for f in FUNCTIONS))
    script = shlex.quote(str(OLD / "libgcoll.map"))
    linking = f"-Wl,-soname,libgcoll.so.0,--version-script={script}"
    shell(f"cc -shared -fPIC {linking} empty.c -o libgcoll.so", directory)
    return directory


def real_library(directory):
    shell(f"git archive {COMMIT} | tar -x -C {directory}", TOP)
    for name in "gcoll.h", "gcoll_nccl.h", "gcoll.conf", "libgcoll.map":
        [original] = [path for path in directory.rglob(name) if "plugstack" not in str(path)]
        assert original.read_bytes() == (OLD / name).read_bytes()
    options = "--disable-launch --without-cuda --without-hip CFLAGS=-O0"
    shell(f"autoreconf -i && ./configure {options} && make LTO_CFLAGS= libgcoll.la", directory)
    return directory / ".libs"


@pytest.fixture(scope="module")
def build_old(pytestconfig, prefix, tmp_path_factory):
    """Links against 0.2. The path to the library is one where this release has replaced it."""
    libraries = [empty_library(tmp_path_factory.mktemp("empty"))]
    if os.environ.get("GCOLL_TEST_HISTORY"):
        libraries.append(real_library(tmp_path_factory.mktemp("real")))
    flags = [f"-I{OLD}", f"-Wl,--build-id=none,-z,now,-rpath,{prefix}/lib", "-lgcoll"]
    flags += shlex.split(pytestconfig.getoption("sanitize"))

    def link(source):
        program = pytestconfig.getoption("programs").resolve() / f"{source.stem}-0.2"
        listings = set()
        for library in libraries:
            subprocess.run(["cc", source, f"-L{library}", *flags, "-o", program], check=True)
            listings.add(shell(f"readelf -aW {program} && objdump -d {program}", TOP))
        assert len(listings) == 1
        return program

    return link


@pytest.fixture(scope="module")
def every_call(build_old):
    program = build_old(OLD / "every_call.c")
    needed = subprocess.check_output(["nm", "-D", "--undefined-only", program], text=True)
    assert set(re.findall(r"(gcoll_\w+)@GCOLL_0\.[12]\n", needed)) == FUNCTIONS
    return program


@pytest.fixture
def site(cluster):
    yield cluster
    cluster.set_gcoll_conf(None)


@pytest.mark.parametrize("launcher", ["srun -N2 --ntasks-per-node=2", "gcoll run -n 4"])
def test_a_program_runs_without_a_rebuild(cluster, every_call, launcher):
    assert_right(cluster.run(f"{launcher} --gcoll-mesh='dp=*,tp=2' {every_call}"), 4)


def test_the_declarations_and_constants_are_unchanged(prefix, build, build_old, tmp_path):
    (tmp_path / "include").symlink_to(OLD)
    assert header.prototypes(tmp_path).items() <= header.prototypes(prefix).items()

    prints = "".join(f'printf("{name} %d\\n", {name});' for name in header.constants(tmp_path))
    source = tmp_path / "old_constants.c"
    source.write_text(f"#include <stdio.h>\n#include <gcoll.h>\nint main(void) {{ {prints} }}\n")
    assert shell(str(build_old(source)), TOP) == shell(build(source), TOP)


def test_gcoll_conf_is_read_with_every_line_in_force(site, every_call):
    text, settings = re.subn(r"^#(?=\w)", "", (OLD / "gcoll.conf").read_text(), flags=re.M)
    assert settings == 14
    text = text.replace("mesh =", "mesh = dp=*,tp=2").replace("report = off", "report = json")
    site.set_gcoll_conf(text)
    result = site.run(f"srun --gcoll -N2 --ntasks-per-node=2 {every_call}")
    assert_right(result, 4)
    assert json.loads("".join(errors_without_pmix(result)))["warnings"] == []


def test_a_tuning_table_selects_the_same_algorithms(site):
    table = OLD / "tuning.json"
    rules = json.loads(table.read_text())["rules"]
    site.set_gcoll_conf(f"tuning = {table}")
    collectives = ",".join({rule["collective"] for rule in rules})
    command = f"gcoll run -n 2 gcoll bench --json --milliseconds=1 -c {collectives} -e 4K -f 8"
    results = json.loads(output_of(site.run(command, timeout=60)))["results"]
    followed = 0
    for result in results:
        has_blocks = result["collective"] not in ("allreduce", "broadcast", "reduce")
        block = result["size"] // 2 if has_blocks else result["size"]
        named = [
            rule["algorithm"]
            for rule in rules
            if rule["collective"] == result["collective"] and block <= rule.get("max_bytes", block)
        ]
        assert not named or result["algorithm"] == named[0], result
        followed += bool(named)
    assert followed >= 10
