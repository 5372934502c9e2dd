"""Runs the pg_regress scripts on a throw-away server: dev/python -m dev.regress"""

import os
import shutil
import subprocess
import sys
from collections import Counter

from harness import ROOT, temporary_cluster
from harness.cluster import CRASH
from harness.database import SUPERUSER
from harness.installation import make_command

RESULTS = ROOT / "results"
DIFFERENCES = ROOT / "regression.diffs"


def run_regress() -> Counter[str]:
    """Return how many scripts passed and how many failed."""
    shutil.rmtree(RESULTS, ignore_errors=True)
    DIFFERENCES.unlink(missing_ok=True)
    with temporary_cluster() as cluster:
        server = {"PGHOST": cluster.host, "PGPORT": str(cluster.port), "PGUSER": SUPERUSER}
        status = subprocess.call(make_command("installcheck"), env=os.environ | server)
        crashes = CRASH.findall(cluster.log())
    if DIFFERENCES.exists():
        print(DIFFERENCES.read_text(errors="replace"))

    counts: Counter[str] = Counter()
    for expected in (ROOT / "expected").glob("*.out"):
        result = RESULTS / expected.name
        counts["passed" if result.exists() and result.read_bytes() == expected.read_bytes() else "failed"] += 1
    if (status or crashes) and not counts["failed"]:
        print("pg_regress failed", *crashes, sep="\n")
        counts["failed"] = 1
    return counts


if __name__ == "__main__":
    sys.exit(run_regress()["failed"] > 0)
