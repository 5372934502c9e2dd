"""The calls that get, create and change datasets and tables."""

from typing import TYPE_CHECKING

from ..faults import Fail
from ..rest import Reply, Route
from ..service import Request
from .api import DATASET_PATH, PROJECT_PATH, TABLE_PATH, read_object, require

if TYPE_CHECKING:
    from .service import BigQuery

TABLES_PER_PAGE = 50


def get_dataset(bigquery: "BigQuery", _: Request, **path: str) -> Reply:
    return Reply(bigquery.store.dataset(**path).resource)


def insert_dataset(bigquery: "BigQuery", request: Request, project: str) -> Reply:
    return Reply(bigquery.store.add_dataset(project, read_object(request)).resource)


def patch_dataset(bigquery: "BigQuery", request: Request, **path: str) -> Reply:
    resource, changes = bigquery.store.dataset(**path).resource, read_object(request)
    location = resource["location"]
    require(changes.get("location", location) == location, "A dataset's location is permanent.")
    resource.update(changes)
    return Reply(resource)


def get_table(bigquery: "BigQuery", _: Request, **path: str) -> Reply:
    table = bigquery.store.table(**path)
    # Rows from insertAll stay in the streaming buffer, which numRows does not count.
    buffer = {"streamingBuffer": {"estimatedRows": str(table.streamed_rows)}} if table.streamed_rows else {}
    return Reply(table.resource | {"numRows": str(max(len(table.rows) - table.streamed_rows, 0))} | buffer)


def list_tables(bigquery: "BigQuery", request: Request, **path: str) -> Reply:
    """In order of their IDs. The service may send fewer than maxResults, and the stand-in does."""
    tables = bigquery.store.dataset(**path).tables
    names = [name for name in sorted(tables) if name > request.query.get("pageToken", "")]
    page = [{"tableReference": tables[name].resource["tableReference"]} for name in names[:TABLES_PER_PAGE]]
    more = {"nextPageToken": names[TABLES_PER_PAGE - 1]} if len(names) > TABLES_PER_PAGE else {}
    return Reply({"kind": "bigquery#tableList"} | ({"tables": page} if page else {}) | more)


def delete_table(bigquery: "BigQuery", _: Request, project: str, dataset: str, table: str) -> Reply:
    bigquery.store.table(project, dataset, table)
    del bigquery.store.dataset(project, dataset).tables[table]
    return Reply(status=204)


def insert_table(bigquery: "BigQuery", request: Request, project: str, dataset: str) -> Reply:
    return Reply(bigquery.store.add_table(project, dataset, read_object(request)).resource)


def patch_table(bigquery: "BigQuery", request: Request, **path: str) -> Reply:
    table, changes = bigquery.store.table(**path), read_object(request)
    if request.headers.get("if-match", table.resource["etag"]) != table.resource["etag"]:
        raise Fail(412, "Precondition check failed.")
    for key in ("timePartitioning", "rangePartitioning"):
        current = table.resource.get(key)
        require(changes.get(key, current) == current, "Cannot change a table's partitioning.")
    table.update(changes)
    return Reply(table.resource)


ROUTES = [
    Route("datasets.get", "GET", DATASET_PATH, get_dataset),
    Route("datasets.insert", "POST", PROJECT_PATH + "/datasets", insert_dataset),
    Route("datasets.patch", "PATCH", DATASET_PATH, patch_dataset),
    Route("tables.get", "GET", TABLE_PATH, get_table),
    Route("tables.list", "GET", DATASET_PATH + "/tables", list_tables),
    Route("tables.insert", "POST", DATASET_PATH + "/tables", insert_table),
    Route("tables.delete", "DELETE", TABLE_PATH, delete_table),
    Route("tables.patch", "PATCH", TABLE_PATH, patch_table),
]
