"""`make test-live`, with every endpoint on loopback."""

import json
import os
import subprocess
import sys

import pytest

from harness import ROOT
from harness.spanner_emulator import INSTANCE, PROJECT
from live.accounts import PREFIX

# The emulator loads no BYTES from Parquet, streams no TIME, and has no LOAD DATA.
BEYOND_THE_EMULATOR = "every_type[load] or every_type[write] or decimals[bucket]"


def run_pytest(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith((PREFIX, "PYTEST_"))}
    environment |= {PREFIX + name: value for name, value in variables.items()}
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [({}, "no account is named"), ({"BIGQUERY": "{}"}, 'needs the option "project_id", RIVET_LIVE_GOOGLE_KEY')],
)
def test_refuses_without_credentials(variables, cause):
    done = run_pytest("test/live", "--collect-only", **variables)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert cause in done.stderr


@pytest.mark.timeout(400)
def test_passes_and_leaves_nothing(tmp_path, google_auth, spanner_emulator, bigquery_emulator, zerobus):
    (tmp_path / "key.json").write_text(json.dumps(google_auth.service_account_key()))
    google = google_auth.endpoint_options() | {"project_id": PROJECT}
    emulator = bigquery_emulator.emulator
    endpoints = {name: getattr(emulator, name) for name in ("endpoint", "write_endpoint", "storage_endpoint")}
    zerobus.ack_delay = zerobus.workspace.pending_polls = 0

    def contents():
        datasets = [dataset.dataset_id for dataset in emulator.client.list_datasets()]
        files = [path for path in emulator.storage.rglob("*") if "rivet_live" in str(path) and path.is_file()]
        return datasets, files, spanner_emulator.database_ids(), list(zerobus.workspace.catalog.tables)

    before = contents()
    done = run_pytest(
        *["test/live", "--exitfirst", "-o", "timeout_func_only=false", "-k", f"not ({BEYOND_THE_EMULATOR})"],
        GOOGLE_KEY=str(tmp_path / "key.json"),
        SPANNER=json.dumps(google | {"instance": INSTANCE, "endpoint": spanner_emulator.endpoint}),
        BIGQUERY=json.dumps(google | endpoints | {"staging_uri": "gs://bucket"}),
        ZEROBUS=json.dumps(zerobus.server_options()),
        CLIENT_ID=zerobus.workspace.client_id,
        CLIENT_SECRET=zerobus.workspace.client_secret,
        SCHEMA="main.default",
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
    assert "may cost" in done.stdout and "skipped" not in done.stdout
    assert contents() == before
