"""Imports a driver, and times its `main` alone. The arguments are the driver's name and JSON for `main`."""

import importlib
import json
import resource
import sys
import time
from pathlib import Path

from bench.peers.drivers import COST_FILE


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


if __name__ == "__main__":
    driver = importlib.import_module(f"bench.peers.drivers.{sys.argv[1]}")
    cpu, start = cpu_seconds(), time.perf_counter()
    driver.main(**json.loads(sys.argv[2]))
    Path(COST_FILE).write_text(json.dumps({"cpu": cpu_seconds() - cpu, "wall": time.perf_counter() - start}))
