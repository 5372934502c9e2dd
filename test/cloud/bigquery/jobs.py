"""Load, copy and query jobs. A job runs when it has been polled `job_polls` times, unless it is held."""

import re
import secrets
import unicodedata
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..faults import Fail
from ..google_errors import error_body
from ..rest import Reply, Route
from ..service import Request
from . import files, permissions, writes
from .api import PROJECT_PATH, read_object, require
from .schema import normalize_fields

if TYPE_CHECKING:
    from .queries import Result
    from .service import BigQuery

MAX_URIS = 10_000


@dataclass
class JobFault:
    """Jobs of a kind ("load", "copy", "query" or None for any) that end in `reason`, and change nothing."""

    reason: str
    message: str
    kind: str | None
    skip: int
    times: float
    fired: int = 0


@dataclass
class Job:
    resource: dict[str, Any]
    upload: bytes | None = None
    polls: int = 0
    result: "Result | None" = None

    @property
    def id(self) -> str:
        return str(self.resource["jobReference"]["jobId"])

    @property
    def kind(self) -> str:
        return next(kind for kind in ("load", "copy", "query") if kind in self.resource["configuration"])

    @property
    def configuration(self) -> dict[str, Any]:
        return dict(self.resource["configuration"][self.kind])

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.resource["configuration"].get("labels", {}))

    @property
    def done(self) -> bool:
        return bool(self.resource["status"]["state"] == "DONE")

    def end(self, failure: Fail | None = None) -> None:
        self.resource["status"] = {"state": "DONE"}
        if failure:
            (error,) = error_body(failure)["error"]["errors"]
            self.resource["status"] |= {"errorResult": error, "errors": [error]}


def _check_labels(labels: dict[str, str]) -> None:
    def allowed(text: str) -> bool:
        return len(text) <= 63 and all(c in "_-" or unicodedata.category(c) in ("Ll", "Lo", "Nd") for c in text)

    require(len(labels) <= 64, "Too many labels.")
    for key, value in labels.items():
        require(key[:1].isalpha() and allowed(key) and allowed(value), f'Label "{key}" has invalid characters.')


def _check_new(bigquery: "BigQuery", project: str, resource: dict[str, Any]) -> None:
    reference = resource.setdefault("jobReference", {})
    job_id = reference.setdefault("jobId", f"job_{secrets.token_hex(12)}")
    require(re.fullmatch(r"[A-Za-z0-9_-]{1,1024}", job_id), f'Invalid job ID "{job_id}".')
    require(reference.setdefault("projectId", project) == project, "The job's project differs from the URL's.")
    reference.setdefault("location", "US")
    configuration = resource.get("configuration", {})
    require(len({"load", "copy", "query"} & set(configuration)) == 1, "A job has exactly one configuration.")
    _check_labels(configuration.get("labels", {}))
    if job_id in bigquery.jobs:
        raise Fail(409, f"Already Exists: Job {project}:{job_id}")


def _add(bigquery: "BigQuery", project: str, resource: dict[str, Any], upload: bytes | None = None) -> Job:
    _check_new(bigquery, project, resource)
    job = Job(resource | {"kind": "bigquery#job", "status": {"state": "PENDING"}, "statistics": {}}, upload)
    bigquery.jobs[job.id] = job
    advance(bigquery, job)
    return job


def advance(bigquery: "BigQuery", job: Job) -> None:
    if job.done:
        return
    if bigquery.hold_jobs or job.polls < bigquery.job_polls:
        job.resource["status"] = {"state": "RUNNING" if job.polls else "PENDING"}
        return
    try:
        _strike(bigquery, job)
        job.resource["statistics"] = {"load": _load, "copy": _copy, "query": _query}[job.kind](bigquery, job)
        job.end()
    except Fail as failure:
        job.end(failure)


def _strike(bigquery: "BigQuery", job: Job) -> None:
    for fault in bigquery.job_faults:
        if fault.kind in (None, job.kind) and fault.fired < fault.times:
            fault.skip -= 1
            if fault.skip < 0:
                fault.fired += 1
                raise Fail(400, fault.message, fault.reason)


def _check_location(bigquery: "BigQuery", job: Job) -> None:
    if reference := job.configuration.get("destinationTable"):
        dataset = bigquery.store.dataset(reference.get("projectId", ""), reference.get("datasetId", ""))
        location = job.resource["jobReference"]["location"]
        if dataset.resource["location"].lower() != location.lower():
            raise Fail(404, f"Not found: Dataset {dataset.resource['id']} was not found in location {location}")


def _load(bigquery: "BigQuery", job: Job) -> dict[str, Any]:
    load = job.configuration
    uris = load.get("sourceUris", [])
    require((job.upload is None) == bool(uris) and len(uris) <= MAX_URIS, "A load takes an upload, or 1 to 10000 URIs.")
    sources = [job.upload] if job.upload is not None else [f for uri in uris for f in bigquery.storage.matching(uri)]
    declared = normalize_fields(load["schema"]["fields"]) if "schema" in load else None
    _check_location(bigquery, job)
    table = writes.find_destination(bigquery.store, load, declared)

    if load.get("sourceFormat") == "PARQUET":
        inference = load.get("parquetOptions", {}).get("enableListInference", False)
        decimals = load.get("decimalTargetTypes", ["NUMERIC"])
        names = load.get("columnNameCharacterMap", bigquery.character_map)
        read = files.ParquetReader(bool(declared), False, inference, decimals, names).read
    else:
        require(load.get("sourceFormat") == "NEWLINE_DELIMITED_JSON", "The stand-in loads Parquet and JSON.")
        read = files.read_json_lines  # type: ignore[assignment]
    rows = [row for data in sources for row in read(data, declared or table.fields)]
    rows = rows[: len(rows) - bigquery.rows_lost_by_loads]
    writes.write(table, rows, load.get("writeDisposition", "WRITE_APPEND"), declared)
    return {"load": {"outputRows": str(len(rows)), "inputFiles": str(len(sources)), "badRecords": "0"}}


def _copy(bigquery: "BigQuery", job: Job) -> dict[str, Any]:
    copy = job.configuration
    source = writes.find_table(bigquery.store, copy.get("sourceTable") or copy.get("sourceTables", [{}])[0])
    _check_location(bigquery, job)
    table = writes.find_destination(bigquery.store, source.resource | copy, source.fields)
    for key in ("timePartitioning", "rangePartitioning", "clustering"):
        require(source.resource.get(key) == table.resource.get(key), f"The tables' {key} must be the same.")
    writes.write(table, source.rows, copy.get("writeDisposition", "WRITE_EMPTY"), source.fields)
    return {"copy": {"copiedRows": str(len(source.rows))}}


def _query(bigquery: "BigQuery", job: Job) -> dict[str, Any]:
    from . import queries  # DuckDB and sqlglot are slow to import, and most tests do without them.

    query = job.configuration
    require(query.get("useLegacySql") is False, "The stand-in knows no legacy SQL, which is the default.")
    _check_location(bigquery, job)
    job.result = result = queries.run(bigquery, query.get("query", ""))
    if "destinationTable" in query:
        require(result.statement_type == "SELECT", "A destination table cannot be set for this statement.")
        table = writes.find_destination(bigquery.store, query, None)
        known = {column["name"].lower() for column in table.fields}
        require({name.lower() for name in result.columns} <= known, "Invalid schema update. Cannot add fields.")
        writes.write(table, result.rows, query.get("writeDisposition", "WRITE_EMPTY"))

    statistics: dict[str, Any] = {"statementType": result.statement_type}
    if result.statement_type == "LOAD_DATA":
        statistics["loadQueryStatistics"] = {"outputRows": str(result.changed_rows)}
    elif result.changed_rows is not None:
        statistics["numDmlAffectedRows"] = str(result.changed_rows)
    return {"query": statistics}


def _find(bigquery: "BigQuery", request: Request, project: str, job_id: str) -> Job:
    job = bigquery.jobs.get(job_id)
    location = job.resource["jobReference"]["location"].lower() if job else ""
    asked = request.query.get("location", location if location in ("us", "eu") else "").lower()
    if not job or asked != location:
        raise Fail(404, f"Not found: Job {project}:{job_id}")
    return job


def _poll(bigquery: "BigQuery", job: Job) -> Job:
    job.polls += 1
    advance(bigquery, job)
    return job


def insert_job(bigquery: "BigQuery", request: Request, project: str) -> Reply:
    resource = read_object(request)
    if resource.get("configuration", {}).get("dryRun"):
        return permissions.dry_run(bigquery, resource["configuration"]["query"]["query"])
    return Reply(_add(bigquery, project, resource).resource)


def get_job(bigquery: "BigQuery", request: Request, **path: str) -> Reply:
    return Reply(_poll(bigquery, _find(bigquery, request, **path)).resource)


def cancel_job(bigquery: "BigQuery", request: Request, **path: str) -> Reply:
    job = _find(bigquery, request, **path)
    if not job.done:
        job.end(Fail(400, "Job execution was cancelled: User requested cancellation", "stopped"))
    return Reply({"job": job.resource})


def begin_upload(bigquery: "BigQuery", request: Request, project: str) -> Reply:
    """The job exists only once its upload is complete."""
    resource = read_object(request)
    _check_new(bigquery, project, resource)
    return bigquery.uploads.begin(
        bigquery.url, request, lambda data, _: Reply(_add(bigquery, project, resource, data).resource)
    )


def _results(job: Job, page_rows: int, start: int = 0) -> Reply:
    reply = {"jobReference": job.resource["jobReference"], "jobComplete": job.done}
    if error := job.resource["status"].get("errorResult"):
        raise Fail(404 if error["reason"] == "notFound" else 400, error["message"], error["reason"])
    if result := job.result:
        reply["schema"] = {"fields": [{"name": name, "type": "STRING"} for name in result.columns]}
        reply["totalRows"] = str(len(result.rows))
        cells = [
            [None if v is None else str(v).lower() if isinstance(v, bool) else str(v) for v in row.values()]
            for row in result.rows[start : start + page_rows]
        ]
        if start + page_rows < len(result.rows):
            reply["pageToken"] = f"{start + page_rows}+/=="
        if cells:
            reply["rows"] = [{"f": [{"v": cell} for cell in row]} for row in cells]
    return Reply(reply)


def run_query(bigquery: "BigQuery", request: Request, project: str) -> Reply:
    body = read_object(request)
    require(len(body.get("requestId", "")) <= 36, "The requestId is too long.")
    configuration = {"query": body, "labels": body.get("labels", {})}
    resource = {"jobReference": {"location": body.get("location", "US")}, "configuration": configuration}
    return _results(_add(bigquery, project, resource), bigquery.page_rows)


def get_query_results(bigquery: "BigQuery", request: Request, **path: str) -> Reply:
    job = _poll(bigquery, _find(bigquery, request, **path))
    if bigquery.incomplete_results > 0:
        bigquery.incomplete_results -= 1
        return Reply({"jobReference": job.resource["jobReference"], "jobComplete": False})
    return _results(job, bigquery.page_rows, int(request.query.get("pageToken", "0").removesuffix("+/==")))


_UPLOAD_PATH = f"/upload{PROJECT_PATH}/jobs"

ROUTES = [
    Route("jobs.insert", "POST", PROJECT_PATH + "/jobs", insert_job),
    Route("jobs.get", "GET", PROJECT_PATH + "/jobs/{job_id}", get_job),
    Route("jobs.cancel", "POST", PROJECT_PATH + "/jobs/{job_id}/cancel", cancel_job),
    Route("jobs.query", "POST", PROJECT_PATH + "/queries", run_query),
    Route("jobs.getQueryResults", "GET", PROJECT_PATH + "/queries/{job_id}", get_query_results),
    Route("upload.begin", "POST", _UPLOAD_PATH, begin_upload),
    Route("upload.put", "PUT", _UPLOAD_PATH, lambda bigquery, request, project: bigquery.uploads.put(request)),
    Route("upload.cancel", "DELETE", _UPLOAD_PATH, lambda bigquery, request, project: bigquery.uploads.cancel(request)),
]
