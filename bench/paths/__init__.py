"""The ways that rivet moves rows. To add one, write a module with a Path and list it here."""

from bench.paths.base import Path
from bench.paths.capture import Capture, CaptureWrite
from bench.paths.foreign_scan import ForeignScan
from bench.paths.incremental import Incremental
from bench.paths.insert_all import InsertAll
from bench.paths.load import Load
from bench.paths.parquet import Parquet
from bench.paths.pull import Pull, PullExisting, PullPartitioned
from bench.paths.refresh import Replace, Upsert, UpsertAll, UpsertPartitioned
from bench.paths.streams import Write, Zerobus

PATHS: dict[str, type[Path]] = {
    path.name: path
    for path in (
        Pull,
        PullExisting,
        ForeignScan,
        PullPartitioned,
        Upsert,
        UpsertAll,
        UpsertPartitioned,
        Replace,
        InsertAll,
        Load,
        Write,
        Zerobus,
        Parquet,
        Incremental,
        Capture,
        CaptureWrite,
    )
}
