"""A job has its owner's rights and no more. TLS and plaintext are in test_network.py."""

import re

import psycopg
import pytest

from routes import assert_no_secret

SPANNER = "CREATE SERVER mine FOREIGN DATA WRAPPER rivet_spanner OPTIONS (project_id 'p', instance 'i', database 'd'"
ONE_ROW = {"query": "SELECT 1 AS id"}

# For each wrapper, the options that it needs, and those that choose where requests go.
SERVERS = {
    "rivet_spanner": ({"project_id": "p", "instance": "i", "database": "d"}, ["endpoint", "token_endpoint", "ca_file"]),
    "rivet_bigquery": ({}, ["endpoint", "write_endpoint", "storage_endpoint", "token_endpoint", "ca_file"]),
    "rivet_zerobus": (
        {"endpoint": "http://127.0.0.1:1", "workspace_url": "http://127.0.0.1:1"},
        ["endpoint", "ca_file"],
    ),
}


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
    alice.create_job("j", ONE_ROW, {"table": "copy", "mode": "append"})
    db.run("j")
    assert db.column("SELECT who FROM seen") == [alice.user, alice.user]


def test_catalog_statements_ignore_the_search_path(alice):
    alice.sql("""
        CREATE FUNCTION trap(text, text) RETURNS bool LANGUAGE plpgsql AS $$BEGIN RAISE 'ran as %', current_user; END$$;
        CREATE OPERATOR public.= (leftarg = text, rightarg = text, function = trap);
        SET search_path = public, pg_catalog
    """)
    alice.create_job("j", ONE_ROW, {"table": "copy"})
    assert alice.run("j").rows_written == 1


def test_roles_see_and_control_only_their_own_jobs(db, alice, bob):
    alice.create_job("j", ONE_ROW, {"table": "copy"})
    alice.run("j")
    assert bob.create_job_error("j", {"query": "SELECT 2"}, {"table": "c"}, replace=True).sqlstate == "42501"
    assert '"j"' not in bob.run_error("jj").text

    db.sql(f"GRANT {alice.user} TO {bob.user}")
    assert bob.run("j").status == "succeeded"


def test_replacing_a_job_keeps_its_owner(db, alice):
    alice.create_job("j", {"query": "SELECT 1 AS who"}, {"table": "first"})
    db.create_job("j", {"query": "SELECT current_user::text AS who"}, {"table": "second"}, replace=True)
    db.run("j")
    assert db.column("SELECT who FROM second") == [alice.user]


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


def granted_to_alice_alone(db, sessions, attempt):
    """All are refused, and the GRANT or ALTER ROLE in the hint to Alice, who comes first, helps only her."""
    alice, *others = sessions

    def refusal(session):
        with pytest.raises(psycopg.errors.InsufficientPrivilege) as caught:
            attempt(session)
        return caught.value.diag.message_hint

    db.sql(re.search("(GRANT|ALTER ROLE) .*", refusal(alice))[0])
    attempt(alice)
    assert all(session.user in refusal(session) for session in others)


@pytest.mark.parametrize("wrapper", SERVERS)
def test_only_named_roles_choose_where_requests_go(db, alice, bob, monitor, wrapper):
    db.sql(f"GRANT USAGE ON FOREIGN DATA WRAPPER {wrapper} TO PUBLIC")
    required, choices = SERVERS[wrapper]
    for option in choices:
        options = {option: "/etc/ca.pem" if option == "ca_file" else "http://127.0.0.1:1"} | required
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match=f'"{option}"'):
            alice.create_server("s", wrapper, options)
    granted_to_alice_alone(db, [alice, bob, monitor], lambda who: who.create_server(who.user, wrapper, options))
    db.sql(f"ALTER SERVER {alice.user} OWNER TO {bob.user}")
    assert bob.error(f"ALTER SERVER {alice.user} OPTIONS (SET ca_file '/etc/other.pem')").sqlstate == "42501"


def test_only_named_roles_use_the_machine_s_identity(db, alice, bob, monitor):
    db.sql(SPANNER + "); GRANT USAGE ON FOREIGN SERVER mine TO PUBLIC")
    mapping = {"auth": "application_default"}
    granted_to_alice_alone(db, [alice, bob, monitor], lambda who: who.create_user_mapping("mine", mapping))


def test_only_named_roles_write_server_files(db, alice, bob, monitor):
    sink = {"path": str(db.cluster.make_directory())}
    granted_to_alice_alone(db, [alice, bob, monitor], lambda who: who.create_job(who.user, ONE_ROW, sink))


def test_only_named_roles_use_replication_slots(cdc_db):
    cdc_db.sql("CREATE TABLE t (id int PRIMARY KEY); GRANT SELECT ON t TO PUBLIC; GRANT ALL ON SCHEMA public TO PUBLIC")
    roles = [cdc_db.create_role(attributes=f"LOGIN {more}") for more in ("", "", "IN ROLE pg_monitor")]
    sessions = [cdc_db.connect(role) for role in roles]
    for who in sessions:
        who.create_job(who.user, {"table": "t", "replication": {"type": "cdc"}}, {"table": who.user})
    granted_to_alice_alone(cdc_db, sessions, lambda who: who.run(who.user))


@pytest.fixture
def pull(db, alice, spanner):
    """Alice's job "j" reads from the server "s", with a key in her own mapping."""
    spanner.create_table("T", {"id": "INT64 NOT NULL"}, key=["id"]).upsert([(1,)])
    db.create_server("s", "rivet_spanner", spanner.server_options())
    db.create_user_mapping("s", spanner.mapping_options(), alice.user)
    db.sql(f"GRANT USAGE ON FOREIGN SERVER s TO {alice.user}")
    alice.create_job("j", {"server": "s", "table": "T"}, {"table": "copy"})
    alice.run("j")


def test_a_job_has_its_owner_s_credentials_not_its_caller_s(db, alice, bob, pull):
    db.sql(f"GRANT {alice.user} TO {bob.user}")
    bob.create_job("bobs", {"server": "s", "table": "T"}, {"table": "other"})
    assert bob.run("j").status == "succeeded"
    assert "has no user mapping" in bob.run_error("bobs").message


def test_no_secret_is_in_another_role_s_sight(db, bob, monitor, spanner, pull):
    db.sql("GRANT USAGE ON FOREIGN SERVER s TO PUBLIC")
    relations = db.column(
        "SELECT oid::regclass FROM pg_class WHERE relnamespace = 'rivet'::regnamespace AND reltype <> 0"
    )
    for who in (bob, monitor):
        rows = [
            who.sql(f"SELECT r::text FROM {name} r") for name in [*relations, "pg_user_mappings", "pg_stat_activity"]
        ]
        assert_no_secret(spanner.auth, str(rows), db.cluster.log())


def test_owner_must_be_able_to_log_in(db, alice):
    alice.create_job("j", ONE_ROW, {"table": "copy"})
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


@pytest.mark.parametrize("function", ["rivet_check", "rivet_verify"])
def test_check_and_verify_need_the_owner_s_usage_whoever_calls(db, alice, spanner, pull, function):
    db.sql(f"REVOKE USAGE ON FOREIGN SERVER s FROM {alice.user}")
    calls = len(spanner.requests)
    try:
        outcome = db.sql(f"SELECT * FROM {function}('j')")
    except psycopg.errors.InsufficientPrivilege as error:
        outcome = error
    assert ("denied for foreign server s" in str(outcome), len(spanner.requests)) == (True, calls)
