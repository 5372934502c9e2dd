"""Google's Spanner emulator, filled through Google's own client."""

import os
import subprocess
from contextlib import contextmanager
from unittest import mock

from google.cloud import spanner
from google.cloud.spanner_admin_database_v1 import DatabaseDialect
from google.cloud.spanner_v1 import _helpers

from harness.process import DEAD_ENDPOINT, LOOPBACK, free_port, is_listening, start_server

PACKAGE = "google-cloud-cli-spanner-emulator"
PROJECT = "test-project"
INSTANCE = "test-instance"
DIALECTS = {"googlesql": DatabaseDialect.GOOGLE_STANDARD_SQL, "postgresql": DatabaseDialect.POSTGRESQL}

# Or else the client asks metadata.google.internal for its region, whatever GCE_METADATA_HOST and its settings say.
_helpers._cloud_region = "global"


def find_spanner_emulator():
    """Return the path of the emulator's program, or None."""
    if path := os.environ.get("SPANNER_EMULATOR"):
        return path
    files = subprocess.run(["dpkg", "-L", PACKAGE], capture_output=True, text=True, check=False).stdout.splitlines()
    return next((path for path in files if path.endswith("/emulator_main")), None)


@contextmanager
def run_spanner_emulator(program, directory):
    port = free_port()
    address = f"{LOOPBACK}:{port}"
    with start_server(
        [program, f"--host_port={address}"], directory / "server.log", lambda: is_listening(port)
    ) as process:
        try:
            yield SpannerEmulator(address)
        finally:
            process.kill()


class SpannerEmulator:
    def __init__(self, address):
        self.endpoint = f"http://{address}"
        # The client speaks plaintext only to an emulator that this variable names.
        with mock.patch.dict(os.environ, SPANNER_EMULATOR_HOST=address):
            client = spanner.Client(PROJECT, disable_builtin_metrics=True)
        self._instance = client.instance(INSTANCE, f"projects/{PROJECT}/instanceConfigs/emulator-config")
        self._instance.create().result()
        self._databases = []

    def create_database(self, *ddl, dialect="googlesql"):
        """Make a database from DDL statements. The other dialect is "postgresql"."""
        client = self._instance.database(f"db-{os.urandom(6).hex()}", database_dialect=DIALECTS[dialect])
        client.create().result()
        database = SpannerDatabase(self.endpoint, client)
        self._databases.append(database)
        if ddl:
            database.ddl(*ddl)
        return database

    def database_ids(self):
        return [database.name for database in self._instance.list_databases()]

    def drop_databases(self):
        while self._databases:
            self._databases.pop().client.drop()


class SpannerDatabase:
    def __init__(self, endpoint, client):
        self.client = client
        """Google's `Database`, for all that this class lacks."""
        self.options = {
            "project_id": PROJECT,
            "instance": INSTANCE,
            "database": client.database_id,
            "endpoint": endpoint,
            "token_endpoint": DEAD_ENDPOINT,
        }

    def create_server(self, db, name="spanner", **options):
        """Make the foreign server in `db`, with a user mapping, and return its name."""
        return db.create_server(name, "rivet_spanner", self.options | options, {"auth": "none"})

    def ddl(self, *statements):
        self.client.update_ddl(list(statements)).result()

    def write(self, table, rows):
        """Insert or update rows, given as dictionaries, in one transaction. Returns its commit timestamp.

        As in Google's client, bytes must be in base64 and a JSON value is a `JsonObject` or its text.
        """
        with self.client.batch() as batch:
            for row in rows:
                batch.insert_or_update(table, list(row), [list(row.values())])
        return batch.committed

    def dml(self, statement):
        """Run an INSERT, UPDATE or DELETE, and return the number of rows that it changed."""
        return self.client.run_in_transaction(lambda transaction: transaction.execute_update(statement))

    def query(self, sql):
        with self.client.snapshot() as snapshot:
            return [tuple(row) for row in snapshot.execute_sql(sql)]
