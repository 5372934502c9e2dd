"""tabledata.insertAll: its limits, its errors inside HTTP 200, and its slow view of metadata."""

import datetime
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..faults import Fail
from ..rest import Reply, Route
from ..service import Request
from .api import TABLE_PATH, read_object, require
from .schema import Field
from .store import Table
from .values import InvalidValueError, read_row

if TYPE_CHECKING:
    from .service import BigQuery

# The stricter reading of "10 MB".
MAX_REQUEST_BYTES = 10_000_000
MAX_ROWS = 50_000
MAX_INSERT_ID = 128
_REQUEST_KEYS = {"kind", "rows", "skipInvalidRows", "ignoreUnknownValues", "traceId"}

Row = dict[str, Any]


@dataclass
class RowFault:
    """Rows that fail with `reason`. `fired` counts the requests that had any."""

    where: Callable[[Row], bool]
    reason: str
    times: float
    fired: int = 0


def insert_all(bigquery: "BigQuery", request: Request, **path: str) -> Reply:
    body = _read_request(request)
    table = bigquery.store.table(**path)
    fields = streaming_schema(bigquery, table)

    rows: dict[int, Row] = {}
    errors: dict[int, dict[str, str]] = {}
    for index, entry in enumerate(body["rows"]):
        try:
            rows[index] = _read_entry(table, fields, entry, body.get("ignoreUnknownValues", False))
        except InvalidValueError as error:
            errors[index] = _row_error("invalid", str(error), error.location)
    errors |= scripted_errors(bigquery.row_faults, rows)

    invalid = any(error["reason"] == "invalid" for error in errors.values())
    if invalid and not body.get("skipInvalidRows"):
        errors = {index: _row_error("stopped") for index in rows} | errors
    for index, row in rows.items():
        if index not in errors:
            _store(table, row, body["rows"][index].get("insertId"), bigquery.deduplication_seconds)

    reply: dict[str, Any] = {"kind": "bigquery#tableDataInsertAllResponse"}
    if errors:
        # Their order is not promised, so they are not in the rows' order.
        reply["insertErrors"] = [{"index": i, "errors": [errors[i]]} for i in reversed(errors)]
    return Reply(reply)


def _read_request(request: Request) -> dict[str, Any]:
    require(
        len(request.body) <= MAX_REQUEST_BYTES,
        f"Request payload size exceeds the limit: {MAX_REQUEST_BYTES} bytes.",
    )
    body = read_object(request)
    require(set(body) <= _REQUEST_KEYS, f"Unknown names: {set(body) - _REQUEST_KEYS}")
    rows: Any = body.get("rows")
    require(isinstance(rows, list) and rows, "No rows present in the request.")
    require(len(rows) <= MAX_ROWS, f"too many rows present in the request, limit: {MAX_ROWS}")
    for entry in rows:
        require(
            isinstance(entry, dict)
            and set(entry) <= {"insertId", "json"}
            and isinstance(entry.get("insertId"), str | None),
            "Invalid JSON payload received. A row holds `json`, and may hold a string `insertId`.",
        )
    return body


def streaming_schema(bigquery: "BigQuery", table: Table) -> list[Field]:
    """The newest schema that has reached the streaming system."""
    require(table.resource["type"] == "TABLE", "Cannot add rows to a table of type VIEW.")
    horizon = time.monotonic() - bigquery.metadata_delay
    arrived = [fields for when, fields in table.schemas if when <= horizon]
    if not arrived:
        raise Fail(404, f"Table {table.resource['id']} not found.")
    require(arrived[-1], "The destination table has no schema.")
    return arrived[-1]


def _read_entry(table: Table, fields: list[Field], entry: Row, ignore_unknown: bool) -> Row:
    if len(entry.get("insertId") or "") > MAX_INSERT_ID:
        raise InvalidValueError("", f"The insertId is longer than {MAX_INSERT_ID} characters.")
    row = read_row(fields, entry.get("json"), ignore_unknown)
    check_partition(table, row)
    return row


def check_partition(table: Table, row: Row) -> None:
    if not (column := table.resource.get("timePartitioning", {}).get("field")):
        return
    value = next(value for name, value in row.items() if name.lower() == column.lower())
    today = datetime.datetime.now(datetime.UTC).toordinal()
    if value is not None and not -3650 <= value.toordinal() - today <= 366:
        raise InvalidValueError(
            column,
            f"Value {value} for field {column} is outside the allowed bounds. You can only stream "
            "to date range within 3650 days in the past and 366 days in the future.",
        )


def scripted_errors(faults: list[RowFault], rows: dict[int, Row]) -> dict[int, dict[str, str]]:
    errors = {}
    for fault in faults:
        if fault.fired < fault.times:
            struck = [index for index, row in rows.items() if fault.where(row)]
            fault.fired += bool(struck)
            errors |= {index: _row_error(fault.reason, "scripted failure") for index in struck}
    return errors


def _row_error(reason: str, message: str = "", location: str = "") -> dict[str, str]:
    return {"reason": reason, "location": location, "debugInfo": "", "message": message}


def _store(table: Table, row: Row, insert_id: str | None, window: float) -> None:
    if insert_id:
        now = time.monotonic()
        if insert_id in table.insert_ids and now - table.insert_ids[insert_id] < window:
            return
        table.insert_ids[insert_id] = now
    table.rows.append(row)
    table.streamed_rows += 1


ROUTES = [Route("insertAll", "POST", TABLE_PATH + "/insertAll", insert_all)]
