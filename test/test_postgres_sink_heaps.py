"""The Postgres sink's work on heaps without SQL: routing rows to partitions, and updating them on the spot."""

import pytest

from harness import wait_until
from harness.postgres_sink import copy, copy_error, define, rows

SRC = {"table": "src"}

# Two levels, with one partition whose columns are in other places and one whose bounds interleave with another's.
PARTITIONED = """
    CREATE TABLE dst (gone int, id int PRIMARY KEY, v text, n serial, size int GENERATED ALWAYS AS (length(v)) STORED)
        PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF dst FOR VALUES FROM (0) TO (3000) PARTITION BY HASH (id);
    CREATE TABLE low_0 PARTITION OF low FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    ALTER TABLE dst DROP gone;
    CREATE TABLE low_1 PARTITION OF low FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TABLE high (size int GENERATED ALWAYS AS (length(v)) STORED, v text, n int NOT NULL, id int NOT NULL);
    ALTER TABLE dst ATTACH PARTITION high FOR VALUES FROM (3000) TO (9000);
    CREATE INDEX ON dst (size)
"""
PLAIN = """
    CREATE TABLE dst (id int PRIMARY KEY, v text, n serial, size int GENERATED ALWAYS AS (length(v)) STORED);
    CREATE INDEX ON dst (size)
"""
TARGETS = pytest.mark.parametrize("target", [PLAIN, PARTITIONED], ids=["plain", "partitioned"])


def fill(db, target, ids="generate_series(1, 4000)"):
    db.sql(f"CREATE TABLE src (id int PRIMARY KEY, v text); INSERT INTO src SELECT i, 'v' || i FROM {ids} i; {target}")
    copy(db, SRC, mode="replace")


def fill_few(db, target):
    fill(db, target, "unnest('{1, 2, 3000}'::int[])")


@TARGETS
def test_rows_columns_and_indexes_stay_right(db, target):
    fill(db, target)
    db.sql("""
        UPDATE src SET v = CASE WHEN id % 2 = 0 THEN repeat('x', id % 50) END WHERE id % 3 = 0;
        DELETE FROM src WHERE id % 100 = 7;
        INSERT INTO src SELECT 4001, string_agg(md5(i::text), '') FROM generate_series(1, 999) i
    """)
    old_reader = db.connect()
    old_reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = rows(old_reader)
    db.run("j")

    assert db.sql("SELECT id, v, n, size FROM dst ORDER BY id") == db.sql(
        "SELECT id, v, id AS n, length(v) FROM src ORDER BY id"
    )
    assert rows(old_reader) == before
    db.sql("CREATE EXTENSION amcheck")
    assert db.sql("""
        SELECT bt_index_check(c.oid, heapallindexed => true) FROM pg_class c
        WHERE relkind = 'i' AND relnamespace = 'public'::regnamespace""")


@pytest.mark.parametrize("mode", ["append", "upsert"])
@pytest.mark.parametrize(
    ("change", "sqlstate", "key"),
    [
        ("INSERT INTO src VALUES (9000, 'nowhere')", "23514", 9000),
        ("ALTER TABLE high ADD CHECK (v <> 'bad'); UPDATE src SET v = 'bad' WHERE id = 3000", "23514", 3000),
        ("CREATE UNIQUE INDEX ON high (v); INSERT INTO src VALUES (3001, 'v3000')", "23505", 3001),
    ],
)
def test_partition_refuses_a_row_by_name(db, mode, change, sqlstate, key):
    fill_few(db, PARTITIONED)
    db.sql(change + ("; TRUNCATE dst" if mode == "append" else ""))
    before = rows(db)
    error = copy_error(db, SRC, mode=mode)
    assert (error.sqlstate, rows(db)) == (sqlstate, before)
    assert f"(id)=({key})" in error.detail


def test_triggers_of_one_partition_fire(db):
    shout = """
        CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v = upper(NEW.v); RETURN NEW; END';
        CREATE TRIGGER shout BEFORE INSERT OR UPDATE ON high FOR EACH ROW EXECUTE FUNCTION shout()"""
    fill_few(db, f"{PARTITIONED}; {shout}")
    assert rows(db) == [(1, "v1"), (2, "v2"), (3000, "V3000")]
    db.sql("UPDATE src SET v = 'new'")
    db.run("j")
    assert rows(db) == [(1, "new"), (2, "new"), (3000, "NEW")]


def test_trigger_that_a_partition_gains_during_the_read_is_not_passed_over(db):
    db.sql(f"{PARTITIONED}; SELECT pg_advisory_lock(1)")
    define(db, {"query": "SELECT 3000 AS id, 'v' || pg_advisory_xact_lock(1)::text AS v"}, mode="append")
    run = db.run_in_background("j")
    wait_until(lambda: db.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted"))
    db.sql("""
        CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER skip BEFORE INSERT ON high FOR EACH ROW EXECUTE FUNCTION skip()""")
    db.sql("SELECT pg_advisory_unlock(1)")
    assert run.error().sqlstate == "40001"
    db.run("j")
    assert rows(db) == []


@TARGETS
def test_update_waits_for_another_session_and_keeps_its_columns(db, target):
    fill_few(db, target)
    db.sql("UPDATE src SET v = 'new'")
    other = db.connect()
    other.sql("BEGIN; UPDATE dst SET n = -1 WHERE id = 2")
    run = db.run_in_background("j")
    wait_until(lambda: db.sql("SELECT 1 FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted"))
    other.sql("COMMIT")
    run.result()
    assert db.sql("SELECT id, v, n FROM dst ORDER BY id") == [(1, "new", 1), (2, "new", -1), (3000, "new", 3)]


def test_update_keeps_an_unchanged_large_value_where_it_is(db):
    db.sql("""
        CREATE TABLE src (id int PRIMARY KEY, v text, doc text);
        INSERT INTO src SELECT 1, 'a', string_agg(md5(i::text), '') FROM generate_series(1, 999) i""")
    copy(db, SRC)
    toast = db.value("SELECT reltoastrelid::regclass::text FROM pg_class WHERE oid = 'dst'::regclass")
    chunks = db.sql(f"SELECT chunk_id FROM {toast}")
    for change, is_kept in [("v = 'b'", True), ("doc = doc || 'x'", False), ("doc = NULL", False)]:
        db.sql(f"UPDATE src SET {change}")
        db.run("j")
        assert db.sql("TABLE dst") == db.sql("TABLE src")
        assert (db.sql(f"SELECT chunk_id FROM {toast}") == chunks) == is_kept


def test_update_stays_within_the_bounds_of_a_target_that_is_a_partition(db):
    parent = """
        CREATE TABLE parent (id int, v text) PARTITION BY RANGE (v);
        CREATE TABLE dst PARTITION OF parent (PRIMARY KEY (id)) FOR VALUES FROM ('v') TO ('w')"""
    fill_few(db, parent)
    db.sql("UPDATE src SET v = 'outside' WHERE id = 2")
    assert db.run_error("j").sqlstate == "23514"


def test_subscribers_get_routed_inserts_and_updates(cdc_db):
    db = cdc_db
    db.sql("SELECT pg_create_logical_replication_slot('watch', 'test_decoding', temporary => true)")
    fill_few(db, PARTITIONED)
    db.sql("UPDATE src SET v = 'new' WHERE id = 3000")
    db.run("j")
    changes = "SELECT data FROM pg_logical_slot_get_changes('watch', NULL, NULL) WHERE data LIKE 'table public.high%'"
    assert db.column(changes) == [
        "table public.high: INSERT: size[integer]:5 v[text]:'v3000' n[integer]:3 id[integer]:3000",
        "table public.high: UPDATE: size[integer]:3 v[text]:'new' n[integer]:3 id[integer]:3000",
    ]

    db.sql("CREATE PUBLICATION p FOR TABLE dst; ALTER TABLE high REPLICA IDENTITY NOTHING; UPDATE src SET v = 'x'")
    assert "replica identity" in db.run_error("j").message
