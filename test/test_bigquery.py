"""The BigQuery sink: its definition, its table, and insertAll's batches and faults."""

import time
from pathlib import Path

import pytest

from cloud.faults import ALWAYS, Fail, LostReply, Malformed, Reset, Stall, Truncated
from harness.bigquery_job import define, insert_all, stored


@pytest.fixture(autouse=True)
def six_rows(db, bigquery):
    bigquery.create_server(db, "bigquery")
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT i, 'v' || i FROM generate_series(1, 6) i")


SIX = [1, 2, 3, 4, 5, 6]


def batch_sizes(bigquery):
    return sorted((len(call.json["rows"]) for call in bigquery.calls("insertAll")), reverse=True)


# The definition


def test_bad_definitions_are_refused_without_a_request(db, bigquery):
    for keys, words in [
        ({"method": "stream"}, '"insert_all"'),
        ({"mode": None}, "append"),
        ({"mode": "replace"}, "append"),
        ({"dataset_id": None}, "sink.dataset_id"),
        ({"dataset_id": "acme.shop"}, '"project_id"'),
        ({"table_id": "../other?x="}, "sink.table_id"),
        ({"project_id": ".."}, "sink.project_id"),
        ({"batch_size": -1}, "sink.batch_size"),
        ({"batchsize": 5}, '"batch_size"'),
        ({"partition_by": "EXTRACT(YEAR FROM at)"}, "DATE(column)"),
        ({"partition_by": "TIMESTAMP_TRUNC(at, WEEK)"}, "MONTH"),
        ({"partition_by": "RANGE_BUCKET(id, GENERATE_ARRAY(0, 10, 0))"}, "sink.partition_by"),
        ({"cluster_by": list("abcde")}, "at most 4"),
        ({"columns": {"v": {"type": "STRNG"}}}, '"STRING"'),
    ]:
        assert words in db.create_job_error("j", {"table": "t"}, insert_all(**keys)).text, keys
    assert bigquery.requests == []


# The table


def test_creates_dataset_and_table(db, bigquery):
    db.sql("ALTER SERVER bigquery OPTIONS (ADD location 'EU')")
    run = db.run(define(db, table_id="Größe 1-a"))
    table = bigquery.table("shop", "Größe 1-a")
    assert (table.resource["location"], table.types) == ("EU", {"id": "INTEGER", "v": "STRING"})
    assert table.rows == [{"id": i, "v": f"v{i}"} for i in SIX]
    assert (run.rows_written, run.bytes) == (6, len(bigquery.calls("insertAll")[0].body))


def test_empty_source_creates_the_table_and_sends_nothing(db, bigquery):
    db.run(define(db, {"table": "t", "where": "false"}))
    assert (bigquery.table("shop", "t").rows, bigquery.calls("insertAll")) == ([], [])


def test_existing_dataset_needs_no_right_to_create_one(db, bigquery):
    bigquery.create_table("shop", "other", {"id": "INT64"})
    db.run(define(db))
    assert (stored(bigquery, "id"), bigquery.calls("datasets.insert")) == (SIX, [])


def test_lost_replies_to_creation(db, bigquery):
    rules = [bigquery.faults.add(LostReply(), on=name) for name in ("datasets.insert", "tables.insert")]
    db.run(define(db))
    assert (stored(bigquery, "id"), [rule.fired for rule in rules]) == (SIX, [1, 1])


def test_table_created_otherwise_meanwhile(db, bigquery):
    bigquery.create_table("shop", "t", {"id": "FLOAT64", "v": "STRING"})
    bigquery.faults.add(Fail(404), on="tables.get")
    assert "with other columns" in db.run_error(define(db)).message
    assert bigquery.calls("insertAll") == []


def test_layout(db, bigquery):
    db.sql('ALTER TABLE t ADD at timestamptz DEFAULT now(), ADD "seg.date" date DEFAULT current_date, ADD f float8')
    by_range = {"field": "id", "range": {"start": "-10", "end": "100", "interval": "10"}}
    for number, (expression, expected) in enumerate(
        [
            ("at", {"type": "DAY", "field": "at"}),
            (" date( AT ) ", {"type": "DAY", "field": "at"}),
            ("TIMESTAMP_TRUNC(`at`, hour)", {"type": "HOUR", "field": "at"}),
            ('DATE_TRUNC("seg.date", MONTH)', {"type": "MONTH", "field": "seg_date"}),
            ("RANGE_BUCKET(id, GENERATE_ARRAY(-10, 100, 10))", by_range),
        ]
    ):
        db.run(define(db, table_id=f"t{number}", partition_by=expression, cluster_by=["V", "id"]))
        resource = bigquery.table("shop", f"t{number}").resource
        assert resource.get("timePartitioning", resource.get("rangePartitioning")) == expected
        assert resource["clustering"] == {"fields": ["v", "id"]}

    assert "RANGE_BUCKET" in db.run_error(define(db, partition_by="id")).hint
    assert "of type DATE" in db.run_error(define(db, partition_by="DATE_TRUNC(seg.date, HOUR)")).message
    assert "of type FLOAT64" in db.run_error(define(db, cluster_by="f")).message
    assert "sink.cluster_by" in db.run_error(define(db, cluster_by="nope")).detail
    db.run(define(db, table_id="t0", partition_by="id"))
    assert bigquery.table("shop", "t0").resource["timePartitioning"]["field"] == "at"


def test_existing_table_is_matched_by_name(db, bigquery):
    bigquery.create_table("shop", "t", {"extra": "DATE", "V": "STRING", "ID": "REQUIRED NUMERIC"})
    db.run(define(db, {"table": "t", "where": "id = 1"}))
    assert bigquery.table("shop", "t").rows == [{"extra": None, "V": "v1", "ID": 1}]


def test_unfit_table_is_refused_before_any_row(db, bigquery):
    for number, (columns, keys, words) in enumerate(
        [
            ({"id": "DATE", "v": "STRING"}, {}, 'column "id" of type integer cannot be written'),
            ({"id": "INT64", "v": "REPEATED STRING"}, {}, "as ARRAY<STRING>"),
            ({"id": "INT64", "v": "STRING", "w": "REQUIRED BOOL"}, {}, 'requires column "w"'),
            ({"id": "INT64", "v": "STRING"}, {"columns": {"id": {"type": "STRING"}}}, "asks for STRING"),
        ]
    ):
        bigquery.create_table("shop", f"t{number}", columns)
        assert words in db.run_error(define(db, table_id=f"t{number}", **keys)).message
    bigquery.create_table("shop", "t", {"id": "INT64", "v": "STRING"}, view={"query": "SELECT 1"})
    assert "VIEW" in db.run_error(define(db)).detail
    assert bigquery.calls("insertAll") == []


def test_null_is_sent_only_against_a_default(db, bigquery):
    fields = [{"name": "id", "type": "INT64"}, {"name": "v", "type": "STRING", "defaultValueExpression": "'x'"}]
    bigquery.create_table("shop", "t", [*fields, {"name": "w", "type": "STRING"}])
    db.run(define(db, {"query": "SELECT 1 AS id, NULL::text AS v, NULL::text AS w"}))
    assert bigquery.calls("insertAll")[0].body == b'{"rows":[{"json":{"id":1,"v":null}}]}'


def test_null_in_a_required_column(db, bigquery):
    bigquery.create_table("shop", "t", {"id": "INT64", "v": "REQUIRED STRING"})
    db.sql("UPDATE t SET v = NULL WHERE id = 4")
    error = db.run_error(define(db, columns={"v": {"invalid": "null"}}))
    assert (error.sqlstate, error.detail[:12]) == ("23502", "Row (id)=(4)")


def test_case_13_names_that_differ_in_case(db, bigquery):
    for one, other in [("Total", "total"), ("Größe", "GRÖßE"), ("a.b", "a_b")]:
        source = {"query": f'SELECT 1 AS id, 2 AS "{one}", 3 AS "{other}"'}
        assert f'"{one}" and "{other}"' in db.run_error(define(db, source)).message
    assert {request.name for request in bigquery.requests} == {"tables.get"}
    assert 'would allow "c_d"' in db.run_error(define(db, source, columns={"a.b": {"name": "c.d"}})).hint
    db.run(define(db, source, columns={"a.b": {"name": "dotted"}}))
    assert bigquery.table("shop", "t").rows == [{"id": 1, "dotted": 2, "a_b": 3}]


@pytest.mark.parametrize("method", ["insert_all", "write"])
def test_case_13_awkward_names_are_stable(db, bigquery, method):
    names = {"seg.date": "seg_date", "1st & 2nd": "1st & 2nd", "東京": "東京", "order": "order", 'q"\\`€': "q____"}
    names |= {"_partitiontime": "__partitiontime", "?column?": "_column_", "long" * 15: "long" * 15}
    columns = ", ".join('{} AS "{}"'.format(i, name.replace('"', '""')) for i, name in enumerate(names))
    job = define(db, {"query": f"SELECT {columns}"}, method=method)
    db.run(job)
    db.run(job)
    assert bigquery.table("shop", "t").rows == [{name: i for i, name in enumerate(names.values())}] * 2


# Batches


@pytest.mark.parametrize(
    ("batch_size", "rows", "expected"),
    [(None, 2500, [1000, 1000, 500]), (4, 8, [4, 4]), (0, 50_001, [50_000, 1]), (60_000, 50_001, [50_000, 1])],
)
def test_batch_size(db, bigquery, batch_size, rows, expected):
    db.run(define(db, {"query": f"SELECT generate_series(1, {rows}) AS id"}, batch_size=batch_size))
    assert batch_sizes(bigquery) == expected
    assert stored(bigquery, "id") == list(range(1, rows + 1))


def test_several_requests_are_in_flight(db, bigquery):
    bigquery.create_table("shop", "t", {"id": "INT64"})
    bigquery.faults.add(Stall(), on="insertAll", times=ALWAYS)
    run = db.run_in_background(define(db, {"query": "SELECT generate_series(1, 100) AS id"}, batch_size=1))
    bigquery.wait_for("insertAll", 8)
    run.cancel()
    assert run.error(10).sqlstate == "57014"
    assert bigquery.max_in_flight < 12


def test_memory_is_bounded_with_a_stalled_server(db, bigquery):
    bigquery.faults.add(Stall(), on="insertAll", times=ALWAYS)
    source = {"query": "SELECT i AS id, repeat(i::text, 2000) AS v FROM generate_series(10000, 99999) i"}
    run = db.run_in_background(define(db, source, batch_size=0))
    bigquery.wait_for("insertAll", 3)
    time.sleep(0.3)
    pid = db.value("SELECT pid FROM pg_stat_activity WHERE datname = %s AND backend_type LIKE 'rivet%%'", [db.name])
    kilobytes = int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0])
    run.cancel()
    assert (len(bigquery.calls("insertAll")), run.error(10).sqlstate) == (3, "57014")
    assert kilobytes < 48 * 1024


def test_case_18_wide_rows(db, bigquery):
    db.sql("TRUNCATE t; INSERT INTO t SELECT i, repeat(lpad(i::text, 10), 1024) FROM generate_series(1, 1200) i")
    db.run(define(db))
    assert stored(bigquery, "v") == db.column("SELECT v FROM t ORDER BY id")
    assert 9_980_000 < max(len(call.body) for call in bigquery.calls("insertAll")) <= 10_000_000

    db.sql("TRUNCATE t; INSERT INTO t VALUES (7000, repeat('x', 11000000))")
    error = db.run_error("j")
    assert (error.sqlstate, len(bigquery.calls("insertAll"))) == ("54000", 2)
    assert all(words in error.text for words in ['column "v"', "(id)=(7000)", "11000000 bytes", "9999000"])


def test_row_that_is_too_wide_only_as_a_whole(db, bigquery):
    source = {"query": "SELECT 1 AS id, 'NaN'::numeric AS n, repeat('\"', 3000000) AS a, repeat('b', 5000000) AS b"}
    nulling = {"n": {"invalid": "null"}}
    assert 'column "a"' in db.run_error(define(db, source, columns=nulling)).message
    db.run(define(db, source, columns=nulling | {"a": {"invalid": "null"}}))
    assert bigquery.table("shop", "t").rows == [{"id": 1, "n": None, "a": None, "b": "b" * 5_000_000}]
    assert db.last_run("j").nulled_values == 2


def test_insert_ids(db, bigquery):
    db.sql("UPDATE t SET v = CASE id WHEN 1 THEN 'a\"' WHEN 4 THEN '' WHEN 5 THEN repeat('x', 200) END")
    db.sql("UPDATE t SET v = repeat('x', 200) || 'y' WHERE id = 6")
    db.run(define(db, {"query": "SELECT * FROM t ORDER BY id"}, insert_id_field="v"))
    ids = [row.get("insertId") for row in bigquery.calls("insertAll")[0].json["rows"]]
    assert (ids[:4], len(ids[4]), stored(bigquery, "id")) == (['a"', None, None, None], 64, SIX)
    assert "sink.insert_id_field" in db.run_error(define(db, insert_id_field="nope")).detail


@pytest.mark.parametrize(("field", "copies"), [("id", 1), (None, 2)])
def test_lost_reply_repeats_rows_unless_they_have_ids(db, bigquery, field, copies):
    bigquery.faults.add(LostReply(), on="insertAll")
    db.run(define(db, insert_id_field=field))
    assert stored(bigquery, "id") == sorted(SIX * copies)


# Faults


def test_transient_failures_are_retried(db, bigquery):
    reasons = [(403, "rateLimitExceeded"), (403, "quotaExceeded"), (400, "tableUnavailable"), (404, "notFound")]
    faults = [Fail(503), Fail(502, body=b"<html>"), Reset(), *(Fail(status, reason=r) for status, r in reasons)]
    for number, fault in enumerate(faults):
        rule = bigquery.faults.add(fault, on="insertAll", times=2)
        db.run(define(db, table_id=f"t{number}"))
        assert (rule.fired, bigquery.table("shop", f"t{number}").column("id")) == (2, SIX)


def test_permanent_failures_are_not(db, bigquery):
    for call, fault, sqlstate, words in [
        ("tables.get", Fail(403, reason="accessDenied"), "42501", "bigquery.tables.get"),
        ("datasets.insert", Fail(403, reason="accessDenied"), "42501", "bigquery.datasets.create"),
        ("tables.insert", Fail(403, reason="quotaExceeded"), "53400", "quota"),
        ("insertAll", Fail(403, "No, thanks.", reason="accessDenied"), "42501", "No, thanks."),
        ("insertAll", Fail(403, reason="billingNotEnabled"), "42501", "Enable billing"),
    ]:
        rule = bigquery.faults.add(fault, on=call, times=ALWAYS)
        error = db.run_error(define(db))
        assert (error.sqlstate, rule.fired, db.last_run("j").status) == (sqlstate, 1, "failed")
        assert words in error.text
        bigquery.faults.clear()


def test_new_table_is_waited_for(db, bigquery):
    db.set({"rivet.retry_delay": "50ms", "rivet.max_retries": 10})
    bigquery.metadata_delay = 0.4
    db.run(define(db))
    assert stored(bigquery, "id") == SIX


def test_only_listed_rows_are_resent(db, bigquery):
    bigquery.fail_rows(lambda row: row["id"] in (1, 4), "backendError")
    bigquery.fail_rows(lambda row: row["id"] == 6, "timeout", times=2)
    db.run(define(db))
    sent = [[row["json"]["id"] for row in call.json["rows"]] for call in bigquery.calls("insertAll")]
    assert (sent, stored(bigquery, "v")) == ([SIX, [1, 4, 6], [6]], [f"v{i}" for i in SIX])


def test_retries_of_rows_are_bounded(db, bigquery):
    bigquery.fail_rows(lambda row: row["id"] == 5, "backendError", times=ALWAYS)
    error = db.run_error(define(db, {"query": "SELECT * FROM t ORDER BY id"}, batch_size=3))
    assert (error.detail, len(bigquery.calls("insertAll"))) == ("Row number 5: scripted failure (backendError)", 6)


def test_refused_row_is_named_and_not_a_bystander(db, bigquery):
    db.sql("ALTER TABLE t ADD day date DEFAULT current_date, DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v)")
    db.sql("UPDATE t SET day = '1999-01-01' WHERE id = 4")
    error = db.run_error(define(db, partition_by="day"))
    assert 'column "day"' in error.message
    assert error.detail.startswith("Row (id, v)=(4, v4): Value 1999-01-01")
    assert (len(bigquery.calls("insertAll")), bigquery.table("shop", "t").rows) == (1, [])


def test_malformed_replies_never_pass_for_success(db, bigquery):
    entries = [b'{"index":6,"errors":[{}]}', b'{"index":-1,"errors":[{}]}', b'{"errors":[{}]}', b'{"index":0}', b"7"]
    bodies = [b"", b"[]", b'{"insertErrors":7}', *(b'{"insertErrors":[%s]}' % entry for entry in entries)]
    define(db)
    for body in bodies:
        bigquery.faults.add(Malformed(body), on="insertAll")
        assert db.run_error("j").sqlstate == "08P01", body
    bigquery.faults.add(Malformed(b'{"schema":{"fields":[{"name":3}]}}'), on="tables.get")
    assert db.run_error("j").sqlstate == "08P01"
    bigquery.faults.add(Truncated(), on="insertAll", times=ALWAYS)
    assert db.run_error("j").sqlstate.startswith("08")
