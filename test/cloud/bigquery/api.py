"""The conventions of BigQuery's REST API: paths and request bodies."""

import json
from typing import Any

from ..faults import Fail
from ..service import Request

PROJECT_PATH = "/bigquery/v2/projects/{project}"
DATASET_PATH = PROJECT_PATH + "/datasets/{dataset}"
TABLE_PATH = DATASET_PATH + "/tables/{table}"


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
