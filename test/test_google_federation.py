"""Workload identity federation and impersonation."""

import json

import pytest
from psycopg.errors import InsufficientPrivilege

from cloud.faults import ALWAYS, Fail, Malformed, Stall
from cloud.federation import WORKFORCE_POOL
from harness.process import DEAD_ENDPOINT
from routes import PROTOCOLS, assert_no_secret, inline, mapping_error, quota_project, start_route, subjects

TARGET = "target@acme.iam.gserviceaccount.com"
DELEGATE = "delegate@acme.iam.gserviceaccount.com"
AS_TARGET = {"impersonate_service_account": TARGET}
GOOGLES_IAM = "https://iamcredentials.googleapis.com"
JSON_FORMAT = {"type": "JSON", "subject_token_field_name": "id_token"}


@pytest.fixture
def push(request, db, start, google_auth, certificates):
    return start_route(getattr(request, "param", "http"), db, start, google_auth, certificates.trusted)


@pytest.fixture
def token_file(cluster, federation):
    return cluster.write_file("token", federation.subject_token())


@pytest.fixture
def from_file(federation, token_file):
    return federation.external_account({"file": str(token_file)})


def identity_with(push, mapping):
    """Who a run is, given this mapping."""
    push.db.sql("DROP USER MAPPING FOR CURRENT_USER SERVER s")
    push.db.create_user_mapping("s", mapping)
    push.db.run("j")
    return subjects(push)[-1]


def test_every_source_and_format(push, federation, cluster):
    def saved(text, **source):
        return federation.external_account({"file": str(cluster.write_file("token", text))} | source)

    token = federation.subject_token()
    push.create()
    for file in [
        saved(f"{token}\n", url=DEAD_ENDPOINT),
        saved(f"\ufeff{token}\r\n", format={"type": "text"}),
        saved("\ufeff" + json.dumps({"id_token": token}) + "\r\n", format=JSON_FORMAT),
        federation.external_account(federation.url_source()),
        federation.external_account(federation.url_source(as_json=True)),
    ]:
        assert identity_with(push, inline(file)) == "workload"
    path = cluster.write_file("federation.json", json.dumps(saved(federation.subject_token("by path"))))
    assert identity_with(push, {"auth": "service_account_key_path", "path": path}) == "by path"


def test_workforce_pool(push, federation, from_file):
    file = from_file | {"audience": WORKFORCE_POOL, "workforce_pool_user_project": 'a"b&c'}
    push.create(inline(file)).succeeds()
    assert identity_with(push, inline(file | federation.client)) == "workload"
    assert federation.user_projects == ['a"b&c']


@pytest.mark.parametrize("push", PROTOCOLS, indirect=True)
def test_renewal_reads_the_token_file_again(push, google_auth, federation, from_file, token_file):
    push.create(inline(from_file))
    push.add_fault(Stall(1))
    run = push.db.run_in_background("j")
    push.service.wait_for(push.call)
    token_file.write_text(federation.subject_token("rotated"))
    google_auth.revoke_tokens()
    assert run.result().status == "succeeded"
    assert subjects(push) == ["workload", "rotated"]


def test_early_renewal_rides_out_a_missing_token_file(push, google_auth, federation, from_file, token_file):
    federation.faults.add(Malformed(json.dumps(google_auth.issue("old") | {"expires_in": 4}).encode()))
    push.create(inline(from_file)).service.faults.add(Stall(2))
    run = push.db.run_in_background("j")
    federation.wait_for("exchange")
    token_file.unlink()
    assert run.result().status == "succeeded"
    assert subjects(push) == ["old"]


def test_unusable_token_files(push, federation, token_file):
    push.create(inline(federation.external_account({"file": str(token_file), "format": JSON_FORMAT})))
    for content, words in [
        (federation.subject_token().encode(), 'JSON object with the string "id_token"'),
        (b'{"id_token": " "}', "no subject token"),
        ("{}".encode("utf-16"), "UTF-16"),
        (b" " * 100_000, "too large"),
        (b'{"id_token": "unknown"}', "the pool's provider accepts"),
    ]:
        token_file.write_bytes(content)
        assert words in push.fails().text
    token_file.unlink()
    assert push.fails().sqlstate == "58P01"


def test_failures_show_no_secret(push, federation):
    token = federation.subject_token()
    push.create(inline(federation.external_account(federation.url_source())))
    federation.faults.add(Fail(403, token), on="subject")
    assert push.fails().detail == "The identity provider answered HTTP 403."

    federation.faults.add(Malformed(token.encode()), on="subject")
    federation.faults.add(Fail(400, f"bad {token}", "invalid_grant"), on="exchange")
    assert "invalid_grant: bad [hidden]" in push.fails().detail

    federation.faults.add(Fail(503), on="subject")
    federation.faults.add(Fail(503), on="exchange")
    push.succeeds()


# Impersonation


def test_federation_then_impersonation(push, db, google_auth, from_file):
    google_auth.token_creators = {("workload", TARGET)}
    file = from_file | {"service_account_impersonation_url": google_auth.impersonation_url(TARGET)}
    push.create()
    db.sql("ALTER SERVER s OPTIONS (DROP iam_endpoint)")
    for seconds in (600, 43200):
        mapping = inline(file | {"service_account_impersonation": {"token_lifetime_seconds": seconds}})
        assert identity_with(push, mapping) == TARGET
    assert [call.json["lifetime"] for call in google_auth.calls("impersonate")] == ["600s", "3600s"]


def test_impersonated_file(push, google_auth):
    user = google_auth.authorized_user(quota_project_id="users-project")
    google_auth.token_creators = {(user["client_id"], DELEGATE), (DELEGATE, TARGET)}
    push.create()
    for delegate, project in [(DELEGATE, None), (f"projects/-/serviceAccounts/{DELEGATE}", "accounts-project")]:
        file = google_auth.impersonated(user, TARGET, delegates=[delegate], quota_project_id=project)
        assert (identity_with(push, inline(file)), quota_project(push)) == (TARGET, project)
        assert google_auth.calls("impersonate")[-1].headers["x-goog-user-project"] == "users-project"


def test_the_option_works_from_any_credential(make_cluster, start, google_auth, metadata_server, federation):
    db = make_cluster(environment={"GCE_METADATA_HOST": metadata_server.address}).create_database()
    push = start_route("http", db, start, google_auth, google_auth.tls).create()
    key = google_auth.service_account_key()
    for caller, mapping in [
        ("machine", {"auth": "application_default"} | AS_TARGET),
        ("workload", inline(federation.external_account(federation.url_source())) | AS_TARGET),
    ]:
        google_auth.token_creators = {(caller, TARGET)}
        assert identity_with(push, mapping) == TARGET

    google_auth.token_creators = {(key["client_email"], DELEGATE), (DELEGATE, TARGET)}
    assert identity_with(push, inline(key) | {"impersonate_service_account": f" {DELEGATE}, {TARGET}"}) == TARGET
    assert identity_with(push, inline(google_auth.impersonated(key, DELEGATE)) | AS_TARGET) == TARGET


def test_refused_impersonation_never_falls_back_to_the_caller(push, google_auth):
    error = push.create(google_auth.mapping_options() | AS_TARGET).fails()
    assert (error.sqlstate, len(google_auth.calls("impersonate"))) == ("28000", 1)
    assert TARGET in error.message
    assert "roles/iam.serviceAccountTokenCreator" in error.hint

    token = google_auth.issue("caller")
    google_auth.faults.add(Malformed(json.dumps(token).encode()), on="token")
    google_auth.faults.add(Fail(403, token["access_token"]), on="impersonate")
    assert "[hidden]" in push.fails().detail

    google_auth.faults.add(Fail(200, body=b"{}"), on="impersonate", times=ALWAYS)
    assert push.fails().sqlstate == "08P01"
    assert not push.service.requests


# The validator, which uses no network. No job is made for these mappings.


@pytest.fixture
def session(db):
    """An ordinary role that may use the server "s"."""
    db.create_server("s", "rivet_bigquery", {"project_id": "p", "endpoint": DEAD_ENDPOINT})
    role = db.create_role()
    db.sql(f"GRANT USAGE ON FOREIGN SERVER s TO {role}")
    return db.connect(role)


@pytest.mark.usefixtures("session")
def test_bad_mappings_are_refused(db, google_auth, federation, from_file):
    def source(**fields):
        return inline(federation.external_account(fields))

    def impersonated(**fields):
        return inline(google_auth.impersonated(from_file, TARGET) | fields)

    url = google_auth.impersonation_url(TARGET)
    program = federation.external_account({"file": "/token", "executable": {"command": "true"}})
    for options, words in [
        (inline(program), "runs no programs"),
        (impersonated(source_credentials=program), "runs no programs"),
        (source(environment_id="aws1", url=DEAD_ENDPOINT), "AWS"),
        (source(certificate={}), "client certificate"),
        (source(), 'neither a "file" nor a "url"'),
        (source(file="token"), "relative path"),
        (source(file="/token", format={"type": "xml"}), '"text" or "json"'),
        (source(file="/token", format={"type": "json"}), '"subject_token_field_name" is missing'),
        (source(url="file:///token"), "https://"),
        (source(url="http://provider.invalid/token"), "plaintext"),
        (source(url=DEAD_ENDPOINT, headers={"a": "b\r\nc: d"}), "line break"),
        (source(url=DEAD_ENDPOINT, headers={"a: b\r\nc": "d"}), "header names"),
        (source(url=DEAD_ENDPOINT, headers=["a"]), "not an object"),
        (inline(from_file | {"token_url": "http://tokens.invalid/v1/token"}), "plaintext"),
        (inline(from_file | {"audience": ""}), '"audience" is missing'),
        (inline(from_file | {"workforce_pool_user_project": "p"}), "not a workforce pool"),
        (impersonated(source_credentials=None), '"source_credentials" is missing'),
        (impersonated(service_account_impersonation_url="http://iam.invalid/"), "plaintext"),
        (impersonated(service_account_impersonation_url=url.replace("generateAccessToken", "signJwt")), "end in"),
        (impersonated(service_account_impersonation_url=url.replace("@", "/@")), "end in"),
        (inline(from_file | {"service_account_impersonation_url": [url]}), '_url" is missing'),
        (impersonated(delegates=[7]), '"delegates"'),
        (impersonated(service_account_impersonation={"token_lifetime_seconds": 599}), "600 to 43200"),
        (inline(from_file) | {"impersonate_service_account": f"{TARGET},"}, "email address"),
        (inline(from_file) | {"impersonate_service_account": f"{TARGET}?x"}, "email address"),
        (inline(from_file) | {"impersonate_service_account": federation.subject_token()}, "email address"),
        ({"auth": "none"} | AS_TARGET, "invalid option"),
    ]:
        error = mapping_error(db, options)
        assert words in error.text
        assert_no_secret(google_auth, error.text, db.cluster.log())


def test_who_may_name_files_and_urls(db, session, google_auth, federation, from_file):
    def grants_needed(options):
        needed = set()
        for grant in ("use_machine_identity", "choose_endpoints"):
            db.sql(f"GRANT EXECUTE ON FUNCTION rivet.use_machine_identity, rivet.choose_endpoints TO {session.user}")
            db.sql(f"REVOKE EXECUTE ON FUNCTION rivet.{grant} FROM {session.user}")
            try:
                session.create_user_mapping("s", options)
                session.sql("DROP USER MAPPING FOR CURRENT_USER SERVER s")
            except InsufficientPrivilege:
                needed.add(grant)
        return needed

    identity, endpoints = {"use_machine_identity"}, {"choose_endpoints"}
    user, url = google_auth.authorized_user(), google_auth.impersonation_url(TARGET)
    googles_sts = {"token_url": "https://sts.googleapis.com/v1/token"}
    googles_iam = {"service_account_impersonation_url": url.replace(google_auth.url, GOOGLES_IAM)}
    for options, needed in [
        (inline(user) | AS_TARGET, set()),
        (inline(google_auth.impersonated(user, TARGET) | googles_iam), set()),
        (inline(google_auth.impersonated(user, TARGET)), endpoints),
        (inline(google_auth.impersonated(google_auth.service_account_key(), TARGET) | googles_iam), endpoints),
        (inline(google_auth.impersonated(from_file | googles_sts, TARGET) | googles_iam), identity),
        ({"auth": "application_default"} | AS_TARGET, identity),
        (inline(from_file | googles_sts | googles_iam), identity),
        (inline(from_file), identity | endpoints),
        (inline(from_file | googles_sts | {"service_account_impersonation_url": url}), identity | endpoints),
        (inline(federation.external_account(federation.url_source()) | googles_sts), identity | endpoints),
    ]:
        assert grants_needed(options) == needed
