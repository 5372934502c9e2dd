"""Mode "upsert" keeps a BigQuery table current with one MERGE a run, by both methods."""

import json
import os
import signal

import pytest

import value_cases
from cloud.faults import LostReply, Stall
from harness.bigquery_job import JOB, define_load, incremental, leftovers, stored
from harness.process import wait_until

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')"
CHANGE = "UPDATE t SET v = 'B' WHERE id = 2; INSERT INTO t VALUES (4, NULL)"
CHANGED = [(1, "a"), (2, "B"), (3, "c"), (4, None)]
CDC = {"table": "t", "replication": {"type": "cdc"}}
BY_TWOS = {"partition_by": "RANGE_BUCKET(p, GENERATE_ARRAY(0, 10, 2))", "max_partitions_per_job": 2}

both_methods = pytest.mark.parametrize("route", ["load", "write"])
every_route = pytest.mark.parametrize("route", ["load", "bucket", "write"])


class Upsert:
    """The job j, into shop.t."""

    def __init__(self, db, bigquery, route):
        self.db, self.bigquery, self.method = db, bigquery, "write" if route == "write" else "load"
        bigquery.create_server(db, "bigquery")
        if route == "bucket":
            db.sql("ALTER SERVER bigquery OPTIONS (ADD staging_uri 'gs://bucket/staging')")

    def define(self, source=None, **keys):
        return define_load(self.db, source, **{"method": self.method, "mode": "upsert"} | keys)

    def run(self, sql=None):
        """Run the job after the statements, and return the table's rows."""
        if sql:
            self.db.sql(sql)
        self.db.run(JOB)
        assert leftovers(self.db, self.bigquery) == []
        return self.rows()

    def rows(self):
        return sorted((tuple(row.values()) for row in self.bigquery.table("shop", "t").rows), key=repr)

    def merges(self):
        jobs = self.bigquery.jobs.values()
        return [job.configuration["query"] for job in jobs if job.labels["rivet_op"] == "merge"]


@pytest.fixture
def route():
    return "load"


@pytest.fixture
def job(db, bigquery, route):
    return Upsert(db, bigquery, route)


@pytest.fixture
def cdc(cdc_db, bigquery, route):
    return Upsert(cdc_db, bigquery, route)


@every_route
def test_one_merge_a_run_and_none_without_rows(db, bigquery, job):
    db.sql(TABLE)
    job.define(incremental())
    assert job.run() == [(1, "a"), (2, "b"), (3, "c")]
    assert (job.run(CHANGE), len(job.merges()), db.last_run(JOB).rows_landed) == (CHANGED, 2, 2)
    assert job.merges()[1].startswith("MERGE") and "TO_JSON_STRING" not in job.merges()[1]
    assert bigquery.table("shop", "t").resource["clustering"] == {"fields": ["id"]}

    before = len(bigquery.jobs), len(bigquery.calls("tables.insert"))
    assert (job.run(), (len(bigquery.jobs), len(bigquery.calls("tables.insert")))) == (CHANGED, before)


@both_methods
def test_empty_source_creates_the_table_without_a_job(db, bigquery, job):
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    job.define()
    assert (job.run(), bigquery.table("shop", "t").types, bigquery.jobs) == ([], {"id": "INTEGER"}, {})


@both_methods
def test_full_job_keeps_the_rows_and_columns_of_others(db, bigquery, job):
    table = bigquery.create_table("shop", "t", {"ID": "REQUIRED INT64", "note": "STRING", "V": "STRING"})
    table.rows = [{"ID": 2, "note": "mine", "V": "old"}, {"ID": 9, "note": "too", "V": "z"}]
    job.define({"query": "SELECT * FROM (VALUES (1, 'a'), (2, 'b')) x (id, v)", "key": ["id"]})
    assert job.run() == job.run() == [(1, None, "a"), (2, "mine", "b"), (9, "too", "z")]


@both_methods
def test_last_of_a_repeated_key_wins_and_null_matches_null(db, job):
    db.sql("CREATE TABLE t (a int, b text, v int)")
    job.define({"table": "t", "key": ["a", "b"]})
    rows = "(1, 'x', 1), (NULL, 'x', 2), (1, NULL, 3), (1, 'null', 4), (NULL, NULL, 5), (1, 'x', 6), (NULL, 'x', 7)"
    first = {(1, "x", 6), (None, "x", 7), (1, None, 3), (1, "null", 4), (None, None, 5)}
    assert job.run(f"INSERT INTO t VALUES {rows}") == sorted(first, key=repr)
    assert job.run("UPDATE t SET v = -v") == sorted([(a, b, -v) for a, b, v in first], key=repr)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("float8", "'NaN', 0.1, 0, NULL"),
        ("jsonb", "'null', '[1]', '1', NULL"),
        ("int[]", "'{1}', '{1,2}', '{2}', '{}'"),
    ],
)
def test_keys_that_bigquery_cannot_compare(db, bigquery, job, kind, keys):
    values = ", ".join(f"({i}, {key})" for i, key in enumerate(keys.split(", ")))
    db.sql(f"CREATE TABLE t (id int, k {kind}); INSERT INTO t VALUES {values}")
    job.define({"table": "t", "key": ["k"]})
    job.run()
    job.run("UPDATE t SET id = id + 10")
    assert stored(bigquery, "id") == [10, 11, 12, 13]


def test_nan_matches_in_a_run_without_nulls(db, bigquery, job):
    job.define({"query": "SELECT 'NaN'::float8 AS k", "key": ["k"]})
    assert len(job.run()) == len(job.run()) == 1


@every_route
def test_every_type_is_inserted_and_updated(db, bigquery, job):
    db.sql(value_cases.TYPES)
    value_cases.create_table(db, value_cases.NATURAL)
    job.define(mode="replace")
    (replaced,) = job.run()
    bigquery.table("shop", "t").rows = []
    job.define()
    for (row,) in (job.run(), job.run()):
        assert [*map(str, row)] == [*map(str, replaced)]


@both_methods
def test_names_stay_names(db, job):
    db.sql('CREATE TABLE t (s int PRIMARY KEY, t text, "1st & 2nd" text, "select" text)')
    job.define()
    assert job.run("INSERT INTO t VALUES (1, 'a', 'b', 'c')") == [(1, "a", "b", "c")]
    assert job.run("UPDATE t SET t = 'A'") == [(1, "A", "b", "c")]


@both_methods
def test_table_follows_the_source(db, bigquery, job):
    db.sql(TABLE)
    job.define(incremental())
    job.run()
    assert job.run("ALTER TABLE t ADD w int; UPDATE t SET w = 1 WHERE id = 1")[:2] == [(1, "a", 1), (2, "b", None)]
    assert job.run("ALTER TABLE t DROP v; UPDATE t SET w = 2 WHERE id = 2")[:2] == [(1, "a", 1), (2, None, 2)]
    job.run("ALTER TABLE t ALTER w TYPE numeric(25, 2); UPDATE t SET w = 0.5 WHERE id = 3")
    assert (bigquery.table("shop", "t").types["w"], stored(bigquery, "w")) == ("NUMERIC", [1, 2, 0.5])


def test_dropped_column_takes_its_default(db, bigquery, job):
    fields = [{"name": "id", "type": "INT64"}, {"name": "v", "type": "STRING", "defaultValueExpression": "'none'"}]
    bigquery.create_table("shop", "t", fields)
    db.sql(TABLE)
    job.define()
    job.run()
    assert job.run("ALTER TABLE t DROP v; DELETE FROM t WHERE id > 1") == [(1, "none"), (2, "b"), (3, "c")]


@both_methods
def test_rows_move_between_more_partitions_than_a_job_may_write(db, bigquery, job):
    db.sql("CREATE TABLE t (id int, p int); INSERT INTO t SELECT i, i * 2 FROM generate_series(0, 5) i")
    job.define({"table": "t", "key": ["id"]}, cluster_by=["p"], **BY_TWOS)
    assert job.run() == [(i, i * 2) for i in range(6)]
    assert job.run("INSERT INTO t VALUES (4, 0), (0, NULL)") == [(0, None), (1, 2), (2, 4), (3, 6), (4, 0), (5, 10)]
    assert [sql.count("MERGE") for sql in job.merges()] == [3, 4]
    assert bigquery.table("shop", "t").resource["clustering"] == {"fields": ["p"]}


def test_refusals_come_before_any_row(db, bigquery, job):
    db.sql(TABLE)
    assert "has no effect" in db.run_error(job.define(deletes="mark")).message
    assert "uses itself" in db.run_error(job.define(columns={"v": {"name": "__seq"}})).message
    bigquery.create_table("shop", "t", {"id": "INT64", "v": "STRING"}, requirePartitionFilter=True)
    assert "require_partition_filter = FALSE" in db.run_error(job.define()).hint
    assert bigquery.calls("tables.insert") == bigquery.calls("upload.begin") == []


# Changes from the log


@every_route
def test_cdc(cdc):
    cdc.db.sql(TABLE)
    cdc.define(CDC)
    assert cdc.run() == [(1, "a"), (2, "b"), (3, "c")]
    assert cdc.run(
        """UPDATE t SET v = 'x' WHERE id = 1; UPDATE t SET v = 'A' WHERE id = 1; UPDATE t SET id = 7 WHERE id = 2;
           DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (3, 'C'), (4, 'd'); DELETE FROM t WHERE id = 4"""
    ) == [(1, "A"), (3, "C"), (7, "b")]
    assert cdc.run("DELETE FROM t WHERE id = 1") == cdc.run() == [(3, "C"), (7, "b")]
    assert cdc.run("INSERT INTO t VALUES (5, 'e'); TRUNCATE t; INSERT INTO t VALUES (6, 'f')") == [(6, "f")]
    assert cdc.run("TRUNCATE t") == []
    assert ["TRUNCATE" in sql for sql in cdc.merges()] == [False, False, False, True, True]


@both_methods
def test_cdc_deletes_from_required_columns_and_partitions(cdc, bigquery):
    ranges = {"field": "p", "range": {"start": "0", "end": "10", "interval": "2"}}
    bigquery.create_table("shop", "t", {"id": "REQUIRED INT64", "p": "REQUIRED INT64"}, rangePartitioning=ranges)
    cdc.db.sql("CREATE TABLE t (id int PRIMARY KEY, p int NOT NULL); INSERT INTO t VALUES (1, 2), (2, 4), (3, 6)")
    cdc.define(CDC, max_partitions_per_job=1)
    cdc.run()
    assert cdc.run("DELETE FROM t WHERE id = 3; UPDATE t SET p = 8 WHERE id = 1") == [(1, 8), (2, 4)]
    assert cdc.run("SELECT rivet_reset('j'); DELETE FROM t WHERE id = 1") == [(2, 4)]


@both_methods
def test_cdc_empties_only_its_own_table_unless_told(cdc, bigquery):
    bigquery.create_table("shop", "t", {"id": "INT64", "v": "STRING"}).rows = [{"id": 9, "v": "z"}]
    cdc.db.sql(TABLE)
    assert '"mode": "replace"' in cdc.db.run_error(cdc.define(CDC)).hint
    assert cdc.rows() == [(9, "z")]
    cdc.define(CDC, mode="replace")
    assert cdc.run(CHANGE) == CHANGED


# Faults


def after_a_change(job):
    job.db.sql(TABLE)
    job.define(incremental())
    job.run()
    job.db.sql(CHANGE)


@every_route
def test_failed_merge_changes_and_leaves_nothing(db, bigquery, job):
    after_a_change(job)
    rows, bookmarks = job.rows(), db.sql("TABLE rivet.bookmarks")
    bigquery.fail_jobs("invalidQuery", "no good", nth=2)
    assert "no good" in db.run_error(JOB).detail
    assert (len(job.merges()), job.rows(), leftovers(db, bigquery)) == (2, rows, [])
    assert (db.sql("TABLE rivet.bookmarks"), job.run()) == (bookmarks, CHANGED)


@both_methods
def test_run_that_fails_while_it_reads(db, bigquery, job):
    query = "SELECT i AS id, repeat('x', 500000) AS v, 1 / (6 - i) AS n FROM generate_series(1, %d) i"
    assert db.run_error(job.define({"query": query % 6, "key": ["id"]})).sqlstate == "22012"
    job.define({"query": query % 1, "key": ["id"]})
    assert (len(job.run()), len(job.merges())) == (1, 1)


@both_methods
def test_lost_reply(db, bigquery, job):
    after_a_change(job)
    lost = bigquery.faults.add(LostReply(), on="jobs.insert", containing="MERGE")
    assert (job.run(), lost.fired, len(job.merges())) == (CHANGED, 1, 2)


@both_methods
def test_merge_that_was_still_on_its_way_cannot_undo_a_later_run(db, bigquery, job):
    after_a_change(job)
    stall = bigquery.faults.add(Stall(1), on="jobs.insert", containing="MERGE")
    run = db.run_in_background(JOB)
    wait_until(lambda: stall.fired)
    late = bigquery.calls("jobs.insert")[-1]
    run.cancel()
    assert run.error().sqlstate == "57014"
    job.run("UPDATE t SET v = 'newer' WHERE id = 2")
    wait_until(lambda: late.status is not None)
    bigquery.release_jobs()
    assert job.rows() == [(1, "a"), (2, "newer"), (3, "c"), (4, None)]


@both_methods
def test_killed_while_the_merge_runs(make_cluster, bigquery, route):
    cluster = make_cluster()
    job = Upsert(cluster.create_database(), bigquery, route)
    after_a_change(job)
    bigquery.faults.add(Stall(), on="jobs.get", nth=2)
    job.db.run_in_background(JOB)
    wait_until(lambda: len(job.merges()) == 2)
    job_id = json.loads(job.db.value("SELECT intent FROM rivet.intents"))["job"]
    with cluster.expect_crash():
        os.kill(job.db.value("SELECT pid FROM pg_stat_activity WHERE backend_type LIKE 'rivet%'"), signal.SIGKILL)
    job.db.reconnect()
    assert (job.run(), len(job.merges()), job_id in job.db.last_run(JOB).remote_jobs) == (CHANGED, 2, True)
    cluster.take_log()


@both_methods
def test_on_the_independent_emulator(db, bigquery_emulator, route):
    bigquery_emulator.create_server(db)
    db.sql("CREATE TABLE t (id int, v text); INSERT INTO t VALUES (1, 'a'), (2, 'x'), (2, 'b'), (NULL, 'm')")
    source = {"table": "t", "key": ["id"]}
    db.run(define_load(db, source, dataset_id=bigquery_emulator.dataset, method=route, mode="upsert"))
    db.sql("DELETE FROM t; INSERT INTO t VALUES (1, 'A'), (NULL, 'n')")
    db.run(JOB)
    assert [tuple(row.values()) for row in bigquery_emulator.rows("t")] == [(None, "n"), (1, "A"), (2, "b")]
