"""Histories in which the WAL's changes, taken at their word, would leave the target wrong."""

import pytest

PARTITIONED = """CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
    CREATE TABLE rest PARTITION OF t DEFAULT"""
PLAIN = "CREATE TABLE t (id int PRIMARY KEY, v int)"


def follow(db, ddl, change, where=None):
    """Check the target after the change, and return whether the table was copied again."""
    db.sql(f"{ddl}; INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)")
    db.create_job("j", {"table": "t", "where": where, "replication": {"type": "cdc"}}, {"table": "target"})
    db.run("j")
    db.sql(change)
    db.run("j")
    assert db.sql("TABLE target ORDER BY id") == db.sql(f"SELECT * FROM t WHERE {where or 'true'} ORDER BY id")
    return any("copied again" in notice for notice in db.notices)


@pytest.mark.parametrize("of_another", [False, True])
def test_rows_move_from_the_default_partition_to_a_new_one(cdc_db, of_another):
    cdc_db.sql("CREATE TABLE other (id int PRIMARY KEY, v int) PARTITION BY RANGE (id)")
    create = "CREATE TABLE p PARTITION OF other DEFAULT" if of_another else "CREATE TABLE p (LIKE t INCLUDING ALL)"
    move = f"""{create}; INSERT INTO p TABLE rest; DELETE FROM rest;
        {"ALTER TABLE other DETACH PARTITION p;" * of_another}
        ALTER TABLE t ATTACH PARTITION p FOR VALUES FROM (0) TO (10)"""
    assert follow(cdc_db, PARTITIONED, move)


def test_a_partition_has_other_keys_while_it_is_detached(cdc_db):
    ddl = PARTITIONED + "; CREATE TABLE p PARTITION OF t FOR VALUES FROM (10) TO (20)"
    away = """INSERT INTO t VALUES (10, 0); ALTER TABLE t DETACH PARTITION p;
        INSERT INTO p VALUES (1, 0); DELETE FROM p WHERE id = 1;
        ALTER TABLE t ATTACH PARTITION p FOR VALUES FROM (10) TO (20)"""
    assert follow(cdc_db, ddl, away)


def test_a_name_in_the_condition_comes_to_mean_another_column(cdc_db):
    db = cdc_db
    db.sql(PLAIN + "; ALTER TABLE t ADD w int; INSERT INTO t VALUES (1, 1, 0), (2, 0, 1)")
    db.create_job(
        "j", {"table": "t", "select": ["id"], "where": "v = 1", "replication": {"type": "cdc"}}, {"table": "u"}
    )
    db.run("j")
    db.sql("ALTER TABLE t DROP v; ALTER TABLE t RENAME w TO v")
    db.run("j")
    assert db.column("TABLE u") == [2]


@pytest.mark.parametrize("where", [None, "v <> 2"])
@pytest.mark.parametrize(
    "change",
    [
        "UPDATE t SET id = id + 1",
        "UPDATE t SET id = 4 - id",
        "INSERT INTO t VALUES (1, 7), (2, 8), (3, 9); DELETE FROM t WHERE v IN (1, 8, 9)",
    ],
)
def test_a_deferred_key_is_held_by_two_rows_for_a_while(cdc_db, change, where):
    ddl = "CREATE TABLE t (id int PRIMARY KEY INITIALLY DEFERRED, v int); ALTER TABLE t REPLICA IDENTITY FULL"
    assert not follow(cdc_db, ddl, change, where=where)


def test_rows_are_deleted_unlogged_after_a_truncate(cdc_db):
    hide = (
        "TRUNCATE t; INSERT INTO t VALUES (4, 4); ALTER TABLE t SET UNLOGGED; DELETE FROM t; ALTER TABLE t SET LOGGED"
    )
    assert follow(cdc_db, PLAIN, hide)


@pytest.mark.parametrize("change", ["RENAME ATTRIBUTE x TO y", "DROP ATTRIBUTE x, ADD ATTRIBUTE x int"])
def test_a_composites_field_changes(cdc_db, change):
    ddl = f"CREATE TYPE pair AS (x int, z int); {PLAIN}; ALTER TABLE t ADD p pair DEFAULT (1, 2)"
    assert follow(cdc_db, ddl, f"ALTER TYPE pair {change}")


def test_a_column_is_added_and_no_row_changes(cdc_db):
    assert not follow(cdc_db, PLAIN, "ALTER TABLE t ADD w int")
