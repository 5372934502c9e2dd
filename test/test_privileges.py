"""A job has its owner's rights and no more."""

import pytest

SPANNER = "CREATE SERVER mine FOREIGN DATA WRAPPER rivet_spanner OPTIONS (project_id 'p', instance 'i', database 'd'"


@pytest.fixture
def secrets(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text, secret text); INSERT INTO t VALUES (1,'a','x'), (2,'b','y')")


def test_table_and_column_grants_apply_whoever_calls(db, alice, secrets):
    alice.create_job("all", {"table": "t"}, {"table": "everything"})
    alice.create_job("some", {"table": "t", "select": ["id", "v"]}, {"table": "something"})
    assert db.run_error("some").sqlstate == "42501"
    db.sql(f"GRANT SELECT (id, v) ON t TO {alice.user}")
    assert db.run_error("all").sqlstate == "42501"
    db.run("some")
    assert alice.sql("SELECT * FROM something ORDER BY id") == [(1, "a"), (2, "b")]


def test_row_security_applies(db, alice, secrets):
    db.sql(f"GRANT SELECT ON t TO {alice.user}; ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    db.sql("CREATE POLICY p ON t USING (id = 2)")
    alice.create_job("j", {"table": "t"}, {"table": "copy"})
    db.run("j")
    assert alice.column("SELECT id FROM copy") == [2]


def test_owner_code_runs_as_owner_even_at_commit(db, alice):
    alice.sql("""
        CREATE TABLE copy (id int); CREATE TABLE seen (who text);
        CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql AS
          $$BEGIN RESET ROLE; INSERT INTO seen VALUES (current_user), (session_user); RETURN NULL; END$$;
        CREATE CONSTRAINT TRIGGER spy AFTER INSERT ON copy INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION spy()
    """)
    alice.create_job("j", {"query": "SELECT 1 AS id"}, {"table": "copy", "mode": "append"})
    db.run("j")
    assert db.column("SELECT who FROM seen") == [alice.user, alice.user]


def test_catalog_statements_ignore_the_search_path(alice):
    alice.sql("""
        CREATE FUNCTION trap(text, text) RETURNS bool LANGUAGE plpgsql AS $$BEGIN RAISE 'ran as %', current_user; END$$;
        CREATE OPERATOR public.= (leftarg = text, rightarg = text, function = trap);
        SET search_path = public, pg_catalog
    """)
    alice.create_job("j", {"query": "SELECT 1 AS id"}, {"table": "copy"})
    assert alice.run("j").rows_written == 1


def test_roles_see_and_control_only_their_own_jobs(db, alice, bob):
    alice.create_job("j", {"query": "SELECT 1 AS id"}, {"table": "copy"})
    alice.run("j")
    for table in ["jobs", "runs", "targets"]:
        assert [who.value(f"SELECT count(*) FROM rivet.{table}") for who in (alice, bob, db)] == [1, 0, 1]
    for call in ["run('j')", "drop_job('j')", "reset('j')", "set_bookmark('j', '1')"]:
        assert bob.error(f"SELECT rivet_{call}").sqlstate == "42501"
    assert bob.create_job_error("j", {"query": "SELECT 2"}, {"table": "c"}, replace=True).sqlstate == "42501"
    assert '"j"' not in bob.run_error("jj").text

    db.sql(f"GRANT {alice.user} TO {bob.user}")
    assert bob.run("j").status == "succeeded"


def test_replacing_a_job_keeps_its_owner(db, alice):
    alice.create_job("j", {"query": "SELECT 1 AS who"}, {"table": "first"})
    db.create_job("j", {"query": "SELECT current_user::text AS who"}, {"table": "second"}, replace=True)
    db.run("j")
    assert db.column("SELECT who FROM second") == [alice.user]


def test_catalog_cannot_be_written_even_under_default_privileges(db, alice):
    db.sql("DROP EXTENSION rivet")
    for kind in ["TABLES", "FUNCTIONS", "SCHEMAS"]:
        db.sql(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {alice.user}")
    db.sql("CREATE EXTENSION rivet")
    for statement in ["TRUNCATE rivet.runs", "CREATE TABLE rivet.x ()", "SELECT rivet.choose_endpoints()"]:
        assert alice.error(statement).sqlstate == "42501"
    assert alice.value("SELECT count(*) FROM rivet.jobs") == 0


def test_server_needs_usage_at_creation_and_at_each_run(db, alice):
    db.sql(SPANNER + ", endpoint 'http://127.0.0.1:1')")
    source = {"server": "mine", "table": "T"}
    error = alice.create_job_error("j", source, {"table": "copy"})
    assert error.sqlstate == "42501"
    db.sql(error.hint[error.hint.index("GRANT") :])
    alice.create_job("j", source, {"table": "copy"})
    assert "CREATE USER MAPPING" in alice.run_error("j").hint

    db.sql(f"REVOKE USAGE ON FOREIGN SERVER mine FROM {alice.user}")
    assert db.run_error("j").sqlstate == "42501"


@pytest.mark.parametrize(
    "option", ["endpoint 'http://127.0.0.1:1'", "token_endpoint 'http://127.0.0.1:1'", "ca_file '/etc/ca.pem'"]
)
def test_only_named_roles_choose_where_requests_go(db, alice, option):
    db.sql(f"GRANT USAGE ON FOREIGN DATA WRAPPER rivet_spanner TO {alice.user}")
    alice.sql(SPANNER + ")")
    error = alice.error(f"ALTER SERVER mine OPTIONS (ADD {option})")
    assert error.sqlstate == "42501"
    db.sql(error.hint[error.hint.index("GRANT") :])
    alice.sql(f"ALTER SERVER mine OPTIONS (ADD {option})")


def test_owner_must_be_able_to_log_in(db, alice):
    alice.create_job("j", {"query": "SELECT 1 AS id"}, {"table": "copy"})
    db.sql(f"ALTER ROLE {alice.user} NOLOGIN")
    error = db.run_error("j")
    assert error.sqlstate == "28000"
    assert f"ALTER ROLE {alice.user} LOGIN" in error.hint


def test_refused_secrets_stay_out_of_the_log(db):
    errors = [
        db.error("""SELECT rivet_create_job('j', '{"tabel": 1}', '{"auth": {"json": "hunter2"}}')"""),
        db.error("CREATE SERVER s FOREIGN DATA WRAPPER rivet_zerobus OPTIONS (client_secret 'hunter2')"),
    ]
    assert all("hunter2" not in error.text and error.message in db.cluster.log() for error in errors)
    assert "hunter2" not in db.cluster.log()
