"""Independent emulators of BigQuery and Cloud Storage, read through Google's own client."""

import os
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote
from urllib.request import Request, urlopen

from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery

from harness.installation import ROOT
from harness.process import DEAD_ENDPOINT, LOOPBACK, free_port, is_listening, run, start_server

PROJECT = "test-project"


class BigQueryEmulator:
    def __init__(self, port, grpc_port, storage, storage_port):
        self.endpoint = f"http://{LOOPBACK}:{port}"
        self.write_endpoint = f"http://{LOOPBACK}:{grpc_port}"
        self.storage_endpoint = f"http://{LOOPBACK}:{storage_port}"
        self.storage = storage
        """Both emulators keep gs://bucket/name in the file `storage`/bucket/name. Only "bucket" exists."""
        self.client = bigquery.Client(PROJECT, AnonymousCredentials(), client_options={"api_endpoint": self.endpoint})


@contextmanager
def run_bigquery_emulator(directory):
    requirements = ROOT / "dev/requirements-bigquery.txt"
    venv = Path(run([ROOT / "dev/venv", requirements, "--no-deps", "--ignore-requires-python"]))
    port, grpc_port, storage = free_port(), free_port(), directory / "storage"
    command = [venv / "bin/python", "-I", Path(__file__).with_name("serve_bigquery.py"), f"--host={LOOPBACK}"]
    command += [f"--port={port}", f"--grpc-port={grpc_port}", f"--project={PROJECT}", f"--data-dir={directory}/data"]
    environment = {"PATH": os.defpath, "HOME": str(directory), "TZ": "UTC", "GCS_LOCAL_ROOT": str(storage)}
    storage_port = free_port()
    storage_command = [venv / "bin/python", "-Im", "gcp_storage_emulator", "start", f"--host={LOOPBACK}"]
    storage_command += [f"--port={storage_port}", "--default-bucket=bucket"]
    environment |= {"STORAGE_BASE": str(directory), "STORAGE_DIR": storage.name}

    def serve(command, port, log):
        return start_server(command, directory / log, lambda: is_listening(port), env=environment, cwd=directory)

    with ExitStack() as stack:
        for arguments in [(storage_command, storage_port, "storage.log"), (command, port, "server.log")]:
            stack.callback(stack.enter_context(serve(*arguments)).kill)
        yield BigQueryEmulator(port, grpc_port, storage, storage_port)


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
        endpoints |= {"storage_endpoint": self.emulator.storage_endpoint, "token_endpoint": DEAD_ENDPOINT}
        options = {"project_id": PROJECT} | endpoints | options
        return db.create_server(name, "rivet_bigquery", options, {"auth": "none"})

    def put_object(self, name, data):
        """Create gs://bucket/`name`."""
        url = f"{self.emulator.storage_endpoint}/upload/storage/v1/b/bucket/o?uploadType=media&name={quote(name)}"
        urlopen(Request(url, data, {"Content-Type": "application/octet-stream"}), timeout=30).close()

    def query(self, sql):
        """Return the rows of a query as dictionaries of Python values."""
        config = bigquery.QueryJobConfig(default_dataset=f"{PROJECT}.{self.dataset}")
        return [dict(row) for row in self.client.query_and_wait(sql, job_config=config, retry=None, job_retry=None)]

    def rows(self, table, order_by="id"):
        return self.query(f"SELECT * FROM `{table}` ORDER BY {order_by}")

    def view_rows(self, view, order_by="id"):
        """Run a view's present query. After a patch, the emulator's own view goes on with its first one."""
        return self.query(f"SELECT * FROM (\n{self.table(view).view_query}\n) ORDER BY {order_by}")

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
