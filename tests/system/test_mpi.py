"""gcoll's exchange leaves Slurm's PMIx server fit for Open MPI."""

import pytest
from steps import MPI_ENVIRONMENT, output_of

LAYOUTS = [(2, 4), (3, 3), (2, 3), (1, 2)]


@pytest.mark.parametrize("launches", [len(LAYOUTS), pytest.param(50, marks=pytest.mark.slow)])
@pytest.mark.parametrize("argument", ["", "both"], ids=["mpi", "mpi and gcoll"])
def test_every_launch_works(cluster, build, argument, launches):
    program = build("beside_mpi", compiler="mpicc.openmpi")
    for launch in range(launches):
        nodes, ranks = LAYOUTS[launch % len(LAYOUTS)]
        command = f"srun --gcoll -N{nodes} -n{ranks} {program} {argument}"
        output = output_of(cluster.run(command, env=MPI_ENVIRONMENT, timeout=30))
        assert output.count(f"of {ranks} is right") == ranks
