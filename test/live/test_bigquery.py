from urllib.parse import quote

import pytest
from google.cloud import bigquery

from harness.every_type import fill_with_every_type
from harness.verify import verdict

from .accounts import TIMEOUT, google_credentials, google_mapping, http_session, new_name, server_options


class Warehouse:
    """A dataset, which the first job creates, and a folder under the staging_uri, if there is one."""

    def __init__(self, db, options):
        self.db, self.dataset = db, new_name()
        self.options = options
        self.staging_uri = options.pop("staging_uri", "").rstrip("/")
        credentials = google_credentials(options)
        self.http = http_session(options)
        credentials.apply(self.http.headers)
        self.http.is_mtls = False
        endpoint = {"api_endpoint": options.get("endpoint")}
        self.client = bigquery.Client(options["project_id"], credentials, self.http, client_options=endpoint)

    def define(self, source, route, **keys):
        """The route "bucket" is the method "load" with the staging_uri."""
        if route == "bucket" and not self.staging_uri:
            pytest.skip('the options have no "staging_uri"')
        staging = {"staging_uri": f"{self.staging_uri}/{self.dataset}"} if route == "bucket" else {}
        self.db.create_server("warehouse", "rivet_bigquery", self.options | staging, google_mapping())
        sink = {"server": "warehouse", "dataset_id": self.dataset, "table_id": "t"}
        self.db.create_job("j", source, sink | {"method": "load" if staging else route} | keys)

    def select(self, columns):
        rows = self.client.query_and_wait(f"SELECT {columns} FROM `{self.dataset}.t` ORDER BY id")
        return [row.values() for row in rows]

    def delete_files(self):
        bucket, _, prefix = f"{self.staging_uri}/{self.dataset}/".removeprefix("gs://").partition("/")
        objects = f"{self.options.get('storage_endpoint', 'https://storage.googleapis.com')}/storage/v1/b/{bucket}/o"
        listing = self.http.get(objects, params={"prefix": prefix}, timeout=TIMEOUT)
        listing.raise_for_status()
        for item in listing.json().get("items", []):
            self.http.delete(f"{objects}/{quote(item['name'], safe='')}", timeout=TIMEOUT).raise_for_status()


@pytest.fixture
def warehouse(db):
    warehouse = Warehouse(db, server_options("BIGQUERY"))
    yield warehouse
    warehouse.client.delete_dataset(warehouse.dataset, delete_contents=True, not_found_ok=True)
    if warehouse.staging_uri:
        warehouse.delete_files()


@pytest.mark.parametrize("route", ["load", "write", "insert_all"])
def test_every_type(db, warehouse, route):
    fill_with_every_type(db, 20)
    warehouse.define({"table": "t"}, route, mode="append")
    db.run("j")
    assert verdict(db, "match").target_rows == 21


@pytest.mark.parametrize("route", ["load", "bucket", "write"])
def test_json_and_wide_decimals(db, warehouse, route):
    db.sql("""CREATE TABLE t AS SELECT 1 AS id, '{"a": "é"}'::jsonb AS j, 1e-12::numeric(30, 12) AS n""")
    warehouse.define({"table": "t"}, route)
    db.run("j")
    assert warehouse.select("JSON_VALUE(j, '$.a'), n * 1000000000000 = 1") == [("é", True)]


@pytest.mark.parametrize(
    ("route", "mode"),
    [("bucket", "replace"), ("load", "replace"), ("load", "upsert"), ("write", "upsert"), ("write", "changes")],
)
def test_second_run(db, warehouse, route, mode):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text, day date)")
    db.sql("INSERT INTO t SELECT i, 'old', current_date - i FROM generate_series(1, 3) i")
    source = {"table": "t", "replication": {"type": "full" if mode == "replace" else "incremental"}}
    warehouse.define(source, route, mode=mode, partition_by="day")
    db.run("j")
    db.sql("UPDATE t SET v = 'new' WHERE id = 2; INSERT INTO t VALUES (4, NULL, NULL)")
    db.run("j")
    assert warehouse.select("id, v") == [(1, "old"), (2, "new"), (3, "old"), (4, None)]
