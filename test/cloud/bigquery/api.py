"""The conventions of BigQuery's REST API: paths, request bodies and errors."""

import json
from typing import Any

from ..faults import Fail
from ..service import Request

PROJECT_PATH = "/bigquery/v2/projects/{project}"
DATASET_PATH = PROJECT_PATH + "/datasets/{dataset}"
TABLE_PATH = DATASET_PATH + "/tables/{table}"

_REASONS = {
    400: "invalid",
    401: "authError",
    403: "accessDenied",
    404: "notFound",
    409: "duplicate",
    412: "conditionNotMet",
    429: "rateLimitExceeded",
    500: "internalError",
    501: "notImplemented",
}


def error_body(failure: Fail) -> dict[str, Any]:
    reason = failure.reason or _REASONS.get(int(failure.status), "backendError")
    error = {"reason": reason, "domain": "global", "message": failure.message}
    return {"error": {"code": failure.status, "message": failure.message, "errors": [error]}}


def require(condition: object, message: str) -> None:
    if not condition:
        raise Fail(400, message)


def read_object(request: Request) -> dict[str, Any]:
    """The request's body, which must be a JSON object in UTF-8 with no repeated key."""
    content_type = request.headers.get("content-type", "")
    require(content_type.startswith("application/json"), f"Unsupported content: {content_type}")
    try:
        body = json.loads(request.body.decode(), parse_constant=refuse_constant, object_pairs_hook=_unique_keys)
    except ValueError as error:
        raise Fail(400, f"Invalid JSON payload received. {error}", "parseError") from error
    require(isinstance(body, dict), "Invalid JSON payload received. Root must be an object.")
    return dict(body)


def refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("an object repeats a key")
    return members
