"""Runs the emulator local-bigquery, in its own virtualenv, on the system's Python and without a network.

It asks for Python 3.13, which Debian 12 and Ubuntu 24.04 lack, but only a few of its lines need more than 3.11. It
asks for DuckDB 2, whose extensions it downloads as it starts; PyPI has them as wheels, but only for DuckDB 1.5. EDITS
bridges both gaps as the modules are imported, and changes nothing in what the emulator accepts or answers.
"""

import importlib.resources
import sys
from importlib.machinery import PathFinder, SourceFileLoader

import duckdb

EDITS = {
    "local_bigquery.catalog.metadata": {
        "[R: Resource]": "",
        "import time\n": "import time; from typing import Any as R\n",
    },
    "local_bigquery.engine.results": {"""message.replace("'", "''")""": "message.replace(chr(39), chr(39) * 2)"},
    # DuckDB 1.5 takes the time zone from TZ instead.
    "local_bigquery.engine.database": {'{"TimeZone": "UTC"}': '{"autoinstall_known_extensions": False}'},
}


class EditingImporter(SourceFileLoader):
    @classmethod
    def find_spec(cls, name, path, target=None):
        if name not in EDITS:
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = cls(name, spec.origin)
        return spec

    def get_code(self, name):
        source = self.get_source(name)
        for old, new in EDITS[name].items():
            assert old in source, f"{name} no longer holds {old}"
            source = source.replace(old, new)
        return compile(source, self.path, "exec")


def main():
    for name in ("ducklake", "spatial"):
        folder = importlib.resources.files(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
        duckdb.install_extension(str(folder / f"{name}.duckdb_extension"))
    sys.meta_path.insert(0, EditingImporter)
    importlib.import_module("local_bigquery.cli").main()


if __name__ == "__main__":
    main()
