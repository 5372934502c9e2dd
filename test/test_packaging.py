"""What a package holds."""

import json
import re

from harness import ROOT
from harness.process import run


def test_the_metadata_names_the_installed_version(db):
    meta = json.loads((ROOT / "META.json").read_text())
    installed = db.value("SELECT extversion FROM pg_extension WHERE extname = 'rivet'")
    assert [meta["version"], meta["provides"]["rivet"]["version"]] == [installed] * 2


def test_the_library_exports_only_what_postgresql_looks_up(db):
    symbols = run(["nm", "--dynamic", "--defined-only", "--format=just-symbols", ROOT / "rivet.so"]).split()
    functions = db.column("SELECT prosrc FROM pg_proc WHERE probin = '$libdir/rivet'")
    sources = "".join(path.read_text() for path in ROOT.glob("src/*/*.c"))
    workers = re.findall(r'"(rivet_\w+_main)"', sources)
    entries = ["Pg_magic_func", "_PG_init", "_PG_output_plugin_init"]
    assert set(symbols) == {*entries, *workers, *functions, *(f"pg_finfo_{name}" for name in functions)}
