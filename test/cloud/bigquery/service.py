"""The BigQuery stand-in as tests see it."""

from collections.abc import Callable
from typing import Any

from ..auth import GoogleApi, GoogleAuth
from ..faults import Fail
from ..rest import RestService
from ..service import Request
from ..tls import Identity
from . import api, insert_all, resources
from .schema import Field
from .store import Store, Table


class BigQuery(RestService, GoogleApi):
    """BigQuery's REST API.

        bigquery.create_table("shop", "orders", {"id": "REQUIRED INT64", "tags": "REPEATED STRING"})
        bigquery.fail_rows(lambda row: row["id"] == 3, "backendError")
        ...
        assert bigquery.table("shop", "orders").rows == [{"id": 3, "tags": ["a"]}]
        assert len(bigquery.calls("insertAll")[0].json["rows"]) == 1

    Calls are named "insertAll", and "datasets." or "tables." with "get", "insert" or "patch".
    Settings, besides those of every Service:

    - `metadata_delay`: seconds until insertAll sees a new table (notFound) or a new column.
    - `deduplication_seconds`: how long an insertId is remembered.
    """

    wrapper = "rivet_bigquery"

    def __init__(
        self,
        auth: GoogleAuth | None = None,
        tls: Identity | None = None,
        project: str = "test-project",
    ) -> None:
        self.auth = auth
        self.project = project
        self.store = Store()
        self.metadata_delay = 0.0
        self.deduplication_seconds = 60.0
        self.row_faults: list[insert_all.RowFault] = []
        super().__init__([*resources.ROUTES, *insert_all.ROUTES], tls)

    def server_options(self) -> dict[str, str]:
        return {"project_id": self.project} | super().server_options()

    def table(self, dataset: str, table: str) -> Table:
        return self.store.table(self.project, dataset, table)

    def create_table(self, dataset: str, table: str, columns: dict[str, str] | list[Field], **resource: Any) -> Table:
        """Create a table, and its dataset if missing. `resource` adds keys like `clustering`.

        `columns` maps names to "[MODE] TYPE", or is a list of the API's field objects.
        """
        if isinstance(columns, dict):
            columns = [_field(name, *kind.split()[::-1]) for name, kind in columns.items()]
        reference = {"projectId": self.project, "datasetId": dataset}
        resource |= {"tableReference": reference | {"tableId": table}, "schema": {"fields": columns}}
        with self.lock:
            if (self.project, dataset) not in self.store.datasets:
                self.store.add_dataset(self.project, {"datasetReference": reference})
            return self.store.add_table(self.project, dataset, resource)

    def fail_rows(self, where: Callable[[dict[str, Any]], bool], reason: str, times: float = 1) -> insert_all.RowFault:
        """Put the rows that `where` picks in insertErrors, in `times` requests (or ALWAYS).

        The reason "invalid" stops the rest of the request; with any other the rest is stored.
        """
        self.row_faults.append(insert_all.RowFault(where, reason, times))
        return self.row_faults[-1]

    def _admit(self, request: Request) -> None:
        if self.auth:
            self.auth.verify(request, "bigquery")

    def _error_body(self, failure: Fail) -> Any:
        return api.error_body(failure)


def _field(name: str, kind: str, mode: str = "NULLABLE") -> Field:
    return {"name": name, "type": kind, "mode": mode}
