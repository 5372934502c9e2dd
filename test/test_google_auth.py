"""Google credentials: each kind, its renewal, who may use it, and that no secret leaks."""

import json

import psycopg
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from cloud.faults import ALWAYS, Fail, Malformed, Oversized, Reset, Stall
from cloud.tls import private_pem
from harness.process import DEAD_ENDPOINT
from routes import PROTOCOLS, assert_no_secret, inline, mapping_error, quota_project, start_route, subjects

GOOGLE_TOKEN_URI = "https://oauth2.googleapis.com/token"
DEFAULT = {"auth": "application_default"}
GCLOUD_FILE = "application_default_credentials.json"


@pytest.fixture
def route_in(start, google_auth, certificates):
    return lambda db, protocol="http": start_route(protocol, db, start, google_auth, certificates.trusted)


@pytest.fixture(params=PROTOCOLS)
def route(request, db, route_in):
    return route_in(db, request.param)


@pytest.fixture
def push(db, route_in):
    """For what does not depend on the protocol."""
    return route_in(db)


# The kinds of credentials


def test_one_token_serves_a_whole_run(route, google_auth):
    route.create().succeeds()
    assert len(google_auth.calls("token")) == 1
    assert quota_project(route) is None


def test_none_sends_no_credentials(route, google_auth):
    route.service.auth = None
    route.create({"auth": "None"}).succeeds()
    assert not any("authorization" in request.headers for request in route.service.requests)


@pytest.mark.parametrize("where", ["inline", "file"])
def test_key_saved_on_windows(push, google_auth, cluster, where):
    text = "\ufeff" + json.dumps(google_auth.service_account_key(), indent=2).replace("\n", "\r\n") + "\r\n"
    if where == "inline":
        push.create({"auth": "SERVICE_ACCOUNT_KEY", "json": text})
    else:
        push.create({"auth": "service_account_key_path", "path": cluster.write_file("key.json", text)})
    push.succeeds()


def test_token_endpoint_wins_over_the_keys_own(push, google_auth):
    push.create(inline(google_auth.service_account_key(token_uri=f"{DEAD_ENDPOINT}/token"))).succeeds()


def test_the_keys_token_uri_is_the_default(push, db):
    push.create()
    db.sql("ALTER SERVER s OPTIONS (DROP token_endpoint)")
    push.succeeds()


def test_quota_project_of_the_mapping_wins_over_the_keys(route, db, google_auth):
    route.create(inline(google_auth.service_account_key(quota_project_id="from-key"))).succeeds()
    assert quota_project(route) == "from-key"
    db.sql("ALTER USER MAPPING FOR CURRENT_USER SERVER s OPTIONS (ADD quota_project_id 'from-mapping')")
    db.run("j")
    assert quota_project(route) == "from-mapping"


def test_application_default_looks_in_order(make_cluster, route_in, google_auth, metadata_server):
    cluster = make_cluster(environment={"GCE_METADATA_HOST": metadata_server.address, "http_proxy": DEAD_ENDPOINT})
    db = cluster.create_database()
    push = route_in(db).create(DEFAULT)

    def identity(**environment):
        if environment:
            cluster.environment |= {name: str(value) for name, value in environment.items()}
            cluster.restart()
            db.reconnect()
        db.run("j")
        return subjects(push)[-1], quota_project(push)

    assert identity() == ("machine", None)

    user = google_auth.authorized_user(quota_project_id="users-project")
    (cluster.home / ".config/gcloud").mkdir(parents=True)
    (cluster.home / ".config/gcloud" / GCLOUD_FILE).write_text(json.dumps(user))
    assert identity() == (user["client_id"], "users-project")
    google_auth.revoke(user)
    assert "gcloud auth application-default login" in push.fails().hint

    first, second = google_auth.service_account_key("first"), google_auth.service_account_key("second")
    directory = cluster.write_file(GCLOUD_FILE, json.dumps(first)).parent
    assert identity(CLOUDSDK_CONFIG=directory) == (first["client_email"], None)

    path = cluster.write_file("key.json", json.dumps(second))
    named = identity(GOOGLE_APPLICATION_CREDENTIALS=path, GOOGLE_CLOUD_QUOTA_PROJECT="machines-project")
    assert named == (second["client_email"], "machines-project")

    path.unlink()
    assert str(path) in push.fails().message


def test_metadata_server_failures(make_cluster, route_in, google_auth, metadata_server):
    db = make_cluster(environment={"GCE_METADATA_HOST": metadata_server.address}).create_database()
    push = route_in(db).create(DEFAULT)

    metadata_server.attached = False
    assert "Attach a service account" in push.fails().hint

    token = json.dumps(google_auth.issue("impostor")).encode()
    metadata_server.faults.add(Fail(200, body=token, headers={"Metadata-Flavor": "Other"}))
    assert "is not Google's metadata server" in push.fails().message

    metadata_server.stop()
    assert "GOOGLE_APPLICATION_CREDENTIALS" in push.fails().context
    assert not push.service.requests


# Renewal


def test_token_is_renewed_before_it_expires(route, google_auth):
    google_auth.token_lifetime = 1
    route.service.faults.add(Stall(0.55))
    route.create().succeeds()
    first, second = route.service.requests[:2]
    assert first.headers["authorization"] != second.headers["authorization"]


def test_token_refused_before_it_expires_is_renewed(route, google_auth):
    google_auth.token_lifetime = 60
    google_auth.refused_early = 59.5
    route.add_fault(Stall(0.55))
    route.create().succeeds()
    assert route.calls()[0].status in (401, "UNAUTHENTICATED")


def test_failed_early_renewal_keeps_the_old_token(push, google_auth):
    # The issuer understates the lifetime, so that the token stays good however slowly this test runs.
    google_auth.faults.add(Malformed(json.dumps(google_auth.issue("old") | {"expires_in": 4}).encode()))
    outage = google_auth.faults.add(Fail(503), nth=2, times=ALWAYS)
    push.service.faults.add(Stall(2))
    push.create().succeeds()
    assert outage.fired >= 1
    assert subjects(push) == ["old"]


def test_renewal_reads_the_mapping_again(route, db, google_auth):
    new = google_auth.service_account_key("rotated")
    route.create()
    route.add_fault(Stall(1))
    with db.connection.transaction():
        alter = psycopg.sql.SQL("ALTER USER MAPPING FOR CURRENT_USER SERVER s OPTIONS (SET json {})")
        db.sql(alter.format(json.dumps(new)))
        run = db.run_in_background("j")
        route.service.wait_for(route.call)
        google_auth.revoke_tokens()
    assert run.result().status == "succeeded"
    assert subjects(route) == [google_auth.service_account_key()["client_email"], new["client_email"]]


def test_refusal_of_every_token_ends_the_run(route, google_auth):
    google_auth.refuse_tokens = True
    assert route.create().fails().sqlstate == "28000"
    assert len(google_auth.calls("token")) == 3


# Failures of the token service


def test_token_service_blips_are_retried(push, google_auth):
    for fault in (Fail(503), Reset(), Fail(400, reason="temporarily_unavailable")):
        google_auth.faults.add(fault)
    push.create().succeeds()
    assert len(google_auth.calls("token")) == 4


def test_wrong_key_fails_at_once(route, google_auth):
    error = route.create(inline(google_auth.forged_key())).fails()
    assert (error.sqlstate, len(google_auth.requests)) == ("28000", 1)
    assert "Invalid JWT Signature" in error.detail


@pytest.mark.parametrize(
    ("fault", "sqlstate", "words"),
    [
        (Fail(400, "Token must be in a reasonable timeframe", "invalid_grant"), "28000", "clock"),
        (Fail(403, body=b'{"error": {"status": "PERMISSION_DENIED", "message": "off"}}'), "28000", "DENIED: off"),
        (Fail(502, body=b"<html>"), "08006", "HTTP 502"),
        (Fail(302, headers={"Location": "/token"}), "28000", "HTTP 302"),
        (Malformed(), "08P01", "access_token"),
        (Malformed(b'{"access_token": 7}'), "08P01", "access_token"),
        (Malformed(b'{"access_token": "a\\r\\nx-injected: 1"}'), "22023", "line break"),
        (Oversized(1 << 20), "54000", "too large"),
    ],
)
def test_bad_reply_from_the_token_service(push, google_auth, fault, sqlstate, words):
    google_auth.faults.add(fault, times=ALWAYS)
    error = push.create().fails()
    assert error.sqlstate == sqlstate
    assert words in error.text
    assert not push.service.requests


def test_echoed_token_is_hidden(route, google_auth):
    reply = google_auth.issue("someone")
    google_auth.faults.add(Malformed(json.dumps(reply).encode()))
    route.add_fault(Fail("PERMISSION_DENIED" if route.call != "insertAll" else 403, f"no {reply['access_token']}!"))
    assert "no [hidden]!" in route.create().fails().text


def test_echoed_refresh_token_is_hidden(push, google_auth):
    user = google_auth.authorized_user()
    google_auth.faults.add(Fail(400, f"{user['refresh_token']} {user['client_secret']}", "invalid_grant"))
    assert "[hidden] [hidden]" in push.create(inline(user)).fails().detail


def test_unusable_key_files(push, db, cluster):
    path = cluster.write_file("key.json", "")
    push.create({"auth": "service_account_key_path", "path": path})
    for content, words in [
        (b"hunter2-is-no-json", "not a JSON object"),
        ("{}".encode("utf-16"), "UTF-16"),
        (b" " * 100_000, "too large"),
    ]:
        path.write_bytes(content)
        error = push.fails()
        assert words in error.detail
        assert "hunter2" not in error.text
    path.unlink()
    assert push.fails().sqlstate == "58P01"


# The validator


@pytest.fixture
def server(db):
    db.create_server("s", "rivet_bigquery", {"project_id": "p", "endpoint": DEAD_ENDPOINT})


def test_bad_mappings_are_refused_without_showing_the_key(db, server, google_auth):
    key = google_auth.service_account_key()
    text = json.dumps(key)
    encrypted = serialization.load_pem_private_key(key["private_key"].encode(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"word")
    )
    elliptic = private_pem(ec.generate_private_key(ec.SECP256R1()))
    for options, words in [
        ({}, 'no option "auth"'),
        ({"json": text}, 'no option "auth"'),
        ({"auth": text}, "service_account_key_path"),
        ({"auth": "service_account_key"}, 'needs option "json"'),
        ({"auth": "service_account_key", "jsom": text}, '"json"'),
        ({"auth": "none", "json": text}, 'invalid option "json"'),
        ({"auth": "service_account_key_path", "path": text}, "absolute path"),
        ({"auth": "service_account_key", "json": text[:-1]}, "not a JSON object"),
        (inline(key | {"client_email": None}), '"client_email" is missing'),
        (inline(key | {"type": "gdch_service_account"}), '"gdch_service_account" is not supported'),
        (inline(key | {"private_key": encrypted.decode()}), "unencrypted RSA key"),
        (inline(key | {"private_key": elliptic.decode()}), "unencrypted RSA key"),
        (inline(key | {"token_uri": "file:///token"}), "token_uri"),
        (inline(key) | {"quota_project_id": "p\r\nx-injected: 1"}, "line break"),
    ]:
        error = mapping_error(db, options)
        assert words in error.text
        assert_no_secret(google_auth, error.text, db.cluster.log())


@pytest.mark.parametrize(
    ("kind", "grant"),
    [("default", "use_machine_identity"), ("path", "use_machine_identity"), ("token_uri", "choose_endpoints")],
)
def test_privileged_mappings_need_a_grant(db, server, google_auth, kind, grant):
    options = {
        "default": DEFAULT,
        "path": {"auth": "service_account_key_path", "path": "/no/such/key.json"},
        "token_uri": inline(google_auth.service_account_key()),
    }[kind]
    role = db.create_role()
    db.sql(f"GRANT USAGE ON FOREIGN SERVER s TO {role}")
    session = db.connect(role)

    error = mapping_error(session, options)
    assert error.sqlstate == "42501"
    assert_no_secret(google_auth, error.text, db.cluster.log())
    db.sql(f"GRANT EXECUTE ON FUNCTION rivet.{grant}() TO {role}")
    session.create_user_mapping("s", options)


def test_any_role_may_bring_its_own_key_but_not_alter_it_into_more(db, server, google_auth):
    role = db.create_role()
    db.sql(f"GRANT USAGE ON FOREIGN SERVER s TO {role}")
    session = db.connect(role)
    session.create_user_mapping("s", inline(google_auth.service_account_key(token_uri=GOOGLE_TOKEN_URI)))
    alter = "ALTER USER MAPPING FOR CURRENT_USER SERVER s OPTIONS (SET auth 'application_default', DROP json)"
    assert session.error(alter).sqlstate == "42501"
