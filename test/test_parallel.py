"""Workers share a scan: one snapshot, one commit, and the same result as one process gives."""

import os

import pyarrow.parquet as pq
import pytest

from cloud.faults import ALWAYS, Fail
from harness import wait_until, zerobus_job
from harness.bigquery_job import incremental, insert_all, leftovers, stored
from harness.letters import KEEP, keys
from harness.parquet_dataset import CURRENT_STATE, Dataset
from test_runs import GATE, close_gate

ROWS = 2000
ALL = list(range(1, ROWS + 1))
TWO = {"parallel": 2}
FULL = {"table": "t"}
CDC = {"table": "t", "replication": {"type": "cdc"}}
WORKERS = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'parallel worker' AND datname = current_database()"


def create_table(db, partitioned=False):
    """50 rows fill a block. gate() stops each process in any block but the first two, so that all get a share."""
    db.sql(f"""
        CREATE FUNCTION gate(id int) RETURNS bool LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 10000 AS
          'BEGIN IF id > 100 AND mod(id, 25) = 0 THEN PERFORM pg_advisory_xact_lock_shared({GATE}); END IF;
           RETURN true; END';
        CREATE TABLE t (id int PRIMARY KEY, day date, n numeric(5, 1), pad text)
          {"PARTITION BY RANGE (id)" * partitioned}""")
    for low in range(1, ROWS, 500) if partitioned else []:
        db.sql(f"CREATE TABLE t_{low} PARTITION OF t FOR VALUES FROM ({low}) TO ({low + 500})")
    db.sql(f"""INSERT INTO t SELECT i, date '2024-01-01' + i / 200 + mod(i, 2), 1, repeat('x', 112)
               FROM generate_series(1, {ROWS}) i""")


def define(db, source, sink, options=TWO):
    db.create_job("j", source | {"where": "gate(id)"}, sink, options, replace=True)


def files(dataset, **keys):
    return {"path": str(dataset.path), **keys}


def start(db, workers=1):
    """Start the job, and wait until its workers are each in the middle of a chunk."""
    keeper = close_gate(db)
    run = db.run_in_background("j")
    wait_until(lambda: run.done() or len(db.sql(f"{WORKERS} AND wait_event_type = 'Lock'")) == workers)
    assert not run.done(), run.result()
    return keeper, run


def run_shared(db, meanwhile="SELECT", workers=1):
    keeper, run = start(db, workers)
    db.sql(meanwhile)
    keeper.close()
    return run.result()


def row_groups(dataset):
    return [pq.ParquetFile(file).num_row_groups for file in dataset.files()]


@pytest.mark.parametrize("partitioned", [False, True])
def test_one_snapshot_becomes_one_file(db, partitioned):
    create_table(db, partitioned)
    dataset = Dataset(db)
    before = db.sql("TABLE t ORDER BY id")
    define(db, FULL, files(dataset), {"parallel": 3})
    result = run_shared(db, "UPDATE t SET n = 2 WHERE mod(id, 3) = 0; DELETE FROM t WHERE mod(id, 7) = 0", workers=2)
    assert (dataset.rows(), len(dataset.arrow()), row_groups(dataset)) == (before, ROWS, [3])
    assert (result.rows_read, result.rows_written, result.bytes) == (ROWS, ROWS, dataset.files()[0].stat().st_size)

    names = dataset.files()
    run_shared(db, workers=2)
    assert (dataset.rows(), dataset.files(), dataset.leftovers()) == (db.sql("TABLE t ORDER BY id"), names, [])


def test_large_row_groups_pass_through_a_small_queue(db):
    db.sql("""CREATE TABLE t (id int, v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
              INSERT INTO t SELECT i, repeat(md5(i::text), 2000) FROM generate_series(1, 900) i""")
    dataset = Dataset(db)
    db.create_job("j", FULL, files(dataset, compression="none", file_mb=25), {"parallel": 3})
    db.run("j")
    assert dataset.rows("id, md5(v)") == db.sql("SELECT id, md5(v) FROM t ORDER BY id")


def test_folders_and_several_sinks(db):
    create_table(db)
    plain, by_day, secondary = Dataset(db), Dataset(db), Dataset(db)
    define(db, FULL, [files(plain), files(by_day, partition_by="day"), files(secondary, role="secondary")])
    assert run_shared(db).rows_written == 3 * ROWS
    for dataset in plain, by_day, secondary:
        assert (dataset.rows("id, day"), dataset.leftovers()) == (db.sql("SELECT id, day FROM t ORDER BY id"), [])
    assert len(by_day.files()) > len(by_day.folders())


@pytest.mark.parametrize("step", [0, 700])
@pytest.mark.parametrize("source", [incremental("id"), CDC], ids=["incremental", "cdc"])
def test_log_is_in_order_and_late_changes_follow(cdc_db, source, step):
    db = cdc_db
    create_table(db, partitioned=True)
    db.set({"rivet.checkpoint_rows": step})
    log = Dataset(db)
    define(db, source, files(log))
    run_shared(db, "UPDATE t SET n = 2 WHERE id = 2000")
    db.run("j")
    assert source is CDC or db.bookmark("j") == "2000"
    db.sql("SELECT rivet_reset('j')")
    run_shared(db)

    changes = log.query("SELECT __op, id, __pos, __seq FROM read_parquet({files}) ORDER BY __pos, __seq")
    assert [change[:2] for change in changes[-ROWS - 1 :]] == [("truncate", None), *(("insert", i) for i in ALL)]
    assert len({change[2:] for change in changes}) == len(changes) <= 2 * ROWS + 2
    assert sorted(log.query(CURRENT_STATE)) == db.sql("TABLE t ORDER BY id")


def test_later_read_sends_only_what_is_new(db):
    create_table(db)
    log = Dataset(db)
    define(db, incremental(), files(log))
    db.run("j")
    db.sql("UPDATE t SET n = 2 WHERE id <= 100 OR mod(id, 5) = 0")
    assert (run_shared(db).rows_read, db.run("j").rows_read) == (ROWS / 5 + 80, 0)
    assert sorted(log.query(CURRENT_STATE)) == db.sql("TABLE t ORDER BY id")


def test_bookmark_is_the_greatest_that_any_process_saw(db):
    create_table(db)
    db.sql("CREATE TABLE u AS SELECT id, id % 97 + 100 * (id BETWEEN 151 AND 200)::int AS v, pad FROM t")
    define(db, {"table": "u", "replication": {"type": "incremental", "column": "v"}}, files(Dataset(db)))
    run_shared(db)  # The leader stops in the third block, so the worker takes the fourth.
    assert db.bookmark("j") == str(db.value("SELECT max(v) FROM u"))


@pytest.mark.parametrize(
    ("method", "mode", "format"),
    [
        ("load", "replace", "parquet"),
        ("load", "append", "json"),
        ("load", "upsert", "staged"),
        ("write", "replace", ""),
        ("write", "append", ""),
        ("write", "upsert", ""),
        ("insert_all", "append", ""),
    ],
)
def test_bigquery_gets_each_row_and_letter_once(db, bigquery, method, mode, format):
    create_table(db)
    bigquery.create_server(db, "bigquery", **({"staging_uri": "gs://bucket/x"} if format == "staged" else {}))
    db.sql("ALTER TABLE t ADD j jsonb DEFAULT '1'" if format == "json" else "SELECT")
    db.sql("ALTER TABLE t ALTER n TYPE numeric(5, 1) USING CASE WHEN mod(id, 50) = 1 THEN 'NaN' ELSE n END")
    source = FULL if mode == "replace" else incremental()
    limit = {} if method == "insert_all" else {"partition_by": "day", "max_partitions_per_job": 4}
    define(db, source, insert_all(method=method, mode=mode, **limit), TWO | KEEP)
    assert run_shared(db).rows_written == ROWS - 40
    assert (stored(bigquery, "id"), keys(db)) == ([i for i in ALL if i % 50 != 1], ALL[::50])
    assert leftovers(db, bigquery) == []
    if method == "write":
        assert [len(bigquery.write.calls(call)) for call in ("CreateWriteStream", "BatchCommitWriteStreams")] == [2, 1]
    if method == "load":
        assert len([job for job in bigquery.jobs.values() if job.kind == "load"]) == 1


def test_next_run_commits_all_streams_of_an_intent(db, bigquery):
    create_table(db)
    bigquery.create_server(db, "bigquery")
    define(db, incremental(), insert_all(method="write"))
    for call in "BatchCommitWriteStreams", "GetWriteStream":
        bigquery.write.faults.add(Fail("UNAVAILABLE"), on=call, times=ALWAYS)
    keeper, run = start(db)
    keeper.close()
    assert "could not learn whether" in run.error().message
    bigquery.write.faults.clear()
    assert (db.run("j").rows_read, stored(bigquery, "id")) == (0, ALL)


def test_zerobus_truncate_comes_after_every_process_rows(db, zerobus):
    zerobus_job.connect(db, zerobus)
    db.sql("DROP TABLE t")
    create_table(db)
    define(db, FULL, zerobus_job.sink(mode="changes"))
    assert run_shared(db).rows_written == ROWS
    ops = zerobus.table(f"{zerobus_job.TARGET}__changes").column("__op")
    assert (ops, zerobus_job.current(zerobus), len(zerobus.streams)) == (["insert"] * ROWS + ["truncate"], ALL, 2)


def test_letters_are_withdrawn_refused_and_limited_across_processes(db, bigquery):
    create_table(db)
    bigquery.create_server(db, "bigquery")
    refused = set(ALL[::50])
    bigquery.fail_rows(lambda row: row["id"] in refused, "invalid", times=ALWAYS)
    define(db, incremental(), insert_all(), TWO | KEEP)
    assert (run_shared(db).rows_written, keys(db)) == (ROWS - 40, ALL[::50])
    refused.clear()
    db.sql("UPDATE t SET n = 2")
    assert (run_shared(db).rows_written, keys(db)) == (ROWS, [])

    db.sql("SELECT rivet_drop_job('j'); ALTER TABLE t ALTER n TYPE numeric(5, 1) USING 'NaN'")
    define(db, FULL, files(Dataset(db)), TWO | KEEP | {"max_dead_letters": ROWS - 1})
    keeper, run = start(db)
    keeper.close()
    assert f"more than {ROWS - 1} dead letters" in run.error().message


@pytest.mark.parametrize(
    ("mishap", "sqlstate"),
    [
        (f"SELECT pg_terminate_backend(pid) FROM ({WORKERS}) w", "57P01"),
        (f"SELECT pg_cancel_backend(pid) FROM ({WORKERS}) w", "57014"),
        ("SELECT rivet_cancel('j')", "57014"),
    ],
)
def test_nothing_shows_if_a_process_is_stopped(db, mishap, sqlstate):
    create_table(db)
    dataset = Dataset(db)
    define(db, incremental(), files(dataset, partition_by="day"))
    keeper, run = start(db)
    db.sql(mishap)
    assert run.error().sqlstate == sqlstate
    wait_until(lambda: not db.sql(WORKERS))
    assert (dataset.files(), dataset.leftovers(), db.bookmark("j")) == ([], [], None)
    keeper.close()
    assert (db.run("j").rows_written, dataset.ids()) == (ROWS, ALL)


def test_bad_value_in_a_worker_fails_the_run_by_its_key(db):
    create_table(db)
    db.sql("ALTER TABLE t ALTER n TYPE numeric(5, 1) USING CASE id WHEN 190 THEN 'NaN' ELSE n END")
    dataset = Dataset(db)
    define(db, FULL, files(dataset))
    keeper, run = start(db)
    keeper.close()
    assert ("(id)=(190)" in run.error().text, dataset.files(), dataset.leftovers()) == (True, [], [])

    define(db, FULL, files(dataset, columns={"n": {"invalid": "null"}}))
    run_shared(db)
    assert db.last_run("j").nulled_values == 1


def test_workers_have_the_owners_rights(db, alice):
    create_table(db)
    role = alice.value("SELECT current_user")
    db.sql(f"""GRANT pg_write_server_files TO {role}; GRANT SELECT (id) ON t TO {role};
               ALTER TABLE t ENABLE ROW LEVEL SECURITY;
               CREATE POLICY p ON t USING (mod(id, 5) = 0 AND current_user = '{role}' OR id < 0)""")
    dataset = Dataset(db)
    define(alice, FULL | {"select": ["id"]}, files(dataset))
    keeper = close_gate(db)
    run = alice.run_in_background("j")
    wait_until(lambda: db.sql(f"{WORKERS} AND wait_event_type = 'Lock'"))
    keeper.close()
    assert (run.result().rows_read, dataset.ids()) == (ROWS / 5, ALL[4::5])


@pytest.mark.parametrize(
    ("source", "settings", "reason"),
    [
        ({"where": "random() >= 0"}, {}, "not PARALLEL SAFE"),
        ({"where": "n > (SELECT count(*) FROM pg_am WHERE false)"}, {}, "subquery"),
        ({"table": "sorted"}, {}, "not just a sequential scan"),
        ({}, {"max_parallel_workers": 0}, "No more workers"),
    ],
)
def test_one_process_reads_and_says_why(db, source, settings, reason):
    create_table(db)
    db.sql("CREATE VIEW sorted AS TABLE t ORDER BY n")
    db.set(settings)
    dataset = Dataset(db)
    db.create_job("j", FULL | source, files(dataset), TWO)
    details = []
    db.connection.add_notice_handler(lambda notice: details.append(notice.message_detail))
    db.run("j")
    assert (dataset.ids(), row_groups(dataset), [reason in detail for detail in details]) == (ALL, [1], [True])


@pytest.mark.parametrize(
    ("source", "sink", "options", "reason"),
    [
        (FULL, {"table": "copy"}, TWO, "a PostgreSQL sink"),
        ({"query": "SELECT 1 AS id"}, {"path": "/tmp/never"}, TWO, "Only a table"),
    ],
)
def test_impossible_value_is_refused(db, source, sink, options, reason):
    error = db.create_job_error("j", source, sink, options)
    assert (error.sqlstate, reason in error.detail) == ("22023", True)


@pytest.mark.skipif(os.cpu_count() == 1, reason="the default takes no more processes than there are cores")
@pytest.mark.parametrize(
    ("settings", "workers"),
    [
        ({"max_parallel_workers_per_gather": 1}, 1),
        ({"max_parallel_workers_per_gather": 0}, 0),
        ({"max_parallel_workers": 1}, 0),
        ({"min_parallel_table_scan_size": "200kB"}, 0),
    ],
)
def test_default_follows_the_size_and_the_settings(db, settings, workers):
    create_table(db)
    db.set({"min_parallel_table_scan_size": "100kB"} | settings)
    dataset = Dataset(db)
    define(db, FULL, files(dataset), None)
    keeper, run = start(db, workers)
    keeper.close()
    run.result()
    assert (dataset.ids(), row_groups(dataset), run.session.notices) == (ALL, [1 + workers], [])
