"""Times rivet beside binary COPY and beside other tools, and prints Markdown tables."""

import argparse
import math
import signal
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path as FilePath

from bench import idle, latency, letters, many, pacing, parallel, partitions, report, scale, status
from bench.meter import Cost, Meter
from bench.paths import PATHS
from bench.paths.base import Path
from bench.peers import compare
from bench.workloads import WORKLOADS, Dataset, Workload, generate, multiply
from cloud.tls import Certificates, Identity
from harness import Cluster, Database, temporary_cluster

SETTINGS = {
    "shared_buffers": "1GB",
    "max_wal_size": "16GB",
    "checkpoint_timeout": "1d",
    "fsync": "on",
    "autovacuum": "off",
    "jit": "off",
    "max_replication_slots": 20,
    "max_parallel_workers_per_gather": 0,  # So a job that does not ask for workers is one process, as COPY is.
}
# A race is of each tool at its best, and this is PostgreSQL's default.
RACE_SETTINGS = SETTINGS | {"max_parallel_workers_per_gather": 2}
# These print tables of their own. The last two restart the server.
TABLES = {module.NAME: module.table for module in (parallel, partitions, letters, idle, status, scale, many, latency)}
DEFAULT_PATHS = ["pull", "foreign_scan", "insert_all", "parquet", "write", "zerobus", "capture", *TABLES, compare.NAME]
# Quick statements are repeated within a sample, so that the 10 ms ticks of exited processes' CPU time do not matter.
SAMPLE_CPU_SECONDS = 0.4
MAX_REPEATS = 15


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--paths", nargs="+", choices=[*PATHS, *TABLES, compare.NAME], default=DEFAULT_PATHS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, help="default: all, or for peers the first three")
    parser.add_argument("--rows", type=positive, help="rows in each workload (default: its own number)")
    parser.add_argument("--rounds", type=positive, default=3, help="timed runs of each side (default: 3)")
    parser.add_argument("--no-10x", dest="tenfold", action="store_false", help="skip memory at ten times the rows")
    parser.add_argument("--no-pacing", dest="pacing", action="store_false", help="skip the runs against paced servers")
    parser.add_argument("--largest", action="store_true", help="scale to 20 million rows, 1,600 columns, 2,000 tables")
    parser.add_argument("--plaintext", action="store_true", help="use no TLS")
    parser.add_argument("--perf", type=FilePath, metavar="DIR", help="also profile a run, to DIR/PATH-WORKLOAD.data")
    compare.add_arguments(parser)
    return parser.parse_args()


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def chosen_workloads(arguments: argparse.Namespace, default: Iterable[str]) -> list[Workload]:
    chosen = [WORKLOADS[name] for name in arguments.workloads or default]
    return [replace(workload, rows=arguments.rows or workload.rows) for workload in chosen]


def peak_memory(meter: Meter, path: Path) -> int:
    with path.run(1) as (statement,):
        return meter.peak_memory(statement)


def time_rounds(meter: Meter, path: Path, count: int) -> list[tuple[Cost, Cost]]:
    """The two sides take turns, and swap places each round, so that a drift in the machine's speed hits both."""
    with path.limit(1) as statements:
        warm_up = meter.time(statements)
    repeats = math.ceil(SAMPLE_CPU_SECONDS / max(warm_up.cpu, SAMPLE_CPU_SECONDS / MAX_REPEATS))

    runs: list[Cost] = []
    limits: list[Cost] = []
    sides = [(path.run, runs), (path.limit, limits)]
    for _ in range(count):
        for side, costs in sides:
            with side(repeats) as statements:
                costs.append(meter.time(statements))
        sides.reverse()
    return list(zip(runs, limits, strict=True))


def measure(
    kind: type[Path], db: Database, data: Dataset, tls: Identity | None, arguments: argparse.Namespace
) -> report.Result:
    meter = Meter(db)
    with ExitStack() as cleanup:
        path = kind(db, data, tls, cleanup)
        memory = [peak_memory(meter, path)]  # This run also warms the caches.
        rounds = time_rounds(meter, path, arguments.rounds)
        if arguments.perf:
            arguments.perf.mkdir(parents=True, exist_ok=True)
            with path.run(1) as (statement,):
                meter.profile(statement, arguments.perf / f"{path.name}-{data.relation}.data")
    if arguments.tenfold and kind.tenfold and data.workload.judged:
        with ExitStack() as cleanup:
            memory.append(peak_memory(meter, kind(db, multiply(db, data.workload, 10), tls, cleanup)))
    return report.Result(path, data.workload, rounds, memory)


def print_rows(cluster: Cluster, kinds: list[type[Path]], tls: Identity | None, arguments: argparse.Namespace) -> None:
    for workload in chosen_workloads(arguments, WORKLOADS) if kinds else []:
        with cluster.create_database() as db:
            data = generate(db, workload)
            for kind in kinds:
                print(report.row(measure(kind, db, data, tls, arguments).cells()), flush=True)
        cluster.drop_database(db.name)


def print_limits(tls: Identity | None, arguments: argparse.Namespace) -> None:
    with temporary_cluster(SETTINGS) as cluster:
        print(report.conditions(cluster, arguments.rounds, bool(tls)), report.header(), sep="\n\n")
        kinds = [PATHS[name] for name in arguments.paths if name in PATHS]
        print_rows(cluster, [kind for kind in kinds if not kind.needs_cdc], tls, arguments)

        # These come last, since their settings make every write log more.
        if captures := [kind for kind in kinds if kind.needs_cdc]:
            cluster.allow_cdc()
            print_rows(cluster, captures, tls, arguments)
        if arguments.pacing:
            with cluster.create_database() as db:
                for line in pacing.table(arguments.paths, db, tls):
                    print(line, flush=True)
        for name, table in (TABLES | {scale.NAME: partial(scale.table, largest=arguments.largest)}).items():
            for line in table(cluster, tls) if name in arguments.paths else []:
                print(line, flush=True)


def print_peers(tls: Identity | None, arguments: argparse.Namespace) -> None:
    workloads = chosen_workloads(arguments, (name for name in WORKLOADS if WORKLOADS[name].judged))
    with temporary_cluster(RACE_SETTINGS) as cluster:
        for line in compare.table(cluster, tls, workloads, arguments):
            print(line, flush=True)


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as for Ctrl-C.
    with Certificates() as certificates:
        tls = None if arguments.plaintext else certificates.trusted
        if arguments.paths != [compare.NAME]:
            print_limits(tls, arguments)
        if compare.NAME in arguments.paths:
            print_peers(tls, arguments)


if __name__ == "__main__":
    main()
