"""Workload identity federation: an outside identity provider, and the Security Token Service that trusts it."""

import base64
import json
import secrets
from typing import Any
from urllib.parse import unquote

from .auth import GoogleAuth, form_of, short_scopes
from .faults import Fail
from .rest import Reply, RestService, Route
from .service import Request

WORKLOAD_POOL = "//iam.googleapis.com/projects/123/locations/global/workloadIdentityPools/pool/providers/oidc"
WORKFORCE_POOL = "//iam.googleapis.com/locations/global/workforcePools/staff/providers/oidc"
_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
_JWT = "urn:ietf:params:oauth:token-type:jwt"


class Federation(RestService):
    """Its calls are named "subject" (the provider's URL) and "exchange". Access tokens come from `auth`.

    A workforce pool needs a user project or the credentials in `client`; `user_projects` lists those named.
    """

    def __init__(self, auth: GoogleAuth) -> None:
        self.auth = auth
        self.client = {"client_id": "workforce-client", "client_secret": secrets.token_urlsafe(18)}
        self.user_projects: list[str] = []
        self._provider_key = secrets.token_urlsafe(18)
        self._subjects: dict[str, str] = {}
        auth.other_secrets += [self._provider_key, self.client["client_secret"]]
        routes = [
            Route("exchange", "POST", "/v1/token", Federation._exchange_token),
            Route("subject", "GET", "/identity", Federation._serve_subject_token),
        ]
        super().__init__(routes, auth.tls)

    def subject_token(self, subject: str = "workload") -> str:
        """A token of the provider's, with characters that a form must escape."""
        token = f"{secrets.token_urlsafe(60)}+/&=.{secrets.token_urlsafe(60)}"
        self._subjects[token] = subject
        self.auth.other_secrets.append(token)
        return token

    def url_source(self, as_json: bool = False) -> dict[str, Any]:
        """The credential source that leads to the provider's URL."""
        source: dict[str, Any] = {"url": f"{self.url}/identity?as=text", "headers": {"X-Key": self._provider_key}}
        if as_json:
            source["url"] = f"{self.url}/identity?as=json"
            source["format"] = {"type": "json", "subject_token_field_name": "id_token"}
        return source

    def external_account(self, source: dict[str, Any], **fields: Any) -> dict[str, Any]:
        """The content of the file that `gcloud iam workload-identity-pools create-cred-config` writes."""
        return {
            "type": "external_account",
            "audience": WORKLOAD_POOL,
            "subject_token_type": _JWT,
            "token_url": f"{self.url}/v1/token",
            "credential_source": source,
        } | fields

    def _error_body(self, failure: Fail) -> Any:
        return {"error": failure.reason or "invalid_request", "error_description": failure.message}

    def _serve_subject_token(self, request: Request) -> Reply:
        if request.headers.get("x-key") != self._provider_key:
            raise Fail(401, "Unknown caller.")
        token = self.subject_token()
        return Reply({"id_token": token} if request.query["as"] == "json" else token.encode())

    def _exchange_token(self, request: Request) -> Reply:
        form = form_of(request)
        if form.get("grant_type") != _EXCHANGE:
            raise Fail(400, "Invalid grant_type.", "unsupported_grant_type")
        if (form.get("requested_token_type"), form.get("subject_token_type")) != (_ACCESS_TOKEN, _JWT):
            raise Fail(400, "Invalid token type.")
        if form.get("audience") not in (WORKLOAD_POOL, WORKFORCE_POOL):
            raise Fail(400, "The target service indicated by the audience is invalid.", "invalid_target")
        if form.get("subject_token") not in self._subjects:
            raise Fail(400, "Unable to parse the ID Token.", "invalid_grant")
        self._check_project(request, form)
        subject = self._subjects[form["subject_token"]]
        token = self.auth.issue(subject, short_scopes(form.get("scope", "").split(" ")))
        return Reply(token | {"issued_token_type": _ACCESS_TOKEN})

    def _check_project(self, request: Request, form: dict[str, str]) -> None:
        basic = "Basic " + base64.b64encode(":".join(self.client.values()).encode()).decode()
        if request.headers.get("authorization", basic) != basic:
            raise Fail(401, "Unknown client.", "invalid_client")
        if "options" in form:
            # Google's Python library escapes the options twice, and its other libraries once.
            self.user_projects.append(json.loads(unquote(form["options"]))["userProject"])
        if ("options" in form) + ("authorization" in request.headers) != (form["audience"] == WORKFORCE_POOL):
            raise Fail(400, "A workforce pool, and only that, takes either a user project or a client.")
