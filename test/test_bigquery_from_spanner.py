"""Spanner to BigQuery, with no local table: pages, bookmarks, and values that PostgreSQL's types lack."""

import pytest

from cloud.faults import ALWAYS, Fail
from harness.bigquery_job import define, stored

SIX = [1, 2, 3, 4, 5, 6]
SOURCE = {"server": "shop", "table": "T"}
INCREMENTAL = SOURCE | {"replication": {"type": "incremental", "column": "id", "initial_value": 0}}


@pytest.fixture
def six_rows(db, spanner, bigquery):
    spanner.create_server(db, "shop")
    bigquery.create_server(db, "bigquery")
    spanner.create_table("T", {"id": "INT64"}, key=["id"]).upsert([(i,) for i in SIX])


def test_batch_size_0_sends_each_page(db, bigquery, six_rows):
    db.run(define(db, SOURCE | {"batch_size": 4}, batch_size=0))
    assert sorted(len(call.json["rows"]) for call in bigquery.calls("insertAll")) == [2, 4]


def test_case_4_the_last_request_fails(db, bigquery, six_rows):
    bigquery.faults.add(Fail(503), on="insertAll", containing='"id":6', times=ALWAYS)
    db.run_error(define(db, INCREMENTAL, batch_size=3, insert_id_field="id"))
    assert db.bookmark("j") is None
    bigquery.faults.clear()
    db.run("j")
    assert (stored(bigquery, "id"), db.bookmark("j")) == (SIX, "6")


def test_lost_table_is_not_recreated_without_its_rows(db, bigquery, six_rows):
    db.run(define(db, INCREMENTAL))
    bigquery.store.datasets.clear()
    assert "rivet_reset" in db.run_error("j").hint


def test_values_keep_what_postgres_would_lose(make_db, spanner, bigquery):
    db = make_db("LATIN1")
    spanner.create_server(db, "shop")
    bigquery.create_server(db, "bigquery")
    columns = {"id": "INT64", "s": "STRING(MAX)", "a": "ARRAY<STRING(MAX)>", "j": "JSON", "at": "TIMESTAMP"}
    row = {"id": 1, "s": "a\0東", "a": ["\0", "é"], "j": '{"k":"\\u0000"}', "at": "2024-01-01T00:00:00.000001100Z"}
    spanner.create_table("T", columns, key=["id"]).upsert([row])
    db.run(define(db, SOURCE, columns={"at": {"type": "text"}}))
    (arrived,) = bigquery.table("shop", "t").rows
    assert arrived["at"].replace("100Z", "1Z") == "2024-01-01T00:00:00.0000011Z"
    assert arrived | {"at": None} == row | {"j": {"k": "\0"}, "at": None}


def test_string_cursor_that_is_read_as_raw_utf8(db, spanner, bigquery, six_rows):
    table = spanner.create_table("U", {"id": "INT64", "u": "STRING(MAX)"}, key=["id"])
    define(db, {"server": "shop", "table": "U", "replication": {"type": "incremental", "column": "u", "lookback": 0}})
    for row in [(1, "a"), (2, "é")]:
        table.upsert([row])
        db.run("j")
    assert (stored(bigquery, "u"), db.bookmark("j")) == (["a", "é"], "é")
