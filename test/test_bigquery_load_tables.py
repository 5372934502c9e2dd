"""The load method on the stand-in: its jobs, its targets, their partitions, and the values that it takes."""

import re
from decimal import Decimal

import pytest

from cloud.bigquery import JSON_NULL
from harness.bigquery_job import JOB, define_load, incremental, stored

SIX = [1, 2, 3, 4, 5, 6]
both_routes = pytest.mark.parametrize("staging_uri", [None, "gs://bucket/staging"], ids=["direct", "bucket"])

# A query for rows whose files pass 4 MB, however they are compressed.
BULKY = "SELECT i AS id, (SELECT string_agg(sha512((i * 1000 + j)::text::bytea), '') FROM generate_series(1, 100) j) v"


@pytest.fixture
def staging_uri():
    return None


@pytest.fixture(autouse=True)
def six_rows(db, bigquery, staging_uri):
    bigquery.create_server(db, "bigquery")
    if staging_uri:
        db.sql(f"ALTER SERVER bigquery OPTIONS (ADD staging_uri '{staging_uri}')")
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT i, 'v' || i FROM generate_series(1, 6) i")
    yield
    assert bigquery.storage.buckets["bucket"] == {}
    assert {name for dataset in bigquery.store.datasets.values() for name in dataset.tables} <= {"t", "t__changes"}


def steps(bigquery):
    return [job.labels["rivet_op"] for job in bigquery.jobs.values()]


def insert_count(bigquery):
    return [*bigquery.jobs.values()][-1].configuration.get("query", "").count("INSERT")


def test_bad_definitions_are_refused_without_a_request(db, bigquery):
    sink = {"server": "bigquery", "dataset_id": "shop", "table_id": "t"}
    for keys, words in [
        ({"max_partitions_per_job": 0}, "sink.max_partitions_per_job"),
        ({"max_partitions_per_job": 4001}, "4000"),
        ({"max_file_mb": 0}, "sink.max_file_mb"),
        ({"batch_size": 5}, "batch_size"),
        ({"mode": "upsert", "method": "insert_all"}, "changes"),
    ]:
        assert words in db.create_job_error("j", {"table": "t"}, sink | keys).text, keys
    assert bigquery.requests == []


# Jobs


@both_routes
def test_jobs_are_labelled_and_recorded(db, bigquery):
    db.sql("ALTER SERVER bigquery OPTIONS (ADD location 'europe-west3')")
    db.sql("SELECT rivet_run(%s, run_id => 'Night 7')", [define_load(db, incremental())])
    (job,) = bigquery.jobs.values()
    labels = {"managed_by": "rivet", "rivet_job": "j", "rivet_op": "load", "rivet_table": "t__changes"}
    assert job.labels == labels | {"rivet_run": "night_7"}
    run = db.last_run(JOB)
    assert (run.remote_jobs, run.rows_landed, run.rows_written) == ([job.id], 6, 6)


@both_routes
def test_many_transactions_take_one_job_and_nothing_new_takes_none(db, bigquery):
    db.run(define_load(db, incremental()))
    db.sql("DO $$ BEGIN FOR i IN 7..2006 LOOP INSERT INTO t VALUES (i); COMMIT; END LOOP; END $$")
    assert db.run(JOB).rows_written == 2000
    bigquery.requests.clear()
    bigquery.storage.requests.clear()
    db.run(JOB)
    assert steps(bigquery) == ["load", "load"]
    assert bigquery.requests + bigquery.storage.requests == []
    assert len(bigquery.requests) <= 2


@pytest.mark.parametrize("staging_uri", ["gs://bucket/staging"])
def test_several_files_take_one_job(db, bigquery):
    source = {"query": f"{BULKY}, interval '1 day' AS i FROM generate_series(1, 400) i"}
    db.run(define_load(db, source, max_file_mb=1, columns={"i": {"type": "INTERVAL"}}))
    (job,) = bigquery.jobs.values()
    assert len(job.configuration["sourceUris"]) == 4
    assert stored(bigquery, "id") == [*range(1, 401)]


# Replacing


@both_routes
def test_replace_keeps_the_table_as_it_is(db, bigquery):
    columns = {"extra": "STRING", "v": "STRING", "id": "REQUIRED INT64"}
    table = bigquery.create_table("shop", "t", columns, clustering={"fields": ["v"]}, description="ours")
    table.rows.append({"extra": "x", "v": "old", "id": 9})
    table.row_access_policies.append("only_eu")
    fields = table.fields
    db.run(define_load(db, mode="replace"))
    assert (stored(bigquery, "id"), stored(bigquery, "v")[0], steps(bigquery)) == (SIX, "v1", ["load", "swap"])
    assert (bigquery.table("shop", "t"), table.fields, table.row_access_policies) == (table, fields, ["only_eu"])

    db.sql("TRUNCATE t")
    db.run(JOB)
    assert (table.rows, table.row_access_policies) == ([], ["only_eu"])


@both_routes
def test_replace_counts_the_rows_before_the_old_ones_go(db, bigquery):
    db.run(define_load(db))
    db.sql("UPDATE t SET id = id + 10")
    bigquery.rows_lost_by_loads = 1
    assert "took 5 of the 6 rows" in db.run_error(JOB).message
    assert stored(bigquery, "id") == SIX


def test_only_its_own_table_is_emptied_unasked(db, bigquery):
    db.run(define_load(db))
    db.run(JOB)
    own = bigquery.store.dataset(bigquery.project, "shop").tables.pop("t")
    other = bigquery.create_table("shop", "t", {"id": "INT64", "v": "STRING"}, labels=own.resource["labels"])
    other.rows.append({"id": 9, "v": "theirs"})
    assert '"mode": "replace"' in db.run_error(JOB).hint
    assert stored(bigquery, "id") == [9]


def test_table_of_a_failed_first_run_is_still_its_own(db, bigquery):
    db.sql("CREATE TABLE stop AS SELECT 1000 AS id")
    source = {"query": f"{BULKY}, '{{}}'::json doc FROM generate_series(1, 1000) i WHERE 1 / (i - (TABLE stop)) < 2"}
    assert db.run_error(define_load(db, source)).sqlstate == "22012"
    assert (bigquery.table("shop", "t").rows, db.sql("TABLE rivet.targets")) == ([], [])
    db.sql("UPDATE stop SET id = 0")
    assert [db.run(JOB).rows_written for _ in range(2)] == [1000, 1000]
    assert (len(stored(bigquery, "id")), db.notices) == (1000, [])


# Partitions


@both_routes
def test_ten_years_take_one_job_and_change_each_partition_once(db, bigquery):
    source = {"query": "SELECT i AS id, date '2014-01-01' + i * 7919 % 3653 AS d FROM generate_series(1, 7306) i"}
    db.run(define_load(db, source, partition_by="d"))
    assert (steps(bigquery), bigquery.table("shop", "t").partition_changes) == (["load"], 3653)


@both_routes
@pytest.mark.parametrize("mode", ["replace", "append"])
def test_wider_load_is_split_by_the_tables_own_partitioning(db, bigquery, mode):
    partitioning = {"type": "DAY", "field": "d"}
    table = bigquery.create_table("shop", "t", {"id": "INT64", "d": "DATE"}, timePartitioning=partitioning)
    source = {"query": "SELECT i AS id, date '2000-01-01' + i * 7919 % 4001 AS d FROM generate_series(1, 8002) i"}
    db.run(define_load(db, source, mode=mode, partition_by="DATE_TRUNC(d, YEAR)"))
    assert (stored(bigquery, "id"), insert_count(bigquery)) == ([*range(1, 8003)], 2)
    assert table.partition_changes == 4001


@pytest.mark.parametrize(
    ("partition_by", "value", "partitions"),
    [
        ("TIMESTAMP_TRUNC(p, HOUR)", "timestamptz '1969-12-31 22:00Z' + i * interval '30 min'", 7),
        ("DATETIME_TRUNC(p, MONTH)", "timestamp '2159-08-01' + i * interval '1 month' - interval '1 us'", 7),
        ("DATE_TRUNC(p, YEAR)", "(date '1959-01-01' + i * interval '6 months')::date", 7),
        ("RANGE_BUCKET(p, GENERATE_ARRAY(-5, 4, 2))", "i - 6", 7),
    ],
)
def test_each_kind_of_partition_is_split_at_its_bounds(db, bigquery, partition_by, value, partitions):
    source = {"query": f"SELECT i AS id, CASE WHEN i < 12 THEN {value} END AS p FROM generate_series(0, 12) i"}
    db.run(define_load(db, source, partition_by=partition_by, max_partitions_per_job=1))
    assert stored(bigquery, "id") == [*range(13)]
    assert insert_count(bigquery) == bigquery.table("shop", "t").partition_changes >= partitions


def test_large_direct_upload_may_turn_out_wide(db, bigquery):
    source = {"query": f"{BULKY}, '{{}}'::json doc, date '2024-01-01' + i / 999 AS d FROM generate_series(1, 1000) i"}
    db.run(define_load(db, source, partition_by="d", max_partitions_per_job=1))
    assert (len(stored(bigquery, "id")), insert_count(bigquery)) == (1000, 2)


def test_more_partitions_than_a_table_can_have(db, bigquery):
    source = {"query": "SELECT date '1990-01-01' + i AS d FROM generate_series(0, 10000) i"}
    error = db.run_error(define_load(db, source, partition_by="d"))
    assert (error.sqlstate, "MONTH" in error.hint, bigquery.jobs) == ("54000", True, {})


# Values


@both_routes
def test_json_lands_as_json(db, bigquery, staging_uri):
    db.sql("CREATE TYPE pair AS (n int, doc jsonb); ALTER TABLE t ADD doc json, ADD docs jsonb[], ADD p pair")
    db.sql(r"""UPDATE t SET doc = (ARRAY[E'{"a":\r\n "b\\n"}', 'null', '"text"', '9007199254740993', '[]'])[id]::json,
               docs = ARRAY['{"k": 1}'::jsonb], p = (id, '[1]'::jsonb)""")
    db.run(define_load(db))
    assert stored(bigquery, "doc") == [{"a": "b\n"}, JSON_NULL, "text", 9007199254740993, [], None]
    assert (stored(bigquery, "docs")[0], stored(bigquery, "p")[0]) == ([{"k": 1}], {"n": 1, "doc": [1]})
    (job,) = bigquery.jobs.values()
    assert job.kind == ("query" if staging_uri else "load")


@both_routes
@pytest.mark.parametrize(
    ("kind", "value", "landed"),
    [("INTERVAL", "interval '14 mon 3 days 4 s'", "1-2 3 0:0:4.000000"), ("GEOGRAPHY", "'POINT(1 2)'", "POINT(1 2)")],
)
def test_types_given_by_the_job(db, bigquery, kind, value, landed):
    db.run(define_load(db, {"query": f"SELECT 1 AS id, {value} AS v"}, columns={"v": {"type": kind}}))
    assert (bigquery.table("shop", "t").types["v"], stored(bigquery, "v")) == (kind, [landed])


@pytest.mark.parametrize("extra", ["", ", '{}'::json AS doc"], ids=["parquet", "json"])
def test_values_arrive_exactly_or_fail_clearly(db, bigquery, extra):
    def define(value, **keys):
        bigquery.store.datasets.clear()
        return define_load(db, {"query": f"SELECT 7 AS id, {value} AS v{extra}", "key": "id"}, **keys)

    db.run(define("0.9999999999999999::numeric"))
    assert stored(bigquery, "v") == [Decimal("0.9999999999999999")]

    db.run(define(r"'\x00ff'::bytea"))
    assert stored(bigquery, "v") == [b"\0\xff"]

    for value, landed in [
        ("1e-39::numeric", "0." + "0" * 38 + "1"),
        ("'-infinity'::timestamptz", "-infinity"),
        ("'infinity'::timestamp", "infinity"),
        ("'infinity'::date", "infinity"),
        ("""'{"n":18446744073709551616}'::jsonb""", '{"n": 18446744073709551616}'),
        ("'{1,NULL,3}'::int[]", [1, None, 3]),
    ]:
        error = db.run_error(define(value))
        assert ("(id)=(7)" in error.text, '"v"' in error.text, bigquery.store.datasets) == (True, True, {}), value
        remedy = re.search(r'"type": "(\w+)"', error.hint)[1]
        db.run(define(value, columns={"v": {"type": remedy}}))
        assert stored(bigquery, "v") == [landed]


@both_routes
def test_new_and_dropped_columns_are_followed(db, bigquery):
    db.run(define_load(db))
    db.sql("ALTER TABLE t DROP v, ADD n int DEFAULT 7")
    db.run(JOB)
    assert bigquery.table("shop", "t").rows == [{"id": i, "v": None, "n": 7} for i in SIX]


def test_null_is_not_mistaken_for_a_json_columns_default(db, bigquery):
    fields = [{"name": "id", "type": "INT64"}, {"name": "v", "type": "JSON", "defaultValueExpression": "JSON '1'"}]
    bigquery.create_table("shop", "t", fields)
    error = db.run_error(define_load(db, {"query": "SELECT 1 AS id, NULL::json AS v"}, mode="append"))
    assert ("Drop the default" in error.hint, bigquery.jobs) == (True, {})


def test_wide_rows(db, bigquery):
    db.sql("TRUNCATE t; INSERT INTO t SELECT i, repeat('x', 10000) FROM generate_series(1, 1200) i")
    db.sql("INSERT INTO t VALUES (1201, repeat('y', 11000000))")
    db.run(define_load(db))
    assert [len(value) for value in stored(bigquery, "v")] == [10000] * 1200 + [11000000]

    db.sql("TRUNCATE t; INSERT INTO t VALUES (1, repeat('z', 50000001))")
    error = db.run_error(JOB)
    assert (error.sqlstate, "(id)=(1)" in error.text, "50000000" in error.text) == ("54000", True, True)
    db.run(define_load(db, columns={"v": {"invalid": "null"}}))
    assert stored(bigquery, "v") == [None]
