"""What a job does to its destination table: the dispositions, and the limits on partitions."""

import datetime
from typing import Any

from ..faults import Fail
from .api import require
from .schema import Field
from .store import Store, Table

MAX_PARTITIONS_PER_JOB = 4000
MAX_PARTITIONS = 10_000
_UNIT_FORMATS = {"HOUR": "%Y%m%d%H", "DAY": "%Y%m%d", "MONTH": "%Y%m", "YEAR": "%Y"}

Row = dict[str, Any]


def find_table(store: Store, reference: dict[str, str]) -> Table:
    return store.table(reference.get("projectId", ""), reference.get("datasetId", ""), reference.get("tableId", ""))


def find_destination(store: Store, configuration: dict[str, Any], fields: list[Field] | None) -> Table:
    """Creates it with `fields` if the job may."""
    reference = configuration.get("destinationTable", {})
    try:
        table = find_table(store, reference)
    except Fail:
        if configuration.get("createDisposition") == "CREATE_NEVER":
            raise
        require(fields, "The stand-in infers no schema.")
        layout = {
            k: configuration[k] for k in ("timePartitioning", "rangePartitioning", "clustering") if k in configuration
        }
        resource = {"tableReference": reference, "schema": {"fields": fields}} | layout
        return store.add_table(reference["projectId"], reference["datasetId"], resource)
    require(
        table.resource["type"] == "TABLE", f"{table.resource['id']} is not allowed for this operation: it is a VIEW."
    )
    return table


def partitions(table: Table, rows: list[Row]) -> set[object]:
    by_time, by_range = table.resource.get("timePartitioning", {}), table.resource.get("rangePartitioning", {})
    column = (by_time.get("field") or by_range.get("field") or "").lower()
    values = {value for row in rows for name, value in row.items() if name.lower() == column}

    def partition(value: Any) -> object:
        if isinstance(value, datetime.date):
            return value.strftime(_UNIT_FORMATS[by_time["type"]]) if 1960 <= value.year <= 2159 else "__UNPARTITIONED__"
        if value is None:
            return "__NULL__"
        start, end, step = (int(by_range["range"][key]) for key in ("start", "end", "interval"))
        return (value - start) // step if start <= value < end else "__UNPARTITIONED__"

    return set(map(partition, values))


def count_partitions(table: Table, changed: list[Row], outcome: list[Row]) -> None:
    """Charges a job for the partitions of the `changed` rows, unless it or the table would have too many."""
    touched = partitions(table, changed)
    require(
        len(touched) <= MAX_PARTITIONS_PER_JOB,
        f"Too many partitions produced by query, allowed {MAX_PARTITIONS_PER_JOB}, query produces {len(touched)}",
    )
    require(len(partitions(table, outcome)) <= MAX_PARTITIONS, "Too many partitions in the table.")
    table.partition_changes += max(len(touched), 1)


def check_schemas_match(table: Table, fields: list[Field]) -> None:
    """A job's schema may leave out columns that can be NULL, but not change or add any."""

    def check(existing: list[Field], given: list[Field]) -> None:
        by_name = {field["name"].lower(): field for field in existing}
        for field in given:
            old = by_name.pop(field["name"].lower(), None) or {}
            same = (old.get("type"), old.get("mode", "NULLABLE")) == (field["type"], field.get("mode", "NULLABLE"))
            require(same, f"Provided Schema does not match Table {table.resource['id']}. Field {field['name']} differs")
            check(old.get("fields", []), field.get("fields", []))
        for field in by_name.values():
            require(field.get("mode") != "REQUIRED", f"Field {field['name']} is missing in new schema")

    check(table.fields, fields)


def shape(fields: list[Field], row: Row) -> Row:
    """The row with exactly these columns."""
    given = {name.lower(): value for name, value in row.items()}
    shaped = {}
    for field in fields:
        value = given.get(field["name"].lower())
        require(value is not None or field.get("mode") != "REQUIRED", f"Required field {field['name']} cannot be null")
        shaped[field["name"]] = [] if value is None and field.get("mode") == "REPEATED" else value
    return shaped


def write(table: Table, rows: list[Row], disposition: str, fields: list[Field] | None = None) -> None:
    """All or nothing. `fields` is the schema that comes with the rows, if any does."""
    require(disposition in ("WRITE_APPEND", "WRITE_EMPTY", "WRITE_TRUNCATE", "WRITE_TRUNCATE_DATA"), "Bad disposition.")
    if disposition == "WRITE_EMPTY" and table.rows:
        raise Fail(409, f"Already Exists: Table {table.resource['id']}")
    if fields and disposition != "WRITE_TRUNCATE":
        check_schemas_match(table, fields)

    new_fields = fields if fields and disposition == "WRITE_TRUNCATE" else table.fields
    rows = [shape(new_fields, row) for row in rows]
    kept = table.rows if disposition == "WRITE_APPEND" else []
    count_partitions(table, rows, kept + rows)

    if disposition == "WRITE_TRUNCATE":
        table.replace_schema(new_fields)
        table.resource.pop("tableConstraints", None)
        table.row_access_policies = []
    table.rows = kept + rows
