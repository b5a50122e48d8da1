"""How srun, sbatch and salloc take gcoll's options and hand them on."""

import json

import pytest
from cluster.slurm import HAS_PMIX
from steps import (
    await_file,
    errors_without_pmix,
    finish,
    fresh_directory,
    output_of,
    run_batch,
    running,
    sentences_of,
    variables_of,
)

# Prints "on" or "off" for gcoll, and "pmix" if the step has it.
PROBE = "/bin/sh -c 'echo $([ $GCOLL_AGENT ] && echo on || echo off) ${PMIX_RANK:+pmix}'"
ON, OFF = ["on pmix" if HAS_PMIX else "on"] * 2, ["off"] * 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", OFF),
        ("--gcoll", ON),
        ("--gcoll=on", ON),
        ("--gcoll=off", OFF),
        ("--gcoll --gcoll=off", OFF),
        ("--gcoll --no-gcoll", OFF),
        ("--gcoll-mesh=dp=-1 --gcoll-bind=core --gcoll-timeout=00:02:00 --gcoll-rails='*'", ON),
        ("--gcoll-peer-timeout=5m", ON),
        ("--gcoll=off --gcoll", ON),
        ("--gcoll-mesh=dp=2", ON),
        ("--gcoll-mesh dp=2", ON),
        ("--gcoll-bind=none", ON),
        ("--gcoll-rails=auto", ON),
        ("--gcoll-timeout=20", ON),
        ("--gcoll-report", ON),
        ("--gcoll-me=dp=2", ON),
        ("--gcoll-ti 20", ON),
        ("--gcoll=off --gcoll-mesh=dp=2", OFF),
        ("--gcoll-mesh=dp=2 --gcoll=off", OFF),
        ("--job-name --gcoll", OFF),
        pytest.param("--gcoll --mpi=pmix", ON, marks=pytest.mark.pmix),
        ("--gcoll --export=NONE", ON),
    ],
)
def test_options_switch_gcoll_and_pmix_together(cluster, options, expected):
    assert output_of(cluster.run(f"srun -N2 {options} {PROBE}")).splitlines() == expected


@pytest.mark.parametrize(
    ("own", "programs", "expected"),
    [("", "--gcoll", OFF), ("", "--gcoll-mesh=nonsense", OFF), ("--gcoll", "--gcoll=off", ON)],
)
def test_the_programs_arguments_are_not_sruns(cluster, own, programs, expected):
    result = cluster.run(f"srun -N2 {own} {PROBE} {programs}")
    assert (output_of(result).splitlines(), errors_without_pmix(result)) == (expected, [])


def test_a_restarted_srun_keeps_its_name_arguments_and_input(cluster):
    directory = fresh_directory(cluster)
    script = 'touch ready; until [ -e go ]; do sleep 0.01; done; printf "[%s]" "$@"; cat; env'
    command = ["srun", "-D", directory, "sh", "-c", script, "sh", "--gcoll", "", "a b"]
    (directory / "input").write_text("typed\n")
    with (directory / "input").open() as typed, running(cluster, command, stdin=typed) as srun:
        await_file(directory / "ready")
        named_srun = cluster.processes("srun")
        (directory / "go").touch()
        output = output_of(finish(srun))
    assert srun.pid in named_srun
    assert output.startswith("[--gcoll][][a b]typed\n")
    assert [name for name in variables_of(output) if "GCOLL" in name] == []


def test_the_longest_timeout_is_usable(cluster, hello):
    [refusal] = sentences_of(cluster.run("srun --gcoll-timeout=999999999 true"))
    longest = refusal.split(" to ")[1].split(",")[0]
    result = cluster.run(f"srun --gcoll-timeout={longest} -N3 {hello}", timeout=20)
    assert output_of(result).count("of 3,") == 3


def test_multi_prog_gives_one_world(cluster, hello):
    listing = fresh_directory(cluster) / "programs"
    listing.write_text(f"0 {hello}\n1-2 /usr/bin/env {hello} --gcoll=off\n")
    assert (
        output_of(cluster.run(f"srun --gcoll -N2 -n3 --multi-prog {listing}")).count("of 3,") == 3
    )


def test_preserve_env_does_not_change_the_world(cluster, hello):
    result = cluster.run(f"salloc -N3 -n6 srun -E --gcoll -N2 -n3 {hello}")
    assert output_of(result).count("of 3,") == 3


def test_settings_pass_export_none(cluster, build):
    command = f"srun --gcoll --export=NONE -N2 {build('members')} dp"
    assert output_of(cluster.run(command, env={"GCOLL_MESH": "dp=*"})).count("dp 0 1") == 2


def test_a_flag_beats_a_variable(cluster, build):
    command = f"srun --gcoll-mesh=tp=2 -N2 {build('members')} tp"
    assert output_of(cluster.run(command, env={"GCOLL_MESH": "dp=2"})).count("tp 0 1") == 2


@pytest.mark.parametrize("export", ["ALL", "NONE"])
def test_sbatch_hands_gcoll_to_each_srun_but_is_no_rank(cluster, hello, export):
    script = f"#SBATCH --gcoll\n{hello}\nsrun {PROBE}\nsrun --gcoll=off {PROBE}\nsrun {hello}"
    lines = run_batch(cluster, f"-N2 --export={export}", script).splitlines()
    assert "start it with `srun --gcoll PROGRAM`" in lines[0]
    assert lines[1:5] == ON + OFF
    assert sorted(line[:11] for line in lines[5:]) == ["rank 0 of 2", "rank 1 of 2"]


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        ("--gcoll", "", ON),
        ("--gcoll", "--export=NONE", ON),
        ("--gcoll", "--gcoll=off", OFF),
        ("--gcoll", "--no-gcoll", OFF),
        ("--gcoll-mesh=dp=2", "", ON),
        ("--gcoll-report", "--gcoll=off", OFF),
        ("--gcoll=off --gcoll-mesh=dp=2", "", OFF),
        ("--gcoll=off", "--gcoll-mesh=dp=2", ON),
    ],
)
def test_salloc_hands_gcoll_on(cluster, outer, inner, expected):
    result = cluster.run(f"salloc -N2 {outer} srun {inner} {PROBE}")
    assert output_of(result).splitlines() == expected


def test_an_inherited_mpi_type_of_none_does_not_block_gcoll(cluster):
    result = cluster.run(f"srun --gcoll -N2 {PROBE}", env={"SLURM_MPI_TYPE": "none"})
    assert output_of(result).splitlines() == ON


def test_gcoll_starts_from_a_task_of_a_plain_step(cluster, hello):
    inner = f"srun --overlap --gcoll -N2 -n2 {hello}"
    assert output_of(cluster.run(f"salloc -N2 srun -N1 -n1 {inner}")).count("of 2,") == 2


@pytest.mark.parametrize(
    "nested", ["srun --overlap -N1 -n1 -o nested env", "sbatch -N1 -n1 -o nested --wrap=env"]
)
def test_a_nested_launch_sees_nothing_that_gcoll_set(cluster, nested):
    directory = fresh_directory(cluster)
    task = f"[ $RANK = 1 ] || {{ env >outer; LOCAL_WORLD_SIZE=77 {nested}; }}"
    output_of(cluster.run(["srun", "--gcoll-mesh=dp=2", "-N2", "-D", directory, "sh", "-c", task]))
    cluster.await_jobs()
    outer, inner = (variables_of((directory / name).read_text()) for name in ("outer", "nested"))
    exported = {item.split("=")[0] for item in outer["GCOLL_EXPORTED"].split()}
    assert {"GCOLL_AGENT", "RANK", "MASTER_PORT"} <= exported
    assert {name: inner[name] for name in exported & set(inner)} == {"LOCAL_WORLD_SIZE": "77"}
    assert [name for name in inner if "gcoll" in name.lower()] == []
    assert not inner.get("SLURM_MPI_TYPE", "").startswith("pmix")


def test_a_nested_step_is_a_world_of_its_own(cluster, hello):
    task = f"[ $RANK = 1 ] || srun --overlap --gcoll -O -N2 -n5 {hello}; {hello}"
    output = output_of(cluster.run(["srun", "--gcoll-mesh=dp=2", "-N2", "sh", "-c", task]))
    assert (output.count("of 5,"), output.count("of 2,")) == (5, 2)


def test_an_inherited_mesh_that_does_not_fit_fails_only_when_fetched(cluster, build):
    members = build("members")
    script = f"srun -N1 -n1 hostname\nsrun -N1 -n1 {members} world\nsrun -N1 -n1 {members} tp"
    lines = run_batch(cluster, "-N2 -n4 --gcoll-mesh=dp=2,tp=2", script).splitlines()
    assert lines[:2] == ["n1", "0 world 0"]
    assert "the mesh dp=2,tp=2 needs 4 tasks, but the step has 1" in "".join(lines[2:])


@pytest.mark.parametrize("outer", ["", "salloc -N2 -n4 --gcoll-mesh=dp=4"])
def test_a_typed_mesh_that_does_not_fit_runs_nothing(cluster, outer):
    result = cluster.run(f"{outer} srun -N2 -n4 --gcoll-mesh=dp=*,tp=3 echo ran")
    assert sentences_of(result) == [
        "the mesh dp=*,tp=3 needs a multiple of 3 tasks, but the step has 4; "
        "change --gcoll-mesh or -n"
    ]
    assert result.stdout == ""


@pytest.mark.parametrize("command", ["srun {} true", "salloc {} true", "sbatch {} --wrap=true"])
@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("--gcoll=maybe", "use on or off"),
        ("--gcoll-bind=socket", "use auto, none, numa or cores"),
        ("--gcoll-timeout=-1", "use a number of seconds"),
        ("--gcoll-report=xml", "use off, table or json"),
        ("--gcoll-mesh=dp", "write NAME=SIZE"),
        ("--gcoll-mesh=node=2", "is a prebuilt communicator"),
    ],
)
def test_a_bad_value_gives_one_sentence(shared_cluster, command, option, advice):
    result = shared_cluster.run(command.format(option))
    [sentence] = sentences_of(result)
    assert sentence.startswith(f"{option} is not valid: ") and advice in sentence
    assert result.stderr.count("\n") == 1


def test_a_bad_variable_matters_only_to_gcoll_steps(cluster):
    environment = {"GCOLL_TIMEOUT": "soon"}
    [sentence] = sentences_of(cluster.run("srun --gcoll -N2 true", env=environment))
    assert sentence.startswith("GCOLL_TIMEOUT=soon is not valid")
    assert output_of(cluster.run("srun echo ran", env=environment)) == "ran\n"


@pytest.mark.parametrize("launcher", ["srun --gcoll -N2", "gcoll run -n 2"])
def test_a_misspelt_variable_is_named_once_with_the_nearest(cluster, launcher):
    environment = {"GCOLL_PEER_TIMOUT": "5", "GCOLL_ROOT": "/opt", "GCOLL_TIMEOUT": "1m"}
    result = cluster.run(f"{launcher} echo ran", env=environment)
    assert output_of(result) == "ran\n" * 2
    [warning] = errors_without_pmix(result)
    assert "GCOLL_PEER_TIMOUT is" in warning and "did you mean GCOLL_PEER_TIMEOUT?" in warning
    assert cluster.run("srun true", env=environment).stderr == ""


@pytest.mark.parametrize("launcher", ["srun -N2", "gcoll run -n 2"])
def test_a_flag_beats_a_variable_that_the_library_reads(cluster, launcher):
    command = f"{launcher} --gcoll-algorithm=ring gcoll bench --json --milliseconds=1 -b 64 -e 64"
    result = cluster.run(command, env={"GCOLL_ALGORITHM": "double-tree"})
    assert [each["algorithm"] for each in json.loads(output_of(result))["results"]] == ["ring"]


@pytest.mark.parametrize("words", ["--gcoll off", "--gcoll-report table"])
def test_a_value_without_its_equals_sign_is_not_run(shared_cluster, words):
    [sentence] = sentences_of(shared_cluster.run(f"srun {words} -N2 true"))
    assert f"write {words.replace(' ', '=')}," in sentence


@pytest.mark.parametrize("command", ["srun", "sbatch", "salloc"])
def test_help_lists_the_options(shared_cluster, command):
    text = output_of(shared_cluster.run([command, "--help"]))
    assert "--gcoll " in text
    for option in ("-mesh", "-bind", "-rails", "-timeout", "-report", "-collective-timeout"):
        assert f"--gcoll{option}=" in text


def test_an_asynchronous_step_of_several_nodes_is_refused(cluster):
    """Only Slurm 26.05 has the option. The plugin also finds the word as another's value."""
    [sentence] = sentences_of(cluster.run("srun --gcoll -N2 --job-name --async true"))
    assert "which --async ends too early; run `srun ... &`" in sentence
    for options in ("--gcoll -N1", "--gcoll -n 1", "--gcoll --nodes=1", "-N2"):
        output_of(cluster.run(f"srun {options} --job-name --async true"))


@pytest.mark.pmix
def test_srun_outlasts_a_trial_of_pmix_that_is_stuck(cluster, build):
    stuck = build("stuck_child", more=["-shared", "-fPIC", "-fno-sanitize=all", "-Wl,--as-needed"])
    result = cluster.run(f"LD_PRELOAD={stuck} srun --gcoll -N2 {PROBE}")
    assert output_of(result).splitlines() == ON
