import signal
import sys
from contextlib import ExitStack

from demo import operating, parts
from demo.console import Console
from demo.stage import Stage
from harness import temporary_cluster

PARTS = [
    parts.connect,
    parts.pull_from_spanner,
    parts.push_to_bigquery,
    parts.change_and_run_again,
    parts.stream_to_two_sinks,
    parts.write_parquet,
    operating.query_spanner,
    operating.follow_changes,
    parts.make_a_mistake,
    operating.mend_a_failure,
    parts.look_back,
]


def main() -> None:
    # Unwind on these too, so that the servers stop and their files go.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))

    print("Building rivet, and starting a throw-away PostgreSQL and stand-ins for the cloud services...", flush=True)
    with ExitStack() as stack:
        cluster = stack.enter_context(temporary_cluster({"shared_preload_libraries": "rivet"}))
        cluster.allow_cdc()
        console = Console(cluster, "shop")
        stage = Stage(stack, cluster)
        for part in PARTS:
            part(console, stage)
        if sys.stdin.isatty() and sys.stdout.isatty():
            parts.hand_over(console, stage)
    print("\nThe servers have stopped, and their files are gone.")


main()
