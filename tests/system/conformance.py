"""The suite that every transport passes, in the throwaway cluster or in the virtual machines."""

import re
from dataclasses import dataclass
from typing import Any

from steps import assert_right, fresh_directory

SCENARIOS = ["sizes", "unexpected", "remapped", "reductions", "aborts", "sleeps", "handlers"]


@dataclass(frozen=True)
class Route:
    """One transport on one cluster. `wrapper` goes before the program."""

    cluster: Any
    transport: str
    wrapper: str = ""
    emulated: bool = False

    def command(self, program, ranks=2, directory=None):
        where = "-N1" if self.transport == "shm" else f"-N2 --gcoll-transport={self.transport}"
        directory = directory or fresh_directory(self.cluster)
        return f"srun --gcoll-report {where} -n{ranks} -D {directory} {self.wrapper} {program}"

    def run(self, program, ranks=2, **options):
        result = self.cluster.run(self.command(program, ranks), **options)
        used = re.findall("^transport: (.*)", result.stderr, re.MULTILINE)
        fabrics = [] if self.transport in ("shm", "tcp") else [self.transport]
        assert used == fabrics and "warning" not in result.stderr, result.stderr
        return result


class Conformance:
    """A subclass brings the fixture `route`."""

    def test_messages_arrive_as_promised(self, route, build):
        scenarios = [*SCENARIOS, "last-words"]
        result = route.run(f"{build('conformance')} {' '.join(scenarios)}")
        assert_right(result, 2 * len(scenarios))

    def test_collectives_are_right(self, route, exercise):
        arguments = "6 12 40000" if route.emulated else "6 80 700000"
        assert_right(route.run(f"{exercise} {arguments}", ranks=4), 4)

    def test_a_killed_peer_is_named_within_a_second(self, route, build):
        result = route.run(f"{build('conformance')} killed")
        found = re.match(r"after (\S+) s: .* failed: rank 1 on n\d (.*)", result.stdout)
        assert found, result.stdout + result.stderr
        # An emulated Slurm may tell the cause only after the error has been given.
        if not route.emulated:
            assert float(found[1]) < 1 and found[2].startswith("was killed by signal 9")
