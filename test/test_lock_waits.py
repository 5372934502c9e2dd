"""A run's waits for locks and for other transactions have a deadline."""

from harness.process import wait_until


def test_the_deadline_is_ten_minutes_unless_one_is_set(db):
    db.create_job("j", {"query": "SELECT current_setting('lock_timeout')"}, {"table": "copy", "mode": "append"})
    db.run("j")
    db.set({"lock_timeout": "1h"})
    db.run("j")
    assert db.column("TABLE copy") == ["10min", "1h"]


def test_the_error_names_the_table_and_who_holds_it(db):
    db.sql("CREATE TABLE t (id int)")
    db.create_job("j", {"table": "t"}, {"table": "copy"})
    holder = db.connect()
    holder.sql("BEGIN; TABLE t")
    queued = db.in_background("TRUNCATE t")
    wait_until(lambda: db.value("SELECT pg_blocking_pids(%s)", [queued.session.pid]))
    db.set({"lock_timeout": "100ms"})
    assert db.run_error("j").detail.endswith(f'"t", blocked by process {queued.session.pid}.')

    holder.sql("LOCK t")
    error = db.run_error("j")
    assert (error.sqlstate, "lock_timeout" in error.hint) == ("55P03", True)
    assert f'"t", blocked by process {holder.pid}.' in db.last_run("j").error


def test_making_a_slot_does_not_wait_for_ever(cdc_db):
    db = cdc_db
    db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    db.create_job("j", {"table": "t", "replication": {"type": "cdc"}}, {"table": "copy"})
    db.set({"lock_timeout": "100ms"})
    writer = db.connect()
    writer.sql("BEGIN; INSERT INTO t VALUES (1)")
    xid = writer.value("SELECT txid_current()")
    assert f"transaction {xid}, blocked by process {writer.pid}." in db.run_error("j").detail
    writer.sql("PREPARE TRANSACTION 'p'")
    error = db.run_error("j")
    writer.sql("COMMIT PREPARED 'p'")
    assert "blocked by a prepared transaction" in error.detail
    assert db.run("j").rows_written == 1
