"""Mode "changes" into BigQuery: the log, and its view as the independent emulator runs it."""

import pytest

from cloud.faults import ALWAYS, Fail
from harness.bigquery_job import define

INCREMENTAL = {"table": "t", "replication": {"type": "incremental"}}
LATE = "ffffffffffffff-"


@pytest.fixture(autouse=True)
def two_rows(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")


@pytest.fixture
def emulator(db, bigquery_emulator):
    bigquery_emulator.create_server(db)
    return bigquery_emulator


@pytest.fixture
def stand_in(db, bigquery):
    bigquery.create_server(db, "bigquery")
    return bigquery


def log_to(db, emulator, source=INCREMENTAL, **keys):
    return define(db, source, mode="changes", dataset_id=emulator.dataset, **keys)


def state(emulator):
    return [tuple(row.values()) for row in emulator.view_rows("t")]


def append(emulator, *changes):
    values = ", ".join(f"('{op}', '{LATE}{pos}', {seq}, {key}, {v})" for op, pos, seq, key, v in changes)
    emulator.query(f"INSERT INTO t__changes (__op, __pos, __seq, id, v) VALUES {values}")


def metadata_writes(bigquery):
    return len(bigquery.calls("tables.insert") + bigquery.calls("tables.patch"))


def test_the_view_follows_updates_and_a_reset(db, emulator):
    db.run(log_to(db, emulator))
    db.sql("UPDATE t SET v = NULL WHERE id = 1; INSERT INTO t VALUES (3, 'c')")
    db.run("j")
    assert state(emulator) == [(1, None), (2, "b"), (3, "c")]
    assert list(emulator.schema("t__changes")) == ["__op", "__pos", "__seq", "id", "v"]

    db.sql("DELETE FROM t WHERE id = 2; SELECT rivet_reset('j')")
    db.run("j")
    assert state(emulator) == [(1, None), (3, "c")]


def test_order_repeats_deletes_and_truncates(db, emulator):
    db.run(log_to(db, emulator))
    newest = ("update", 2, 10, 1, "'new'")
    append(emulator, newest, ("update", 2, 9, 1, "'old'"), newest, ("update", 1, 99, 1, "'older'"))
    append(emulator, ("delete", 2, 11, 2, "NULL"), ("update", 1, 1, 2, "'resent late'"))
    assert state(emulator) == [(1, "new")]

    db.run(log_to(db, emulator, deletes="mark"))
    assert emulator.view_rows("t") == [
        {"id": 1, "v": "new", "__is_deleted": False},
        {"id": 2, "v": None, "__is_deleted": True},
    ]

    cut = ("truncate", 3, 5, "NULL", "NULL")
    append(emulator, ("truncate", 2, 50, "NULL", "NULL"), cut, cut)
    append(emulator, ("insert", 3, 4, 7, "'before'"), ("insert", 3, 6, 8, "'after'"), ("insert", 4, 1, 9, "'later'"))
    assert state(emulator) == [(8, "after", False), (9, "later", False)]


def test_a_full_job_shows_its_last_complete_snapshot(db, emulator):
    db.run(log_to(db, emulator, {"table": "t"}))
    db.sql("DELETE FROM t WHERE id = 1")
    db.run("j")
    append(emulator, ("insert", 1, 1, 2, "'of a run that has not ended'"))
    assert state(emulator) == [(2, "b")]


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("float8", ["0.1", "0.10000000000000002", "NULL"]),
        ("bytea", [r"'\x00'", "''", "NULL"]),
        ("jsonb", ["'1'", "'\"1\"'", "NULL"]),
        ("text[]", ["'{a,b}'", "'{\"a,b\"}'", "'{}'"]),
    ],
)
def test_keys_of_any_type(db, emulator, kind, keys):
    db.sql(f"DROP TABLE t; CREATE TABLE t (k {kind}, id int)")
    db.sql("INSERT INTO t VALUES " + ", ".join(f"({key}, {i})" for i, key in enumerate(keys)))
    db.run(log_to(db, emulator, INCREMENTAL | {"key": "k"}))
    db.sql("UPDATE t SET id = id + 10")
    db.run("j")
    assert [row["id"] for row in emulator.rows("t")] == [10, 11, 12]
    assert emulator.table("t__changes").clustering_fields is None


def test_case_13_awkward_names(db, emulator):
    names = ["order", "t", "t__changes", "1st & 2nd", "pos", "a`b"]
    db.sql('DROP TABLE t; CREATE TABLE t ("seg.date" int, ' + ", ".join(f'"{name}" int' for name in names) + ")")
    db.sql("INSERT INTO t VALUES (1, 1, 2, 3, 4, 5, 6)")
    replication = {"type": "incremental", "column": "seg.date"}
    db.run(log_to(db, emulator, {"table": "t", "key": "order", "replication": replication}))
    db.sql('UPDATE t SET "seg.date" = 2')
    db.run("j")
    assert emulator.rows("t", "1") == [{"seg_date": 2} | dict(zip([*names[:-1], "a_b"], range(1, 7), strict=True))]


def test_the_view_is_written_only_when_it_must_change(db, stand_in):
    db.run(define(db, INCREMENTAL, mode="changes"))
    db.sql("UPDATE t SET v = 'c'")
    db.run("j")
    assert metadata_writes(stand_in) == 2
    assert stand_in.table("shop", "t").resource["view"]["useLegacySql"] is False

    db.run(define(db, INCREMENTAL, mode="changes", deletes="mark"))
    db.run("j")
    assert metadata_writes(stand_in) == 3


def test_a_view_that_could_not_be_created_is_made_by_the_next_run(db, stand_in):
    stand_in.faults.add(Fail(403, reason="accessDenied"), on="tables.insert", containing="useLegacySql")
    assert "bigquery.tables.create" in db.run_error(define(db, INCREMENTAL, mode="changes")).hint
    db.run("j")
    assert stand_in.query("SELECT id FROM shop.t ORDER BY id") == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize("resource", [{}, {"view": {"query": "SELECT 1 AS id", "useLegacySql": False}}])
def test_what_has_the_views_name_is_left_alone(db, stand_in, resource):
    stand_in.create_table("shop", "t", {"id": "INT64"}, **resource)
    error = db.run_error(define(db, INCREMENTAL, mode="changes"))
    assert (error.sqlstate, "table_id" in error.hint) == ("42P07", True)
    assert metadata_writes(stand_in) == 0


def test_layout_of_the_log(db, stand_in):
    db.sql("ALTER TABLE t ADD f float8 DEFAULT 1, ADD day date DEFAULT current_date")
    db.run(define(db, INCREMENTAL | {"key": ["f", "id"]}, mode="changes"))
    assert stand_in.table("shop", "t__changes").resource["clustering"] == {"fields": ["id"]}

    db.sql("SELECT rivet_reset('j')")
    db.run(define(db, INCREMENTAL, mode="changes", table_id="u", cluster_by="v", partition_by="day"))
    resource = stand_in.table("shop", "u__changes").resource
    assert (resource["clustering"], resource["timePartitioning"]["field"]) == ({"fields": ["v"]}, "day")


def test_insert_ids_never_hide_a_newer_version(db, stand_in):
    db.run(define(db, INCREMENTAL, mode="changes", insert_id_field="id"))
    db.sql("UPDATE t SET v = 'new'")
    db.run("j")
    assert stand_in.query("SELECT v FROM shop.t") == [{"v": "new"}] * 2
    sent = [row for call in stand_in.calls("insertAll") for row in call.json["rows"]]
    assert all(row["insertId"].startswith(f"{row['json']['__pos']}-{row['json']['__seq']}-") for row in sent)


def test_a_snapshot_is_complete_only_when_every_row_is_stored(db, stand_in):
    db.sql("ALTER TABLE t ADD tags int[] DEFAULT '{1}'")
    db.run(define(db, mode="changes", batch_size=1))
    db.sql("UPDATE t SET v = 'new'")
    stand_in.fail_rows(lambda row: str(row.get("id")) == "2", "backendError", ALWAYS)
    db.run_error("j")
    assert stand_in.query("SELECT v FROM shop.t ORDER BY id") == [{"v": "a"}, {"v": "b"}]


def test_a_log_made_by_hand_is_relaxed_for_truncate_rows(db, stand_in):
    columns = {"__op": "STRING", "__pos": "STRING", "__seq": "INT64", "id": "REQUIRED INT64", "v": "STRING"}
    stand_in.create_table("shop", "t__changes", columns)
    db.run(define(db, INCREMENTAL, mode="changes"))
    assert sorted(row["__op"] for row in stand_in.table("shop", "t__changes").rows) == ["insert", "insert", "truncate"]


def test_marking_deletes_is_refused_where_it_cannot_work(db, stand_in):
    assert '"mode": "changes"' in db.run_error(define(db, deletes="mark")).hint
    db.sql("ALTER TABLE t ADD __is_deleted bool")
    assert "__is_deleted" in db.run_error(define(db, mode="changes", deletes="mark")).message
    assert metadata_writes(stand_in) == 0
