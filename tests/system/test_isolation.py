"""Steps that share nodes keep apart, and outsiders are refused."""

import contextlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from cluster import wait_until
from steps import (
    NOBODY,
    assert_right,
    await_file,
    finish,
    fresh_directory,
    mounted,
    output_of,
    running,
    sentences_of,
)

PROGRAMS = Path(__file__).parent / "programs"


def test_two_jobs_share_nodes(cluster, build):
    directory = fresh_directory(cluster)
    launch = f"srun --gcoll -w n1,n2 -n4 -D {directory} {build('token')}"
    with running(cluster, f"{launch} 1 a") as first, running(cluster, f"{launch} 2 b") as second:
        await_file(directory / "a.ready")
        await_file(directory / "b.ready")
        assert len(cluster.processes("gcoll-agent", "n1")) == 2
        for gate, srun in (("a", first), ("b", second)):
            (directory / gate).touch()
            assert_right(finish(srun), 4)


def test_two_steps_of_a_job_share_nodes(cluster, build):
    step = f"srun --overlap {build('token')}"
    script = (
        f"cd {fresh_directory(cluster)}; {step} 1 go & {step} 2 go2 & "
        "until [ -e go.ready -a -e go2.ready ]; do sleep 0.01; done; touch go go2; wait"
    )
    assert_right(cluster.run(["salloc", "--gcoll", "-N2", "-n4", "bash", "-c", script]), 8)


@pytest.fixture
def held_step(cluster, build):
    """The directory of a step on n1 and n2, which must still be right when the test is over."""
    directory = fresh_directory(cluster)
    task = f"echo $GCOLL_AGENT >agent$RANK; {build('token')} 1 go && exec {build('token')} 2"
    command = ["srun", "--gcoll", "-w", "n1,n2", "-D", directory, "sh", "-c", task]
    with running(cluster, command) as srun:
        await_file(directory / "go.ready")
        yield directory
        (directory / "go").touch()
        assert_right(finish(srun), 4)


def agent_port(cluster):
    listeners = cluster.on_node("n1", "ss -Hltnp").stdout
    return re.findall(r":(\d+) .*\"gcoll-agent\"", listeners)


def test_a_peer_without_a_nodes_key_is_refused(cluster, held_step):
    outsider = [
        "python3",
        PROGRAMS / "unauthenticated.py",
        cluster.addresses["n1"],
        *agent_port(cluster),
    ]
    answers = output_of(cluster.run(outsider))
    assert answers.split() == ["0"] * 6


def test_another_users_attach_request_is_refused(cluster, held_step, hello):
    agent = (held_step / "agent0").read_text().strip()
    attach = [*NOBODY, "env", f"GCOLL_AGENT={agent}", "GCOLL_RANK=0", hello]
    result = cluster.on_node("n1", attach, check=False)
    assert (result.returncode, result.stderr) == (1, "gcoll: this step belongs to another user\n")


def test_a_program_that_outlives_its_step_is_told_so(cluster, hello):
    agent = output_of(cluster.run("srun --gcoll -w n1 printenv GCOLL_AGENT")).strip()
    result = cluster.run(f"srun -w n1 env GCOLL_AGENT={agent} GCOLL_RANK=0 {hello}")
    assert "its step is over" in result.stderr


def test_a_task_inherits_what_it_would_without_gcoll(cluster):
    task = "sh -c 'ls /proc/self/fd | wc -l; ulimit -n; exec grep ^Sig[BI] /proc/self/status'"
    plain = output_of(cluster.run(f"srun --mpi=pmix -N2 {task}"))
    launched = output_of(cluster.run(f"srun --gcoll -N2 {task}"))
    assert sorted(launched.split()) == sorted(plain.split())


@contextlib.contextmanager
def outsider(cluster, host, program, *arguments):
    """Runs one of the programs as another user, from its first line of output on."""
    source = (PROGRAMS / program).read_text()
    command = cluster._hosts[host].inside([*NOBODY, "/usr/bin/python3", "-c", source, *arguments])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd="/", **pipes) as process:
        assert process.stdout.readline()
        yield


class PausedLaunch:
    """A launch on n1 and n2 that waits for the agent of n2, whose stand-in notes the ticket."""

    def __init__(self, directory, srun):
        self.directory, self.srun = directory, srun
        await_file(directory / "ticket")
        self.port, self.ticket = (directory / "ticket").read_text().strip().split(":")

    def finish(self):
        (self.directory / "resume").touch()
        return finish(self.srun)


@contextlib.contextmanager
def paused_launch(cluster, arguments, agent_dies=False):
    directory = fresh_directory(cluster)
    agent = cluster.prefix / "libexec/gcoll/gcoll-agent"
    shutil.copy(agent, directory)
    stand_in = directory / "stand-in"
    stand_in.write_text(
        f"#!/bin/sh\ncd {directory}; echo $SLURM_GCOLL_TICKET >new; mv new ticket\n"
        "for i in $(seq 2000); do [ -e resume ] && break; sleep 0.02; done\n"
        + ("" if agent_dies else "exec ./gcoll-agent\n")
    )
    stand_in.chmod(0o755)
    with (
        mounted(cluster, ["n2"], f"--bind {stand_in}", agent),
        running(cluster, f"exec srun -w n1,n2 -n4 {arguments}") as srun,
    ):
        try:
            yield PausedLaunch(directory, srun)
        finally:
            (directory / "resume").touch()


def crowds_at_agent(cluster, stack):
    [port] = agent_port(cluster)
    [name] = set(re.findall(r"@(gcoll-\S+)", cluster.on_node("n1", "cat /proc/net/unix").stdout))
    stack.enter_context(outsider(cluster, "n3", "crowd.py", cluster.addresses["n1"], port))
    stack.enter_context(outsider(cluster, "n1", "crowd.py", name))


@pytest.mark.parametrize("exchange", ["pmix", "direct"])
def test_crowds_at_every_listener_do_not_stall_a_launch(cluster, build, exchange):
    # Less than the time after which an agent drops those that say nothing.
    arguments = f"--gcoll-exchange={exchange} --gcoll-timeout=20 {build('token')} 1"
    with contextlib.ExitStack() as crowds, paused_launch(cluster, arguments) as launch:
        wait_until(lambda: agent_port(cluster), "the agent to listen")
        crowds_at_agent(cluster, crowds)
        crowds.enter_context(outsider(cluster, "login", "crowd.py", "127.0.0.1", launch.port))
        assert_right(launch.finish(), 4)


def test_crowds_do_not_stall_later_attaches_and_links(cluster, held_step):
    with contextlib.ExitStack() as crowds:
        crowds_at_agent(cluster, crowds)
        (held_step / "go").touch()
        wait_until(lambda: not cluster.processes("gcoll-agent"), "the step to end", 20)


@pytest.mark.parametrize("right", [False, True])
def test_only_the_right_ticket_admits_to_the_meeting(cluster, build, right):
    with paused_launch(cluster, f"--gcoll-exchange=direct {build('token')} 1") as launch:
        # An agent has said hello by the time that it listens.
        wait_until(lambda: agent_port(cluster), "the agent to listen")
        ticket = launch.ticket if right else launch.ticket[:-1] + "x"
        call = ["python3", PROGRAMS / "caller.py", "127.0.0.1", launch.port, ticket]
        assert output_of(cluster.run(call)) == ("answered\n" if right else "refused\n")
        result = launch.finish()
    if right:
        assert "has gcoll 0.0.0" in sentences_of(result)[0]
    else:
        assert_right(result, 4)


def command_lines():
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            yield path.read_text(errors="replace")


@pytest.mark.parametrize(
    ("flag", "site", "agent_dies", "warns"),
    [
        ("--gcoll-report=json", "", False, False),
        ("", "", False, False),
        ("", "rails=nonesuch0", False, True),
        ("", "default-timeout=1", True, True),
    ],
)
def test_the_ticket_is_kept_from_tasks_command_lines_and_logs(
    cluster, flag, site, agent_dies, warns
):
    cluster.set_plugstack(cluster.plugstack_line(True, f"default=on {site}"))
    task = "sh -c 'echo ran; env; cat /proc/$$/environ'"
    # Later releases of Slurm keep this option for root.
    if cluster.run("srun --slurmd-debug=verbose true").returncode == 0:
        flag += " --slurmd-debug=verbose"
    with paused_launch(cluster, f"-vvvv {flag} {task}", agent_dies) as launch:
        seen = list(command_lines())
        result = launch.finish()
    assert output_of(result).count("ran\n") == 4
    assert ("runs without gcoll" in result.stderr) == warns
    logs = [cluster.slurmctld_log, *map(cluster.slurmd_log, cluster.nodes)]
    seen += [result.stdout, result.stderr, *(log.read_text(errors="replace") for log in logs)]
    assert len(launch.ticket) == 32 and not any(launch.ticket in text for text in seen)


def test_another_user_cannot_pose_as_an_agent_or_stall_status(cluster, hello):
    agent = output_of(cluster.run("srun --gcoll -w n1 printenv GCOLL_AGENT")).strip()
    with outsider(cluster, "n1", "impostor.py", agent):
        attach = cluster.run(f"srun -w n1 env GCOLL_AGENT={agent} GCOLL_RANK=0 {hello}")
        status = cluster.run("srun --gcoll -w n1 gcoll status", timeout=20)
    assert "another user's process answers" in attach.stderr
    assert "rank 0: no gcoll call yet" in output_of(status)


def numbered(form, count):
    return ",".join(form.format(i) for i in range(count))


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("gcoll run -n 4097 true", "4096"),
        (f"srun --gcoll-mesh={numbered('a{}=1', 9)} true", "at most 8 axes"),
        (f"srun --gcoll-mesh={'a' * 32}=1 true", "31"),
        ("srun --gcoll-mesh=a=2097153 true", "2097152"),
        (f"srun --gcoll-rails={numbered('rail{}', 65)} true", "at most 64 rails"),
        ("GCOLL_TUNING=$PWD/rules.json srun --gcoll -N2 true", "more than 1024 rules"),
    ],
    ids=["tasks on a node", "axes", "axis name", "axis size", "rails", "rules"],
)
def test_what_is_beyond_a_limit_is_refused_without_a_wait(cluster, command, limit):
    (cluster.work / "rules.json").write_text(json.dumps({"format": 1, "rules": [{}] * 1025}))
    [sentence] = sentences_of(cluster.run(command, timeout=15))
    assert limit in sentence


@pytest.mark.parametrize("size", ["SLURM_STEP_NUM_NODES 65537", "SLURM_STEP_NUM_TASKS 2097153"])
def test_too_large_a_step_is_refused_without_a_wait(cluster, build, size):
    plugin = build("huge_step", more=["-shared", "-fPIC", "-fno-sanitize=all"], suffix=".so")
    cluster.set_plugstack(f"required {plugin} {size}\n{cluster.plugstack_line()}")
    [sentence] = sentences_of(cluster.run("srun --gcoll -N1 -n2 true", timeout=15))
    assert "at most 65536 nodes and 2097152 tasks" in sentence


def is_plain(text):
    return not re.search("[\0-\t\v-\x1f\x7f\ufffd]", text)


def test_odd_names_stay_text_in_reports_status_and_errors(make_cluster):
    odd = r"""$'a"\\\e[2J\xff%s'"""
    with make_cluster(nodes=1) as cluster:
        cluster.on_node("login", f"printf %s {odd} >/proc/sys/kernel/hostname")
        nic = odd.replace("%s", "")
        cluster.on_node(
            "login", f"ip link add name {nic} type veth; ip address add 10.9.0.1/24 dev {nic}"
        )
        report = cluster.run("gcoll run -n 2 --report=json gcoll status --json >/dev/null")
        status = cluster.run("gcoll run -n 1 gcoll status --json")
        table = cluster.run("gcoll run -n 1 --report=table gcoll status")
        error = cluster.run(f"gcoll run -n 1 --rails={odd} true")
    names = [
        json.loads(report.stderr)["tasks"][0]["node"],
        json.loads(output_of(status))["steps"][0]["ranks"][0]["node"],
    ]
    assert names == ['a"\\?[2J?%s'] * 2
    assert 'a"\\?[2J?' in [unused["interface"] for unused in json.loads(report.stderr)["unused"]]
    assert 'a"\\?[2J?%s' in table.stderr and is_plain(output_of(table) + table.stderr)
    assert 'a"\\?[2J' in sentences_of(error)[0] and "\x1b" not in error.stderr
