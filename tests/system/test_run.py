"""gcoll run, as a launcher."""

import signal

import pytest
from cluster import wait_until
from steps import await_file, finish, fresh_directory, output_of, running, sentences_of

RUN = ["gcoll", "run", "-n", "3"]


@pytest.mark.parametrize(("ending", "status"), [("true", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_the_status_is_the_failed_ranks(cluster, ending, status):
    assert cluster.run([*RUN, "sh", "-c", f"[ $RANK != 1 ] || {ending}"]).returncode == status


def test_the_first_failure_outranks_those_it_causes(cluster, hello):
    result = cluster.run([*RUN, "sh", "-c", f"[ $RANK != 2 ] || exit 7; exec {hello}"])
    assert result.returncode == 7
    assert result.stderr.count("rank 2 on login exited with status 7") == 2


@pytest.mark.parametrize(("program", "status"), [("./absent", 127), ("/etc/hosts", 126)])
def test_a_program_that_cannot_run_is_named_once(cluster, program, status):
    result = cluster.run([*RUN, program])
    [sentence] = sentences_of(result)
    assert sentence.startswith(f"cannot run {program}: ") and result.returncode == status


def test_only_rank_0_gets_the_input(cluster):
    result = cluster.run([*RUN, "sh", "-c", 'echo "$RANK:$(cat)"'], input="typed")
    assert sorted(output_of(result).split()) == ["0:typed", "1:", "2:"]


def test_closed_standard_streams_do_no_harm(cluster, hello):
    result = cluster.run(f"gcoll run -n 3 --report sh -c 'cat && exec {hello}' <&- 2>&-")
    assert output_of(result).count("of 3,") == 3


@pytest.mark.parametrize("option", ["-np 2", "--np=2", "--ntasks 2"])
def test_the_ranks_are_counted_as_for_mpirun_and_srun(cluster, option):
    assert output_of(cluster.run(f"gcoll run {option} echo -np 1")) == "-np 1\n" * 2


def test_version_and_help_are_given_however_they_are_asked_for(shared_cluster):
    def answers(*asks):
        return {output_of(shared_cluster.run(f"gcoll {ask}")) for ask in asks}

    [version] = answers("--version", "version", "-V", "run --version")
    [usage] = answers("run --help", "help run")
    assert version.startswith("gcoll 0.") and usage.startswith("usage: gcoll run")


def test_options_end_at_the_program(cluster):
    assert output_of(cluster.run("gcoll run -n 1 echo -n5 --mesh=x")) == "-n5 --mesh=x\n"


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_a_signal_reaches_every_rank(cluster, name):
    directory = fresh_directory(cluster)
    task = (
        f"trap 'echo caught; exit 5' {name}; touch {directory}/$RANK; while sleep 0.02; do :; done"
    )
    with running(cluster, ["env", "--default-signal", *RUN, "sh", "-c", task]) as launcher:
        for rank in range(3):
            await_file(directory / str(rank))
        launcher.send_signal(signal.Signals[f"SIG{name}"])
        result = finish(launcher)
    assert (result.returncode, result.stdout) == (5, "caught\n" * 3)


def test_the_ranks_and_the_agent_end_with_a_killed_launcher(cluster, build):
    directory = fresh_directory(cluster)
    with running(cluster, [*RUN, build("token"), 1, directory / "go"]) as launcher:
        await_file(directory / "go.ready")
        assert len(cluster.processes("token")) == 3
        launcher.kill()
        wait_until(
            lambda: not cluster.processes("token") + cluster.processes("gcoll-agent"), "all to end"
        )


def test_a_nested_run_is_a_world_of_its_own(cluster, hello):
    result = cluster.run(f"gcoll run -n 2 --mesh=dp=2 gcoll run -n 3 {hello}")
    assert (output_of(result).count("of 3,"), result.stderr) == (6, "")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("run true", "give the number of ranks and a program"),
        ("run -n 2", "give the number of ranks and a program"),
        ("run -n", "-n needs a value"),
        ("run -n 0 true", "use a number from 1 to"),
        ("run -n 2 --colour true", "--colour is not an option"),
        ("run -n 2 --report table true", "write --report=table"),
        ("run -n 2 --algorithm=rign true", "algorithm names 'rign'"),
        ("run -n 2 -xy true", "-x is not an option"),
        ("run -n 2 --bind=socket true", "use auto, none, numa or cores"),
        ("run -n 3 --mesh=dp=2 true", "needs 2 tasks, but the step has 3"),
        ("walk", "there is no command 'walk'"),
        ("statsu", "did you mean status?"),
    ],
)
def test_bad_usage_gives_one_sentence(shared_cluster, arguments, advice):
    result = shared_cluster.run(f"gcoll {arguments}")
    [sentence] = sentences_of(result)
    assert advice in sentence and result.returncode == 2
