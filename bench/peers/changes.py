"""Inserts, updates and deletes from the WAL, into a change log of Parquet files."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from bench.paths.capture import CaptureParquet
from bench.peers.base import Command, PeerError, Race
from bench.peers.programs import RivetCli


class RivetCliChanges(RivetCli["ChangesRace"]):
    @contextmanager
    def run(self, race: "ChangesRace", variant: str) -> Iterator[Command]:
        folder = race.db.cluster.make_directory()
        race.db.sql("SELECT pg_create_logical_replication_slot('peer', 'test_decoding')")
        try:
            race.path.write_wal()
            capture = {"slot": "peer", "until_current": True}
            yield self.configured(race, folder, {"table": "captured", "mode": "cdc", "cdc": capture})
            if kinds := race.path.incomplete(folder):
                raise PeerError(f"not every {' or '.join(kinds)} arrived")
        finally:
            race.db.sql("SELECT pg_drop_replication_slot('peer'); TRUNCATE captured")
            shutil.rmtree(folder)


class ChangesRace(Race):
    name = "changes"
    title = "Postgres changes → Parquet"
    path_type = CaptureParquet
    path: CaptureParquet
    peers = (RivetCliChanges(),)
    wall_target = None
    cpu_target = 1 / 2
    shows_limit = True
