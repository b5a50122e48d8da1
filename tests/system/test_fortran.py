"""The Fortran module, compiled as docs/fortran.md says."""

import re
import subprocess
from pathlib import Path

import header
import pytest
from steps import assert_right, output_of

HERE = Path(__file__).resolve().parent
WHOLE_API = HERE / "programs" / "whole_api.f90"

# All headers but gcoll_bindings.h.
FOR_PROGRAMS = "gcoll[._][hn]*"


@pytest.fixture(scope="module")
def module(prefix):
    return (prefix / "include" / "gcoll.f90").read_text()


def arguments_of(declaration):
    return [name for name in re.findall(r"(\w+)\s*[,)]", declaration) if name != "void"]


def test_every_function_gives_right_answers(cluster, fortran):
    # gfortran warns of the bounds of an unallocated array that it passes as absent.
    program = fortran(WHOLE_API, "-Wno-maybe-uninitialized")
    assert_right(cluster.run(f"srun --gcoll -N2 -n5 {program}"), 5)


def test_the_example_matches_the_exact_solution(cluster, fortran):
    program = fortran(HERE.parents[1] / "examples" / "heat.f90")
    for nodes, ranks in (1, 1), (2, 4):
        output = output_of(cluster.run(f"srun --gcoll -N{nodes} -n{ranks} {program}"))
        assert output.startswith(f"{32 * ranks} cells")
        assert float(output.split()[-1]) < 1e-12
    assert "start it with `srun --gcoll" in cluster.run([program]).stderr


def test_every_function_of_the_headers_is_there_with_its_arguments(prefix, module):
    for name, declaration in header.prototypes(prefix, FOR_PROGRAMS).items():
        arguments = arguments_of(declaration)
        bound = rf"bind\(c, name='{name}'\)"
        shared = re.search(rf"procedure\((\w+)\), {bound}", module)
        binding = re.search(
            rf"function {shared[1]}(\([^)]*\))"
            if shared
            else rf"function \w+(\([^)]*\))[\s&]*{bound}",
            module,
        )
        wrapper = re.search(rf"function {name}(\([^)]*\))", module)
        assert binding and wrapper, f"gcoll.f90 lacks {name}"
        assert arguments_of(binding[1]) == arguments
        assert arguments_of(wrapper[1]) == [argument for argument in arguments if argument != "n"]
        assert f"{name}(" in WHOLE_API.read_text(), f"{WHOLE_API.name} does not call {name}"


def test_every_constant_of_the_headers_has_its_value(prefix, build, fortran, tmp_path):
    names = header.constants(prefix, FOR_PROGRAMS)
    in_c, in_fortran = tmp_path / "constants_c.c", tmp_path / "constants_fortran.f90"
    prints = "".join(f'printf("{name} %d\\n", {name});' for name in names)
    in_c.write_text(f"#include <stdio.h>\n#include <gcoll.h>\nint main(void) {{ {prints} }}\n")
    prints = "".join(f"print '(a, i0)', '{name} ', {name}\n" for name in names)
    in_fortran.write_text(f"use gcoll\nimplicit none\n{prints}end\n")
    assert subprocess.check_output([fortran(in_fortran)]) == subprocess.check_output([build(in_c)])
