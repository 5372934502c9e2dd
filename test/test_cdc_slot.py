"""A cdc job's replication slot, and what the job asks of the server, its owner and its tables."""

import re

import psycopg
import pytest

from harness.database import Error

CDC = {"table": "t", "replication": {"type": "cdc"}}
TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')"


@pytest.fixture
def db(cdc_db):
    cdc_db.sql(TABLE)
    return cdc_db


def start(db):
    db.create_job("j", CDC, {"table": "copy"})
    db.run("j")
    (slot,) = slots(db)
    return slot


def slots(db):
    return db.column("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")


def ids(db):
    return db.column("SELECT id FROM copy ORDER BY id")


def test_one_error_lists_the_missing_settings(make_cluster):
    cluster = make_cluster()
    with cluster.create_database() as db:
        db.sql(TABLE)
        db.create_job("j", CDC, {"table": "copy"})
        error = db.run_error("j")
        assert (error.sqlstate, "restart" in error.hint) == ("55000", True)
        for statement in re.findall(r"ALTER SYSTEM .*;", error.hint):
            db.sql(statement)
        cluster.restart()
        db.reconnect()
        db.run("j")

        db.sql("ALTER SYSTEM RESET max_slot_wal_keep_size")
        db.sql("INSERT INTO t VALUES (2)")
        cluster.restart("immediate")
        db.reconnect()
        assert "allow_unbounded_wal" in db.run_error("j").text
        waived = {"table": "t", "replication": {"type": "cdc", "allow_unbounded_wal": True}}
        db.create_job("j", waived, {"table": "copy"}, replace=True)
        assert (db.run("j").rows_read, ids(db)) == (1, [1, 2])


@pytest.mark.parametrize("elsewhere", ["table", "database"])
def test_slot_follows_a_busy_server(db, elsewhere):
    start(db)
    with db.connect() if elsewhere == "table" else db.cluster.connect() as writer:
        writer.sql("CREATE TABLE noise AS SELECT repeat('x', 1000) FROM generate_series(1, 20000); DROP TABLE noise")
    noted = db.value("SELECT pg_current_wal_flush_lsn()")
    reached = "SELECT {} >= %s FROM pg_replication_slots WHERE database = current_database()"
    db.run("j")
    assert db.value(reached.format("confirmed_flush_lsn"), [noted])
    db.run("j")
    assert db.value(reached.format("restart_lsn"), [noted])


@pytest.mark.parametrize("remade", [False, True])
def test_lost_slot_fails_with_its_remedy(db, remade):
    slot = start(db)
    db.sql("INSERT INTO t VALUES (2); DELETE FROM t WHERE id = 1")
    db.sql("SELECT pg_drop_replication_slot(%s)", [slot])
    if remade:
        db.sql("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [slot])
    db.sql("INSERT INTO t VALUES (3)")
    for _ in range(2):
        error = db.run_error("j")
        assert (error.sqlstate, slot in error.message, ids(db)) == ("55000", True, [1])

    db.sql(re.search("SELECT .*", error.hint)[0])
    db.run("j")
    assert ids(db) == [2, 3]


def test_slot_ahead_of_the_bookmark_is_lost(db):
    start(db)
    db.sql("CREATE TABLE saved AS TABLE rivet.bookmarks; INSERT INTO t VALUES (2)")
    db.run("j")
    db.sql("DELETE FROM rivet.bookmarks; INSERT INTO rivet.bookmarks TABLE saved")
    assert "no longer has the changes" in db.run_error("j").message


def test_slot_goes_when_the_drop_of_its_job_commits(db):
    slot = start(db)
    db.sql("BEGIN; SELECT rivet_drop_job('j'); ROLLBACK")
    db.sql("BEGIN; SAVEPOINT s; SELECT rivet_drop_job('j'); ROLLBACK TO s; COMMIT")
    assert slots(db) == [slot]
    db.sql("SELECT rivet_drop_job('j')")
    assert slots(db) == []


def test_failed_first_copy_keeps_no_slot(db):
    db.sql("CREATE TABLE copy (id int PRIMARY KEY CHECK (id > 1), v text)")
    db.create_job("j", CDC, {"table": "copy"})
    assert (db.run_error("j").sqlstate, slots(db)) == ("23514", [])


def test_plugin_works_only_inside_a_run(db):
    error = db.error("SELECT pg_logical_slot_get_binary_changes(%s, NULL, NULL)", [start(db)])
    assert "only inside a job's run" in error.message


@pytest.mark.parametrize(
    ("change", "sqlstate", "words"),
    [
        ("ALTER ROLE {} NOREPLICATION", "42501", "REPLICATION"),
        ("REVOKE SELECT ON t FROM {0}; GRANT SELECT (id) ON t TO {0}", "42501", "permission denied for table t"),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY", "42501", "row security"),
        ("ALTER TABLE t SET UNLOGGED", "55000", "SET LOGGED"),
        ("ALTER TABLE t REPLICA IDENTITY NOTHING", "55000", "REPLICA IDENTITY FULL"),
    ],
)
def test_each_run_checks_rights_and_the_table(db, change, sqlstate, words):
    role = db.create_role(attributes="LOGIN REPLICATION")
    db.sql(f"GRANT SELECT ON t TO {role}; GRANT CREATE ON SCHEMA public TO {role}")
    owner = db.connect(role)
    start(owner)
    db.sql(change.format(role))
    db.sql("INSERT INTO t VALUES (2)")
    error = owner.run_error("j")
    assert (error.sqlstate, words in error.text, ids(db)) == (sqlstate, True, [1])


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"table": "view", "key": "id"}, "not all in this server's WAL"),
        ({"table": "keyless"}, "key"),
        ({"table": None, "query": "TABLE t", "key": "id"}, 'follows "table" or "tables"'),
        ({"where": "now() > '2000-01-01'"}, "columns alone"),
        ({"key": "v"}, "replica identity"),
    ],
)
def test_what_cannot_be_captured_is_refused(db, source, words):
    db.sql("CREATE VIEW view AS TABLE t; CREATE TABLE keyless (id int)")
    with pytest.raises(psycopg.Error) as refusal:
        db.create_job("j", CDC | source, {"table": "copy"})
        db.run("j")
    assert (words in Error.of(refusal.value).text, slots(db)) == (True, [])


def test_position_cannot_be_set_by_hand(db):
    start(db)
    assert "no cursor to move" in db.error("SELECT rivet_set_bookmark('j', '0/0')").text


def test_first_run_does_not_wait_for_ever_on_its_own_caller(db):
    db.create_job("j", CDC, {"table": "copy"})
    db.sql("BEGIN; INSERT INTO t VALUES (2)")
    assert db.run_error("j").sqlstate == "40P01"
    db.sql("ROLLBACK")
    assert (db.run("j").rows_read, len(slots(db))) == (1, 1)
