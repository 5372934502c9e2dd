"""Several sinks in one job: one read, and a secondary sink that holds nothing back."""

import pytest

from cloud.faults import ALWAYS, Fail, Stall
from harness import wait_until

PRIMARY = {"table": "first", "mode": "append"}
SECONDARY = {"table": "second", "mode": "append", "role": "secondary"}


@pytest.fixture(autouse=True)
def source_table(db):
    db.sql("""
        CREATE TABLE t (id int PRIMARY KEY, v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
        INSERT INTO t SELECT i, repeat(i::text, 3000) FROM generate_series(1, 3) i; CREATE VIEW view AS TABLE t
    """)


def incremental(table="t", column="id"):
    return {"table": table, "key": "id", "replication": {"type": "incremental", "column": column}}


def ids(db, table):
    return db.column(f"SELECT id FROM {table} ORDER BY id")


def streaming_sink(db, bigquery, **keys):
    sink = {"server": bigquery.create_server(db, "warehouse"), "dataset_id": "d", "table_id": "t"}
    return sink | {"method": "insert_all", "mode": "append"} | keys


def test_source_is_read_once_for_all(db):
    db.sql("CREATE SEQUENCE reads")
    source = {"query": "SELECT *, nextval('reads') AS n FROM t"}
    db.create_job("j", source, [SECONDARY, PRIMARY, SECONDARY | {"table": "third"}])
    result = db.run("j")
    assert (result.rows_read, result.rows_written, db.value("SELECT last_value FROM reads")) == (3, 9, 3)
    assert db.sql("TABLE first") == db.sql("TABLE second") == db.sql("TABLE third")
    assert db.last_run("j").secondary_errors is None


@pytest.mark.parametrize("table", ["t", "view"])
def test_failed_secondary_is_recorded_and_catches_up(db, table):
    db.sql("CREATE TABLE second (id int CONSTRAINT fussy CHECK (id <> 2), v text)")
    db.create_job("j", incremental(table), [PRIMARY, SECONDARY, SECONDARY | {"table": "third"}])
    assert db.run("j").status == "succeeded"
    assert (ids(db, "first"), ids(db, "second"), ids(db, "third")) == ([1, 2, 3], [], [1, 2, 3])
    assert "fussy" in db.last_run("j").secondary_errors["second"]
    assert any('secondary sink "second" failed' in notice for notice in db.notices)

    db.sql("ALTER TABLE second DROP CONSTRAINT fussy; INSERT INTO t VALUES (4)")
    db.run("j")
    db.sql("INSERT INTO t VALUES (5)")
    assert db.run("j").rows_read == 1  # They share a read again.
    assert ids(db, "first") == ids(db, "second") == ids(db, "third") == [1, 2, 3, 4, 5]


def test_row_committed_while_a_secondary_catches_up_arrives_once(db):
    db.create_job("j", incremental(), PRIMARY)
    db.run("j")
    db.sql("""
        CREATE FUNCTION add_row() RETURNS trigger LANGUAGE plpgsql AS
          'BEGIN INSERT INTO t VALUES (5); RETURN NULL; END';
        CREATE TRIGGER add_row AFTER INSERT ON first FOR EACH ROW WHEN (NEW.id = 4) EXECUTE FUNCTION add_row();
        INSERT INTO t VALUES (4)
    """)
    db.create_job("j", incremental(), [PRIMARY, SECONDARY], replace=True)
    db.run("j"), db.run("j")
    assert ids(db, "first") == ids(db, "second") == [1, 2, 3, 4, 5]


def test_failed_primary_fails_the_run_and_no_bookmark_moves(db, bigquery):
    bigquery.faults.add(Fail(403), on="insertAll", times=ALWAYS)
    db.create_job("j", incremental(), [PRIMARY, streaming_sink(db, bigquery), SECONDARY])
    assert db.run_error("j").sqlstate == "42501"
    assert db.row("SELECT to_regclass('first') AS a, to_regclass('second') AS b, count(*) FROM rivet.bookmarks") == (
        None,
        None,
        0,
    )


def test_stalled_secondary_keeps_nothing_from_the_primary(db, bigquery):
    bigquery.faults.add(Stall(), on="insertAll", times=ALWAYS)
    db.create_job("j", incremental(), [PRIMARY, streaming_sink(db, bigquery, role="secondary")])
    run = db.run_in_background("j")
    wait_until(lambda: bigquery.calls("insertAll"))
    assert (ids(db, "first"), db.bookmark("j")) == ([1, 2, 3], "3")
    run.cancel()
    assert run.error().sqlstate == "57014"


def test_secondary_reads_for_itself_past_the_limit_on_temporary_files(db):
    db.set({"temp_file_limit": "16kB"})
    db.create_job("j", {"table": "t"}, [PRIMARY, SECONDARY])
    assert db.run("j").rows_read == 6
    assert db.sql("TABLE second") == db.sql("TABLE t")


def test_appending_secondary_is_not_given_repeats(db):
    db.sql("INSERT INTO t VALUES (4, NULL)")
    db.create_job("j", incremental("view", "v"), [{"table": "first"}, SECONDARY])
    db.run("j")
    assert ids(db, "first") == [1, 2, 3, 4]
    assert "(id)=(4)" in db.last_run("j").secondary_errors["second"]


def test_each_sink_gets_a_remote_value_exactly_or_fails_alone(db, spanner, bigquery):
    table = spanner.create_table("T", {"id": "INT64", "v": "STRING", "u": "TIMESTAMP"}, key=["id"])
    table.upsert([(1, "a", "2024-01-01T00:00:00.0000019Z")])
    exact = SECONDARY | {"table": "exact", "columns": {"u": {"type": "text"}, "v": {"type": "bytea"}}}
    source = {"server": spanner.create_server(db, "shop"), "table": "T"}
    db.create_job("j", source, [streaming_sink(db, bigquery), SECONDARY, exact])
    db.run("j")
    assert len(spanner.queries()) == 2
    assert (db.value("SELECT v FROM second"), db.value("SELECT u FROM exact")) == ("a", "2024-01-01T00:00:00.0000019Z")

    table.upsert([(1, "a\0b", None)])
    db.run("j")
    assert bigquery.table("d", "t").column("v") == ["a", "a\0b"]
    assert list(db.last_run("j").secondary_errors) == ["second"]
    assert db.last_run("j").nulled_values == 0


def test_some_sink_must_be_primary(db):
    assert "primary" in db.create_job_error("j", {"table": "t"}, [SECONDARY]).hint
