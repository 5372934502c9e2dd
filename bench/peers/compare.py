"""Installs the peers, runs each race on each workload, and prints the standings."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from bench import report
from bench.peers import chart
from bench.peers.base import Command, Peer, PeerError, Race
from bench.peers.meter import CommandMeter
from bench.peers.races import RACES
from bench.peers.results import HEADER, Standings, Trial, reason
from bench.workloads import Workload, generate
from cloud.tls import Identity
from harness import Cluster

NAME = "peers"

Side = Callable[[], AbstractContextManager[Command]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(f"with --paths {NAME}")
    names = sorted({peer.name for race in RACES.values() for peer in race.peers})
    group.add_argument("--races", nargs="+", choices=RACES, default=list(RACES), help="the paths (default: all)")
    group.add_argument("--peers", nargs="+", choices=names, default=names, help="the tools (default: all)")
    group.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios, as SVG")


def run_race(race: Race, peers: Sequence[Peer[Any]], rounds: int) -> Standings:
    """A first run warms the caches and gives the memory. Then the tools take turns, in an order that reverses."""
    standings = Standings(type(race), race.data.workload, Trial(), {})
    sides: list[tuple[Trial, Side]] = [(standings.rivet, race.rivet)]
    for peer in peers:
        trials = standings.peers[peer.name] = [Trial(variant) for variant in peer.variants]
        sides += [(trial, partial(peer.run, race, trial.variant)) for trial in trials]
    if race.shows_limit:
        sides.append((limit := Trial(), race.limit))
        standings.limits[race.path.limit_name] = [limit]

    meter = CommandMeter(race.db)
    for timed in [False] + [True] * rounds:
        for trial, side in sides:
            if not trial.failure:
                _attempt(race, meter, trial, side, timed)
            if standings.rivet.failure:
                raise SystemExit(f"{race.name} of {race.data.relation}: {standings.rivet.failure}")
        sides.reverse()
    return standings


def _attempt(race: Race, meter: CommandMeter, trial: Trial, side: Side, timed: bool) -> None:
    try:
        with side() as command:
            if timed:
                before = race.stand_in_seconds()
                trial.costs.append(meter.cost(command))
                trial.stand_in.append(race.stand_in_seconds() - before)
            else:
                trial.memory = meter.memory(command)
    except PeerError as error:
        trial.failure = str(error)


def install(peers: Sequence[Peer[Any]]) -> tuple[list[Peer[Any]], list[str]]:
    """Return the peers that are ready, and a line about each of all."""
    ready, lines = [], []
    for peer in peers:
        try:
            peer.install()
            lines.append(f"- {peer.name}: {peer.version()}. {peer.note}".strip())
            ready.append(peer)
        except (PeerError, RuntimeError, OSError) as error:
            lines.append(f"- {peer.name}: **not installed:** {reason(str(error))}")
    return ready, list(dict.fromkeys(lines))


def table(
    cluster: Cluster, tls: Identity | None, workloads: Sequence[Workload], arguments: argparse.Namespace
) -> Iterator[str]:
    kinds = [RACES[name] for name in arguments.races]
    ready, versions = install([peer for kind in kinds for peer in kind.peers if peer.name in arguments.peers])
    yield from ["", report.conditions(cluster, arguments.rounds, bool(tls)), "", *versions, "", *HEADER]

    results: list[Standings] = []
    # Changes come last, since their settings make every write log more.
    for needs_cdc in sorted({kind.path_type.needs_cdc for kind in kinds}):
        if needs_cdc:
            cluster.allow_cdc()
        for workload in workloads:
            with cluster.create_database() as db:
                data = generate(db, workload)
                for kind in (kind for kind in kinds if kind.path_type.needs_cdc == needs_cdc):
                    with ExitStack() as cleanup:
                        peers = [peer for peer in kind.peers if peer in ready]
                        results.append(run_race(kind(db, data, tls, cleanup), peers, arguments.rounds))
                    yield from results[-1].rows()
            cluster.drop_database(db.name)
    if arguments.chart:
        arguments.chart.write_text(chart.draw(results))
