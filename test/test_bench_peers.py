"""The benchmark's comparison with other tools: its arithmetic, and its check that every row arrived."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from bench.meter import Cost
from bench.peers import chart, compare
from bench.peers.base import Command, PeerError
from bench.peers.changes import ChangesRace
from bench.peers.meter import execute
from bench.peers.parquet import Exporter, ParquetRace
from bench.peers.results import Standings, Trial
from bench.workloads import METRICS, generate

TINY = replace(METRICS, rows=4)


def trial(variant, walls, cpus, megabytes):
    return Trial(variant, list(map(Cost, cpus, walls)), stand_in=[0], memory=megabytes * 10**6)


def cells(standings):
    return [[cell.strip() for cell in line.split("|")[3:-1]] for line in standings.rows()]


def test_ratios_are_of_medians_to_the_best_variant_of_any_peer():
    peers = {
        "quick": [trial("one", [4], [3], 100), trial("two", [2, 1.9, 9], [5, 5, 5], 200)],
        "lean": [trial("", [8], [6], 40)],
        "broken": [replace(trial("", [0.1], [0.1], 1), failure="no|such\nhost")],
    }
    limits = {"pgoutput": [trial("", [0.2], [0.3], 4)]}
    standings = Standings(ParquetRace, TINY, trial("", [0.1, 1, 1.1], [1.2, 7, 1], 10), peers, limits)
    assert cells(standings) == [
        ["**rivet**", "1,000", "1,200", "10", "0.50", "0.40", "0.25", "", "wall 0.50: met, CPU 0.33: **missed**"],
        ["quick", "2,000", "3,000", "100", "1.00", "1.00", "2.50", "", "wall: two; CPU: one"],
        ["lean", "8,000", "6,000", "40", "4.00", "2.00", "1.00", "", ""],
        ["broken", *[""] * 7, "**did not run:** no such host"],
        ["pgoutput", "200", "300", "4", "0.10", "0.10", "0.10", "", "the limit, not a peer"],
    ]
    assert replace(standings, race=ChangesRace).verdict() == "CPU 0.50: met"

    alone = replace(standings, peers={"broken": peers["broken"]})
    assert alone.verdict() == "no peer ran"
    texts = [shape.text for shape in ElementTree.fromstring(chart.draw([standings, alone])) if shape.text]
    assert texts[3:] == ["Postgres → Parquet", "metrics", "0.50", "0.40"]


class Writer(Exporter):
    """Writes the keys that its variant lists."""

    name = "writer"
    variants = ("1, 2, 3, 4", "1, 2, 3", "1, 2, 2, 4", "", "1 / 0")

    def install(self):
        raise PeerError("it cannot be kept on loopback")

    def version(self):
        return "1"

    def export(self, race, variant, folder):
        table = f"dict.fromkeys({['id', *(column.name for column in TINY.columns)]}, [{variant}])"
        write = f"parquet.write_table(pyarrow.table({table}), '{folder}/a.parquet', compression='zstd')"
        return Command([sys.executable, "-c", f"import pyarrow; from pyarrow import parquet; {write}" * bool(variant)])


def test_a_peer_has_figures_only_if_every_row_arrived(db):
    with ExitStack() as cleanup:
        standings = compare.run_race(ParquetRace(db, generate(db, TINY), None, cleanup), [Writer()], rounds=1)
    trials = standings.peers["writer"]
    assert [trial.failure.rpartition("\n")[2] for trial in trials] == [
        "",
        "3 of 4 rows arrived",
        "some rows arrived twice, and others not at all",
        "it wrote no file",
        "ZeroDivisionError: division by zero",
    ]
    assert [len(trial.costs) for trial in [standings.rivet, *trials]] == [1, 1, 0, 0, 0, 0]


def test_a_peer_that_does_not_install_is_named():
    assert compare.install([Writer()]) == ([], ["- writer: **not installed:** it cannot be kept on loopback"])


def test_a_command_is_charged_for_its_children_and_inherits_no_variable(monkeypatch):
    spin = f"{sys.executable} -Sc 'import time\nwhile time.process_time() < 0.2: pass'"
    assert execute(Command(["sh", "-c", f"{spin}; true"])).cpu >= 0.2

    monkeypatch.setenv("SECRET", "leaked")
    with pytest.raises(PeerError, match=r"^none http://127\.0\.0\.1:9$"):
        execute(Command(["sh", "-c", "echo ${SECRET-none} $HTTPS_PROXY; false"]))
