"""What all suites share: building a program, launching it with srun, and taking turns."""

import json
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from cluster import Cluster

from .cases import Case, Layout, Selection
from .libraries import GCOLL, Conditions, Library, Unavailable, compile_program
from .report import Report

T = TypeVar("T")

# Runs a task's command on the CPU that pin_task() in process.c would give it.
PINNED = ("sh", "-c", 'exec taskset -c $((SLURM_PROCID % $(nproc --all))) "$@"', "sh")


@dataclass(frozen=True)
class Launch:
    """The JSON lines that a program printed, and the time of the whole srun, unless it failed."""

    records: list[dict[str, Any]]
    seconds: float | None


class Samples:
    """Repeated measurements of several subjects by several contenders."""

    def __init__(self) -> None:
        self._values: dict[Hashable, dict[str, list[float]]] = defaultdict(dict)

    def add(self, subject: Hashable, contender: str, value: float) -> None:
        self._values[subject].setdefault(contender, []).append(value)

    def medians(self, subject: Hashable) -> dict[str, float]:
        return {name: statistics.median(values) for name, values in self._values[subject].items()}


@dataclass
class Harness:
    prefix: Path
    build: Path
    libraries: Mapping[str, Library]
    selection: Selection
    runs: int
    milliseconds: float
    timeout: float
    gcoll_environment: Mapping[str, str]
    report: Report
    baseline: Path | None = None
    python: Path | None = None
    _binaries: dict[tuple[Path, str], Path] = field(default_factory=dict)
    _failed: set[Hashable] = field(default_factory=set)

    def cluster(self, layout: Layout, **options: Any) -> Cluster:
        prefix = self.prefix if GCOLL in self.libraries else None
        return Cluster(prefix, layout.nodes, max(layout.tasks_per_node, 2), **options)

    def turns(self, contenders: Sequence[T]) -> Iterator[T]:
        """Each contender once per run, and another one first each time."""
        for run in range(self.runs):
            for place in range(len(contenders)):
                yield contenders[(run + place) % len(contenders)]

    def launch(
        self,
        cluster: Cluster,
        layout: Layout,
        name: str,
        command: Sequence[str],
        options: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> Launch:
        """Run one of the benchmark's programs with one library, or `paired` with gcoll beside it.
        A failure is reported, and the same launch is not tried again."""
        library = self.libraries[name]
        variables = library.tuning(
            Conditions(layout.is_oversubscribed, [*cluster.rails] or ["mgmt0"])
        )
        libraries = [library]
        if command[0] == "paired" and name != GCOLL:
            libraries.append(self.libraries[GCOLL])
        has_gcoll = libraries[-1].name == GCOLL or "--gcoll-mpi" in options
        if has_gcoll:
            variables |= self.gcoll_environment
        variables |= env or {}
        identity = (cluster.work, layout, name, *options, *command, *variables.items())
        if identity in self._failed:
            return Launch([], None)
        try:
            binary = self._binary(libraries, command[0])
            flags = [each.srun_option for each in libraries]
            argv = [*srun(layout), *flags, *options, str(binary), *command[1:]]
            launch, problem = self._run(cluster, argv, variables)
        except Unavailable as error:
            launch, problem = Launch([], None), str(error)
        if problem:
            self._failed.add(identity)
            what = " ".join([*(f"{k}={v}" for k, v in (env or {}).items()), command[0]])
            # Either library may have failed a process that has both. gcoll must not pass for sound.
            self.report.failure(
                GCOLL if has_gcoll else name, f"{what} ({name}) at {layout}: {problem}"
            )
        return launch

    def time_cases(
        self,
        cluster: Cluster,
        layout: Layout,
        name: str,
        cases: Sequence[Case],
        mode: str = "now",
        env: Mapping[str, str] | None = None,
        longer: float = 1,
        options: Sequence[str] = (),
        program: str = "timing",
    ) -> dict[Case, dict[str, Any]]:
        """What the program printed for each case that finished."""
        if not cases:
            return {}
        command = [program, mode, str(self.milliseconds * longer)]
        command += [f"{case.collective}:{case.bytes}" for case in cases]
        records = self.launch(cluster, layout, name, command, options, env).records
        return {Case(record["collective"], record["bytes"]): record for record in records}

    def _binary(self, libraries: Sequence[Library], program: str) -> Path:
        key = self.build / libraries[0].name, program
        if key not in self._binaries:
            self._binaries[key] = compile_program(program, libraries, key[0])
        return self._binaries[key]

    def _run(
        self, cluster: Cluster, argv: Sequence[str], env: Mapping[str, str]
    ) -> tuple[Launch, str]:
        start = time.monotonic()
        try:
            result = cluster.run(argv, env, self.timeout)
        except subprocess.TimeoutExpired as expired:
            cluster.cancel_jobs()
            records = _records((expired.stdout or b"").decode(errors="replace"))
            problem = f"timed out after {self.timeout:g} s and {len(records)} results"
            return Launch(records, None), problem
        seconds = time.monotonic() - start
        cluster.await_jobs()
        records = _records(result.stdout)
        if result.returncode == 0 and records:
            return Launch(records, seconds), ""
        complaint = "".join(f"\n    {line}" for line in result.stderr.splitlines()[:8])
        problem = f"status {result.returncode} after {len(records)} results{complaint}"
        return Launch(records, None), problem


def srun(layout: Layout) -> list[str]:
    shape = [f"--nodes={layout.nodes}", f"--ntasks-per-node={layout.tasks_per_node}"]
    return ["srun", *shape, f"--ntasks={layout.ranks}", "--kill-on-bad-exit"]


def speedup(seconds: Mapping[str, float]) -> float | None:
    """How many times as fast as the best peer gcoll is."""
    peers = [value for name, value in seconds.items() if name != GCOLL]
    return min(peers) / seconds[GCOLL] if peers and GCOLL in seconds else None


def _records(output: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in output.splitlines() if line[:2] + line[-1:] == '{"}']
