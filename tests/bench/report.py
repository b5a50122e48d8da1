"""Results: printed as they come, and kept for the JSON file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .libraries import GCOLL
from .ratios import Ratio


@dataclass(frozen=True)
class Goal:
    relation: str
    limit: float

    def is_met(self, value: float) -> bool:
        return value >= self.limit if self.relation == ">=" else value <= self.limit

    def __str__(self) -> str:
        return f"{self.relation} {self.limit:g}"


def at_least(limit: float) -> Goal:
    return Goal(">=", limit)


def at_most(limit: float) -> Goal:
    return Goal("<=", limit)


def format_seconds(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def format_times(seconds: Mapping[str, float]) -> str:
    """Fastest first."""
    return ", ".join(f"{n} {format_seconds(seconds[n])}" for n in sorted(seconds, key=seconds.get))


class Report:
    def __init__(self, context: Mapping[str, Any]) -> None:
        self._context = context
        self._suite = ""
        self._rows: list[dict[str, Any]] = []
        self._failures: list[dict[str, str]] = []

    @property
    def gcoll_failed(self) -> bool:
        return any(failure["library"] == GCOLL for failure in self._failures)

    def begin(self, suite: str, description: str) -> None:
        self._suite = suite
        print(f"\n== {suite}: {description}", flush=True)

    def row(
        self,
        label: str,
        value: float | None,
        unit: str,
        goal: Goal | None,
        detail: str = "",
        **data: Any,
    ) -> None:
        """One figure, or None if what it needs was not measured. `data` goes to the JSON only."""
        met = goal.is_met(value) if goal and value is not None else None
        figure = "-" if value is None else f"{value:.3f} {unit}"
        verdict = {None: "", True: "met", False: "MISS"}[met]
        print(f"{label:<40} {figure:>12} {goal or ''!s:<8} {verdict:<4}  {detail}", flush=True)
        judged = {"value": value, "unit": unit, "goal": goal and str(goal), "met": met}
        self._rows.append({"suite": self._suite, "label": label, **judged, **data})

    def ratio(self, label: str, ratio: Ratio, goal: Goal, detail: str = "", **data: Any) -> None:
        self.row(label, ratio.median, "x", goal, f"{ratio.range} {detail}", **ratio.data(), **data)

    def failure(self, library: str, what: str) -> None:
        print(f"FAILED {library}: {what}", flush=True)
        self._failures.append({"suite": self._suite, "library": library, "what": what})

    def summarise(self) -> None:
        print("\n== summary")
        for suite in dict.fromkeys(row["suite"] for row in self._rows):
            verdicts = [row["met"] for row in self._rows if row["suite"] == suite]
            print(f"{suite:<20} {verdicts.count(True):>3} met {verdicts.count(False):>3} MISS")
        for failure in self._failures:
            print(f"FAILED {failure['library']}: {failure['what'].splitlines()[0]}")

    def save(self, path: Path) -> None:
        document = {**self._context, "results": self._rows, "failures": self._failures}
        path.write_text(json.dumps(document, indent=1) + "\n")
