"""Starting, awaiting, cancelling and pausing runs, from any session."""

import pytest

from harness import wait_until
from test_runs import close_gate, create_gated_job, waiting_workers

WAIT = "SELECT * FROM rivet_wait('j')"


@pytest.fixture
def job(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    db.create_job("j", {"table": "t"}, {"table": "copy"})


@pytest.fixture
def gate(db):
    """The session that holds up the job j."""
    create_gated_job(db, "j")
    return close_gate(db)


def await_in_background(db, query=WAIT):
    wait = db.in_background(query)
    is_waiting = "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND wait_event_type = 'Extension'"
    wait_until(lambda: db.sql(is_waiting, [wait.session.pid]))
    return wait


def test_a_started_run_outlives_its_callers_transaction_and_session(db, gate):
    with db.connect() as starter:
        starter.sql("BEGIN")
        run_id = starter.value("SELECT rivet_start('j')")
        starter.sql("ROLLBACK")
    wait_until(lambda: not db.sql("SELECT 1 FROM pg_stat_activity WHERE pid = %s", [starter.pid]))
    assert (db.last_run("j").run_id, db.last_run("j").status) == (run_id, "running")

    waits = [await_in_background(db), await_in_background(db)]
    gate.close()
    expected = db.row(WAIT)
    assert expected == (run_id, "succeeded", 1, 1, 0, db.last_run("j").duration)
    assert [wait.result() for wait in waits] == [expected, expected]


def test_the_job_is_free_when_the_wait_returns(db, job):
    for _ in range(10):
        assert db.value("SELECT status FROM rivet_wait('j', rivet_start('j'))") == "succeeded"


def test_a_started_run_is_not_held_up_by_its_notices(db):
    db.sql(
        "CREATE FUNCTION chatty() RETURNS int LANGUAGE plpgsql AS "
        "$$ BEGIN FOR i IN 1..100 LOOP RAISE NOTICE '%', repeat('x', 1000); END LOOP; RETURN 1; END $$"
    )
    db.create_job("j", {"query": "SELECT chatty() AS id"}, {"table": "copy"})
    db.sql("SELECT rivet_start('j')")
    assert db.row(WAIT).rows_written == 1


def test_start_raises_what_keeps_a_run_from_beginning(db, gate):
    db.sql("SELECT rivet_start('j')")
    assert db.error("SELECT rivet_start('j')").sqlstate == "55P03"
    assert '"j"' in db.error("SELECT rivet_start('jj')").hint
    assert db.error("SELECT rivet_start('j', ' ')").sqlstate == "42602"
    uncommitted = """SELECT rivet_create_job('k', '{"table": "a"}', '{"table": "b"}'); SELECT rivet_start('k')"""
    assert "not committed" in db.error(uncommitted).message


def test_wait_raises_the_error_that_run_does(db):
    db.sql(
        "CREATE FUNCTION fail() RETURNS int LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE '100%% bad' USING ERRCODE = '22P04', DETAIL = E'Two\\nlines.', HINT = 'Mend it.'; END $$"
    )
    db.create_job("j", {"query": "SELECT fail() AS id"}, {"table": "copy"})
    expected = db.run_error("j")
    db.sql("SELECT rivet_start('j')")
    assert (db.error(WAIT), expected.hint) == (expected, "Mend it.")


def test_wait_finds_a_run_by_its_label(db, job):
    assert db.error(WAIT).sqlstate == "42704"
    db.sql("SELECT rivet_run('j', 'first')")
    db.sql("DROP TABLE t")
    db.run_error("j")
    assert db.row("SELECT run_id, rows_read FROM rivet_wait('j', 'first')") == ("first", 2)
    assert "timeout =>" in db.error("SELECT rivet_wait('j', '5s')").hint


def test_a_wait_that_ends_early_leaves_the_run_alone(db, gate):
    db.sql("SELECT rivet_start('j')")
    for timeout in ("0", "-1 hour", "50ms"):
        assert db.error("SELECT rivet_wait('j', timeout => %s)", [timeout]).sqlstate == "55P03"
    wait = await_in_background(db)
    wait.cancel()
    assert wait.error().sqlstate == "57014"
    gate.close()
    assert db.value("SELECT status FROM rivet_wait('j', timeout => '1 year')") == "succeeded"


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_wait_sees_past_its_snapshot(db, job, level):
    db.sql(f"BEGIN ISOLATION LEVEL {level} READ ONLY; SELECT rivet_start('j')")
    assert (db.row(WAIT).status, db.sql("TABLE rivet.runs")) == ("succeeded", [])


def test_wait_that_holds_up_its_run_is_a_deadlock(db, job):
    db.sql("BEGIN; LOCK t; SELECT rivet_start('j')")
    assert db.error(WAIT).sqlstate == "40P01"
    db.sql("ROLLBACK")
    assert db.row(WAIT).rows_written == 2


def test_wait_that_holds_up_a_new_slot_is_a_deadlock(cdc_db):
    cdc_db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    cdc_db.create_job("j", {"table": "t", "replication": {"type": "cdc"}}, {"table": "copy"})
    cdc_db.sql("BEGIN; INSERT INTO t VALUES (1); SELECT rivet_start('j')")
    assert cdc_db.error(WAIT).sqlstate == "40P01"
    cdc_db.sql("ROLLBACK")
    assert cdc_db.row(WAIT).status == "succeeded"


def test_wait_knows_a_run_that_left_no_record_of_its_end(db, gate):
    db.sql("SELECT rivet_start('j')")
    db.sql("BEGIN; LOCK rivet.runs; SELECT rivet_cancel('j'); COMMIT")
    assert db.error(WAIT).sqlstate == "57P02"


def test_cancel_tells_all_who_wait_and_frees_the_job(db, gate):
    assert db.value("SELECT rivet_cancel('j')") is False
    run = db.run_in_background("j")
    wait_until(lambda: waiting_workers(db))
    wait = await_in_background(db)

    assert db.value("SELECT rivet_cancel('j')") is True
    assert (db.last_run("j").status, db.value("SELECT to_regclass('j_copy')")) == ("cancelled", None)
    for error in (run.error(), wait.error()):
        assert (error.sqlstate, error.message) == ("57014", "the run was stopped by rivet_cancel()")
    gate.close()
    assert db.run("j").status == "succeeded"


def test_cancel_spares_a_session_that_is_changing_the_job(db, job):
    other = db.connect()
    other.sql("BEGIN; SELECT rivet_reset('j')")
    assert (db.value("SELECT rivet_cancel('j')"), other.value("SELECT 1")) == (False, 1)


def test_a_paused_job_is_skipped_until_it_is_resumed(db, job):
    db.run("j")
    db.sql("INSERT INTO t VALUES (3); SELECT rivet_pause('j'); SELECT rivet_pause('j')")
    db.create_job("j", {"table": "t"}, {"table": "copy"}, {"timeout": "1 hour"}, replace=True)
    assert db.sql("SELECT job, paused FROM rivet.jobs") == [("j", True)]
    assert db.row("SELECT restored, paused_at <= now() FROM rivet.pauses") == (False, True)

    for call in ("rivet_run('j')", "rivet_wait('j', rivet_start('j'))", "rivet_wait('j')"):
        assert db.row(f"SELECT status, rows_read FROM {call}") == ("skipped", 0)
    assert db.notices == ['job "j" is paused, so this run is skipped'] * 2
    assert db.value("SELECT count(*) FROM rivet.runs") == 1

    db.sql("SELECT rivet_resume('j'); SELECT rivet_resume('j')")
    assert (db.value("SELECT paused FROM rivet.jobs"), db.run("j").rows_read) == (False, 3)


def test_pause_and_resume_belong_to_their_transaction(db, job):
    db.sql("BEGIN; SELECT rivet_pause('j'); ROLLBACK")
    assert db.run("j").status == "succeeded"
    db.sql("SELECT rivet_pause('j')")
    assert "not committed" in db.error("SELECT rivet_resume('j'); SELECT rivet_run('j')").message
    assert db.run("j").status == "skipped"


def test_pause_lets_a_callers_run_finish(db, gate):
    db.sql("SELECT rivet_start('j')")
    db.sql("SELECT rivet_pause('j')")
    assert db.notices == ['a run of job "j" is under way, and goes on']
    wait = await_in_background(db)
    gate.close()
    assert wait.result().status == "succeeded"


def test_pausing_a_cdc_job_warns_and_loses_nothing(cdc_db):
    cdc_db.sql("CREATE TABLE t (id int PRIMARY KEY)")
    cdc_db.create_job("j", {"table": "t", "replication": {"type": "cdc"}}, {"table": "copy"})
    cdc_db.run("j")
    cdc_db.sql("SELECT rivet_pause('j'); INSERT INTO t VALUES (1)")
    assert cdc_db.notices == ['the replication slot of job "j" keeps WAL while it is paused']
    cdc_db.sql("SELECT rivet_resume('j')")
    assert (cdc_db.run("j").rows_read, cdc_db.sql("TABLE copy")) == (1, [(1,)])


def test_pausing_a_change_stream_warns_of_its_retention(db, spanner):
    source = {"table": "T", "replication": {"type": "cdc", "change_stream": "feed"}}
    db.create_job("j", source | {"server": spanner.create_server(db, "shop")}, {"table": "copy"})
    db.sql("SELECT rivet_pause('j')")
    assert "retention period" in db.notices[0]


def test_a_role_controls_the_jobs_whose_owners_rights_it_has(db):
    owner, stranger = db.create_role(), db.create_role()
    member, monitor = (db.create_role(attributes=f"LOGIN IN ROLE {role}") for role in (owner, "pg_monitor"))
    create_gated_job(db.connect(owner), "j")
    close_gate(db)
    db.sql(f"GRANT CREATE ON SCHEMA public TO {owner}")
    db.connect(member).sql("SELECT rivet_start('j'), rivet_pause('j')")

    for session in map(db.connect, (stranger, monitor)):
        for function in ("start", "wait", "cancel", "pause", "resume"):
            assert session.error(f"SELECT rivet_{function}('j')").sqlstate == "42501"
        assert session.column("SELECT job FROM rivet.pauses") == (["j"] if session.user == monitor else [])
    assert db.connect(member).row("SELECT rivet_cancel('j'), rivet_resume('j')")[0] is True
    assert db.connect(owner).value("SELECT paused FROM rivet.jobs") is False
