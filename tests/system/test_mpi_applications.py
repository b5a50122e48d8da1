"""Other people's programs give the same results with --gcoll-mpi as without it. A library that is
bypassed would too, so each test also counts the calls that gcoll took."""

import re
from pathlib import Path

import pytest
from mpi_libraries import counts_of, library_named, profiled
from steps import fresh_directory, output_of

pytestmark = [pytest.mark.pmix, pytest.mark.slow]

PROGRAMS = Path(__file__).resolve().parent / "programs"
PEPTIDE = Path("/usr/share/lammps/examples/peptide")


def both_ways(cluster, library, layout, command, **variables):
    """The result without gcoll, that with it, and its profile."""
    environment = {**library.environment, "OMP_NUM_THREADS": "1", **variables}
    launch = f"cd {fresh_directory(cluster)}; srun --mpi={library.pmi} {layout} {command}"
    plain = cluster.run(launch, env=environment, timeout=300)
    output_of(plain)
    options = f"--mpi={library.pmi} {layout}"
    return plain, *profiled(cluster, options, command, environment, timeout=300)


def test_lammps(cluster, request):
    script = (PEPTIDE / "in.peptide").read_text().replace("data.peptide", f"{PEPTIDE}/data.peptide")
    script = re.sub(r"(?m)^(run|thermo)\s+\d+", r"\1 20", script)
    (path := fresh_directory(cluster) / "in.peptide").write_text(script)
    library = library_named(request, "openmpi4")
    *results, profile = both_ways(cluster, library, "-N2 -n4", f"lmp -log none -in {path}")
    plain, forwarded = (
        [float(value) for value in re.findall(r"(?:Eng|E_\w+|Temp|Press) += +(\S+)", result.stdout)]
        for result in results
    )
    assert len(plain) >= 20 and forwarded == pytest.approx(plain, abs=1.5e-4)
    assert profile["taken"] >= 1500 and profile["left"] == 0


def test_quantum_espresso(cluster, request):
    library = library_named(request, "openmpi4")
    *results, profile = both_ways(cluster, library, "-N2 -n4", f"pw.x -in {PROGRAMS}/silicon.in")
    plain, forwarded = (
        re.search(r"(?s)! +total energy += +(\S+).*P= +(\S+)", result.stdout).groups()
        for result in results
    )
    assert forwarded == plain and float(plain[0]) == pytest.approx(-15.8327, abs=1e-4)
    assert profile["taken"] >= 15000 and profile["taken"] > 4 * profile["left"]


def test_mpi4pys_own_tests(cluster, request):
    if not (home := request.config.getoption("mpi4py")):
        pytest.skip("needs --mpi4py=DIRECTORY")
    library = library_named(request, "mpich")
    modules = "test_cco_buf test_cco_vec test_cco_obj test_cco_pr_buf"
    command = f"/usr/bin/python3 -B -m unittest -k World {modules}"
    variables = {"PYTHONPATH": f"{home}:{home}/test", "LD_LIBRARY_PATH": f"{library.home}/lib"}
    *results, profile = both_ways(cluster, library, "-N2", command, **variables)
    plain, forwarded = (sorted(re.findall(r"Ran \d+|OK.*", result.stderr)) for result in results)
    assert forwarded == plain and int(plain[-1].split()[1]) >= 50
    assert profile["taken"] >= 10000 and len(counts_of(profile, "taken")) == 11
