"""Dropping, renaming and reassigning what jobs depend on. test_every.py has the launcher's part."""

import pytest

from harness.process import wait_until
from routes import start_route, worker_pid

CDC = {"table": "t", "replication": {"type": "cdc"}}
WHO = {"query": "SELECT current_user::text AS who"}
ASLEEP = {"query": "SELECT 1 AS id FROM pg_sleep(600)"}
BIGQUERY = {"dataset_id": "d", "table_id": "t", "project_id": "p"}


@pytest.fixture
def db(cdc_db):
    cdc_db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); GRANT ALL ON t TO PUBLIC")
    return cdc_db


@pytest.fixture
def servers(db):
    for name in ["a", "b"]:
        db.create_server(name, "rivet_bigquery", {"endpoint": "http://127.0.0.1:1"})
    db.create_server("shop", "rivet_spanner", {"project_id": "p", "instance": "i", "database": "d"})
    db.create_job("pull", {"server": "Shop", "table": "T"}, {"table": "copy"})
    db.create_job('Odd "one"', {"table": "t"}, [{"table": "copy"}, {"SERVER": "a"} | BIGQUERY])


def jobs(db):
    names = db.column("SELECT job FROM rivet.jobs ORDER BY 1")
    anchors = db.column("SELECT proname FROM pg_proc WHERE pronamespace = 'rivet_job'::regnamespace")
    assert sorted(anchors) == sorted(names)
    return set(names)


def slots(db):
    return db.value("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()")


def start_cdc(owner):
    owner.create_job("cdc", CDC, {"table": "changes"})
    owner.run("cdc")


def start_sleeping(owner):
    owner.sql("CREATE TABLE dreams (id int)")
    owner.create_job("asleep", ASLEEP, {"table": "dreams", "mode": "append"})
    run = owner.run_in_background("asleep")
    wait_until(lambda: owner.column("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
    return run


# Servers


def test_a_server_in_use_is_dropped_only_with_its_jobs(db, servers):
    error = db.error("DROP SERVER shop, a")
    assert (error.sqlstate, "pull" in error.detail, "Odd" in error.detail) == ("2BP01", True, True)
    db.sql("BEGIN; DROP SERVER a CASCADE; ROLLBACK")
    assert len(jobs(db)) == 2
    db.sql("SET session_replication_role = replica; DROP SERVER a CASCADE")
    assert jobs(db) == {"pull"}


def test_a_replaced_or_dropped_job_lets_go_of_its_server(db, servers):
    db.create_job('Odd "one"', {"table": "t"}, {"server": "b"} | BIGQUERY, replace=True)
    db.sql("SELECT rivet_drop_job('pull'); DROP SERVER a, shop")
    assert db.error("DROP SERVER b").sqlstate == "2BP01"


def test_a_server_is_not_dropped_under_a_job_being_created(db, servers):
    creator = db.connect()
    creator.sql("BEGIN")
    creator.create_job("new", {"table": "t"}, {"server": "b"} | BIGQUERY)
    assert db.error("SET lock_timeout = '50ms'; DROP SERVER b").sqlstate == "55P03"
    db.sql("SET lock_timeout = '10s'")
    db.create_job("meanwhile", {"table": "t"}, {"server": "b"} | BIGQUERY)
    assert "meanwhile" in jobs(db)


def test_an_open_commit_must_be_settled_first(db, servers):
    db.sql("INSERT INTO rivet.intents VALUES ('pull', 'T', 'public.copy', 'open')")
    error = db.error("DROP SERVER shop CASCADE")
    assert (error.sqlstate, "rivet_drop_job('pull')" in error.hint, len(jobs(db))) == ("55006", True, 2)


def test_a_job_follows_its_renamed_server(db, start, google_auth, certificates):
    db.sql("DROP TABLE t")
    route = start_route("http", db, start, google_auth, certificates.trusted).create()
    db.sql("""ALTER SERVER s RENAME TO "New, 'one'" """)
    db.create_server("s", "rivet_bigquery", {"endpoint": "http://127.0.0.1:1"})
    route.succeeds()
    db.sql("DROP SERVER s")


def test_a_new_server_cannot_take_over_by_its_letter_case(db, servers):
    db.create_job("pull", {"server": "Shop", "table": "T"}, {"table": "copy"})
    assert db.value("SELECT source->>'server' FROM rivet.jobs WHERE job = 'pull'") == "shop"


def test_a_rename_rewrites_only_its_server_and_only_for_its_owner(db, alice, servers):
    assert alice.error("ALTER SERVER a RENAME TO c").sqlstate == "42501"
    assert db.error("ALTER SERVER a RENAME TO b").sqlstate == "42710"
    db.sql("ALTER SERVER shop RENAME TO store; ALTER SERVER a RENAME TO c; ALTER SERVER b RENAME TO a")
    assert db.sql("SELECT source, sink FROM rivet.jobs ORDER BY created_at") == [
        ({"server": "store", "table": "T"}, {"table": "copy"}),
        ({"table": "t"}, [{"table": "copy"}, {"SERVER": "c"} | BIGQUERY]),
    ]


# Roles


def test_drop_owned_takes_jobs_runs_and_slots(db, alice, bob):
    db.sql(f"ALTER ROLE {alice.user} REPLICATION")
    start_cdc(alice)
    bob.create_job("bobs", WHO, {"table": "copy"})
    run = start_sleeping(alice)
    error = db.error(f"DROP ROLE {alice.user}")
    assert (error.sqlstate, "rivet_job.asleep" in error.detail) == ("2BP01", True)

    alice.sql("DROP OWNED BY CURRENT_USER")
    assert (run.error().sqlstate, jobs(db), slots(db)) == ("57P01", {"bobs"}, 0)


def test_reassign_owned_hands_jobs_over(db, alice, bob):
    alice.create_job("j", WHO, {"table": "copy"})
    alice.run("j")
    db.sql(f"REASSIGN OWNED BY {alice.user} TO {bob.user}")
    assert [who.value("SELECT count(*) FROM rivet.runs") for who in (alice, bob)] == [0, 1]
    assert alice.run_error("j").sqlstate == "42501"
    db.sql(f"DROP OWNED BY {alice.user}; DROP ROLE {alice.user}")
    bob.run("j")
    assert bob.sql("SELECT who, owner::text FROM copy, rivet.jobs") == [(bob.user, bob.user)]


def test_a_renamed_role_keeps_its_jobs_and_their_tables(db, alice):
    db.sql(f"CREATE SCHEMA AUTHORIZATION {alice.user}")
    alice.sql("CREATE TABLE t AS SELECT 2 AS id")
    alice.create_job("j", {"query": "SELECT id, current_user::text FROM t"}, {"table": "public.copy"})
    db.sql(f"ALTER ROLE {alice.user} RENAME TO {alice.user}_renamed; CREATE ROLE {alice.user} LOGIN")
    assert db.connect(alice.user).run_error("j").sqlstate == "42501"
    db.run("j")
    assert db.sql("TABLE copy") == [(2, f"{alice.user}_renamed")]


def test_an_anchor_without_its_job_gives_nothing_to_the_next(db, alice):
    db.create_job("j", WHO, {"table": "copy"})
    db.sql("DELETE FROM rivet.definitions")
    alice.create_job("j", WHO, {"table": "copy"})
    alice.run("j")
    assert db.column("TABLE copy") == [alice.user]


def test_a_job_without_its_anchor_runs_as_nobody(db, alice):
    alice.create_job("j", WHO, {"table": "copy"})
    assert alice.error("DROP FUNCTION rivet_job.j()").sqlstate == "42501"
    db.sql("DROP FUNCTION rivet_job.j()")
    assert "no longer exists" in db.run_error("j").message
    db.sql("SELECT rivet_drop_job('j')")
    assert jobs(db) == set()


# The extension and the database


@pytest.mark.parametrize("drop", ["DROP EXTENSION rivet", "DROP SCHEMA public CASCADE"])
def test_the_extension_takes_runs_and_at_commit_slots(db, alice, drop):
    start_cdc(db)
    db.sql(f"INSERT INTO t VALUES (2); COMMIT; BEGIN; {drop}")
    assert slots(db) == 1
    db.sql("ROLLBACK")
    assert db.run("cdc").rows_read == 1

    run = start_sleeping(db)
    assert alice.error(drop).sqlstate == "42501"
    assert worker_pid(db)
    db.sql(drop)
    assert (run.error().sqlstate, slots(db), db.value("SELECT to_regnamespace('rivet_job')")) == ("57P01", 0, None)


def test_the_extension_goes_with_its_owner(db):
    owner = db.create_role(attributes="SUPERUSER")
    db.sql(f"DROP EXTENSION rivet; SET ROLE {owner}; CREATE EXTENSION rivet; RESET ROLE")
    start_cdc(db)
    db.sql(f"DROP OWNED BY {owner}")
    assert slots(db) == 0


def test_other_drops_and_refused_ones_leave_a_run_alone(db, alice, servers):
    run = start_sleeping(db)
    pid = worker_pid(db)
    db.sql(f"CREATE SCHEMA s; DROP SCHEMA s CASCADE; DROP OWNED BY {alice.user}; DROP SERVER a CASCADE")
    assert db.error("DROP OWNED BY CURRENT_USER").sqlstate == "2BP01"
    assert db.error("SET lock_timeout = '50ms'; DROP EXTENSION rivet").sqlstate in ("2BP01", "55P03")
    assert (worker_pid(db), run.done()) == (pid, False)


def test_a_database_goes_with_its_slots(db):
    start_cdc(db)
    db.close()
    with db.cluster.connect() as admin:
        admin.sql(f"DROP DATABASE {db.name}")
        assert admin.sql("TABLE pg_replication_slots") == []
