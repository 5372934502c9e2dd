"""What the services' documents allow, and their emulators and our stand-ins do only when asked."""

import math
from decimal import Decimal

import pytest

from cloud.faults import Fail
from cloud.spanner import Shape
from harness.bigquery_job import define_load, insert_all, stored
from harness.verify import ranges, verdict


def test_transactions_of_one_instant_all_reach_insert_all(db, spanner, bigquery):
    items = spanner.create_table("items", {"id": "INT64", "v": "STRING(MAX)"}, key=["id"])
    spanner.create_change_stream("feed")
    source = {"table": "items", "replication": {"type": "cdc", "change_stream": "feed"}}
    bigquery.create_server(db, "bigquery")
    db.create_job("j", source | {"server": spanner.create_server(db, "shop")}, insert_all(mode="changes"))
    db.run("j")

    with spanner.database.at_one_time():
        items.upsert([(1, "a")])
        items.upsert([(2, "a")])
    db.run("j")
    assert bigquery.query("SELECT id FROM shop.t ORDER BY id") == [{"id": 1}, {"id": 2}]
    assert len(bigquery.query("SELECT DISTINCT __pos, __seq FROM shop.t__changes WHERE id IS NOT NULL")) == 1


def test_query_that_began_its_transaction_resumes_under_its_id(db, spanner):
    spanner.create_table("T", {"id": "INT64"}, key=["id"]).upsert([(i,) for i in range(20)])
    db.sql(f"CREATE FOREIGN TABLE t (id bigint) SERVER {spanner.create_server(db, 'shop')}")
    db.sql("TABLE t")
    spanner.shape = Shape(message_size=10, token_every=1)
    spanner.faults.add(Fail("UNAVAILABLE"), on="ExecuteStreamingSql", containing="`id` FROM", after=2)
    assert db.column("TABLE t") == list(range(20))

    broken, resumed = (call.message for call in spanner.calls("ExecuteStreamingSql")[-2:])
    assert broken.transaction.HasField("begin")
    assert resumed.resume_token and resumed.transaction.id


def test_load_data_takes_wide_decimals(db, bigquery):
    bigquery.create_server(db, "bigquery", staging_uri="gs://bucket")
    db.sql("CREATE TABLE t AS SELECT 1 AS id, '{}'::jsonb AS j, 1e-20::numeric(40, 20) AS n")
    db.run(define_load(db))
    assert [job.configuration["query"].split()[0] for job in bigquery.jobs.values()] == ["LOAD"]
    assert stored(bigquery, "n") == [Decimal("1e-20")]


@pytest.mark.parametrize("kind", ["text", "jsonb"], ids=["load job", "LOAD DATA"])
def test_project_that_renames_flexible_columns(db, bigquery, kind):
    bigquery.create_server(db, "bigquery", staging_uri="gs://bucket")
    bigquery.character_map = "V1"
    db.sql(f"""CREATE TABLE t AS SELECT 1 AS id, '1'::{kind} AS other, 2 AS "a b" """)
    db.run(define_load(db))
    assert stored(bigquery, "a b") == [2]


def test_query_result_that_is_late_and_in_pages(db, bigquery):
    bigquery.create_server(db, "bigquery", location="europe-west3")
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 20)")
    db.run(define_load(db))
    bigquery.page_rows, bigquery.incomplete_results = 3, 2
    assert verdict(db, "match").target_rows == 20

    db.sql("DELETE FROM t WHERE id = 19")
    assert [(source, target) for *_, source, target in ranges(db)] == [(0, 1)]
    assert any("pageToken" in call.query for call in bigquery.calls("jobs.getQueryResults"))

    bigquery.incomplete_results = math.inf
    assert "not complete" in verdict(db, "failed").detail
