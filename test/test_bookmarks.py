"""Cursors and their bookmarks: what users may type, how far one moves, and what a change keeps."""

from datetime import UTC, datetime, timedelta

import pytest


@pytest.fixture
def shop(db, spanner_emulator):
    database = spanner_emulator.create_database(
        "CREATE TABLE T (id INT64 NOT NULL, u TIMESTAMP, d DATE, n INT64, f FLOAT64, j JSON) PRIMARY KEY (id)"
    )
    database.create_server(db, "shop")
    database.write("T", [row(day, datetime(2024, 1, day, tzinfo=UTC)) for day in (1, 2, 3)])
    return database


def row(number, moment):
    return {"id": number, "u": moment, "d": moment.date(), "n": number * 10, "f": number / 2}


def source(column="u", **replication):
    return {"server": "shop", "table": "T", "replication": {"type": "incremental", "column": column, **replication}}


APPEND = {"table": "copy", "mode": "append"}


def ids(db, table="copy"):
    return db.column(f"SELECT id FROM {table} ORDER BY id")


def test_initial_value_in_ordinary_spellings(db, shop):
    db.set({"TimeZone": "Asia/Tokyo", "DateStyle": "German"})
    db.sql("SET DateStyle = ISO")
    spellings = ["2024-01-02", "2024-01-02T00:00:00Z", "2024-01-02 01:00+01", " 2024/01/02 ", "2 Jan 2024", 20240102]
    for number, spelling in enumerate(spellings):
        for column in "ud":
            name = f"{column}{number}"
            db.create_job(name, source(column, initial_value=spelling), {"table": name})
            db.run(name)
            assert ids(db, name) == [3], (column, spelling)
    assert (db.bookmark("u0"), db.bookmark("d0")) == ("2024-01-03T00:00:00Z", "2024-01-03")


def test_cursors_and_values_that_cannot_work(db, shop):
    for definition, sqlstate, expected in [
        (source(initial_value="01/02/2024"), "22007", "ambiguous"),
        (source(initial_value="last week"), "22007", "initial_value"),
        (source("n", initial_value="2024-01-01"), "22P02", "bigint"),
        (source("f", initial_value="NaN"), "22023", "not finite"),
        (source("n", lookback="1 hour"), "22023", "lookback"),
        (source("j"), "42804", "cannot be a cursor"),
        (source("updated"), "42703", "source.replication.column"),
    ]:
        db.create_job("j", definition, {"table": "copy"}, replace=True)
        error = db.run_error("j")
        assert (error.sqlstate, expected in error.text, bool(error.hint)) == (sqlstate, True, True), error
        assert db.bookmark("j") is None


def test_recent_rows_wait_in_append_mode_only(db, shop):
    shop.write("T", [row(4, datetime.now(UTC))])
    db.create_job("j", source(lookback="1 hour"), [APPEND, {"table": "keyed"}])
    assert db.run("j").rows_read == 4
    assert (ids(db), ids(db, "keyed")) == ([1, 2, 3], [1, 2, 3, 4])
    assert any("1 row" in notice and "later run" in notice for notice in db.notices)

    shop.write("T", [row(5, datetime.now(UTC) - timedelta(minutes=30))])  # A late commit.
    db.create_job("j", source(lookback=0), [APPEND, {"table": "keyed"}], replace=True)
    db.run("j")
    assert ids(db) == ids(db, "keyed") == [1, 2, 3, 4, 5]
    assert db.run("j").rows_read == 0


def test_lookback_on_a_number_trails_the_greatest(db, shop):
    db.create_job("j", source("n", lookback=15), {"table": "copy"})
    db.run("j")
    assert db.bookmark("j") == "15"
    shop.write("T", [{"id": 9, "n": 16}])
    db.run("j")
    assert ids(db) == [1, 2, 3, 9]

    db.create_job("k", source("n", lookback=15), {"table": "log", "mode": "append"})
    assert "repeat rows" in db.run_error("k").message


@pytest.mark.parametrize("value", [None, float("nan")])
def test_row_without_a_cursor_arrives_or_fails(db, shop, value):
    db.create_job("keyed", source("f"), {"table": "keyed"})
    db.create_job("j", source("f"), APPEND)
    db.run("keyed")
    db.run("j")
    shop.write("T", [{"id": 9, "f": value}])
    db.run("keyed")
    assert (ids(db, "keyed"), db.bookmark("keyed")) == ([1, 2, 3, 9], "1.5")
    assert "(id)=(9)" in db.run_error("j").detail


def test_set_bookmark_and_reset(db, shop):
    db.create_job("j", source(), APPEND)
    db.sql("SELECT rivet_set_bookmark('j', timestamptz '2024-01-02Z')")
    db.run("j")
    assert ids(db) == [3]

    assert db.error("SELECT rivet_set_bookmark('j', 'soon')").sqlstate == "22007"
    db.sql("SELECT rivet_set_bookmark('j', '2024-01-01')")
    assert db.bookmark("j") == "2024-01-01T00:00:00Z"
    assert db.run("j").rows_written == 2

    db.sql("SELECT rivet_reset('j')")
    assert db.bookmark("j") is None
    assert db.run("j").rows_written == 3


def test_reset_sees_a_run_newer_than_its_snapshot(db, shop):
    db.create_job("j", source(), APPEND)
    db.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.connect().run("j")
    db.sql("SELECT rivet_reset('j'); COMMIT")
    assert db.bookmark("j") is None


def test_dropped_target_is_not_refilled_by_halves(db, shop):
    db.create_job("j", source(), {"table": "copy"})
    db.run("j")
    db.sql("DROP TABLE copy")
    error = db.run_error("j")
    db.sql(error.hint[error.hint.index("SELECT") :])
    db.run("j")
    assert ids(db) == [1, 2, 3]


def test_replace_keeps_the_bookmark_or_asks_for_a_reset(db, shop):
    db.create_job("j", source(), APPEND)
    db.run("j")
    db.create_job("j", source() | {"where": "id > 0"}, APPEND, replace=True)
    assert db.bookmark("j") == "2024-01-03T00:00:00Z"
    assert any("is kept" in notice for notice in db.notices)

    for new_source, new_sink in [
        (source("n"), APPEND),
        (source() | {"table": "U"}, APPEND),
        (source() | {"replication": None}, APPEND),
        (source(), APPEND | {"table": "other"}),
        (source(), APPEND | {"mode": "upsert"}),
    ]:
        error = db.create_job_error("j", new_source, new_sink, replace=True)
        assert (error.sqlstate, "rivet_reset" in error.hint) == ("55000", True)

    db.sql("SELECT rivet_reset('j')")
    db.create_job("j", source("n"), {"table": "other"}, replace=True)
    assert db.run("j").rows_written == 3


def test_added_sink_catches_up_alone(db, shop):
    db.create_job("j", source(), APPEND)
    db.run("j")
    shop.write("T", [row(4, datetime(2024, 1, 4, tzinfo=UTC))])
    db.create_job("j", source(), [APPEND, APPEND | {"table": "second"}], replace=True)
    db.run("j")
    assert ids(db) == ids(db, "second") == [1, 2, 3, 4]

    db.create_job("j", source(), APPEND, replace=True)
    assert db.bookmark("j") == "2024-01-04T00:00:00Z"


def test_sinks_may_want_a_column_in_different_forms(db, shop):
    shop.write("T", [{"id": 9, "u": "2024-01-01T00:00:00.000001900Z"}])
    sinks = [{"table": "cut"}, {"table": "exact", "columns": {"u": {"type": "text"}}}]
    db.create_job("j", {"server": "shop", "table": "T", "where": "id = 9"}, sinks)
    assert db.run("j").rows_read == 1
    assert db.value("SELECT u FROM cut") == datetime(2024, 1, 1, microsecond=1, tzinfo=UTC)
    assert db.value("SELECT u FROM exact") == "2024-01-01T00:00:00.0000019Z"
