"""What the account may not do: `bigquery.denied` holds permissions such as "bigquery.jobs.create"."""

from typing import TYPE_CHECKING

from ..faults import Fail
from ..rest import Reply, Route
from ..service import Request
from .api import TABLE_PATH, read_object

if TYPE_CHECKING:
    from .service import BigQuery

_BY_CALL = {
    "datasets.insert": "bigquery.datasets.create",
    "tables.get": "bigquery.tables.get",
    "tables.insert": "bigquery.tables.create",
    "tables.patch": "bigquery.tables.update",
    "insertAll": "bigquery.tables.updateData",
    "jobs.insert": "bigquery.jobs.create",
    "upload.begin": "bigquery.jobs.create",
}
_BY_STATEMENT = {"CREATE SCHEMA": "bigquery.datasets.create", "CREATE TABLE": "bigquery.tables.create"}


def _require(bigquery: "BigQuery", permission: str | None) -> None:
    if permission in bigquery.denied:
        raise Fail(403, f"Access Denied: Permission {permission} denied.", "accessDenied")


def admit(bigquery: "BigQuery", request: Request) -> None:
    _require(bigquery, _BY_CALL.get(request.name))


def dry_run(bigquery: "BigQuery", statement: str) -> Reply:
    """No job comes of it."""
    _require(bigquery, _BY_STATEMENT.get(" ".join(statement.split()[:2])))
    return Reply({"kind": "bigquery#job", "status": {"state": "DONE"}})


def _test(bigquery: "BigQuery", request: Request, **_: str) -> Reply:
    held = [name for name in read_object(request)["permissions"] if name not in bigquery.denied]
    return Reply({"permissions": held} if held else {})


ROUTES = [Route("tables.testIamPermissions", "POST", TABLE_PATH + ":testIamPermissions", _test)]
