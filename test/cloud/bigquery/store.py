"""The datasets and tables that the stand-in holds."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from ..faults import Fail
from . import schema
from .api import require


@dataclass
class Table:
    """`resource` is what tables.get returns; `rows` holds a dict of Python values for each row.

    INTEGER is int, NUMERIC Decimal, BYTES bytes, the times are datetime's types (TIMESTAMP in UTC),
    JSON is parsed (its null is JSON_NULL), RECORD a dict, RANGE a pair, and INTERVAL stays text.
    """

    resource: dict[str, Any]
    rows: list[dict[str, Any]] = field(default_factory=list)
    insert_ids: dict[str, float] = field(default_factory=dict)
    # Each schema that the table has had, with the monotonic time when it was set.
    schemas: list[tuple[float, list[schema.Field]]] = field(default_factory=list)
    # A test's own marks, which only WRITE_TRUNCATE and LOAD DATA OVERWRITE remove.
    row_access_policies: list[str] = field(default_factory=list)
    # What jobs have used of the table's daily quota.
    partition_changes: int = 0
    streamed_rows: int = 0

    @property
    def fields(self) -> list[schema.Field]:
        return list(self.resource["schema"]["fields"])

    @property
    def types(self) -> dict[str, str]:
        """Each column's type as the service names it, such as "INTEGER" or "REPEATED STRING"."""
        return {
            column["name"]: ("REPEATED " if column.get("mode") == "REPEATED" else "") + column["type"]
            for column in self.fields
        }

    def column(self, name: str) -> list[Any]:
        return [row[name] for row in self.rows]

    def replace_schema(self, fields: list[schema.Field]) -> None:
        """As a job may, and a patch may not."""
        self.resource = self.resource | {"schema": {"fields": fields}, "etag": secrets.token_urlsafe(16)}
        self.schemas.append((time.monotonic(), fields))

    def update(self, changes: dict[str, Any]) -> None:
        resource = self.resource | changes | {"etag": secrets.token_urlsafe(16)}
        fields = schema.normalize_fields((resource.get("schema") or {}).get("fields", []))
        resource["schema"] = {"fields": fields}
        schema.check_layout(resource)
        if self.schemas:
            schema.check_evolution(self.fields, fields)
        self.resource = resource
        self.schemas.append((time.monotonic(), fields))
        for row in self.rows:
            for column in fields:
                row.setdefault(column["name"], [] if column.get("mode") == "REPEATED" else None)


@dataclass
class Dataset:
    resource: dict[str, Any]
    tables: dict[str, Table] = field(default_factory=dict)


class Store:
    def __init__(self) -> None:
        self.datasets: dict[tuple[str, str], Dataset] = {}

    def dataset(self, project: str, dataset: str) -> Dataset:
        schema.check_dataset_id(dataset)
        if (project, dataset) not in self.datasets:
            raise Fail(404, f"Not found: Dataset {project}:{dataset}")
        return self.datasets[project, dataset]

    def table(self, project: str, dataset: str, table: str) -> Table:
        schema.check_table_id(table)
        tables = self.dataset(project, dataset).tables
        if table not in tables:
            raise Fail(404, f"Not found: Table {project}:{dataset}.{table}")
        return tables[table]

    def add_dataset(self, project: str, resource: dict[str, Any]) -> Dataset:
        reference = {"projectId": project} | resource.get("datasetReference", {})
        name = reference.get("datasetId", "")
        schema.check_dataset_id(name)
        require(reference["projectId"] == project, "The dataset's project differs from the URL's.")
        if (project, name) in self.datasets:
            raise Fail(409, f"Already Exists: Dataset {project}:{name}")
        given = {"kind": "bigquery#dataset", "id": f"{project}:{name}", "location": "US"} | resource
        dataset = self.datasets[project, name] = Dataset(given | {"datasetReference": reference})
        return dataset

    def add_table(self, project: str, dataset: str, resource: dict[str, Any]) -> Table:
        parent = self.dataset(project, dataset)
        reference = resource.get("tableReference", {})
        name = reference.get("tableId", "")
        schema.check_table_id(name)
        require(
            (reference.get("projectId"), reference.get("datasetId")) == (project, dataset),
            "The table's project and dataset must be given, and be those of the URL.",
        )
        if name in parent.tables:
            raise Fail(409, f"Already Exists: Table {project}:{dataset}.{name}")
        table = Table(
            {
                "kind": "bigquery#table",
                "id": f"{project}:{dataset}.{name}",
                "type": "VIEW" if "view" in resource else "TABLE",
                "location": parent.resource["location"],
                "creationTime": str(time.time_ns() // 10**6),
                "numRows": "0",
            }
        )
        table.update(resource)
        parent.tables[name] = table
        return table
