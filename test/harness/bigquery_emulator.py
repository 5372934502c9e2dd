"""An independent BigQuery emulator, read through Google's own client."""

import os
from contextlib import contextmanager
from pathlib import Path

from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery

from harness.installation import ROOT
from harness.process import DEAD_ENDPOINT, LOOPBACK, free_port, is_listening, run, start_server

PROJECT = "test-project"


class BigQueryEmulator:
    def __init__(self, port, grpc_port, storage):
        self.endpoint = f"http://{LOOPBACK}:{port}"
        self.write_endpoint = f"http://{LOOPBACK}:{grpc_port}"
        self.storage = storage
        """The emulator reads gs://bucket/name from the file `storage`/bucket/name."""
        self.client = bigquery.Client(PROJECT, AnonymousCredentials(), client_options={"api_endpoint": self.endpoint})


@contextmanager
def run_bigquery_emulator(directory):
    requirements = ROOT / "dev/requirements-bigquery.txt"
    venv = Path(run([ROOT / "dev/venv", requirements, "--no-deps", "--ignore-requires-python"]))
    port, grpc_port, storage = free_port(), free_port(), directory / "storage"
    command = [venv / "bin/python", "-I", Path(__file__).with_name("serve_bigquery.py"), f"--host={LOOPBACK}"]
    command += [f"--port={port}", f"--grpc-port={grpc_port}", f"--project={PROJECT}", f"--data-dir={directory}/data"]
    environment = {"PATH": os.defpath, "HOME": str(directory), "TZ": "UTC", "GCS_LOCAL_ROOT": str(storage)}
    with start_server(
        command, directory / "server.log", lambda: is_listening(port), env=environment, cwd=directory
    ) as process:
        try:
            yield BigQueryEmulator(port, grpc_port, storage)
        finally:
            process.kill()


class BigQueryDataset:
    """One test's dataset, which is the default in its queries. It is missing until `create` or a job makes it."""

    def __init__(self, emulator, dataset):
        self.emulator = emulator
        self.client = emulator.client
        self.project = PROJECT
        self.dataset = dataset

    def create(self):
        self.client.create_dataset(self.dataset)

    def create_server(self, db, name="bigquery", **options):
        """Make the foreign server in `db`, with a user mapping, and return its name."""
        endpoints = {"endpoint": self.emulator.endpoint, "write_endpoint": self.emulator.write_endpoint}
        unused = {"storage_endpoint": DEAD_ENDPOINT, "token_endpoint": DEAD_ENDPOINT}
        options = {"project_id": PROJECT} | endpoints | unused | options
        return db.create_server(name, "rivet_bigquery", options, {"auth": "none"})

    def query(self, sql):
        """Return the rows of a query as dictionaries of Python values."""
        config = bigquery.QueryJobConfig(default_dataset=f"{PROJECT}.{self.dataset}")
        return [dict(row) for row in self.client.query_and_wait(sql, job_config=config, retry=None, job_retry=None)]

    def rows(self, table, order_by="id"):
        return self.query(f"SELECT * FROM `{table}` ORDER BY {order_by}")

    def table(self, table):
        return self.client.get_table(f"{self.dataset}.{table}", retry=None)

    def schema(self, table):
        """Return each column's type by name, such as INT64, STRING NOT NULL or ARRAY<DATE>."""
        shapes = {"NULLABLE": "{}", "REQUIRED": "{} NOT NULL", "REPEATED": "ARRAY<{}>"}
        names = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL", "RECORD": "STRUCT"}
        return {
            field.name: shapes[field.mode].format(names.get(field.field_type, field.field_type))
            for field in self.table(table).schema
        }
