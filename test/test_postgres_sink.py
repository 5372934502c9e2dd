"""The Postgres sink: creating a table, and the three modes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import wait_until
from harness.postgres_sink import copy, copy_error, define, rows, wal_records

ITEMS = """
    CREATE TABLE src (id int PRIMARY KEY, v text);
    INSERT INTO src VALUES (1, 'a'), (2, 'b'), (3, 'c')
"""
SRC = {"table": "src"}

# One target for each way in which rows are written and matched.
TARGETS = {
    "plain": "CREATE TABLE dst (id int PRIMARY KEY, v text)",
    "unindexed": "CREATE TABLE dst (id int, v text)",
    "trigger": """
        CREATE TABLE dst (id int PRIMARY KEY, v text);
        CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
        CREATE TRIGGER pass BEFORE INSERT OR UPDATE ON dst FOR EACH ROW EXECUTE FUNCTION pass()""",
    "partitioned": """
        CREATE TABLE dst (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF dst FOR VALUES FROM (MINVALUE) TO (3);
        CREATE TABLE high PARTITION OF dst DEFAULT""",
    "view": "CREATE TABLE base (id int PRIMARY KEY, v text); CREATE VIEW dst AS TABLE base",
    "self_referring": "CREATE TABLE dst (id int PRIMARY KEY, v text, parent int REFERENCES dst)",
}


def query(values, key=("id",)):
    return {"query": f"SELECT * FROM (VALUES {values}) AS rows (id, v)", "key": list(key) or None}


def constraints(db):
    return db.column("SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'dst'::regclass")


def test_creates_schema_and_table_like_the_source(db):
    db.sql("""
        CREATE TYPE mood AS ENUM ('ok');
        CREATE TABLE src (
            a int, "B c" varchar(5) COLLATE "C", n numeric(6, 2) NOT NULL, t timestamptz(3), m mood[], doc text,
            PRIMARY KEY ("B c", a));
        INSERT INTO src SELECT 1, 'x', 1.5, now(), '{ok}', string_agg(md5(i::text), '') FROM generate_series(1, 999) i
    """)
    target = '"new; schema"."T""x"'
    assert copy(db, SRC, table=target).rows_written == 1

    layout = """
        SELECT attname, atttypid, atttypmod, attcollation, attnotnull FROM pg_attribute
        WHERE attrelid = %s::regclass AND attnum > 0 ORDER BY attnum"""
    assert db.sql(layout, [target]) == db.sql(layout, ["src"])
    key = db.value("SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = %s::regclass", [target])
    assert key == 'PRIMARY KEY ("B c", a)'
    expected = db.sql("TABLE src")
    db.sql("DROP TABLE src")
    assert db.sql(f"TABLE {target}") == expected


@pytest.mark.parametrize("target", TARGETS)
def test_modes(db, target):
    db.sql(TARGETS[target])
    copy(db, query("(2, 'x'), (3, 'c'), (1, 'a'), (2, 'b')"), mode="upsert")
    assert rows(db) == [(1, "a"), (2, "b"), (3, "c")]
    copy(db, query("(4, 'x'), (2, 'x'), (3, NULL), (2, 'b'), (4, 'd')"), mode="upsert")
    assert rows(db) == [(1, "a"), (2, "b"), (3, None), (4, "d")]
    copy(db, query("(5, 'e')"), mode="append")
    assert rows(db) == [(1, "a"), (2, "b"), (3, None), (4, "d"), (5, "e")]
    copy(db, query("(6, 'f'), (2, 'b'), (3, 'C')"), mode="replace")
    assert rows(db) == [(2, "b"), (3, "C"), (6, "f")]
    copy(db, query("(2, 'z'), (7, 'g')", key=()), mode="replace")
    assert rows(db) == [(2, "z"), (7, "g")]
    copy(db, query("(1, 'a')") | {"where": "false"}, mode="replace")
    assert rows(db) == []


KEY_PART = st.none() | st.integers(0, 2)
READS = st.lists(st.lists(st.tuples(KEY_PART, KEY_PART, st.integers(0, 2)), max_size=8), min_size=1, max_size=3)


@pytest.mark.parametrize("index", ["UNIQUE NULLS NOT DISTINCT (b, a)", "CHECK (true)"])
def test_any_series_of_reads_with_null_and_repeated_keys(db, index):
    db.sql(f"CREATE TABLE src (n serial, a int, b int, v int); CREATE TABLE dst (a int, b int, v int, {index})")
    source = {"query": "SELECT a, b, v FROM src ORDER BY n", "key": ["a", "b"]}
    for mode in ("upsert", "replace"):
        db.create_job(mode, source, {"table": "dst", "mode": mode})

    @given(READS, st.data())
    def check(reads, data):
        db.sql("DELETE FROM dst")
        expected = {}
        for read in reads:
            mode = data.draw(st.sampled_from(["upsert", "replace"]))
            last = {row[:2]: row for row in read}
            expected = expected | last if mode == "upsert" else last
            db.sql("DELETE FROM src")
            for row in read if mode == "upsert" else last.values():
                db.sql("INSERT INTO src (a, b, v) VALUES (%s, %s, %s)", row)
            db.run(mode)
            assert sorted(map(tuple, db.sql("TABLE dst")), key=repr) == sorted(expected.values(), key=repr)

    check()


@pytest.mark.parametrize("published", [False, True])
def test_new_table_keeps_the_last_row_of_a_key(db, published):
    if published:
        db.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    copy(db, {"query": "SELECT i % 1500 AS id, i AS v FROM generate_series(0, 4499) i", "key": "id"}, mode="upsert")
    assert rows(db) == [(i, i + 3000) for i in range(1500)]
    assert constraints(db) == ["PRIMARY KEY (id)"]


def test_new_table_takes_null_keys(db):
    copy(db, query("(1, 'a'), (NULL, 'x'), (2, 'b'), (NULL, 'y')"), mode="upsert")
    assert constraints(db) == ["UNIQUE NULLS NOT DISTINCT (id)"]
    assert rows(db) == [(1, "a"), (2, "b"), (None, "y")]


def test_later_null_key_gets_a_remedy(db):
    copy(db, query("(1, 'a')"), mode="upsert")
    error = copy_error(db, query("(NULL::int, 'x')"), mode="upsert")
    assert "Row (id)=(null)" in error.detail
    assert "UNIQUE NULLS NOT DISTINCT (id)" in error.hint


def test_append_creates_no_key(db):
    db.sql(ITEMS)
    copy(db, SRC, mode="append")
    db.run("j")
    assert [id for id, _ in rows(db)] == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("exists", [False, True])
def test_replace_refuses_to_drop_a_row_with_a_repeated_key(db, exists):
    if exists:
        db.sql(TARGETS["plain"] + "; INSERT INTO dst VALUES (9, 'z')")
    error = copy_error(db, query("(1, 'a'), (2, 'b'), (1, 'c')"), mode="replace")
    assert error.sqlstate == "23505"
    assert "(id)=(1)" in error.detail
    assert "upsert" in error.hint


def test_replace_handles_repeats_where_the_target_allows_them(db):
    db.sql(TARGETS["unindexed"] + "; INSERT INTO dst VALUES (1, 'z')")
    copy(db, query("(1, 'a'), (1, 'b')"), mode="replace")
    assert rows(db) == [(1, "a"), (1, "b")]
    copy(db, query("(1, 'a')"), mode="replace")
    assert rows(db) == [(1, "a")]


def test_replaces_only_its_own_table_unless_told(db):
    db.sql(ITEMS)
    copy(db, SRC)
    db.sql("DELETE FROM src WHERE id > 1")
    db.run("j")
    assert rows(db) == [(1, "a")]

    db.sql("DROP TABLE dst; CREATE TABLE dst (id int, v text)")
    db.run("j")
    assert any("only while it is empty" in notice for notice in db.notices)
    assert '"mode": "replace"' in db.run_error("j").hint
    assert rows(db) == [(1, "a")]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("mode", ["upsert", "replace"])
def test_unchanged_rows_are_not_touched(db, target, mode):
    db.sql(f"{ITEMS}; {TARGETS[target]}")
    copy(db, SRC, mode=mode)
    assert wal_records(db, lambda: db.run("j")) == 0
    db.sql("UPDATE src SET v = 'B' WHERE id = 2")
    assert wal_records(db, lambda: db.run("j")) > 0


def test_replace_without_a_key_uses_the_primary_key_of_the_target(db):
    db.sql(f"{ITEMS}; {TARGETS['plain']}; CREATE TABLE child (id int REFERENCES dst ON DELETE CASCADE)")
    copy(db, {"query": "TABLE src"}, mode="replace")
    db.sql("INSERT INTO child VALUES (1)")
    db.run("j")
    assert db.column("TABLE child") == [1]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_change_is_any_change_of_bytes(db, key):
    db.sql(f"""
        CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE src (id numeric {key}, n numeric, j json, t text COLLATE nocase, f float8);
        CREATE TABLE dst (LIKE src INCLUDING ALL);
        INSERT INTO src VALUES (1, 1.0, '{{}}', 'a', 0)
    """)
    copy(db, SRC | {"key": "id"}, mode="upsert")
    for change in ["id = 1.0", "n = 1.00", "j = '{ }'", "t = 'A'", "f = '-0'"]:
        db.sql(f"UPDATE src SET {change}")
        db.run("j")
        assert db.value("SELECT dst::text FROM dst") == db.value("SELECT src::text FROM src")


def test_unique_values_pass_between_rows(db):
    db.sql("""
        CREATE TABLE dst (id int PRIMARY KEY, v text UNIQUE, note text);
        INSERT INTO dst VALUES (1, 'a', 'one'), (2, 'b', 'two'), (3, 'c', 'three'), (4, 'd', 'four')
    """)
    copy(db, query("(1, 'b'), (2, 'a'), (4, 'c'), (5, 'd')"), mode="replace")
    assert db.sql("TABLE dst ORDER BY id") == [(1, "b", "one"), (2, "a", "two"), (4, "c", "four"), (5, "d", None)]


def test_rows_may_refer_to_each_other(db):
    db.sql("CREATE TABLE dst (id int PRIMARY KEY, v int REFERENCES dst); INSERT INTO dst VALUES (1, NULL), (2, 1)")
    copy(db, query("(2, 3), (3, 4), (4, NULL)"), mode="replace")
    assert rows(db) == [(2, 3), (3, 4), (4, None)]


@pytest.mark.parametrize("key", [["id"], []])
def test_replace_neither_blocks_nor_empties_for_readers(db, key):
    db.sql("CREATE TABLE dst (id int, v text); INSERT INTO dst VALUES (1, 'old')")
    holder, late = db.connect(), db.connect()
    holder.sql("BEGIN; TABLE dst")
    late.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    copy(db, query("(2, 'new')", key), mode="replace")
    assert rows(late) == [(1, "old")]
    assert rows(holder) == [(2, "new")]


def test_refuses_to_feed_on_itself(db):
    db.sql(f"{ITEMS}; CREATE VIEW some_rows AS SELECT * FROM src WHERE id > 1")
    for mode in ("replace", "append"):
        assert "reads its own target" in copy_error(db, {"table": "some_rows"}, table="src", mode=mode).message
    copy(db, SRC, table="src", mode="upsert")
    assert db.value("SELECT count(*) FROM src") == 3


def test_more_rows_than_memory_holds(db):
    """The stage, its sort and the parts of a statement with triggers."""
    db.sql("""
        CREATE TABLE dst (id int PRIMARY KEY, v text);
        CREATE TABLE statements (n int);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO statements VALUES (1); RETURN NULL; END';
        CREATE TRIGGER note AFTER INSERT ON dst EXECUTE FUNCTION note()
    """)
    source = "SELECT i % 260000 AS id, i::text AS v FROM generate_series(1, 300000) i"
    copy(db, {"query": source, "key": "id"}, mode="upsert")
    assert db.row("SELECT count(*), min(v::int), max(v::int) FROM dst") == (260000, 40001, 300000)
    assert db.value("SELECT count(*) FROM statements") == 2


@pytest.mark.parametrize("name", ["pg_catalog.pg_class", "counter", "frozen", "pg_temp.t"])
def test_refuses_what_is_no_table(db, name):
    db.sql(f"{ITEMS}; CREATE SEQUENCE counter; CREATE MATERIALIZED VIEW frozen AS TABLE src")
    define(db, SRC, table=name, mode="append")
    assert "cannot be the target" in db.run_error("j").message


@pytest.mark.parametrize("target", ["plain", "partitioned", "view"])
def test_small_upsert_does_not_scan_the_table(db, target):
    db.sql(f"{TARGETS[target]}; INSERT INTO dst SELECT i, 'old' FROM generate_series(1, 20000) i")
    copy(db, query("(5, 'new'), (20001, 'new')"), mode="upsert")
    total = "SELECT sum({}) FROM pg_stat_user_tables WHERE schemaname = 'public'"
    wait_until(lambda: db.value(total.format("n_tup_upd")) == 1, what="the run's statistics")
    assert db.value(total.format("seq_tup_read + idx_tup_fetch")) < 100


def test_two_jobs_do_not_add_one_key_twice(db):
    db.sql("""
        CREATE TABLE dst (id int, v text);
        CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE TRIGGER hold AFTER INSERT ON dst FOR EACH ROW EXECUTE FUNCTION hold();
        SELECT pg_advisory_lock(1)
    """)
    for job in "ab":
        db.create_job(job, query("(1, 'x')"), {"table": "dst", "mode": "upsert"})
    runs = [db.run_in_background(job) for job in "ab"]
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
    wait_until(lambda: db.value(waiting) == 2, what="both runs to wait")
    db.sql("SELECT pg_advisory_unlock(1)")
    assert [run.result().status for run in runs] == ["succeeded"] * 2
    assert rows(db) == [(1, "x")]


def test_replace_restores_rows_that_its_deletes_take_along(db):
    db.sql(f"""
        {TARGETS["plain"]}; INSERT INTO dst VALUES (1, 'a'), (2, 'b');
        CREATE FUNCTION sweep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM dst; RETURN NULL; END';
        CREATE TRIGGER sweep AFTER DELETE ON dst FOR EACH ROW EXECUTE FUNCTION sweep()
    """)
    copy(db, query("(1, 'a')"), mode="replace")
    assert rows(db) == [(1, "a")]
