"""One small job for each protocol, so that a test of the network runs on both: a pull (gRPC) and a push (HTTP)."""

import json
import time

import psycopg
import pytest

from cloud.bigquery import BigQuery
from harness.database import Error
from harness.process import wait_until

IDS = [1, 2, 3]
PROTOCOLS = ["grpc", "http"]


class Route:
    """The job "j", which moves the rows IDS through the foreign server "s". Faults go on the calls named `call`."""

    call: str

    def __init__(self, db, service):
        self.db = db
        self.service = service

    def calls(self):
        return self.service.calls(self.call)

    def add_fault(self, fault, **when):
        return self.service.faults.add(fault, on=self.call, **when)

    def succeeds(self):
        assert self.db.run("j").status == "succeeded"
        assert self.delivered() == IDS

    def fails(self):
        """Run the job, check what every failure must leave behind, and return its error."""
        bookmark = self.db.bookmark("j")
        started = time.monotonic()
        error = self.db.run_error("j")
        self.seconds = time.monotonic() - started

        run = self.db.last_run("j")
        assert run.status == "failed"
        assert error.message in run.error
        assert self.db.bookmark("j") == bookmark
        if self.service.auth:
            tables = self.db.sql("SELECT r::text FROM rivet.runs r UNION ALL SELECT j::text FROM rivet.jobs j")
            assert_no_secret(self.service.auth, error.text, str(tables), self.db.cluster.log())
        return error


class Pull(Route):
    call = "CreateSession"

    def create(self, mapping=None, **options):
        self.service.create_table("T", {"id": "INT64 NOT NULL"}, key=["id"]).upsert([(n,) for n in IDS])
        self.service.create_server(self.db, "s", mapping, **options)
        replication = {"type": "incremental", "column": "id", "initial_value": 0}
        self.db.create_job("j", {"server": "s", "table": "T", "replication": replication}, {"table": "t"})
        return self

    def delivered(self):
        return self.db.column("SELECT id FROM t ORDER BY id")


class Push(Route):
    call = "insertAll"

    def create(self, mapping=None, **options):
        self.db.sql("CREATE TABLE t AS SELECT unnest(%s::int[]) AS id", [IDS])
        self.service.create_table("d", "t", {"id": "INT64"})
        self.service.create_server(self.db, "s", mapping, **options)
        sink = {"server": "s", "dataset_id": "d", "table_id": "t", "method": "insert_all", "mode": "append"}
        self.db.create_job("j", {"table": "t"}, sink | {"insert_id_field": "id"})
        return self

    def delivered(self):
        return sorted(row["id"] for row in self.service.table("d", "t").rows)


def start_route(protocol, db, start, auth, tls):
    """Start the protocol's stand-in. `create()` on the result makes the server and the job."""
    if protocol == "http":
        return Push(db, start(BigQuery(auth, tls)))
    from cloud.spanner import Spanner  # Slow to import.

    return Pull(db, start(Spanner(auth, tls)))


def inline(key):
    return {"auth": "service_account_key", "json": json.dumps(key)}


def mapping_error(session, options):
    with pytest.raises(psycopg.Error) as caught:
        session.create_user_mapping("s", options)
    return Error.of(caught.value)


def subjects(route):
    """Who made the route's calls, in order."""
    tokens = route.service.auth.tokens
    return [tokens[call.headers["authorization"].removeprefix("Bearer ")].subject for call in route.calls()]


def quota_project(route):
    return route.calls()[-1].headers.get("x-goog-user-project")


def assert_no_secret(auth, *texts):
    # Part of a secret is a leak too, as when a message is cut short.
    leaked = [secret for secret in auth.secrets() for text in texts if secret[-20:] in text or secret[:20] in text]
    assert not leaked


def worker_pid(db):
    """Wait for a run to start in this database."""
    query = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'rivet run'"
    (pid,) = wait_until(lambda: db.column(query), what="a run")
    return pid
