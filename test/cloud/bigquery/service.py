"""The BigQuery stand-in as tests see it."""

from collections.abc import Callable
from typing import Any

from ..auth import GoogleApi, GoogleAuth
from ..faults import Fail
from ..google_errors import error_body
from ..rest import RestService
from ..service import Request
from ..storage import Storage
from ..tls import Identity
from ..uploads import Uploads
from . import insert_all, jobs, permissions, resources
from .schema import Field
from .store import Store, Table
from .write_service import StorageWrite


class BigQuery(RestService, GoogleApi):
    """BigQuery's REST API.

        bigquery.create_table("shop", "orders", {"id": "REQUIRED INT64", "tags": "REPEATED STRING"})
        bigquery.fail_rows(lambda row: row["id"] == 3, "backendError")
        ...
        assert bigquery.table("shop", "orders").rows == [{"id": 3, "tags": ["a"]}]
        assert len(bigquery.calls("insertAll")[0].json["rows"]) == 1

    Calls are named "insertAll"; "datasets." or "tables." with "get", "insert", "patch" or "delete"; "jobs." with
    "insert", "get", "cancel", "query" or "getQueryResults"; and "upload." with "begin", "put" or "cancel".
    `jobs` holds each job by its id, `uploads` the direct uploads, `storage` is Cloud Storage, and `write`
    the Storage Write API.
    Settings, besides those of every Service:

    - `metadata_delay`: seconds until insertAll sees a new table (notFound) or a new column.
    - `denied`: permissions that the account lacks; `permissions.py` says which calls need them.
    - `job_polls`: how often a job must be asked for before it runs; with 0 it runs as it is inserted.
    - `hold_jobs`: no job runs until `release_jobs()`.
    - `character_map`: the project's default for loads; "V1" puts `_` for other than plain characters of a name.
    - `page_rows`: the most rows in a page of a query's result.
    - `incomplete_results`: so many requests for a result are told that the job is not complete.
    - `rows_lost_by_loads`: each load job succeeds without so many of its rows.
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
        self.denied: set[str] = set()
        self.metadata_delay = 0.0
        self.deduplication_seconds = 60.0
        self.row_faults: list[insert_all.RowFault] = []
        self.jobs: dict[str, jobs.Job] = {}
        self.job_faults: list[jobs.JobFault] = []
        self.job_polls = 1
        self.hold_jobs = False
        self.character_map = "STRICT"
        self.page_rows = 1000
        self.incomplete_results = 0.0
        self.rows_lost_by_loads = 0
        self.uploads = Uploads()
        self.storage = Storage(auth, tls)
        super().__init__([*resources.ROUTES, *insert_all.ROUTES, *jobs.ROUTES, *permissions.ROUTES], tls)
        self.write = StorageWrite(self)

    def stop(self) -> None:
        self.storage.stop()
        self.write.stop()
        super().stop()

    def server_options(self) -> dict[str, str]:
        endpoints = {"storage_endpoint": self.storage.url, "write_endpoint": self.write.url}
        return {"project_id": self.project} | endpoints | super().server_options()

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

    def fail_jobs(
        self, reason: str, message: str = "scripted failure", kind: str | None = None, nth: int = 1, times: float = 1
    ) -> jobs.JobFault:
        """End `times` jobs of a kind ("load", "copy" or "query") with this errorResult, from the `nth` on."""
        self.job_faults.append(jobs.JobFault(reason, message, kind, nth - 1, times))
        return self.job_faults[-1]

    def release_jobs(self) -> None:
        """Run every job that has not ended, as the service would with nobody asking."""
        with self.lock:
            self.hold_jobs = False
            for job in self.jobs.values():
                job.polls = max(job.polls, self.job_polls)
                jobs.advance(self, job)

    def query(self, sql: str) -> list[dict[str, Any]]:
        """The rows of a statement, such as a SELECT from a view. `queries.py` says what it knows."""
        from . import queries

        with self.lock:
            return queries.run(self, sql).rows

    def _admit(self, request: Request) -> None:
        if self.auth and "upload_id" not in request.query:
            self.auth.verify(request, "bigquery")
        permissions.admit(self, request)

    def _error_body(self, failure: Fail) -> Any:
        return error_body(failure)


def _field(name: str, kind: str, mode: str = "NULLABLE") -> Field:
    return {"name": name, "type": kind, "mode": mode}
