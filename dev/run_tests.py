"""Runs pg_regress, then pytest with this program's arguments, and prints the counts of both together."""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from dev.regress import run_regress
from harness import ROOT


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def run_pytest(arguments: list[str]) -> Counter[str]:
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory, "report.xml")
        options = ["--quiet", "--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal", f"--junitxml={report}"]
        status = subprocess.call([sys.executable, "-m", "pytest", *options, *arguments], cwd=ROOT)
        counts = Counter(map(outcome, ElementTree.parse(report).iter("testcase") if report.exists() else []))
    if status and not counts["failed"]:
        counts["failed"] = 1  # pytest itself failed, or was interrupted.
    return counts


def main() -> int:
    counts = run_regress()
    sys.stdout.flush()
    counts += run_pytest(sys.argv[1:])
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
