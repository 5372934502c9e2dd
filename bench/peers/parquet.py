"""Postgres to zstd Parquet."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from bench.paths.parquet import Parquet
from bench.peers.base import Command, Peer, PeerError, PythonPeer, Race, expect_keys

CORES = os.cpu_count() or 1


class Exporter(Peer[Race]):
    @contextmanager
    def run(self, race: Race, variant: str) -> Iterator[Command]:
        folder = race.db.cluster.make_directory()
        try:
            yield self.export(race, variant, folder)
            files = sorted(folder.rglob("*.parquet"))
            if not files:
                raise PeerError("it wrote no file")
            ids = pq.read_table(files, columns=["id"])["id"]
            expect_keys(race.data.rows, len(ids), pc.sum(ids).as_py())
        finally:
            shutil.rmtree(folder)

    def export(self, race: Race, variant: str, folder: Path) -> Command:
        raise NotImplementedError


class Adbc(Exporter, PythonPeer[Race]):
    name = "adbc"
    requirements = "arrow"
    packages = ("adbc-driver-postgresql", "pyarrow")

    def export(self, race: Race, variant: str, folder: Path) -> Command:
        return self.driver("adbc_parquet", url=race.url, queries=[f"TABLE {race.data.relation}"], folder=str(folder))


class ParquetRace(Race):
    name = "parquet"
    title = "Postgres → Parquet"
    path_type = Parquet
    peers = (Adbc(),)
