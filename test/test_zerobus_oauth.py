"""A service principal's two tokens."""

import pytest

from cloud.faults import ALWAYS, Fail, Malformed
from harness.databricks_job import TABLE, define, select
from harness.process import wait_until
from routes import assert_no_secret
from wire import Proxy


@pytest.fixture(autouse=True)
def workspace(db, zerobus):
    zerobus.ack_delay = 0
    db.sql("CREATE TABLE t AS SELECT 1 AS id")
    zerobus.sql(f"CREATE TABLE {TABLE} (id INT)")
    yield zerobus.workspace
    assert_no_secret(zerobus.workspace, str(db.sql("SELECT r::text FROM rivet.runs r")), db.cluster.log())


def refusal(db, zerobus):
    error = db.run_error(define(db))
    assert_no_secret(zerobus.workspace, error.text)
    assert not zerobus.requests
    return error


def test_one_token_of_each_kind_and_the_workspace_id_from_the_endpoint(db, zerobus, workspace):
    mapping = {"client_id": f" {workspace.client_id}", "client_secret": f"{workspace.client_secret}\r\n"}
    endpoint = zerobus.server_options()["endpoint"].replace("localhost", "127.0.0.1")
    zerobus.create_server(db, "lake", mapping, workspace_id=None, endpoint=endpoint)
    db.run(define(db))
    assert [token.table for token in workspace.tokens.values()] == [None, TABLE]
    assert select(zerobus) == [(1,)]


def test_a_given_workspace_id_wins(db, zerobus, workspace):
    workspace.id = "4711&scope=x"
    zerobus.create_server(db, "lake", workspace_id=None)
    assert "workspace_id" in refusal(db, zerobus).hint
    db.sql(f"ALTER SERVER lake OPTIONS (ADD workspace_id '{workspace.id}')")
    db.run("j")
    assert select(zerobus) == [(1,)]


def test_a_bad_secret_is_not_retried_or_shown_even_in_the_place_of_the_id(db, zerobus, workspace):
    zerobus.create_server(db, "lake", {"client_id": workspace.client_secret, "client_secret": workspace.client_id})
    error = refusal(db, zerobus)
    assert error.sqlstate == "28000"
    assert "invalid_client" in error.detail
    assert "client_secret" in error.hint
    assert len(workspace.requests) == 1


def test_a_secret_that_the_service_echoes_is_hidden(db, zerobus, workspace):
    zerobus.create_server(db, "lake")
    workspace.faults.add(Fail(400, " ".join(workspace.secrets()), "invalid_request"), on="token")
    assert "[hidden] [hidden]" in refusal(db, zerobus).detail


def test_a_missing_grant_is_spelled_out(db, zerobus, workspace):
    zerobus.create_server(db, "lake")
    workspace.faults.add(Fail(401, reason="invalid_authorization_details"), on="token", nth=2)
    error = refusal(db, zerobus)
    assert error.sqlstate == "42501"
    assert error.hint.splitlines()[1:] == [
        f"GRANT USE CATALOG ON CATALOG `main` TO `{workspace.client_id}`;",
        f"GRANT USE SCHEMA ON SCHEMA `main`.`default` TO `{workspace.client_id}`;",
        f"GRANT SELECT, MODIFY ON TABLE `main`.`default`.`t` TO `{workspace.client_id}`;",
    ]


def test_the_token_service_is_retried_within_bounds(db, zerobus, workspace):
    zerobus.create_server(db, "lake")
    workspace.faults.add(Fail(503), on="token", times=ALWAYS)
    assert refusal(db, zerobus).sqlstate == "08006"
    workspace.faults.clear()
    workspace.faults.add(Malformed(b"<html>Sign in</html>"), on="token")
    assert "workspace_url" in refusal(db, zerobus).hint
    workspace.faults.add(Fail(429), on="token", times=2)
    db.run("j")
    assert select(zerobus) == [(1,)]


def test_case_21_tokens_that_are_always_refused(db, zerobus, workspace):
    zerobus.create_server(db, "lake")
    workspace.refuse_tokens = True
    assert refusal(db, zerobus).sqlstate == "28000"
    assert len(workspace.tokens) == 3


def test_a_rotated_secret_reaches_a_running_job(db, zerobus, workspace):
    zerobus.create_server(db, "lake")
    zerobus.sql(f"DROP TABLE {TABLE}")
    workspace.pending_polls = ALWAYS
    run = db.run_in_background(define(db))
    wait_until(lambda: workspace.statements, what="a statement")

    workspace.client_secret = "dose-the-second-secret"
    db.sql(f"ALTER USER MAPPING FOR CURRENT_USER SERVER lake OPTIONS (SET client_secret '{workspace.client_secret}')")
    workspace.revoke_tokens()
    workspace.pending_polls = workspace.statements[0].polls_left = 0
    assert run.result().status == "succeeded"
    assert select(zerobus) == [(1,)]


def test_the_secret_never_travels_in_plaintext_beyond_loopback(make_cluster, start, zerobus):
    """The proxy is the only way out of this server, and leads nowhere."""
    proxy = start(Proxy())
    db = make_cluster(environment={"http_proxy": proxy.url, "https_proxy": proxy.url}).create_database()
    db.sql("CREATE TABLE t (id int)")
    zerobus.create_server(db, "lake", workspace_url="http://workspace.invalid")
    assert "plaintext to http://workspace.invalid" in refusal(db, zerobus).message
    assert not proxy.asked
