"""Google's own client runs load, copy and query jobs on the stand-in."""

import datetime
import decimal
import io

import pyarrow
import pyarrow.parquet
import pytest
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery as google

from .bigquery import BigQuery

ROW = {"id": 1, "n": decimal.Decimal("1.5"), "at": datetime.datetime(2024, 2, 29, 1, 2, 3), "tags": ["a"]}
COLUMNS = {"id": "INT64", "n": "NUMERIC", "at": "DATETIME", "tags": "REPEATED STRING"}


@pytest.fixture
def service(start):
    service = start(BigQuery())
    service.job_polls = 0
    service.create_table("d", "t", COLUMNS)
    return service


@pytest.fixture
def client(service):
    return google.Client(service.project, AnonymousCredentials(), client_options={"api_endpoint": service.url})


def parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    return file.getvalue()


def load(client, declare=True, job_id=None, **settings):
    configuration = google.LoadJobConfig(source_format="PARQUET", **settings)
    configuration.parquet_options = google.ParquetOptions.from_api_repr({"enableListInference": True})
    if declare:
        configuration.schema = client.get_table("d.t").schema
    return client.load_table_from_file(
        io.BytesIO(parquet([ROW])), "d.t", job_id=job_id, job_config=configuration
    ).result()


def test_upload_loads_once_per_id(service, client):
    assert load(client, job_id="one").output_rows == 1
    with pytest.raises(exceptions.Conflict):
        load(client, job_id="one")
    assert service.table("d", "t").rows == [ROW]


def test_datetime_needs_a_schema(client):
    with pytest.raises(exceptions.BadRequest, match="changed type"):
        load(client, declare=False)


@pytest.mark.parametrize(("disposition", "policies"), [("WRITE_TRUNCATE", []), ("WRITE_TRUNCATE_DATA", ["p"])])
def test_only_one_way_to_overwrite_keeps_policies(service, client, disposition, policies):
    load(client)
    service.table("d", "t").row_access_policies = ["p"]
    load(client, write_disposition=disposition)
    assert (service.table("d", "t").rows, service.table("d", "t").row_access_policies) == ([ROW], policies)


def test_statements_and_views(service, client):
    service.storage.buckets["bucket"]["a/1.parquet"] = parquet([ROW, ROW | {"id": 2}])
    client.query(
        "LOAD DATA INTO `d`.`t` (`id` INT64, `n` NUMERIC, `at` DATETIME, `tags` ARRAY<STRING>) "
        "FROM FILES (format = 'PARQUET', enable_list_inference = true, uris = ['gs://bucket/a/*'])"
    ).result()
    client.copy_table("d.t", "d.u").result()
    with pytest.raises(exceptions.BadRequest, match="too few"):
        client.query(
            "BEGIN TRANSACTION; TRUNCATE TABLE d.u;"
            "ASSERT (SELECT COUNT(*) FROM d.t) = 3 AS 'too few'; COMMIT TRANSACTION"
        ).result(job_retry=None)

    view = google.Table(f"{service.project}.d.v")
    view.view_query = "SELECT * FROM `d.u` AS x WHERE TRUE QUALIFY ROW_NUMBER() OVER (PARTITION BY x.n ORDER BY id) = 1"
    client.create_table(view)
    assert service.query("SELECT * FROM d.v") == [ROW]


def test_merge(service, client):
    def merge(source, on="t.id = s.id"):
        clauses = """WHEN MATCHED AND s.v IS NULL THEN DELETE WHEN MATCHED THEN UPDATE SET v = s.v
                     WHEN NOT MATCHED THEN INSERT (id, v) VALUES (s.id, s.v)"""
        job = client.query(f"MERGE d.m t USING ({source}) s ON {on} {clauses}")
        job.result(job_retry=None)
        return job

    table = service.create_table("d", "m", {"id": "REQUIRED INT64", "v": "STRING"})
    table.rows = [{"id": 1, "v": "a"}, {"id": 2, "v": "b"}]
    assert merge("SELECT 1 id, 'A' v UNION ALL SELECT 2, NULL UNION ALL SELECT 3, 'c'").num_dml_affected_rows == 3
    for arguments, words in [
        (["SELECT 1 id, 'x' v UNION ALL SELECT 1, 'y'"], "at most one source row"),
        (["SELECT 1 id, 'x' v UNION ALL SELECT NULL, 'y'"], "cannot be null"),
        (["SELECT 1 id, 'x' v", "t.id = s.id OR t.id IS NULL"], "without an equality"),
    ]:
        with pytest.raises(exceptions.BadRequest, match=words):
            merge(*arguments)
    assert sorted(table.column("v")) == ["A", "c"]
