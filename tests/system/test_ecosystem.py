"""What other tools expect of an installation: CMake, bash, Environment Modules and Spack."""

import os
import pty
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from steps import fresh_directory, output_of

TOP = Path(__file__).resolve().parents[2]
MODULE_TOOLS = [Path("/usr/share/modules/init/bash"), Path("/usr/share/lmod/lmod/init/bash")]


def printed(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture(scope="module")
def version(prefix):
    return printed(prefix / "bin/gcoll", "--version").split()[1]


@pytest.fixture
def sanitize(pytestconfig):
    return pytestconfig.getoption("sanitize")


def test_the_version_macros_name_the_release(build, version, tmp_path):
    major, minor, patch = map(int, version.split("."))
    source = tmp_path / "version_macros.c"
    source.write_text(
        f"#include <stdio.h>\n#include <gcoll.h>\n"
        f"#if GCOLL_VERSION == {major * 10000 + minor * 100 + patch}\n"
        'int main(void) { printf("%d.%d.%d", '
        "GCOLL_VERSION_MAJOR, GCOLL_VERSION_MINOR, GCOLL_VERSION_PATCH); }\n#endif\n"
    )
    assert printed(build(source)) == version


def test_the_spack_recipe_names_the_release_and_real_options(version):
    recipe = (TOP / "etc/spack/spack_repo/gcoll/packages/gcoll/package.py").read_text()
    assert f'version("{version}")' in recipe and f"gcoll-{version}.tar.gz" in recipe
    options = re.findall(r'with_or_without\("(\w+)"', recipe) + re.findall(r"--with-(\w+)", recipe)
    offered = re.findall(r"--with(?:out)?-(\w+)", printed(TOP / "configure", "--help"))
    assert "slurm" in options and set(options) <= set(offered)


def test_cmake_builds_the_examples(cluster, prefix, sanitize):
    directory = fresh_directory(cluster)
    flags = [f"-DCMAKE_{language}_FLAGS={sanitize}" for language in ("C", "Fortran")]
    printed("cmake", "-S", TOP / "examples", "-B", directory, f"-Dgcoll_ROOT={prefix}", *flags)
    printed("cmake", "--build", directory)
    assert output_of(cluster.run(f"srun --gcoll -N2 {directory}/hello")).count(" of 2,") == 2
    assert output_of(cluster.run(f"gcoll run -n 2 {directory}/heat"))


def test_cmake_takes_this_release_for_earlier_ones_only(prefix, version, tmp_path):
    fitting = ["", "0.2", version, f"{version} EXACT", "0.2...<99", f"0.1...{version}"]
    others = ["0.99", "99", "0.2 EXACT", f"0.1...<{version}", "98...99"]
    lines = ["cmake_minimum_required(VERSION 3.19)", "project(versions NONE)"]
    for wanted in fitting + others:
        lines += [f"find_package(gcoll {wanted} QUIET)", 'message(STATUS "found ${gcoll_FOUND}")']
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    output = printed("cmake", ".", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    assert re.findall(r"found (\d)", output) == ["1"] * len(fitting) + ["0"] * len(others)


def test_the_module_serves_compilers_and_unloads(prefix, version, sanitize, tmp_path):
    if not (tools := [path for path in MODULE_TOOLS if path.exists()]):
        pytest.skip("needs Environment Modules or Lmod")
    script = f"""source {tools[0]}
        module use {prefix}/share/gcoll/modulefiles
        module load gcoll/{version}
        set -e
        cc {sanitize} {TOP}/examples/hello.c -lgcoll -o hello
        gcoll run -n 1 ./hello
        pkg-config --modversion gcoll
        echo 'project(found NONE)\nfind_package(gcoll REQUIRED)' >CMakeLists.txt
        cmake -Wno-dev . >/dev/null
        echo ":$MANPATH:"
        module unload gcoll
        printenv PATH MANPATH CPATH LD_LIBRARY_PATH | grep -c {prefix} || true"""
    clean = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
    hello, found, pages, left = printed("bash", "-c", script, cwd=tmp_path, env=clean).splitlines()
    assert (hello[:11], found, left) == ("rank 0 of 1", version, "0")
    assert f":{prefix}/share/man:" in pages and "::" in pages


def typed_in_bash(prefix, directory, lines):
    """Types each line into an interactive bash, and gives what it has become."""
    (directory / "keys").write_text('"\\C-t": "\\C-a#\\C-m"\nset disable-completion off\n')
    environment = {
        "PATH": f"{prefix}/bin:/usr/bin:/bin",
        "TERM": "dumb",
        "INPUTRC": str(directory / "keys"),
        "HISTFILE": str(directory / "history"),
    }
    script = f"source {prefix}/share/bash-completion/completions/gcoll\n"
    script += "".join(f"{line}\x14" for line in lines) + "exit\n"
    master, slave = pty.openpty()
    streams = {"stdin": slave, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    try:
        subprocess.run(["stty", "raw", "-echo"], stdin=slave, check=True)
        os.write(master, script.encode())
        command = ["bash", "--norc", "-i"]
        options = {"cwd": directory, "env": environment, "start_new_session": True}
        subprocess.run(command, **streams, **options, timeout=60, check=True)
    finally:
        os.close(master)
        os.close(slave)
    return re.findall(r"^#(.*)", (directory / "history").read_text(), re.M)


def test_tab_completes_what_is_typed(prefix, tmp_path):
    (tmp_path / "node.xml").touch()
    expected = {
        "gcoll doc\t": "gcoll doctor ",
        "gcoll --v\t": "gcoll --version ",
        "gcoll help be\t": "gcoll help bench ",
        "gcoll plan --js\t": "gcoll plan --json ",
        "gcoll plan --top\tno\t": "gcoll plan --topology=node.xml ",
        "gcoll run -n 2 --bi\tc\t": "gcoll run -n 2 --bind=cores ",
        "gcoll run --bind nu\t": "gcoll run --bind numa ",
        "gcoll run --gcoll-transp\to\t": "gcoll run --gcoll-transport=ofi ",
        "gcoll run --export=OM\t": "gcoll run --export=OMP_NUM_THREADS ",
        "gcoll run -n 2 no\t": "gcoll run -n 2 node.xml ",
        "gcoll run -n 2 ./app --bi\t": "gcoll run -n 2 ./app --bi",
    }
    assert typed_in_bash(prefix, tmp_path, expected) == list(expected.values())


def offered(prefix, *words):
    script = f"""source {prefix}/share/bash-completion/completions/gcoll
        COMP_WORDS=({shlex.join(map(str, words))}) COMP_CWORD={len(words) - 1}
        COMP_LINE="${{COMP_WORDS[*]}}" COMP_POINT=${{#COMP_LINE}}
        _gcoll "${{COMP_WORDS[0]}}" "${{COMP_WORDS[-1]}}"; echo "${{COMPREPLY[@]}}" """
    return {word.rstrip("=") for word in printed("bash", "-c", script).split()}


def test_completion_has_every_command_and_option_of_the_manual(prefix):
    gcoll, pages = prefix / "bin/gcoll", prefix / "share/man"
    page = (pages / "man1/gcoll.1").read_text()
    sections = dict(re.findall(r"^\.Ss gcoll (\w+)(.*?)(?=^\.S[sh])", page, re.M | re.S))
    assert offered(prefix, gcoll, "") == set(sections)
    for command, text in sections.items():
        items = " ".join(re.findall(r"^\.It .*", text, re.M))
        options = {f"-{name}" for name in re.findall(r"(?<= )-[\w-]+", items)}
        assert {"--help", *options} <= offered(prefix, gcoll, command, "--"), command
    flags = re.findall(r"^\.It Fl (-gcoll-[\w-]+)", (pages / "man7/gcoll.7").read_text(), re.M)
    assert offered(prefix, gcoll, "run", "--gcoll-") == {f"-{flag}" for flag in flags}
