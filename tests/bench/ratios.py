"""Ratios of times that were taken side by side."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple


class Ratio(NamedTuple):
    """The median of the paired ratios, and their 10th and 90th percentiles."""

    median: float
    low: float
    high: float
    pairs: int

    @classmethod
    def of(cls, times: Sequence[float], over: Sequence[float]) -> "Ratio":
        ratios = [time / other for time, other in zip(times, over, strict=True)]
        deciles = statistics.quantiles(ratios, n=10, method="inclusive") if ratios[1:] else ratios
        return cls(statistics.median(ratios), deciles[0], deciles[-1], len(ratios))

    @property
    def range(self) -> str:
        return f"({self.low:.2f} to {self.high:.2f})"

    def __str__(self) -> str:
        return f"{self.median:.2f} x {self.range}"

    def data(self) -> dict[str, Any]:
        return {"range": [self.low, self.high], "pairs": self.pairs}


class Rounds(dict[str, list[float]]):
    """Each contender's time in each round. The times of one round were taken side by side."""

    def extend(self, times: Mapping[str, Iterable[float]]) -> None:
        for name, values in times.items():
            self.setdefault(name, []).extend(values)

    def ratio(self, name: str, over: str) -> Ratio:
        return Ratio.of(self[name], self[over])

    def medians(self) -> dict[str, float]:
        return {name: statistics.median(values) for name, values in self.items()}
