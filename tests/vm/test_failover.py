"""One of two rails of soft-RoCE goes down amid checked allreduces."""

import contextlib
import statistics

import pytest
from cluster import wait_until
from steps import fresh_directory

from vm.guests import DEVICES

# Several times what a stall takes, because the guests are emulated on a busy machine.
MAX_STALL = 10
COUNT = 600_000  # enough for RDMA reads
RAILS = ["rail0", "rail1"]


class Job:
    def __init__(self, guests, program, options="", timeout=30):
        self.guests, self.directory = guests, fresh_directory(guests)
        srun = f"srun --gcoll-transport=verbs -N2 {options} {program}"
        script = f"cd {self.directory}; ({srun} >output 2>errors; echo $? >status) >/dev/null 2>&1"
        guests.run(f"setsid sh -c '{script} &'", env={"GCOLL_PEER_TIMEOUT": str(timeout)})

    def read(self, name):
        path = self.directory / name
        return path.read_text() if path.exists() else ""

    def durations(self):
        lines = self.read("calls").split("\n")[:-1]
        return [float(line.split()[1]) - float(line.split()[0]) for line in lines]

    def await_calls(self, count):
        """How long each of the next calls took."""
        first = len(self.durations())

        def made():
            assert not self.read("status"), self.read("errors")
            return len(self.durations()) >= first + count

        wait_until(made, "more calls", 120)
        return self.durations()[first:]

    def end(self):
        (self.directory / "stop").touch()
        wait_until(lambda: self.read("status"), "the job to end", 120)
        assert self.read("status") == "0\n", self.read("errors")
        assert self.read("output").count("is right") == 2
        return [line.removeprefix("gcoll: warning: ") for line in self.read("errors").splitlines()]


@pytest.fixture
def shaped(guests):
    """Slower than the emulation, so that two rails are faster than one."""
    for node in guests.nodes:
        for rail in RAILS:
            guests.on_node(node, f"tc qdisc add dev {rail} root tbf rate 40mbit burst 32k limit 8m")
    yield guests
    guests.on_node("n1", "scancel --partition=main")
    for node in guests.nodes:
        for rail in RAILS:
            guests.on_node(node, f"tc qdisc delete dev {rail} root")


@contextlib.contextmanager
def rail1_down(guests):
    guests.on_node("n2", "ip link set rail1 down")
    try:
        yield
    finally:
        guests.on_node("n2", "ip link set rail1 up")


def test_a_rail_goes_down_and_comes_back(shaped, build):
    def sent():
        path = f"/sys/class/infiniband/{DEVICES['n2']['rail1']}/ports/1/hw_counters/sent_pkts"
        return int(shaped.on_node("n2", f"cat {path}").stdout)

    def is_used():
        before = sent()
        job.await_calls(2)
        return sent() - before > 300

    program = f"{build('steady')} {COUNT} 0"
    job = Job(shaped, program, "--gcoll-rails=rail0")
    alone = statistics.median(job.await_calls(12)[4:])
    assert job.end() == []
    job = Job(shaped, program)
    both = statistics.median(job.await_calls(12)[4:])
    first = len(job.durations())
    with rail1_down(shaped):
        job.await_calls(4)
        degraded = statistics.mean(job.await_calls(16))
    wait_until(is_used, "the rail to be used again", 60)
    lines, longest = job.end(), max(job.durations()[first:])
    print(
        f"a call takes {both:.3f} s on two rails, {alone:.3f} s on one, and {degraded:.3f} s "
        f"with one down ({alone / degraded:.0%} of the rate); the longest took {longest:.2f} s"
    )
    assert longest < MAX_STALL
    assert len(lines) == 2, lines
    assert "on n2 is down; its traffic has moved to the other rails" in lines[0]
    assert lines[1] == lines[0].split(" is down")[0] + " works again"
    assert lines[0].startswith("port ")
