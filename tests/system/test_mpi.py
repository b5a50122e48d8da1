"""MPI programs and their launchers run under gcoll as they do without it."""

from pathlib import Path

import pytest
from steps import MPI_ENVIRONMENT, MPICH_ENVIRONMENT, output_of, run_batch, variables_of

LAYOUTS = [(2, 4), (3, 3), (2, 3), (1, 2)]


@pytest.mark.pmix
@pytest.mark.parametrize("launches", [len(LAYOUTS), pytest.param(50, marks=pytest.mark.slow)])
@pytest.mark.parametrize("argument", ["", "both"], ids=["mpi", "mpi and gcoll"])
def test_every_launch_works(cluster, build, argument, launches):
    program = build("beside_mpi", compiler="mpicc.openmpi")
    for launch in range(launches):
        nodes, ranks = LAYOUTS[launch % len(LAYOUTS)]
        command = f"srun --gcoll -N{nodes} -n{ranks} {program} {argument}"
        output = output_of(cluster.run(command, env=MPI_ENVIRONMENT, timeout=30))
        assert output.count(f"of {ranks} is right") == ranks


@pytest.fixture(scope="module")
def open_mpi_world(build):
    return build("mpi_world", compiler="mpicc.openmpi")


@pytest.mark.pmix
@pytest.mark.parametrize(
    ("site", "options"),
    [
        ("", "--gcoll-exchange=direct"),
        ("exchange=direct", "--gcoll"),
        ("disable", "--gcoll"),
        ("default=on disable", "--gcoll-mesh=dp=*"),
    ],
)
@pytest.mark.parametrize(("layout", "size"), [("-N2 -n4", 4), ("-n1", 1)])
def test_open_mpi_has_one_world_whatever_gcoll_does(
    cluster, open_mpi_world, site, options, layout, size
):
    cluster.set_plugstack(cluster.plugstack_line(arguments=site))
    result = cluster.run(f"srun {options} {layout} {open_mpi_world}", env=MPI_ENVIRONMENT)
    assert output_of(result).count(f"world {size},") == size


@pytest.mark.parametrize("default", ["none", "pmi2"])
def test_the_mpi_type_depends_neither_on_the_exchange_nor_on_disable(make_cluster, default):
    sites = ["", "exchange=direct", "exchange=pmix", "exchange=pmix disable"]
    show = "sh -c 'echo ${PMIX_RANK:+pmix} ${PMI_FD:+pmi2}'"
    launches = ["srun -N2", "srun -N2 --gcoll"]
    # Slurm's pmi2 fails a heterogeneous step now and then, also without any plugin.
    if default == "none":
        launches.append(f"srun -Q --gcoll {show} : --gcoll")
    with make_cluster(nodes=2, slurm_conf=[f"MpiDefault={default}"]) as cluster:
        types = {}
        for site in sites:
            cluster.set_plugstack(cluster.plugstack_line(arguments=f"default=on {site}"))
            types[site] = [
                output_of(cluster.run(f"salloc -N2 {launch} {show}")) for launch in launches
            ]
    assert types == dict.fromkeys(sites, types[""])


@pytest.mark.parametrize("site", ["", "disable"])
@pytest.mark.parametrize(
    ("launch", "tasks"),
    [
        ("srun {flag} -n1 {program}", 1),
        ("salloc {flag} -N1 srun sh -c 'p={program}; $p'", 1),
        ("srun {flag} -n1 --export=MPIR_CVAR_CH4_NETMOD,FI_PROVIDER,ASAN_OPTIONS {program}", 1),
        ("srun {flag} -N2 -n3 env {program}", 3),
        ("PATH=$PATH:{program.parent} srun {flag} -N2 env A=1 {program.name}", 2),
        ("printf '#!/bin/sh\\nexec {program}' >a; chmod +x a; srun {flag} -N2 ./a", 2),
        ("echo 'set -e; {program}' >b; srun {flag} -N2 bash b", 2),
    ],
)
def test_mpich_without_an_mpi_type_runs_alone_as_ever(
    cluster, build_with_mpich, site, launch, tasks
):
    cluster.set_plugstack(cluster.plugstack_line(arguments=site))
    for flag in ("", "--gcoll"):
        command = launch.format(flag=flag, program=Path(build_with_mpich("mpi_world")))
        assert output_of(cluster.run(command, env=MPICH_ENVIRONMENT)).count("world 1,") == tasks


@pytest.mark.pmix
def test_one_task_has_the_pmix_that_its_user_chose(cluster):
    assert "PMIX_RANK" in variables_of(output_of(cluster.run("srun --gcoll --mpi=pmix -n1 env")))


@pytest.mark.pmix
def test_open_mpi_has_its_world_in_a_step_started_by_a_single_task(cluster, open_mpi_world):
    command = f"salloc --gcoll -N2 srun -N1 -n1 srun --overlap -N2 -n2 {open_mpi_world}"
    assert output_of(cluster.run(command, env=MPI_ENVIRONMENT)).count("world 2,") == 2


@pytest.fixture(params=["Open MPI", "MPICH"])
def mpirun(request):
    """A launcher, its program, and the environment for them."""
    if request.param == "Open MPI":
        program = request.getfixturevalue("open_mpi_world")
        # Left to choose, Open MPI 6 finds no pair of interfaces here, also without gcoll.
        environment = {**MPI_ENVIRONMENT, "OMPI_MCA_btl_tcp_if_include": "10.0.0.0/24"}
        return "mpirun.openmpi --bind-to none", program, environment
    program = request.getfixturevalue("build_with_mpich")("mpi_world")
    return f"{request.getfixturevalue('mpich')}/bin/mpiexec", program, MPICH_ENVIRONMENT


@pytest.mark.parametrize("outer", ["sbatch", "salloc", "site"])
def test_a_launchers_daemons_are_left_to_it(cluster, mpirun, outer):
    launcher, program, environment = mpirun
    settings = " ".join(f"{name}={value}" for name, value in environment.items())
    script = f"env {settings} timeout 40 {launcher} sh -c '{program}; echo $GCOLL_AGENT'"
    if outer == "site":
        cluster.set_plugstack(cluster.plugstack_line(arguments="default=on"))
    if outer == "salloc":
        output = output_of(cluster.run(f"salloc --gcoll -N2 -n4 {script}"))
    else:
        output = run_batch(cluster, f"{'--gcoll' if outer == 'sbatch' else ''} -N2 -n4", script)
    assert list(filter(None, output.splitlines())) == ["world 4, RANK unset"] * 4


def test_a_launcher_that_is_the_steps_command_is_left_alone(cluster, mpich, build_with_mpich):
    mpiexec = f"{mpich}/bin/mpiexec -launcher fork -hosts localhost -n 2"
    command = f"srun --gcoll -n1 -c2 {mpiexec} {build_with_mpich('mpi_world')}"
    assert output_of(cluster.run(command, env=MPICH_ENVIRONMENT)) == "world 2, RANK unset\n" * 2


def test_a_launchers_name_among_the_arguments_changes_nothing(cluster, hello):
    assert output_of(cluster.run(f"srun --gcoll -N2 {hello} mpirun")).count(" of 2,") == 2


def test_a_launcher_in_a_shell_command_sees_no_pmix(cluster, mpich, build_with_mpich):
    mpiexec = f"{mpich}/bin/mpiexec -launcher fork -hosts localhost -n 2"
    command = f"srun --gcoll -N2 bash -c 'p={build_with_mpich('mpi_world')}; {mpiexec} $p'"
    assert output_of(cluster.run(command, env=MPICH_ENVIRONMENT)).count("world 2,") == 4


@pytest.mark.pmix
@pytest.mark.parametrize(
    ("launch", "size"),
    [
        ("PATH=$PATH:{0.parent} srun --gcoll -n1 env A=1 {0.name}", 1),
        ("printf '#!/bin/bash\\n{0}' >c; chmod +x c; srun --gcoll -n1 ./c", 1),
        ("srun --gcoll -N2 sh -c 'which mpirun; p={0}; $p # mpirun'", 2),
    ],
)
def test_open_mpi_keeps_its_pmix_behind_a_wrapper(cluster, open_mpi_world, launch, size):
    result = cluster.run(launch.format(Path(open_mpi_world)), env=MPI_ENVIRONMENT)
    assert output_of(result).count(f"world {size},") == size


@pytest.mark.parametrize(
    ("launch", "served", "warnings"),
    [
        ("srun --gcoll ./flux.py", True, 0),
        ("srun --gcoll ./flux", False, 1),
        ("salloc -Q --gcoll srun ./flux", False, 0),
    ],
)
def test_only_a_typed_flag_that_is_dropped_gets_a_warning(cluster, launch, served, warnings):
    name = launch.split()[-1]
    result = cluster.run(f"cp /usr/bin/printenv {name}; {launch}")
    assert ("GCOLL_AGENT" in variables_of(output_of(result))) == served
    assert result.stderr.count("because it starts another launcher") == warnings
