"""Postgres to Parquet. Where they can, peers compress with zstd at level 1, the most effort that rivet makes."""

import shutil
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq

from bench.paths.parquet import Parquet, parquet_files, read_keys
from bench.peers import install
from bench.peers.base import STREAMS, Command, Peer, PeerError, PythonPeer, Race, expect_keys
from bench.peers.programs import Ingestr, RivetCli


class Exporter(Peer[Race]):
    variants = tuple(STREAMS)
    codec = "ZSTD"

    @abstractmethod
    def export(self, race: Race, variant: str, folder: Path) -> Command: ...

    @contextmanager
    def run(self, race: Race, variant: str) -> Iterator[Command]:
        folder = race.db.cluster.make_directory()
        try:
            yield self.export(race, variant, folder)
            self._check(race, parquet_files(folder))
        finally:
            shutil.rmtree(folder)

    def _check(self, race: Race, files: list[Path]) -> None:
        if not files:
            raise PeerError("it wrote no file")
        expect_keys(race.data.rows, *read_keys(files))
        if missing := {column.name for column in race.data.workload.columns} - set(pq.read_schema(files[0]).names):
            raise PeerError(f"it left out {', '.join(sorted(missing))}")
        if (codec := pq.read_metadata(files[0]).row_group(0).column(0).compression) != self.codec:
            raise PeerError(f"it compressed with {codec}")


class Adbc(Exporter, PythonPeer[Race]):
    name = "adbc"
    requirements = "arrow"
    packages = ("adbc-driver-postgresql", "pyarrow")

    def export(self, race: Race, variant: str, folder: Path) -> Command:
        return self.driver("adbc_parquet", url=race.url, queries=race.key_ranges(STREAMS[variant]), folder=str(folder))


class Connectorx(Exporter, PythonPeer[Race]):
    name = "connectorx"
    requirements = "arrow"
    packages = ("connectorx", "pyarrow")

    def export(self, race: Race, variant: str, folder: Path) -> Command:
        queries = race.key_ranges(STREAMS[variant])
        return self.driver("connectorx_parquet", url=race.url, queries=queries, folder=str(folder))


class DuckDb(Exporter, PythonPeer[Race]):
    name = "duckdb"
    requirements = "duckdb"
    packages = ("duckdb", "duckdb-extension-postgres-scanner")
    note = "The extension is DuckDB's own signed binary, in a third party's wheel; DuckDB checks the signature."

    def export(self, race: Race, variant: str, folder: Path) -> Command:
        (extension,) = install.site_packages(self.venv).rglob("postgres_scanner.duckdb_extension")
        return self.driver(
            "duckdb_parquet",
            {"DUCKDB_POSTGRES_EXTENSION": str(extension)},
            url=race.url,
            table=race.data.relation,
            threads=STREAMS[variant],
            folder=str(folder),
        )


class Sling(Exporter, PythonPeer[Race]):
    name = "sling"
    requirements = "sling"
    packages = ("sling-linux-amd64",)
    variants = ("",)
    note = (
        "With its own Parquet writer: the default one, DuckDB's CLI, is not run, as it downloads an extension."
        " Reading in parts needs a paid licence. Its update check has no switch, and ends at a closed loopback proxy."
    )

    def export(self, race: Race, variant: str, folder: Path) -> Command:
        program = install.site_packages(self.venv) / "sling_linux_amd64/bin/sling-linux-amd64"
        source = ["--src-conn=SOURCE", f"--src-stream=public.{race.data.relation}"]
        target = [f"--tgt-object=file://{folder}/rows.parquet", '--tgt-options={"compression": "zstd"}']
        environment = {"SOURCE": race.url, "SLING_DISABLE_TELEMETRY": "true", "SLING_DUCKDB_COMPUTE": "false"}
        return Command([program, "run", *source, *target], environment)


class IngestrParquet(Exporter, Ingestr[Race]):
    codec = "SNAPPY"
    note = "Its Parquet is always compressed with snappy, which costs less than zstd."

    def export(self, race: Race, variant: str, folder: Path) -> Command:
        source = [f"--source-uri={race.url}", f"--source-table=public.{race.data.relation}"]
        parts = ["--extract-partition-by=id", f"--extract-parallelism={STREAMS[variant]}"]
        return self.ingest(
            *source, f"--dest-uri=parquet://{folder}/rows.parquet", *(parts if STREAMS[variant] > 1 else [])
        )


class RivetCliParquet(Exporter, RivetCli[Race]):
    def export(self, race: Race, variant: str, folder: Path) -> Command:
        streams = STREAMS[variant]
        chunks = {"mode": "chunked", "chunk_column": "id", "chunk_count": streams, "parallel": streams}
        export = {
            "table": race.data.relation,
            "compression": "zstd",
            "compression_level": 1,
            **(chunks if streams > 1 else {"mode": "full"}),
        }
        return self.configured(race, folder, export)


class ParquetRace(Race):
    name = "parquet"
    title = "Postgres → Parquet"
    path_type = Parquet
    peers = (Adbc(), Connectorx(), DuckDb(), IngestrParquet(), RivetCliParquet(), Sling())
