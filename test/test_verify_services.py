"""rivet_verify with checksums that Spanner, BigQuery and Databricks compute."""

import random

import pytest

from harness import databricks_job
from harness.every_type import SPANNER_TABLES, fill_with_every_type, spanner_rows
from harness.verify import assert_names, ranges, statuses, verdict, verify

# The emulator cannot load BYTES from Parquet.
STREAMED = {"method": "insert_all", "mode": "append"}


@pytest.mark.parametrize("dialect", SPANNER_TABLES)
def test_spanner(db, spanner_emulator, dialect):
    chance = random.Random(dialect)
    spanner = spanner_emulator.create_database(SPANNER_TABLES[dialect], dialect=dialect)
    rows = spanner_rows(chance, 40)
    rows[0]["n"] = "NaN" if dialect == "postgresql" else None
    spanner.write("T", rows)
    db.create_job("j", {"server": spanner.create_server(db), "table": "T"}, {"table": "t"})
    db.run("j")
    assert verdict(db, "match").target_rows == 40

    changes = ["i = 5", "s = 'x'", "f = 0.10000000000000002", "r = 1", "n = 10", "b = 'x'", "o = o IS NOT TRUE"]
    changes += ["d = '1970-01-01'", "at_ = '1970-01-01Z'", "a = '{NULL,NULL}'", "fs = ARRAY[fs[2], fs[1]]"]
    damaged = [row["k"] for row in chance.sample(rows, len(changes) + 1)]
    for key, statement in zip(damaged, ["DELETE FROM t", *(f"UPDATE t SET {c}" for c in changes)], strict=True):
        db.sql(statement + " WHERE k = %s", [key])
    assert_names(db, damaged, str.encode)


def test_spanner_query_with_a_head_a_bookmark_and_other_types(db, spanner_emulator):
    spanner = spanner_emulator.create_database("CREATE TABLE T (id INT64, at_ TIMESTAMP, j JSON) PRIMARY KEY (id)")
    spanner.write("T", [{"id": n, "at_": f"202{n}-01-01T00:00:00Z", "j": "{}"} for n in range(4)])
    source = {
        "server": spanner.create_server(db),
        "query": "WITH w AS (SELECT * FROM T) SELECT *, id AS n FROM w WHERE at_ >= TIMESTAMP(@bookmark) AND id < @top",
        "params": {"top": 3},
        "key": ["at_", "id"],
        "replication": {"type": "incremental", "column": "at_", "initial_value": "2020-01-01T00:00:00Z"},
    }
    db.create_job("j", source, {"table": "t", "columns": {"id": {"type": "int"}, "n": {"type": "numeric(4,2)"}}})
    db.run("j")
    found = verdict(db, "partial")
    assert (found.source_rows, 'leaves out column "j"' in found.detail) == (2, True)
    db.sql("UPDATE t SET n = 2.5 WHERE id = 2")
    assert ranges(db) == [("(2022-01-01 00:00:00+00, 2)", None, 1, 1)]


def test_a_wide_table_stays_within_spanners_limits(db, spanner_emulator):
    names = [f"f{n}" for n in range(24)]
    columns = ", ".join(f"{name} FLOAT64" for name in names)
    spanner = spanner_emulator.create_database(f"CREATE TABLE T (id INT64, {columns}) PRIMARY KEY (id)")
    spanner.write("T", [{"id": 1} | dict.fromkeys(names, 0.5)])
    db.create_job("j", {"server": spanner.create_server(db), "table": "T"}, {"table": "t"})
    db.run("j")
    verdict(db, "match")
    db.sql("UPDATE t SET f23 = 1")
    assert ranges(db) == [("1", None, 1, 1)]


CHANGES = ["s = 'x'", "f = 3", "r = 0.10000001", "n = n + 0.001", "b = ''", "o = NULL", "d = d + 1", "tm = '23:59:59'"]
CHANGES += ["dt = dt - '1 us'::interval", "ts = ts + '1 h'", "u = NULL", "a = a || ''::text", "p.y = ''", "ps = '{}'"]


def change_each_column(db, count):
    changed = random.Random(1).sample(range(1, count), len(CHANGES))
    for key, change in zip(changed, CHANGES, strict=True):
        db.sql(f"UPDATE t SET {change} WHERE id = {key}")
    return changed


def test_bigquery(db, bigquery_emulator):
    fill_with_every_type(db, 20)
    sink = {"server": bigquery_emulator.create_server(db), "dataset_id": bigquery_emulator.dataset, "table_id": "t"}
    db.create_job("j", {"table": "t"}, sink | STREAMED | {"columns": {"s": {"name": "words"}, "d": {"type": "STRING"}}})
    assert "does not exist" in verdict(db, "differs").detail
    db.run("j")
    assert verdict(db, "match").target_rows == 21

    bigquery_emulator.query("INSERT INTO t SELECT * FROM t WHERE id = 0")
    assert_names(db, [0, *change_each_column(db, 20)], int)


def test_bigquery_view_without_its_marked_rows(cdc_db, bigquery_emulator):
    db = cdc_db
    db.sql("""CREATE TABLE t (k text PRIMARY KEY, j jsonb, a int[]);
              INSERT INTO t VALUES ('é', '1', NULL), ('B', '2', '{1}'), ('a', '3', '{NULL}')""")
    sink = {"server": bigquery_emulator.create_server(db), "dataset_id": bigquery_emulator.dataset, "table_id": "t"}
    sink |= {"deletes": "mark", "columns": {"a": {"invalid": "null"}}}
    db.create_job("j", {"table": "t", "replication": {"type": "cdc"}}, sink)
    db.run("j")
    db.sql("DELETE FROM t WHERE k = 'B'")
    assert ranges(db) == [("B", "a", 0, 1)]
    db.run("j")
    assert 'leaves out column "j"' in verdict(db, "partial").detail


def test_spanner_to_bigquery(db, spanner_emulator, bigquery_emulator):
    spanner = spanner_emulator.create_database(SPANNER_TABLES["googlesql"])
    rows = spanner_rows(random.Random(0), 15)
    spanner.write("T", rows)
    source = {"server": spanner.create_server(db), "table": "T", "select": [*"kisfrbod", "at_"]}
    sink = {"server": bigquery_emulator.create_server(db), "dataset_id": bigquery_emulator.dataset, "table_id": "t"}
    db.create_job("j", source, sink | STREAMED | {"columns": {"i": {"type": "STRING"}}})
    db.run("j")
    verdict(db, "match")
    spanner.write("T", [{"k": rows[3]["k"], "f": 7.0}])
    assert_names(db, [rows[3]["k"]], str.encode)


@pytest.mark.parametrize("mode", ["append", "changes"])
def test_databricks(db, zerobus, mode):
    fill_with_every_type(db, 30)
    zerobus.create_server(db, "lake")
    db.run(databricks_job.define(db, mode=mode))
    assert verdict(db, "match").target_rows == 31
    assert_names(db, change_each_column(db, 30), int)


def test_zerobus_alone_cannot_count(db, zerobus):
    db.sql("CREATE TABLE t (id int)")
    zerobus.create_server(db, "lake", warehouse_id=None)
    databricks_job.define(db)
    assert statuses(db) == ["unchecked"]
    assert "warehouse_id" in verify(db)[0].detail
