"""A Databricks workspace: OAuth, Unity Catalog's tables and the SQL Statement API."""

import base64
import json
import re
import secrets
import time
import uuid
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

from ..faults import Fail
from ..rest import Reply, RestService, Route
from ..service import Request
from ..tls import Identity
from . import sql
from .catalog import Catalog

_CHUNK_ROWS = 20
_STATEMENTS = "/api/2.0/sql/statements"
_ERROR_CODES = {
    400: "INVALID_PARAMETER_VALUE",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "REQUEST_LIMIT_EXCEEDED",
    503: "TEMPORARILY_UNAVAILABLE",
}


@dataclass
class Token:
    """`table` is the one that an ingest token may write; a plain token has none. `expires` is monotonic."""

    table: str | None
    expires: float
    revoked: bool = False


@dataclass
class Statement:
    """`status` is what the API shows once `polls_left` replies have said that it is not finished."""

    sql: str
    polls_left: float
    status: dict[str, Any] = field(default_factory=lambda: {"state": "PENDING"})
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    rows: list[list[str | None]] = field(default_factory=list)

    def chunk(self, index: int) -> dict[str, Any]:
        rows = self.rows[index * _CHUNK_ROWS :]
        more = {"next_chunk_index": index + 1} if len(rows) > _CHUNK_ROWS else {}
        return {"chunk_index": index, "data_array": rows[:_CHUNK_ROWS]} | more if rows else {}


class Workspace(RestService):
    """Calls are named "token", "tables.get", "warehouses.get", and "statements." with "execute", "get" or "cancel".

    Settings:

    - `id`, `warehouse_id`, `client_id`, `client_secret`. The id is what clients take from the address 127.0.0.1.
    - `token_lifetime`: seconds that new tokens last.
    - `refused_early`: tokens are refused this many seconds before they expire.
    - `refuse_tokens`: every token is refused, new ones too.
    - `denied`: names of tables on which the client has no rights until a GRANT gives it SELECT, or also MODIFY.
    - `pending_polls`: replies that call a statement unfinished, the first included. With ALWAYS it never runs.
    - `refuse_statement(sql)`: returns a message to make that statement FAILED.

    `tokens` maps each token issued to its Token, and `statements` lists each Statement that came over the API.
    """

    def __init__(self, tls: Identity | None = None) -> None:
        self.id = "127"
        self.warehouse_id = "0123456789abcdef"
        self.client_id = str(uuid.uuid4())
        self.client_secret = f"dose{secrets.token_hex(16)}"
        self.token_lifetime = 3600
        self.refused_early = 0.0
        self.refuse_tokens = False
        self.denied: set[str] = set()
        self.pending_polls: float = 1
        self.refuse_statement: Any = lambda _: None
        self.catalog = Catalog()
        self.tokens: dict[str, Token] = {}
        self.statements: list[Statement] = []
        routes = [
            Route("token", "POST", "/oidc/v1/token", Workspace._token),
            Route("tables.get", "GET", "/api/2.1/unity-catalog/tables/{name}", Workspace._get_table),
            Route("warehouses.get", "GET", "/api/2.0/sql/warehouses/{warehouse}", Workspace._get_warehouse),
            Route("statements.execute", "POST", _STATEMENTS + "/?", Workspace._execute),
            Route("statements.get", "GET", _STATEMENTS + "/{statement_id}", Workspace._poll),
            Route("statements.cancel", "POST", _STATEMENTS + "/{statement_id}/cancel", Workspace._cancel),
            Route("statements.chunk", "GET", _STATEMENTS + "/{statement_id}/result/chunks/{index}", Workspace._chunk),
        ]
        super().__init__(routes, tls)

    def issue(self, table: str | None = None) -> str:
        """A plain token, or an ingest token for `table`."""
        text = f"eyJ{secrets.token_urlsafe(32)}"
        self.tokens[text] = Token(table, time.monotonic() + self.token_lifetime)
        return text

    def revoke_tokens(self) -> None:
        """Refuse the tokens issued so far."""
        for token in list(self.tokens.values()):
            token.revoked = True

    def secrets(self) -> list[str]:
        """All that must never leak."""
        return [self.client_secret, self._basic_credentials(), *self.tokens]

    def allows(self, table: str, *privileges: str) -> bool:
        needed = {(privilege, table, self.client_id) for privilege in privileges}
        return table not in self.denied or needed <= self.catalog.grants

    def valid_token(self, request: Request) -> Token | None:
        scheme, _, text = request.headers.get("authorization", "").partition(" ")
        token = self.tokens.get(text) if scheme == "Bearer" and not self.refuse_tokens else None
        return token if token and not token.revoked and time.monotonic() < token.expires - self.refused_early else None

    def _error_body(self, failure: Fail) -> Any:
        # OAuth's codes are in lower case, and its errors have a form of their own.
        if failure.reason and failure.reason.islower():
            return {"error": failure.reason, "error_description": failure.message}
        code = failure.reason or _ERROR_CODES.get(int(failure.status), "INTERNAL_ERROR")
        return {"error_code": code, "message": failure.message}

    def _admit(self, request: Request) -> None:
        if request.name == "token":
            return
        if not (token := self.valid_token(request)):
            raise Fail(401, "Credential was not sent or was of an unsupported type for this API.")
        if token.table:
            raise Fail(403, "The token's audience is not this workspace's API.")

    def _basic_credentials(self) -> str:
        return base64.b64encode(f"{self.client_id}:{self.client_secret}".encode()).decode()

    def _token(self, request: Request) -> Reply:
        if request.headers.get("authorization") != f"Basic {self._basic_credentials()}":
            raise Fail(401, "Client authentication failed", "invalid_client")
        if not request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
            raise Fail(400, "The body must be a form.", "invalid_request")
        form = dict(parse_qsl(request.body.decode(errors="replace")))
        if form.get("grant_type") != "client_credentials":
            raise Fail(400, "The grant type is not supported.", "unsupported_grant_type")
        if form.get("scope") != "all-apis":
            raise Fail(400, "The scope is not valid.", "invalid_scope")
        table = self._granted_table(form) if form.keys() & {"resource", "authorization_details"} else None
        return Reply({"access_token": self.issue(table), "token_type": "Bearer", "expires_in": self.token_lifetime})

    def _granted_table(self, form: dict[str, str]) -> str:
        if form.get("resource") != f"api://databricks/workspaces/{self.id}/zerobusDirectWriteApi":
            raise Fail(400, "The resource is not of this workspace.", "invalid_target")
        try:
            details = json.loads(form["authorization_details"])
            table = str(details[2]["object_full_path"])
        except (ValueError, LookupError, TypeError) as error:
            raise Fail(400, "The authorization details are malformed.", "invalid_request") from error
        is_granted = table.lower() in self.catalog.tables and self.allows(table.lower(), "SELECT", "MODIFY")
        if details != authorization_details(table) or not is_granted:
            raise Fail(401, "User is not authorized to the requested authorizations", "invalid_authorization_details")
        return table.lower()

    def _get_table(self, _: Request, name: str) -> Reply:
        name = name.lower()
        if name.count(".") != 2:
            raise Fail(400, f"'{name}' is not a name of three parts.")
        for kind, path, existing in [
            ("Catalog", name.partition(".")[0], self.catalog.catalogs),
            ("Schema", name.rpartition(".")[0], self.catalog.schemas),
            ("Table", name, self.catalog.tables),
        ]:
            if path not in existing:
                raise Fail(404, f"{kind} '{path}' does not exist.", f"{kind.upper()}_DOES_NOT_EXIST")
        if not self.allows(name, "SELECT"):
            raise Fail(403, f"User does not have SELECT on Table '{name}'.")
        return Reply(self.catalog.tables[name].resource())

    def _get_warehouse(self, _: Request, warehouse: str) -> Reply:
        if warehouse != self.warehouse_id:
            raise Fail(404, f"The warehouse {warehouse} was not found.")
        return Reply({"id": warehouse, "state": "STOPPED"})

    def _execute(self, request: Request) -> Reply:
        try:
            body = request.json
            text, warehouse = body["statement"], body["warehouse_id"]
        except (ValueError, LookupError, TypeError) as error:
            raise Fail(400, "The body needs a statement and a warehouse_id.", "MALFORMED_REQUEST") from error
        self._get_warehouse(request, warehouse)
        if not re.fullmatch(r"(0|[5-9]|[1-4]\d|50)s", str(body.get("wait_timeout", "10s"))):
            raise Fail(400, "The wait_timeout field must be 0 seconds, or between 5 and 50 seconds.")
        if body.get("on_wait_timeout", "CONTINUE") not in ("CONTINUE", "CANCEL"):
            raise Fail(400, "The on_wait_timeout field must be CONTINUE or CANCEL.")
        self.statements.append(Statement(text, self.pending_polls))
        return self._advance(self.statements[-1], "PENDING")

    def _poll(self, _: Request, statement_id: str) -> Reply:
        return self._advance(self._statement(statement_id), "RUNNING")

    def _chunk(self, _: Request, statement_id: str, index: str) -> Reply:
        return Reply(self._statement(statement_id).chunk(int(index)))

    def _cancel(self, _: Request, statement_id: str) -> Reply:
        statement = self._statement(statement_id)
        if statement.status["state"] == "PENDING":
            statement.status, statement.polls_left = {"state": "CANCELED"}, 0
        return Reply({})

    def _statement(self, statement_id: str) -> Statement:
        for statement in self.statements:
            if statement.id == statement_id:
                return statement
        raise Fail(404, f"The statement {statement_id} was not found.")

    def _advance(self, statement: Statement, unfinished: str) -> Reply:
        statement.polls_left -= 1
        if statement.polls_left <= 0 and statement.status["state"] == "PENDING":
            statement.status = self._run(statement)
        status = {"state": unfinished} if statement.polls_left >= 0 else statement.status
        result = {"result": statement.chunk(0)} if status["state"] == "SUCCEEDED" else {}
        return Reply({"statement_id": statement.id, "status": status} | result)

    def _run(self, statement: Statement) -> dict[str, Any]:
        try:
            if message := self.refuse_statement(statement.sql):
                raise Fail(400, message)
            rows = sql.run(self.catalog, statement.sql)
        except Fail as failure:
            return {"state": "FAILED", "error": {"error_code": "BAD_REQUEST", "message": failure.message}}
        statement.rows = [[None if v is None else str(v) for v in row.values()] for row in rows]
        return {"state": "SUCCEEDED"}


def authorization_details(table: str) -> list[dict[str, Any]]:
    """What a request for an ingest token must ask for."""
    grants: list[dict[str, Any]] = [
        {"object_type": "CATALOG", "object_full_path": table.partition(".")[0], "privileges": ["USE CATALOG"]},
        {"object_type": "SCHEMA", "object_full_path": table.rpartition(".")[0], "privileges": ["USE SCHEMA"]},
        {"object_type": "TABLE", "object_full_path": table, "privileges": ["SELECT", "MODIFY"]},
    ]
    grants[2]["operations"] = ["zerobuswrite"]
    return [{"type": "unity_catalog_privileges"} | grant for grant in grants]
