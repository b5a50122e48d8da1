"""The promises in gcoll.h."""

import pytest
from cluster import wait_until
from steps import assert_right, await_file, finish, fresh_directory, output_of, running

SCENARIOS = [
    "rejected-call",
    "unmatched-message",
    "threads",
    "abort-from-a-thread",
    "freeing",
    "idle-wait",
    "use-after-fork",
]
FINISHED = "all arrived, from a sender that had finished\n"


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize(("layout", "ranks"), [("-N1", 2), ("-N3", 5)])
def test_the_rule_holds(cluster, build, scenario, layout, ranks):
    command = f"srun --gcoll {layout} -n{ranks} {build('rules')} {scenario}"
    assert_right(cluster.run(command, timeout=30), ranks)


def send_and_exit(cluster, build, layout, arguments):
    launch = f"srun --gcoll {layout} -D {fresh_directory(cluster)}"
    return output_of(cluster.run(f"{launch} {build('send_and_exit')} {arguments}", timeout=30))


@pytest.mark.parametrize(
    ("layout", "arguments"),
    [
        pytest.param("-N1 -n2", "50 4000 200", id="same node"),
        pytest.param("-N2 -n3 -m cyclic", "200 4000 200", id="the sender's node goes on"),
        # Longer than slurmstepd waits for an agent that says nothing.
        pytest.param("-N2 -n2", "200 4000 3000", id="the sender's node has finished"),
    ],
)
def test_what_was_sent_arrives_after_the_sender_has_exited(cluster, build, layout, arguments):
    assert send_and_exit(cluster, build, layout, arguments) == FINISHED


@pytest.mark.parametrize("arguments", ["600 4000 200", "3 8000000 200"])
def test_megabytes_arrive_though_the_sender_exits_at_once(cluster, build, arguments):
    assert send_and_exit(cluster, build, "-N2 -n2", arguments).startswith("all arrived")


def test_the_nth_program_meets_the_nth(cluster, build):
    task = f"for n in 1 2 3 4 5 6; do sleep 0.0$(((RANK + n) % 4 * 2)); {build('token')} $n; done"
    assert_right(cluster.run(["srun", "--gcoll", "-N3", "-n5", "bash", "-ec", task]), 30)


def test_a_failed_program_does_not_harm_the_next(cluster, build):
    task = f"{build('desertion')} 1 kill; {build('token')} 4"
    launch = ["srun", "--gcoll", "-N2", "-n4", "-D", fresh_directory(cluster)]
    assert_right(cluster.run([*launch, "bash", "-c", task]), 4)


@pytest.mark.parametrize(
    "wrapper",
    [
        "bash -c '\"$0\" 1; true'",
        "python3 -c 'import subprocess, sys; subprocess.run([sys.argv[1], \"1\"], check=True)'",
        "bash -c 'ulimit -Sn 16; exec setsid -w \"$0\" 1'",
    ],
)
def test_a_wrapped_program_gets_its_communicators(cluster, build, wrapper):
    assert_right(cluster.run(f"srun --gcoll -N2 -n4 {wrapper} {build('token')}"), 4)


def test_a_second_claim_names_ntasks_per_node(cluster, build, hello):
    task = (
        f"{build('token')} 1 go & until [ -e go.ready ]; do sleep 0.01; done; "
        f"[ $RANK = 1 ] || {{ {hello}; touch go; }}; wait $!"
    )
    launch = ["srun", "--gcoll", "-N2", "-D", fresh_directory(cluster)]
    result = cluster.run([*launch, "bash", "-c", task])
    assert_right(result, 2)
    assert "already rank 0" in result.stderr and "--ntasks-per-node" in result.stderr


def assert_all_blame(result, survivors, cause):
    errors = result.stdout.splitlines()
    assert [cause in error for error in errors] == [True] * survivors, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("ending", "cause"),
    [("0", "has exited"), ("3", "exited with status 3"), ("kill", "was killed by signal 9")],
)
@pytest.mark.parametrize(("layout", "node"), [("-N1 -n4", "n1"), ("-N4 -n4", "n3")])
def test_a_rank_that_ends_early_is_named(cluster, build, layout, node, ending, cause):
    launch = f"srun --gcoll {layout} -D {fresh_directory(cluster)}"
    result = cluster.run(f"{launch} {build('desertion')} 2 {ending}", timeout=30)
    assert_all_blame(result, 3, f"rank 2 on {node} {cause}")


@pytest.mark.parametrize(
    ("task", "cause"),
    [("exec {}", "was killed by signal 11"), ("{}; true", "has exited")],
)
def test_a_death_inside_a_send_fails_only_that_ranks_communicators(cluster, build, task, cause):
    task = task.format(build("torn_message") + " death")
    result = cluster.run(["srun", "--gcoll", "-N1", "-n4", "bash", "-c", task], timeout=30)
    assert result.stdout.count(f"rank 2 on n1 {cause}") == 3, result.stderr
    assert result.stdout.count("is right") == 3, result.stderr


def test_a_stop_inside_a_send_holds_up_only_that_ranks_messages(cluster, build):
    assert_right(cluster.run(f"srun --gcoll -N1 -n4 {build('torn_message')} stop", timeout=30), 4)


@pytest.mark.parametrize("scenario", ["messages", "exits"])
def test_a_rank_is_woken_only_by_what_it_waits_for(cluster, build, scenario):
    assert_right(cluster.run(["gcoll", "run", "-n", 40, build("wakeups"), scenario]), 40)


@pytest.mark.parametrize("layout", ["-N1 -n4", "-N2 -n4", "-N4 -n4"])
def test_a_rank_that_never_uses_gcoll_is_named(cluster, hello, layout):
    result = cluster.run(f"srun --gcoll {layout} sh -c '[ $RANK = 3 ] || exec {hello}'", timeout=30)
    assert result.stderr.count("failed: rank 3 on n") == 3, result.stderr


@pytest.fixture(scope="module")
def deep_cluster(make_cluster):
    """The agent of n1 is the root, n2 to n9 are its children, and n10 to n12 are n2's."""
    with make_cluster(nodes=12, cpus=1) as cluster:
        yield cluster


@pytest.mark.parametrize(("victim", "finishers"), [(10, [1]), (4, [1]), (10, [0, 1]), (1, [0])])
def test_a_death_is_known_across_the_tree_after_inner_nodes_finish(
    deep_cluster, build, victim, finishers
):
    directory = fresh_directory(deep_cluster)
    launch = ["srun", "--gcoll", "-N12", "-D", directory]
    with running(deep_cluster, [*launch, build("desertion"), victim, "kill", *finishers]) as srun:
        await_file(directory / "waiting")
        wait_until(
            lambda: not any(deep_cluster.processes("gcoll-agent", f"n{r + 1}") for r in finishers),
            "the finished nodes' agents to end",
        )
        (directory / "desert").touch()
        result = finish(srun)
    cause = f"rank {victim} on n{victim + 1} was killed by signal 9"
    assert_all_blame(result, 11 - len(finishers), cause)
