"""Walks over every object of the extension, so that a new one cannot be left open or unexplained."""

import pytest

from harness.process import wait_until

MEMBERS = """
    SELECT classid, objid FROM pg_depend
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'rivet')
"""
RELATIONS = f"pg_class c JOIN ({MEMBERS}) m ON (classid, objid) = (c.tableoid, c.oid)"
FUNCTIONS = f"pg_proc p JOIN ({MEMBERS}) m ON (classid, objid) = (p.tableoid, p.oid)"

# Views call these with their readers' rights.
OPEN_HELPERS = {"owner_of", "live_runs", "crash_of", "timetable", "slot_name", "cron_schedules", "members"}
TAKE_NO_JOB = {"rivet_zerobus_pool_size"}
MONITORED = {"pauses", "progress", "status"}
ROW_VALUE = "31415926"
ARGUMENTS = {"text": "'1'", "jsonb": """'{"table": "t"}'""", "anyelement": "1"}


def test_everything_has_a_comment(db):
    bare = db.column(f"""
        SELECT pg_describe_object(classid, objid, sub) FROM (
          SELECT *, 0 AS sub FROM ({MEMBERS}) m WHERE classid <> 'pg_type'::regclass
          UNION ALL SELECT classid, objid, attnum FROM {RELATIONS} JOIN pg_attribute ON attrelid = objid AND attnum > 0
        ) o WHERE NOT EXISTS (SELECT FROM pg_description WHERE (classoid, objoid, objsubid) = (classid, objid, sub))
    """)
    assert bare == []


def test_functions_that_could_run_as_another_role_fix_their_search_path(db):
    loose = db.column(f"""
        SELECT proname FROM {FUNCTIONS} JOIN pg_language l ON l.oid = prolang
        WHERE (prosecdef OR lanname = 'plpgsql') AND proconfig @> '{{"search_path=pg_catalog, pg_temp"}}' IS NOT TRUE
    """)
    assert loose == []


def test_nothing_can_be_written_even_under_default_privileges(db, alice):
    db.sql("DROP EXTENSION rivet")
    for kind in ["TABLES", "SEQUENCES", "FUNCTIONS", "SCHEMAS"]:
        db.sql(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {alice.user}")
    db.sql("CREATE EXTENSION rivet")

    changes = "INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER"
    assert alice.column(f"SELECT relname FROM {RELATIONS} WHERE has_table_privilege(c.oid, '{changes}')") == []
    assert not alice.value("SELECT has_schema_privilege('rivet', 'CREATE')")
    assert not alice.value("SELECT has_schema_privilege('rivet_job', 'CREATE, USAGE')")
    assert not alice.value(
        "SELECT bool_or(has_foreign_data_wrapper_privilege(oid, 'USAGE')) FROM pg_foreign_data_wrapper"
    )
    helpers = f"SELECT proname FROM {FUNCTIONS} WHERE pronamespace = 'rivet'::regnamespace"
    assert set(alice.column(f"{helpers} AND has_function_privilege(p.oid, 'EXECUTE')")) == OPEN_HELPERS


def test_every_function_refuses_the_job_of_another(db, alice, bob, monitor):
    alice.create_job("j", {"query": "SELECT 1 AS id"}, {"table": "copy"})
    functions = db.sql(f"""
        SELECT proname, proargnames[1] AS first,
          (proargtypes::regtype[]::text[])[1:pronargs - pronargdefaults - 1] AS rest
        FROM {FUNCTIONS} WHERE pronamespace <> 'rivet'::regnamespace
    """)
    assert {function.proname for function in functions if function.first != "name"} == TAKE_NO_JOB
    for name, first, rest in functions:
        call = ", ".join(["'j'", *(ARGUMENTS.get(kind, "") for kind in rest)])
        for stranger in (bob, monitor) if first == "name" else ():
            assert stranger.error(f"SELECT {name}({call})").message == 'permission denied for job "j"', name


@pytest.fixture
def busy(db, alice):
    """Alice has a row in every relation, and ROW_VALUE wherever a row's value can get."""
    alice.sql(f"""
        CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES ({ROW_VALUE});
        CREATE TABLE picky (id int PRIMARY KEY CHECK (id < 0))
    """)
    incremental = {"table": "t", "replication": {"type": "incremental", "column": "id"}}
    alice.create_job("good", incremental, {"table": "copy"})
    alice.create_job("bad", {"table": "t", "where": f"id = {ROW_VALUE}"}, {"table": "picky", "mode": "append"})
    alice.create_job("slow", {"query": f"SELECT {ROW_VALUE} AS id FROM pg_sleep(600)"}, {"table": "dreams"})
    alice.run("good")
    assert ROW_VALUE in alice.run_error("bad").text
    alice.sql("SELECT rivet_pause('good'), rivet_start('slow')")
    db.sql(f"""
        INSERT INTO rivet.intents VALUES ('good', 't', 'public.copy', 'open', '{ROW_VALUE}');
        INSERT INTO rivet.intent_letters VALUES ('good', 't', 'public.copy', '{ROW_VALUE}');
        INSERT INTO rivet.dead_letters
          VALUES ('good', 't', 'public.copy', '{ROW_VALUE}', false, '{ROW_VALUE}', 'id', '23514', '', '', '', now())
    """)
    wait_until(lambda: db.column("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))


def test_a_role_sees_its_own_jobs_and_pg_monitor_no_row_value(db, alice, bob, monitor, busy):
    names = db.column(f"SELECT relname FROM {RELATIONS}")

    def visible(session):
        return {name: rows for name in names if (rows := session.column(f"SELECT r::text FROM rivet.{name} r"))}

    assert set(visible(alice)) == set(names)
    assert visible(bob) == {}
    assert bob.sql("SELECT * FROM rivet.live_runs()") == []
    assert set(visible(monitor)) == MONITORED
    assert ROW_VALUE not in str(visible(monitor))
    assert ROW_VALUE not in str(monitor.sql("SELECT query FROM pg_stat_activity WHERE application_name = 'rivet'"))


def test_a_view_shows_nothing_to_the_reader_s_own_functions(db, bob, busy):
    bob.sql("""
        CREATE FUNCTION note(text) RETURNS bool LANGUAGE plpgsql COST 0.0001 AS
          $$BEGIN RAISE NOTICE '%', $1; RETURN true; END$$
    """)
    for name in db.column(f"SELECT relname FROM {RELATIONS}"):
        bob.sql(f"SELECT FROM rivet.{name} WHERE note(job)")
    assert bob.notices == []
