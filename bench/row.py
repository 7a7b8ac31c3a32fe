"""What a row of the results is, and what came of measuring it."""
import statistics
from dataclasses import dataclass
from typing import Callable, Mapping

from .lab import Lab


@dataclass(frozen=True)
class Goal:
    """With `against`, the first contender is to be `bound` times better than that one. Without, its own
    figure is to be no worse than `bound`."""
    bound: float
    against: str | None = None


@dataclass(frozen=True)
class Row:
    name: str  # what selects it on the command line
    title: str
    unit: str
    contenders: Mapping[str, Callable[[Lab], float]]  # each takes one sample; Bailiff comes first
    goal: Goal | None = None
    higher_is_better: bool = False
    charted: bool = False
    only_by_name: bool = False  # too long for a run of everything


@dataclass(frozen=True)
class Result:
    row: Row
    samples: dict[str, list[float]]

    def median(self, contender: str) -> float:
        return statistics.median(self.samples[contender])

    @property
    def own(self) -> float:
        return self.median(next(iter(self.samples)))

    def times_better(self, than: str) -> float:
        ratio = max(self.median(than), 1e-9) / max(self.own, 1e-9)
        return 1 / ratio if self.row.higher_is_better else ratio

    def meets(self, goal: Goal) -> bool:
        if goal.against:
            return self.times_better(goal.against) >= goal.bound
        return self.own >= goal.bound if self.row.higher_is_better else self.own <= goal.bound


def measure(row: Row, lab: Lab, repeats: int) -> Result:
    """The contenders take turns, so that a slow spell of the machine falls on all of them."""
    samples: dict[str, list[float]] = {name: [] for name in row.contenders}
    for _ in range(repeats):
        for name, sample in row.contenders.items():
            samples[name].append(sample(lab))
    return Result(row, samples)
