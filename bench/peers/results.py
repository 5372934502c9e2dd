"""Medians, ratios and verdicts, as Markdown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median

from bench.meter import Cost
from bench.paths.base import verdict
from bench.peers.base import Race
from bench.report import MEGABYTE, row
from bench.workloads import Workload

REASON_LENGTH = 300

_HEADINGS = ["Path", "Workload", "Tool", "Wall ms", "CPU ms", "Peak MB", "Wall ÷ best", "CPU ÷ best", "MB ÷ best"]
HEADER = [row([*_HEADINGS, "Stand-in CPU ms", "Remark"]), row([*["---"] * 3, *["--:"] * 7, "---"])]


@dataclass
class Trial:
    """The runs of one variant of a tool, or why it has none."""

    variant: str = ""
    costs: list[Cost] = field(default_factory=list)
    stand_in: list[float] = field(default_factory=list)
    memory: int = 0
    failure: str = ""

    @property
    def wall(self) -> float:
        return median(cost.wall for cost in self.costs)

    @property
    def cpu(self) -> float:
        return median(cost.cpu for cost in self.costs)


@dataclass(frozen=True)
class Figures:
    wall: float
    cpu: float
    memory: int


def best(trials: Sequence[Trial]) -> Figures | None:
    """Each figure is the least of any trial, even where no one trial reached all three."""
    done = [trial for trial in trials if not trial.failure]
    return Figures(min(t.wall for t in done), min(t.cpu for t in done), min(t.memory for t in done)) if done else None


@dataclass
class Standings:
    """One race on one workload. `limits` are shown, but do not count as peers."""

    race: type[Race]
    workload: Workload
    rivet: Trial
    peers: dict[str, list[Trial]]
    limits: dict[str, list[Trial]] = field(default_factory=dict)

    @property
    def best_peer(self) -> Figures | None:
        return best([trial for trials in self.peers.values() for trial in trials])

    def shares(self) -> list[tuple[str, float, float | None]]:
        """For wall and CPU time: rivet's share of the best peer's, and the target. Empty if no peer ran."""
        if not (peer := self.best_peer):
            return []
        return [
            ("wall", self.rivet.wall / peer.wall, self.race.wall_target),
            ("CPU", self.rivet.cpu / peer.cpu, self.race.cpu_target),
        ]

    def verdict(self) -> str:
        verdicts = [f"{what} {goal:.2f}: {verdict(share <= goal)}" for what, share, goal in self.shares() if goal]
        return ", ".join(verdicts) or "no peer ran"

    def rows(self) -> Iterator[str]:
        place = [f"`{self.race.name}`", f"{self.workload.name} ({self.workload.rows:,})"]
        yield row([*place, "**rivet**", *self._cells([self.rivet]), self.verdict()])
        for name, trials in self.peers.items():
            yield row(["", "", name, *self._cells(trials), _remark(trials)])
        for name, trials in self.limits.items():
            yield row(["", "", name, *self._cells(trials), "the limit, not a peer"])

    def _cells(self, trials: list[Trial]) -> list[str]:
        own, peer = best(trials), self.best_peer
        if not own:
            return [""] * 7
        figures = [f"{own.wall * 1000:,.0f}", f"{own.cpu * 1000:,.0f}", f"{own.memory / MEGABYTE:,.0f}"]
        seconds = min(median(trial.stand_in) for trial in trials if not trial.failure)
        stand_in = f"{seconds * 1000:,.0f}" if seconds else ""
        if not peer:
            return [*figures, "", "", "", stand_in]
        pairs = [(own.wall, peer.wall), (own.cpu, peer.cpu), (own.memory, peer.memory)]
        return figures + [f"{mine / theirs:.2f}" for mine, theirs in pairs] + [stand_in]


def reason(text: str) -> str:
    """The end of what a tool said, to fit in a cell."""
    line = " ".join(text.replace("|", " ").split())
    return line if len(line) <= REASON_LENGTH else f"…{line[-REASON_LENGTH:]}"


def _remark(trials: list[Trial]) -> str:
    """Which variants were best, and why any failed."""
    done = [trial for trial in trials if not trial.failure]
    if not done:
        return f"**did not run:** {reason(trials[0].failure)}"
    fastest = min(done, key=lambda trial: trial.wall).variant
    cheapest = min(done, key=lambda trial: trial.cpu).variant
    failures = [f"{trial.variant} failed: {reason(trial.failure)}" for trial in trials if trial.failure]
    return "; ".join([fastest if fastest == cheapest else f"wall: {fastest}; CPU: {cheapest}", *failures])
