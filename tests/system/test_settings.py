"""Settings that must reach a step as they were given, or stop it."""

import pytest
from steps import output_of, run_batch, sentences_of


@pytest.mark.parametrize(
    "step",
    [
        "srun -N2 -n2 --gcoll-mesh={} echo ran : -n1 --gcoll echo ran",
        "srun -N1 -n2 --gcoll echo ran : -n1 --gcoll-mesh={} echo ran",
    ],
)
def test_a_typed_mesh_must_fit_all_components_together(cluster, step):
    assert output_of(cluster.run(step.format("dp=3"))).count("ran") == 3
    result = cluster.run(step.format("dp=2"))
    assert sentences_of(result) == [
        "the mesh dp=2 needs 2 tasks, but the step has 3; change --gcoll-mesh or -n"
    ]
    assert result.stdout == ""


def test_an_option_with_a_hyphen_is_inherited_like_any_other(cluster):
    script = "srun /bin/sh -c 'echo ${GCOLL_RANK:-off} $NCCL_NET'"
    assert run_batch(cluster, "-n1 --gcoll-nccl-net", script).split() == ["0", "gcoll"]
    assert run_batch(cluster, "-n1 --gcoll=off --gcoll-nccl-net", script).split() == ["off"]


def test_a_setting_that_the_table_would_cut_is_refused(cluster):
    algorithm = ",".join(["allreduce:ring"] * 9)
    cluster.set_plugstack(cluster.plugstack_line(arguments=f"algorithm={algorithm}"))
    [sentence] = sentences_of(cluster.run("srun --gcoll true"))
    assert "algorithm is too long; use at most 127 characters" in sentence

    environment = {"GCOLL_ALGORITHM": algorithm, "GCOLL_NCCL_PREBUILD": "x" * 255}
    assert output_of(cluster.run("srun --gcoll echo ran", env=environment)).split() == ["ran"]
    environment["GCOLL_NCCL_PREBUILD"] += "x"
    [sentence] = sentences_of(cluster.run("srun --gcoll true", env=environment))
    assert "nccl-prebuild is too long; use at most 255 characters" in sentence
