"""The results, as Markdown that docs/performance.md takes unchanged."""

import os
import re
from dataclasses import dataclass
from pathlib import Path as FilePath
from statistics import median

from bench.meter import Cost
from bench.paths.base import Path, verdict
from bench.workloads import Workload
from harness import Cluster

MEGABYTE = 10**6
MEMORY_TARGET = 64 * MEGABYTE
# Memory counts as the same at ten times the rows if it grows by no more than this.
MEMORY_GROWTH = 4 * MEGABYTE

_HEADINGS = [
    "Path",
    "Workload",
    "Rows",
    "Rows/s",
    "CPU ms",
    "Limit's CPU ms",
    "Ratio (range)",
    "Target",
    "Peak MB",
    "At 10× rows",
    "Memory target",
    "Remark",
]


@dataclass
class Result:
    """`rounds` pairs rivet's cost with the limit's. `memory` is the peak at each size measured, in bytes."""

    path: Path
    workload: Workload
    rounds: list[tuple[Cost, Cost]]
    memory: list[int]

    def cells(self) -> list[str]:
        runs, limits = zip(*self.rounds, strict=True)
        ratios = [run.cpu / limit.cpu for run, limit in self.rounds]
        growth = self.memory[-1] - self.memory[0]
        bounded = max(self.memory) < MEMORY_TARGET and growth <= MEMORY_GROWTH + self.path.buffer_bytes
        megabytes = [f"{size / MEGABYTE:.0f}" for size in self.memory]
        return [
            f"`{self.path.name}` / `{self.path.limit_name}`",
            self.workload.name,
            f"{self.workload.rows:,}",
            f"{self.workload.rows / median(run.wall for run in runs):,.0f}",
            f"{median(run.cpu for run in runs) * 1000:,.0f}",
            f"{median(limit.cpu for limit in limits) * 1000:,.0f}",
            f"{median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})",
            f"{self.path.target}: {verdict(median(ratios) <= self.path.target)}" if self.workload.judged else "",
            megabytes[0],
            "".join(megabytes[1:]),
            verdict(bounded),
            self.path.remark,
        ]


def conditions(cluster: Cluster, rounds: int, tls: bool) -> str:
    with cluster.connect() as db:
        postgres_version = db.value("SHOW server_version").split()[0]
    model = re.search(r"model name\s*: (.*)", FilePath("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    machine = f"{os.cpu_count()} CPUs ({model[1] if model else os.uname().machine}), {memory:.0f} GiB of memory"
    method = f"{'TLS' if tls else 'plaintext'}, medians of {rounds} rounds"
    return f"PostgreSQL {postgres_version} on {machine}; {method}."


def header() -> str:
    alignment = ["---", "---", *["--:"] * 5, "---", "--:", "--:", "---", "---"]
    return f"{row(_HEADINGS)}\n{row(alignment)}"


def row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
