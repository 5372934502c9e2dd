import time

import pytest

from harness.every_type import fill_with_every_type
from harness.verify import verdict, verify

from .accounts import TIMEOUT, http_session, new_name, server_options, variable

# An acknowledged row shows in the table some seconds later.
PATIENCE = 300
PAUSE = 3


def execute(options, mapping, sql):
    http = http_session(options)

    def call(method, path, **arguments):
        reply = http.request(method, options["workspace_url"].rstrip("/") + path, timeout=TIMEOUT, **arguments)
        reply.raise_for_status()
        return reply.json()

    form = {"grant_type": "client_credentials", "scope": "all-apis"}
    token = call("POST", "/oidc/v1/token", data=form, auth=(mapping["client_id"], mapping["client_secret"]))
    http.headers["authorization"] = f"Bearer {token['access_token']}"
    warehouse = options["warehouse_id"].rpartition("/")[2]
    statement = call("POST", "/api/2.0/sql/statements", json={"warehouse_id": warehouse, "statement": sql})
    while statement["status"]["state"] in ("PENDING", "RUNNING"):
        time.sleep(PAUSE)
        statement = call("GET", f"/api/2.0/sql/statements/{statement['statement_id']}")
    assert statement["status"]["state"] == "SUCCEEDED", statement["status"]


@pytest.fixture
def table(request, db):
    options, name = server_options("ZEROBUS"), f"{variable('SCHEMA')}.{new_name()}"
    mapping = {"auth": "oauth", "client_id": variable("CLIENT_ID"), "client_secret": variable("CLIENT_SECRET")}
    db.create_server("lake", "rivet_zerobus", options, mapping)
    request.addfinalizer(lambda: execute(options, mapping, f"DROP TABLE IF EXISTS {name}__changes"))
    request.addfinalizer(lambda: execute(options, mapping, f"DROP VIEW IF EXISTS {name}"))
    return name


def run_and_count(db):
    db.run("j")
    deadline = time.monotonic() + PATIENCE
    while verify(db)[0].status == "differs" and time.monotonic() < deadline:
        time.sleep(PAUSE)
    return verdict(db, "match").target_rows


def test_every_type_and_a_new_column(db, table):
    fill_with_every_type(db, 20)
    source = {"table": "t", "replication": {"type": "incremental"}}
    db.create_job("j", source, {"server": "lake", "table": table, "mode": "changes"})
    assert run_and_count(db) == 21
    db.sql("ALTER TABLE t ADD later int; UPDATE t SET later = 1 WHERE id = 2")
    assert run_and_count(db) == 21
