"""The programs that enter more than one race."""

import json
from collections.abc import Mapping
from pathlib import Path

from bench.peers.base import Command, CratePeer, PythonPeer, R, Race


class RivetCli(CratePeer[R]):
    name = "rivet-cli"
    crate = "rivet-cli"
    release = "0.32.2"
    program = "rivet"
    options = ("--no-default-features", "--features", "jemalloc")
    note = "An unrelated program of the same name."

    def configured(self, race: Race, folder: Path, settings: Mapping[str, object]) -> Command:
        """The command for one export of Parquet to `folder`. It needs a precision for every numeric."""
        decimals = {column.name: "decimal(38,9)" for column in race.data.workload.columns if column.type == "numeric"}
        destination = {"type": "local", "path": str(folder)}
        export = {"name": "rows", "format": "parquet", "columns": decimals, "destination": destination, **settings}
        config = {"source": {"type": "postgres", "url": race.url, "tuning": {"profile": "fast"}}, "exports": [export]}
        return Command([self.binary, "run", "--config=rivet.yaml"], files={"rivet.yaml": json.dumps(config)})


class Ingestr(PythonPeer[R]):
    name = "ingestr"
    requirements = "ingestr"
    packages = ("ingestr",)

    def ingest(self, *options: str, **environment: str) -> Command:
        command = [str(self.venv / "bin/ingestr"), "ingest", "--yes", "--progress=log", "--no-load-timestamp", *options]
        return Command(command, {"INGESTR_DISABLE_TELEMETRY": "true", **environment})
