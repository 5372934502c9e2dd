"""Google's own library gets tokens from the stand-ins, and is refused where it should be."""

import time

import jwt
import pytest
import requests
from google.auth import identity_pool, impersonated_credentials
from google.auth.compute_engine import _metadata
from google.auth.exceptions import OAuthError, RefreshError
from google.auth.transport.requests import Request
from google.oauth2 import credentials, service_account

from cloud.auth import SCOPE_PREFIX, GoogleAuth
from cloud.federation import WORKFORCE_POOL

SCOPES = [f"{SCOPE_PREFIX}cloud-platform"]


def token_for(key, http, scopes=SCOPES):
    account = service_account.Credentials.from_service_account_info(key, scopes=scopes)
    account.refresh(Request(http))
    return account.token


def test_only_a_good_key_and_scope_get_a_token(google_auth, http):
    key = google_auth.service_account_key()
    assert google_auth.tokens[token_for(key, http)].subject == key["client_email"]
    with pytest.raises(RefreshError, match="Invalid JWT Signature"):
        token_for(google_auth.forged_key(), http)
    with pytest.raises(RefreshError, match="invalid_scope"):
        token_for(key, http, ["bigquery"])
    google_auth.revoke(key)
    with pytest.raises(RefreshError, match="account not found"):
        token_for(key, http)


@pytest.mark.parametrize(
    ("age", "lifetime", "problem"), [(0, 3601, "short-lived"), (3700, 3600, "short-lived"), (0, 3600, "audience check")]
)
def test_claims_are_checked(google_auth, http, age, lifetime, problem):
    key, issued = google_auth.service_account_key(), int(time.time()) - age
    claims = {"iss": key["client_email"], "aud": key["token_uri"], "iat": issued, "exp": issued + lifetime}
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
        "assertion": jwt.encode(claims, key["private_key"], "RS256"),
    }
    assert problem in http.post(google_auth.token_url, form).json()["error_description"]


def test_refresh_token(google_auth, http):
    file = google_auth.authorized_user()
    user = credentials.Credentials.from_authorized_user_info(file).with_token_uri(google_auth.token_url)
    user.refresh(Request(http))
    assert {user.token, file["refresh_token"]} <= set(google_auth.secrets())
    google_auth.revoke(file)
    with pytest.raises(RefreshError, match="expired or revoked"):
        user.refresh(Request(http))


def federated_token(file, http):
    account = identity_pool.Credentials.from_info(file, scopes=SCOPES)
    account.refresh(Request(http))
    return account.token


def test_federation(google_auth, federation, http, tmp_path):
    path = tmp_path / "token"
    path.write_text(federation.subject_token())
    from_file = {"file": str(path)}
    for file in [
        federation.external_account(from_file),
        federation.external_account(federation.url_source()),
        federation.external_account(federation.url_source(as_json=True)),
        federation.external_account(from_file, audience=WORKFORCE_POOL, workforce_pool_user_project="billed"),
        federation.external_account(from_file, audience=WORKFORCE_POOL, **federation.client),
    ]:
        assert google_auth.tokens[federated_token(file, http)].subject == "workload"
    assert federation.user_projects == ["billed"]

    with pytest.raises(OAuthError, match="user project"):
        federated_token(federation.external_account(from_file, audience=WORKFORCE_POOL), http)
    path.write_text(federation.subject_token() + "\n")
    with pytest.raises(OAuthError, match="invalid_grant"):
        federated_token(federation.external_account(from_file), http)


def test_impersonation(google_auth, federation, http):
    target, delegate, key = "target@p.test", "delegate@p.test", google_auth.service_account_key()
    url = google_auth.impersonation_url(target)
    file = federation.external_account(federation.url_source(), service_account_impersonation_url=url)
    with pytest.raises(RefreshError, match="PERMISSION_DENIED"):
        federated_token(file, http)
    google_auth.token_creators = {("workload", target), (key["client_email"], delegate), (delegate, target)}
    assert google_auth.tokens[federated_token(file, http)].subject == target

    source = service_account.Credentials.from_service_account_info(key)
    delegates = [f"projects/-/serviceAccounts/{delegate}"]
    account = impersonated_credentials.Credentials(source, target, SCOPES, delegates, iam_endpoint_override=url)
    account.refresh(Request(http))
    assert google_auth.tokens[account.token].subject == target


def test_metadata_server(google_auth, metadata_server, http):
    root, path = f"{metadata_server.url}/computeMetadata/v1/", "instance/service-accounts/default/token"
    token = _metadata.get(Request(http), path, root=root)["access_token"]
    assert google_auth.tokens[token].subject == "machine"
    assert http.get(root + path).status_code == 403


def test_services_check_tokens(google_auth, bigquery, http):
    def status(token):
        url = f"{bigquery.url}/bigquery/v2/projects/test-project/datasets/missing"
        return http.get(url, headers={"Authorization": f"Bearer {token['access_token']}"}).status_code

    assert status({"access_token": "made-up"}) == 401
    assert status(google_auth.issue("reader", ["spanner.data"])) == 403
    token = google_auth.issue("writer")
    assert status(token) == 404
    google_auth.refused_early = google_auth.token_lifetime
    assert status(token) == 401
    google_auth.refused_early = 0
    google_auth.revoke_tokens()
    assert (status(token), status(google_auth.issue("writer"))) == (401, 404)


@pytest.mark.parametrize(("identity", "problem"), [("wrong_ca", "issuer"), ("wrong_host", "mismatch")])
def test_bad_certificates_do_not_verify(start, certificates, http, identity, problem):
    with pytest.raises(requests.exceptions.SSLError, match=problem):
        http.post(start(GoogleAuth(getattr(certificates, identity))).token_url)
