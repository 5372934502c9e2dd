"""The Postgres sink with Spanner as the source: exact forms, nullable keys and bookmarks."""

import pytest

from harness.postgres_sink import copy, copy_error, define, rows

NANOSECONDS = "2024-01-01T00:00:00.000001999Z"
EXACT_TYPES = {"t": "text", "s": "bytea", "j": "json"}
INCREMENTAL = {"type": "incremental", "column": "id"}


@pytest.fixture
def remote(spanner_emulator):
    remote = spanner_emulator.create_database("CREATE TABLE T (id INT64, v STRING(MAX)) PRIMARY KEY (id)")
    remote.write("T", [{"id": i, "v": f"v{i}"} for i in range(1, 7)])
    return remote


@pytest.mark.parametrize("declared", [True, False])
def test_asks_for_the_exact_form(db, remote, declared):
    query = rf"""SELECT TIMESTAMP '{NANOSECONDS}' AS t, 'a\u0000b' AS s, JSON r'{{"k":"\u0000"}}' AS j"""
    source = {"server": remote.create_server(db), "query": query}
    if declared:
        copy(db, source, columns={name: {"type": type} for name, type in EXACT_TYPES.items()})
    else:
        db.sql("CREATE TABLE dst (t varchar(40), s bytea, j json)")
        copy(db, source, mode="append")
    assert db.row("SELECT t, s, j::text FROM dst") == (NANOSECONDS, b"a\0b", r'{"k":"\u0000"}')


def test_null_key(db, remote):
    remote.write("T", [{"id": None, "v": "old"}])
    copy(db, {"server": remote.create_server(db), "table": "T"})
    remote.write("T", [{"id": None, "v": "new"}])
    db.run("j")
    assert rows(db)[5:] == [(6, "v6"), (None, "new")]


def test_failed_commit_keeps_the_bookmark(db, remote):
    db.sql("""
        CREATE TABLE known (v text PRIMARY KEY);
        CREATE TABLE dst (id bigint PRIMARY KEY, v text REFERENCES known DEFERRABLE INITIALLY DEFERRED)
    """)
    source = {"server": remote.create_server(db), "table": "T", "batch_size": 3, "replication": INCREMENTAL}
    assert copy_error(db, source, mode="append").sqlstate == "23503"
    assert (db.bookmark("j"), rows(db), db.last_run("j").status) == (None, [], "failed")

    db.sql("INSERT INTO known SELECT 'v' || i FROM generate_series(1, 6) i")
    db.run("j")
    db.run("j")
    assert (db.bookmark("j"), rows(db)) == ("6", [(i, f"v{i}") for i in range(1, 7)])


def test_dropped_table_needs_a_reset(db, remote):
    define(db, {"server": remote.create_server(db), "table": "T", "replication": INCREMENTAL})
    db.run("j")
    db.sql("DROP TABLE dst")
    assert "rivet_reset" in db.run_error("j").hint
    db.sql("SELECT rivet_reset('j')")
    assert db.run("j").rows_written == 6
