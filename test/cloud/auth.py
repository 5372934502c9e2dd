"""Google's token endpoint, IAM Credentials API and metadata server, and the credentials that they accept."""

import functools
import itertools
import json
import re
import secrets
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from .faults import Fail
from .rest import Reply, RestService, Route
from .service import Request, Service
from .tls import Identity, private_pem

if TYPE_CHECKING:
    from harness import Database

SCOPE_PREFIX = "https://www.googleapis.com/auth/"
_SCOPES = {
    "cloud-platform",
    "spanner.data",
    "bigquery",
    "bigquery.insertdata",
    "devstorage.read_only",
    "devstorage.read_write",
    "devstorage.full_control",
    "iam",
}
# A JWT names this audience wherever it is posted.
_AUDIENCE = "https://oauth2.googleapis.com/token"
_JWT_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_CLOCK_SKEW_SECONDS = 300
_ACCOUNTS = "projects/-/serviceAccounts/"
_IMPERSONATION_PATH = f"/v1/{_ACCOUNTS}{{account}}:generateAccessToken"


@dataclass
class Token:
    """An access token that was issued. `expires` is on the monotonic clock."""

    subject: str
    scopes: set[str]
    expires: float
    revoked: bool = False


class GoogleAuth(RestService):
    """The token endpoint, at `token_url`; its calls are named "token", and those to impersonate "impersonate".

    Pass it as `auth` to the other stand-ins, and they accept only its tokens. Settings:

    - `token_lifetime`: seconds that new tokens last.
    - `refused_early`: tokens are refused this many seconds before they expire.
    - `refuse_tokens`: every token is refused, new ones too.
    - `denied`: subjects (client emails) whose tokens are valid but lack permission.
    - `token_creators`: the pairs of a subject and a service account that it may impersonate.

    `tokens` maps each token issued to its Token; `secrets()` lists all that must never leak.
    """

    def __init__(self, tls: Identity | None = None, port: int = 0) -> None:
        self.token_lifetime = 3600
        self.refused_early = 0.0
        self.refuse_tokens = False
        self.denied: set[str] = set()
        self.token_creators: set[tuple[str, str]] = set()
        self.other_secrets: list[str] = []
        self.tokens: dict[str, Token] = {}
        self._accounts: dict[str, dict[str, str]] = {}
        self._users: dict[str, dict[str, str]] = {}
        self._revoked: list[dict[str, str]] = []
        routes = [
            Route("token", "POST", "/token", GoogleAuth._grant),
            Route("impersonate", "POST", _IMPERSONATION_PATH, GoogleAuth._impersonate),
        ]
        super().__init__(routes, tls, port)
        self.token_url = f"{self.url}/token"

    def service_account_key(self, name: str = "rivet", **fields: str) -> dict[str, str]:
        """The content of a key file that this endpoint accepts; `fields` are added or replaced."""
        email = f"{name}@test-project.iam.gserviceaccount.com"
        key = self._accounts.setdefault(
            email,
            {
                "type": "service_account",
                "project_id": "test-project",
                "private_key_id": secrets.token_hex(20),
                "private_key": private_pem(_rsa_key(email)).decode(),
                "client_email": email,
                "client_id": "100000000000000000001",
                "token_uri": self.token_url,
                "universe_domain": "googleapis.com",
            },
        )
        return key | fields

    def forged_key(self) -> dict[str, str]:
        """A well-formed key file for a known account, whose signatures do not verify."""
        return self.service_account_key(private_key=private_pem(_rsa_key("forged")).decode())

    def authorized_user(self, **fields: str) -> dict[str, str]:
        """The content of the file that `gcloud auth application-default login` writes."""
        user = {
            "type": "authorized_user",
            "client_id": "rivet.apps.googleusercontent.com",
            "client_secret": secrets.token_urlsafe(18),
            "refresh_token": f"1//{secrets.token_urlsafe(40)}",
        }
        self._users[user["refresh_token"]] = user
        return user | fields

    def impersonation_url(self, account: str) -> str:
        return self.url + _IMPERSONATION_PATH.format(account=account)

    def impersonated(self, source: dict[str, Any], account: str, **fields: Any) -> dict[str, Any]:
        """The content of the file that gcloud's login writes with `--impersonate-service-account`."""
        return {
            "type": "impersonated_service_account",
            "source_credentials": source,
            "service_account_impersonation_url": self.impersonation_url(account),
            "delegates": [],
        } | fields

    def mapping_options(self) -> dict[str, str]:
        """The options of a user mapping that holds a good key inline."""
        return {"auth": "service_account_key", "json": json.dumps(self.service_account_key())}

    def endpoint_options(self) -> dict[str, str]:
        options = super().endpoint_options()
        options["token_endpoint"] = options["iam_endpoint"] = options.pop("endpoint")
        return options

    def revoke(self, credentials: dict[str, str]) -> None:
        """Give no more tokens for this key or user. Those already issued stay valid."""
        if credentials["type"] == "service_account":
            self._revoked.append(self._accounts.pop(credentials["client_email"]))
        else:
            self._revoked.append(self._users.pop(credentials["refresh_token"]))

    def revoke_tokens(self) -> None:
        """Refuse the tokens issued so far."""
        for token in list(self.tokens.values()):
            token.revoked = True

    def secrets(self) -> list[str]:
        found = [*self.tokens, *self.other_secrets]
        for credentials in [*self._accounts.values(), *self._users.values(), *self._revoked]:
            if "private_key" in credentials:
                found += credentials["private_key"].splitlines()[1:-2]
            else:
                found += [credentials["client_secret"], credentials["refresh_token"]]
        forms = [dict(parse_qsl(request.body.decode(errors="replace"))) for request in self.requests]
        return found + [form["assertion"] for form in forms if "assertion" in form]

    def issue(self, subject: str, scopes: Collection[str] = ("cloud-platform",)) -> dict[str, Any]:
        """A new token, as the endpoint's reply carries it."""
        value = f"ya29.{secrets.token_urlsafe(150)}"
        self.tokens[value] = Token(subject, set(scopes), time.monotonic() + self.token_lifetime)
        return {"access_token": value, "expires_in": self.token_lifetime, "token_type": "Bearer"}

    def verify(self, request: Request, scope: str) -> Token:
        """Return the request's bearer token, or raise Fail (401 or 403) unless it is good for `scope`."""
        scheme, _, value = request.headers.get("authorization", "").partition(" ")
        token = self.tokens.get(value) if scheme == "Bearer" else None
        if (
            token is None
            or token.revoked
            or self.refuse_tokens
            or time.monotonic() >= token.expires - self.refused_early
        ):
            raise Fail(401, "Request had invalid authentication credentials.")
        if not token.scopes & {scope, "cloud-platform"}:
            raise Fail(403, "Request had insufficient authentication scopes.")
        if token.subject in self.denied:
            raise Fail(403, f"Permission denied for {token.subject}.")
        return token

    def _error_body(self, failure: Fail) -> Any:
        default = "invalid_request" if int(failure.status) < 500 else "internal_failure"
        return {"error": failure.reason or default, "error_description": failure.message}

    def _impersonate(self, request: Request, account: str) -> Reply:
        try:
            return Reply(self._generate_access_token(request, account))
        except Fail as failure:
            status = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED"}[int(failure.status)]
            error = {"code": failure.status, "message": failure.message, "status": status}
            return Reply({"error": error}, int(failure.status))

    def _generate_access_token(self, request: Request, account: str) -> dict[str, str]:
        caller = self.verify(request, "iam").subject
        if request.headers.get("content-type") != "application/json":
            raise Fail(400, "Invalid JSON payload received.")
        body = request.json
        delegates = body.get("delegates") or []
        lifetime = re.fullmatch(r"(\d+)s", body.get("lifetime", "3600s"))
        if (
            not set(body) <= {"scope", "lifetime", "delegates"}
            or not body.get("scope")
            or not lifetime
            or int(lifetime[1]) > 3600
            or not all(name.startswith(_ACCOUNTS) for name in delegates)
        ):
            raise Fail(400, "Request contains an invalid argument.")
        chain = [caller, *(name.removeprefix(_ACCOUNTS) for name in delegates), account]
        if not set(itertools.pairwise(chain)) <= self.token_creators:
            raise Fail(403, "Permission 'iam.serviceAccounts.getAccessToken' denied on resource (or it may not exist).")
        token = self.issue(account, short_scopes(body["scope"]))["access_token"]
        self.tokens[token].expires = time.monotonic() + int(lifetime[1])
        expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + int(lifetime[1])))
        return {"accessToken": token, "expireTime": expiry}

    def _grant(self, request: Request) -> Reply:
        form = form_of(request)
        if form.get("grant_type") == _JWT_GRANT:
            return Reply(self._jwt_grant(form.get("assertion", "")))
        if form.get("grant_type") == "refresh_token":
            return Reply(self._refresh_grant(form))
        raise Fail(400, "Invalid grant_type.", "unsupported_grant_type")

    def _jwt_grant(self, assertion: str) -> dict[str, Any]:
        claims = self._signed_claims(assertion)
        issued, expires, now = claims.get("iat"), claims.get("exp"), time.time()
        if not (
            isinstance(issued, int)
            and isinstance(expires, int)
            and issued - _CLOCK_SKEW_SECONDS <= now < expires <= issued + 3600
        ):
            raise _invalid_grant(
                "Invalid JWT: Token must be a short-lived token (60 minutes) and in a reasonable "
                "timeframe. Check your iat and exp values in the JWT claim."
            )
        if claims.get("aud") != _AUDIENCE:
            raise _invalid_grant("Invalid JWT: Failed audience check.")
        if claims.get("sub", claims["iss"]) != claims["iss"]:
            raise Fail(401, "Client is unauthorized to act as this user.", "unauthorized_client")
        return self.issue(claims["iss"], short_scopes(str(claims.get("scope")).split(" ")))

    def _signed_claims(self, assertion: str) -> dict[str, Any]:
        try:
            claims: dict[str, Any] = jwt.decode(assertion, options={"verify_signature": False})
            account = self._accounts.get(str(claims.get("iss")))
            if account is None:
                raise _invalid_grant("Invalid grant: account not found")
            key = _rsa_key(account["client_email"]).public_key()
            header = jwt.PyJWS().decode_complete(assertion, key, ["RS256"])["header"]
        except jwt.InvalidSignatureError as error:
            raise _invalid_grant("Invalid JWT Signature.") from error
        except jwt.PyJWTError as error:
            raise Fail(400, "Bad Request") from error
        if header.get("kid", account["private_key_id"]) != account["private_key_id"]:
            raise _invalid_grant("Invalid JWT Signature.")
        return claims

    def _refresh_grant(self, form: dict[str, str]) -> dict[str, Any]:
        user = self._users.get(form.get("refresh_token", ""))
        if user is None:
            raise _invalid_grant("Token has been expired or revoked.")
        if any(form.get(name) != user[name] for name in ("client_id", "client_secret")):
            raise Fail(401, "Unauthorized", "invalid_client")
        return self.issue(user["client_id"])


class MetadataServer(RestService):
    """A machine's own identity. `address` goes in GCE_METADATA_HOST; calls are named "token".

    Its tokens come from `auth`, for the subject "machine". With `attached` off it has no account.
    """

    _TOKEN_PATH = "/computeMetadata/v1/instance/service-accounts/default/token"

    def __init__(self, auth: GoogleAuth, port: int = 0) -> None:
        self.auth = auth
        self.attached = True
        super().__init__([Route("token", "GET", self._TOKEN_PATH, MetadataServer._token)], port=port)

    def _error_body(self, failure: Fail) -> Any:
        return failure.message.encode()

    def _error_reply(self, failure: Fail) -> Reply:
        reply = super()._error_reply(failure)
        reply.headers.setdefault("Metadata-Flavor", "Google")
        return reply

    def _token(self, request: Request) -> Reply:
        if request.headers.get("metadata-flavor") != "Google":
            raise Fail(403, "Missing Metadata-Flavor:Google header.")
        if not self.attached:
            raise Fail(404, "Not Found")
        scopes = request.query.get("scopes", f"{SCOPE_PREFIX}cloud-platform").split(",")
        token = self.auth.issue("machine", short_scopes(scopes))
        return Reply(token, headers={"Metadata-Flavor": "Google"})


class GoogleApi(Service):
    """A stand-in that a foreign server leads to. Without `auth` it asks for no token."""

    wrapper: str
    auth: GoogleAuth | None

    def server_options(self) -> dict[str, str]:
        """The foreign server's options, with the endpoint for tokens too."""
        return (self.auth.endpoint_options() if self.auth else {}) | self.endpoint_options()

    def mapping_options(self) -> dict[str, str]:
        return self.auth.mapping_options() if self.auth else {"auth": "none"}

    def create_server(self, db: "Database", name: str, mapping: dict[str, str] | None = None, **options: str) -> str:
        """Make a foreign server and a user mapping, by default with a good key, and return `name`."""
        return db.create_server(name, self.wrapper, self.server_options() | options, mapping or self.mapping_options())


@functools.cache
def _rsa_key(_owner: str) -> rsa.RSAPrivateKey:
    """One key for each owner in a process, since making one is slow."""
    return rsa.generate_private_key(65537, 2048)


def form_of(request: Request) -> dict[str, str]:
    if not request.headers.get("content-type", "").startswith("application/x-www-form-"):
        raise Fail(400, "The body must be a form.")
    return dict(parse_qsl(request.body.decode(errors="replace")))


def short_scopes(scopes: list[str]) -> list[str]:
    if not set(scopes) <= {SCOPE_PREFIX + scope for scope in _SCOPES}:
        raise Fail(400, "Invalid OAuth scope or ID token audience provided.", "invalid_scope")
    return [scope.removeprefix(SCOPE_PREFIX) for scope in scopes]


def _invalid_grant(description: str) -> Fail:
    return Fail(400, description, "invalid_grant")
