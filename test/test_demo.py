"""The demo runs to its end without a terminal, and leaves nothing behind."""

import os
import sys
import tempfile
from pathlib import Path

from harness import ROOT
from harness.process import run


def test_demo_carries_rows_to_bigquery_and_databricks_and_cleans_up():
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        environment = os.environ | {"TMPDIR": directory, "PYTHONPATH": f"{ROOT}:{ROOT}/test"}
        output = run([sys.executable, "-m", "demo"], env=environment)
        assert not list(Path(directory).iterdir())
    before, after = output.split("BigQuery's table")[1:]
    assert "| paid " in before
    assert "| cancelled " in after
    assert " 500 | " in output.split("BigQuery has 500 customers. In Databricks")[1]
    assert "| Lisboa" in output.split("main.shop.live in Databricks")[1]
    assert "| match " in output.split("rivet_verify(")[1]
