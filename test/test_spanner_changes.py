"""Following Spanner's change streams: on Google's emulator, and splits, merges and faults on our stand-in."""

import random

import pytest

from cloud.faults import Reset
from cloud.spanner import Shape
from harness.parquet_dataset import Dataset

CDC = {"type": "cdc", "change_stream": "feed"}
ITEMS = {
    "googlesql": "CREATE TABLE items (id INT64, a STRING(MAX), b INT64) PRIMARY KEY (id)",
    "postgresql": "CREATE TABLE items (id bigint PRIMARY KEY, a text, b bigint)",
}
TYPED = {
    "googlesql": """CREATE TABLE typed (id INT64, k STRING(9), f FLOAT64, h FLOAT32, b BOOL, y BYTES(MAX), n NUMERIC,
        j JSON, t TIMESTAMP, d DATE, s STRING(MAX), fs ARRAY<FLOAT64>, ss ARRAY<STRING(MAX)>,
        g INT64 AS (id + 1) STORED) PRIMARY KEY (k, id)""",
    "postgresql": """CREATE TABLE typed (id bigint, k text, f float8, h float4, b bool, y bytea, n numeric, j jsonb,
        t timestamptz, d date, s text, fs float8[], ss text[], g bigint GENERATED ALWAYS AS (id + 1) STORED,
        PRIMARY KEY (k, id))""",
}
STREAM = "CREATE CHANGE STREAM feed FOR ALL"
CAPTURE_TYPES = ["OLD_AND_NEW_VALUES", "NEW_VALUES", "NEW_ROW", "NEW_ROW_AND_OLD_VALUES"]


def follow(db, sink=None, replace=False, **source):
    source = {"server": "shop", "table": "items", "replication": CDC} | source
    db.create_job("j", source, sink or {"table": "copy"}, replace=replace)


def rows(db, table="copy"):
    return db.sql(f"SELECT * FROM {table} ORDER BY id")


def follow_with_log(db):
    """Returns a function that reads the change log, in its order."""
    dataset = Dataset(db)
    follow(db, [{"table": "copy"}, {"path": str(dataset.path), "mode": "changes"}])
    return lambda: dataset.query("SELECT __op, id, a, b FROM {files} WHERE __op <> 'truncate' ORDER BY __pos, __seq")


def state_after(changes):
    last = {key: (op, key, a, b) for op, key, a, b in changes}
    return sorted(tuple(row) for op, *row in last.values() if op != "delete")


@pytest.fixture
def create_shop(db, spanner_emulator):
    def create(*ddl, dialect="googlesql"):
        shop = spanner_emulator.create_database(ITEMS[dialect], *ddl, dialect=dialect)
        shop.create_server(db, "shop")
        shop.write("items", [{"id": i, "a": f"a{i}", "b": i} for i in (1, 2, 3)])
        return shop

    return create


@pytest.fixture
def items(db, spanner):
    return create_items(db, spanner)


def create_items(db, spanner):
    spanner.create_server(db, "shop")
    return spanner.create_table("items", {"id": "INT64", "a": "STRING(MAX)", "b": "INT64"}, key=["id"])


@pytest.mark.parametrize(
    ("dialect", "capture"), [*(("googlesql", capture) for capture in CAPTURE_TYPES), ("postgresql", "NEW_VALUES")]
)
def test_copy_and_then_changes(db, create_shop, dialect, capture):
    options = f"{'OPTIONS' if dialect == 'googlesql' else 'WITH'} (value_capture_type = '{capture}')"
    shop = create_shop(f"{STREAM} {options}", dialect=dialect)
    log = follow_with_log(db)
    assert db.run("j").rows_read == 3

    shop.dml("UPDATE items SET b = 10 WHERE id = 1")
    shop.dml("UPDATE items SET b = 11 WHERE id = 1")
    shop.dml("UPDATE items SET a = NULL WHERE id = 2")
    shop.dml("DELETE FROM items WHERE id = 3")
    shop.dml("INSERT INTO items (id, a) VALUES (3, 'again')")
    assert db.run("j").rows_read == 5
    assert rows(db) == state_after(log()) == [(1, "a1", 11), (2, None, 2), (3, "again", None)]
    assert log()[3:] == [
        ("update", 1, "a1", 10),
        ("update", 1, "a1", 11),
        ("update", 2, None, 2),
        ("delete", 3, None, None),
        ("insert", 3, "again", None),
    ]

    bookmark = "SELECT min(value::timestamptz) FROM rivet.bookmarks"
    before = db.value(bookmark)
    assert db.run("j").rows_read == 0
    assert db.value(bookmark) > before


@pytest.mark.parametrize("dialect", TYPED)
def test_changes_have_the_values_that_a_query_gives(db, create_shop, dialect):
    shop = create_shop(TYPED[dialect], STREAM, dialect=dialect)
    follow(db, table="typed")
    db.create_job("full", {"server": "shop", "table": "typed"}, {"table": "expected"})
    db.run("j")

    text = 'q"\\ \n\x01é😀,]}'
    plain = {"k": text[:5], "f": 1e300, "h": 0.1, "b": True, "y": b"AP8=", "n": "1.50", "j": '{"a":["\\"",null]}'}
    plain |= {"t": "2024-01-01T00:00:00.25Z", "d": "2024-02-29", "s": text, "fs": [0.1], "ss": [text * 20, ""]}
    odd = {"k": "", "f": float("nan"), "h": float("-inf"), "b": False, "j": "null", "fs": [float("inf"), 1.0], "ss": []}
    shop.write("typed", [plain | {"id": 2**62}, odd | {"id": 1}, {"id": 2, "k": "null", "t": "0001-01-01T00:00:00Z"}])
    db.run("j")
    db.run("full")
    as_text = "SELECT x::text FROM {} x ORDER BY id"
    assert db.sql(as_text.format("copy")) == db.sql(as_text.format("expected"))
    assert db.column("SELECT g FROM copy ORDER BY id") == [2, 3, 2**62 + 1]


@pytest.mark.parametrize("dialect", ITEMS)
def test_missing_values_are_looked_up_in_batches(db, create_shop, dialect):
    shop = create_shop(STREAM, dialect=dialect)
    shop.write("items", [{"id": i, "a": f"a{i}"} for i in range(500)])
    follow(db)
    db.run("j")
    shop.write("items", [{"id": i, "b": -i} for i in range(500)])
    shop.dml("DELETE FROM items WHERE id = 499")
    db.run("j")
    assert rows(db) == [(i, f"a{i}", -i) for i in range(499)]


def test_rows_enter_and_leave_the_where(db, create_shop):
    shop = create_shop(STREAM)
    source = {"select": ["id", "a"], "where": "b < @most -- comment"}
    follow(db, **source, params={"most": 3})
    db.run("j")
    shop.write("items", [{"id": 1, "b": 9}, {"id": 3, "b": 0}, {"id": 4, "b": 9}, {"id": 5, "b": 0}])
    db.run("j")
    assert rows(db) == [(2, "a2"), (3, "a3"), (5, None)]

    follow(db, **source, params={"most": 1}, replace=True)
    db.run("j")
    assert rows(db) == [(3, "a3"), (5, None)]


def test_tables_and_changes_of_schema(db, create_shop):
    shop = create_shop(STREAM)
    db.create_job("j", {"server": "shop", "tables": ["*", "x.*"], "replication": CDC}, {"table": "copy_{table}"})
    db.run("j")
    shop.ddl("CREATE SCHEMA x", "CREATE TABLE x.more (id INT64) PRIMARY KEY (id)")
    shop.write("x.more", [{"id": 7}])
    shop.dml("DELETE FROM items WHERE id > 1")
    assert db.run("j").rows_read == 3

    shop.ddl("ALTER TABLE items ADD COLUMN c INT64 DEFAULT (5)")
    shop.write("x.more", [{"id": 8}])
    db.run("j")
    assert (rows(db, "copy_items"), rows(db, "copy_more")) == ([(1, "a1", 1, 5)], [(7,), (8,)])
    assert db.notices.count('table "items" is copied again') == 1


@pytest.mark.parametrize("dialect", ITEMS)
def test_stream_must_watch_what_the_job_reads(db, create_shop, dialect):
    other = ITEMS[dialect].replace("items", "other")
    streams = ["CREATE CHANGE STREAM feed FOR items(a)", "CREATE CHANGE STREAM whole FOR items"]
    create_shop(other, *streams, dialect=dialect)
    for source, complaint in [
        ({"replication": CDC | {"change_stream": "fed"}}, 'change stream "fed" does not exist'),
        ({"table": "other"}, 'does not watch table "other"'),
        ({}, 'does not watch column "b" of table "items"'),
        ({"select": ["id", "a"], "where": "b > 0"}, "does not watch all the columns"),
        ({"select": ["a"]}, "needs the primary key"),
        ({"key": ["a"]}, "needs the primary key"),
        ({"where": "id IN (select id FROM other)"}, "must depend on the row's columns alone"),
    ]:
        follow(db, **source, replace=True)
        error = db.run_error("j")
        assert complaint in error.message
        assert error.hint
    for source in [{"select": ["id", "a"]}, {"replication": CDC | {"change_stream": "WHOLE"}}]:
        db.sql("SELECT rivet_drop_job('j'); DROP TABLE IF EXISTS copy")
        follow(db, **source)
        assert db.run("j").rows_read == 3


def test_stream_that_was_created_anew(db, create_shop):
    shop = create_shop(STREAM)
    follow(db)
    db.run("j")
    shop.ddl("DROP CHANGE STREAM feed")
    shop.dml("DELETE FROM items WHERE id > 1")
    shop.ddl(STREAM)
    assert "rivet_reset()" in db.run_error("j").hint
    db.sql("SELECT rivet_reset('j')")
    db.run("j")
    assert rows(db) == [(1, "a1", 1)]


@pytest.mark.parametrize("dialect", ["GOOGLE_STANDARD_SQL", "POSTGRESQL"])
@pytest.mark.parametrize("capture", ["NEW_ROW", "NEW_VALUES"])
def test_splits_and_merges_keep_each_key_in_order(db, make_spanner, dialect, capture):
    spanner = make_spanner(dialect=dialect)
    items = create_items(db, spanner)
    stream = spanner.create_change_stream("feed", value_capture_type=capture)
    log = follow_with_log(db)
    db.run("j")

    chance = random.Random(5)
    model = {}
    for step in range(1, 241):
        key = chance.randrange(12)
        if key in model and chance.random() < 0.2:
            items.delete([key])
            del model[key]
        else:
            change = chance.choice([{"a": f"é😀{step}"}, {"b": step}])
            items.upsert([{"id": key} | change])
            model[key] = model.get(key, {"id": key, "a": None, "b": None}) | change
        if step % 6 == 0 and len(stream.live) > chance.randrange(1, 5):
            stream.merge(*chance.sample(stream.live, 2))
        elif step % 6 == 0:
            stream.split(chance.choice(stream.live))
        if step % 50 == 0:
            spanner.database.let_pass(5000)
        if step % 80 == 0:
            db.run("j")
            assert rows(db) == state_after(log()) == [tuple(model[key].values()) for key in sorted(model)]
    if capture == "NEW_ROW":
        assert [(key, a) for _, key, a, _ in log()] == [
            (int((after or before)[0]), after and after[1]) for *_, before, after in spanner.database.log
        ]


def test_keys_of_every_kind_are_looked_up(db, spanner):
    spanner.create_server(db, "shop")
    key = {"id": "STRING(9)", "n": "NUMERIC", "t": "TIMESTAMP", "f": "FLOAT64", "y": "BYTES(9)", "o": "BOOL"}
    table = spanner.create_table("items", key | {"a": "INT64", "b": "ARRAY<INT64>"}, key=list(key))
    spanner.create_change_stream("feed")
    keys = [("a\0b", "1.50", "2024-01-01T00:00:00.5Z", 0.1, b"\0", True), ("c", None, None, None, None, None)]
    table.upsert([(*values, 7, None) for values in keys])
    follow(db, {"table": "copy", "columns": {"id": {"type": "bytea"}}})
    db.run("j")
    table.upsert([(*values, 7, [None, 1]) for values in keys])
    db.run("j")
    assert db.sql("SELECT id, a, b FROM copy ORDER BY id") == [(b"a\0b", 7, [None, 1]), (b"c", 7, [None, 1])]


def test_broken_call_and_failed_commit_lose_and_repeat_nothing(db, spanner, items):
    spanner.create_change_stream("feed", value_capture_type="NEW_ROW")
    log = follow_with_log(db)
    db.run("j")
    for b in range(10):
        items.upsert([(1, "a", b)])
    db.sql("ALTER TABLE copy ADD CONSTRAINT low CHECK (b < 9)")
    assert db.run_error("j").sqlstate == "23514"
    db.sql("ALTER TABLE copy DROP CONSTRAINT low")

    spanner.shape = Shape(message_size=100, token_every=3)
    spanner.faults.add(Reset(), on="ExecuteStreamingSql", containing="partition-0", after=8)
    db.run("j")
    assert [b for *_, b in log()] == list(range(10))
    assert any(query.resume_token for query in spanner.queries())
    assert all("READ_feed" in query.sql for query in spanner.queries()[1:])


def test_changes_that_pass_memory_serve_each_sink(db, spanner, items):
    spanner.create_change_stream("feed")
    follow(db, [{"table": "copy"}, {"table": "spare", "role": "secondary"}])
    db.run("j")
    items.upsert([(key, "x" * 300_000, 0) for key in range(40)])
    items.upsert([{"id": key, "b": 1} for key in range(40)])
    db.run("j")
    for table in ("copy", "spare"):
        assert db.row(f"SELECT sum(b), sum(length(a)) size FROM {table}") == (40, 12_000_000)
    assert not db.notices


def test_sink_that_fell_behind_is_copied_again(db, spanner, items):
    spanner.create_change_stream("feed")
    follow(db, [{"table": "copy"}, {"table": "spare", "role": "secondary"}])
    db.run("j")
    db.sql("ALTER TABLE spare ADD CONSTRAINT low CHECK (b < 9)")
    items.upsert([(1, "a", 9)])
    db.run("j")
    db.sql("ALTER TABLE spare DROP CONSTRAINT low")
    db.run("j")
    assert rows(db, "spare") == [(1, "a", 9)]


def test_expired_retention(db, spanner, items):
    spanner.create_change_stream("feed")
    follow(db)
    db.run("j")
    spanner.database.let_pass(8 * 86400)
    error = db.run_error("j")
    assert (error.sqlstate, "retention_period" in error.detail, "rivet_reset()" in error.hint) == ("55000", True, True)


def test_stream_with_gaps_is_refused(db, spanner, items):
    stream = spanner.create_change_stream("feed")
    follow(db)
    for option in ["exclude_insert", "exclude_update", "exclude_delete", "exclude_ttl_deletes", "allow_txn_exclusion"]:
        stream.options = {option: "true"}
        assert f"{option} = false" in db.run_error("j").hint
    stream.options = {"partition_mode": "MUTABLE_KEY_RANGE"}
    assert db.run_error("j").sqlstate == "0A000"
    stream.options = {"exclude_delete": "false", "partition_mode": "IMMUTABLE_KEY_RANGE"}
    assert db.run("j").status == "succeeded"
