"""The fixtures that every test can use. docs/development.md lists them."""

import os
import uuid
from contextlib import ExitStack

import hypothesis
import pytest

from harness import Cluster, Installation
from harness.bigquery_emulator import BigQueryDataset, run_bigquery_emulator
from harness.cluster import CRASH
from harness.process import DEAD_HOST, LOOPBACK
from harness.spanner_emulator import PACKAGE, find_spanner_emulator, run_spanner_emulator

pytest_plugins = ["cloud.fixtures"]

# Keep the tests' own clients on loopback too.
os.environ.update(GCE_METADATA_HOST=DEAD_HOST, GCE_METADATA_IP=DEAD_HOST, no_proxy=f"{LOOPBACK},localhost")

hypothesis.settings.register_profile(
    "rivet",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture, hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("rivet")

# Every test database gets these, so that retries and deadlines pass quickly. `db.set` overrides them.
SHORT_NETWORK_SETTINGS = {
    "rivet.retry_delay": "5ms",
    "rivet.max_retries": 4,
    "rivet.network_timeout": "20s",
    "rivet.progress_interval": 0,  # Or a slow machine would add to the notices.
}


def give_up(reason):
    """For a program that is missing: CI must have them all."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def check_log(cluster):
    """Show the server's log beside a failure, and fail the test if the log tells of a crash."""
    log = cluster.take_log()
    print(log[-20_000:])
    if crashes := CRASH.findall(log):
        pytest.fail("\n".join(["the server crashed:", *crashes]), pytrace=False)


@pytest.fixture(scope="session")
def installation():
    with Installation() as installation:
        yield installation


@pytest.fixture(scope="session")
def cluster(installation):
    """The server that most tests share."""
    with Cluster(installation) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def watch_shared_cluster(request):
    """Check the shared server's log after each test that used it, and leave it running for the next."""
    shared = request.getfixturevalue("cluster") if "cluster" in request.fixturenames else None
    yield
    if shared:
        shared.wait_until_ready()
        check_log(shared)


@pytest.fixture
def make_cluster(installation):
    """make_cluster(settings=None, environment=None) starts a server for this test alone."""
    with ExitStack() as stack:

        def make(settings=None, environment=None):
            cluster = stack.enter_context(Cluster(installation, SHORT_NETWORK_SETTINGS | (settings or {}), environment))
            stack.callback(check_log, cluster)
            return cluster

        yield make


@pytest.fixture
def make_db(cluster):
    """make_db(encoding=None) makes a database with the extension, on the shared server."""
    databases = []

    def make(encoding=None):
        database = cluster.create_database(encoding=encoding)
        databases.append(database)
        database.set(SHORT_NETWORK_SETTINGS)
        return database

    yield make
    cluster.wait_until_ready()
    for database in databases:
        database.close()
        cluster.drop_database(database.name)


@pytest.fixture
def db(make_db):
    """A superuser's session in a new database with the extension."""
    return make_db()


def session_of_new_role(db, prefix, attributes="LOGIN"):
    role = db.create_role(prefix, attributes)
    db.sql(f"GRANT CREATE ON SCHEMA public TO {role}")
    return db.connect(role)


@pytest.fixture
def alice(db):
    """The session of an ordinary role in `db`, which may create tables. So is `bob`."""
    return session_of_new_role(db, "alice")


@pytest.fixture
def bob(db):
    return session_of_new_role(db, "bob")


@pytest.fixture
def monitor(db):
    return session_of_new_role(db, "monitor", "LOGIN IN ROLE pg_monitor")


@pytest.fixture(scope="session")
def cdc_cluster(installation):
    with Cluster(installation, SHORT_NETWORK_SETTINGS | {"max_prepared_transactions": 2}) as cluster:
        cluster.allow_cdc()
        yield cluster


@pytest.fixture
def cdc_db(cdc_cluster):
    """As `db`, on a shared server that is set up for "cdc" replication."""
    with cdc_cluster.create_database() as database:
        yield database
    cdc_cluster.wait_until_ready()
    cdc_cluster.drop_database(database.name)
    check_log(cdc_cluster)


@pytest.fixture(scope="session")
def spanner_emulator_process(tmp_path_factory):
    program = find_spanner_emulator()
    if not program:
        give_up(f"Google's Spanner emulator is missing: install {PACKAGE}, or set SPANNER_EMULATOR")
    with run_spanner_emulator(program, tmp_path_factory.mktemp("spanner")) as emulator:
        yield emulator


@pytest.fixture
def spanner_emulator(spanner_emulator_process):
    """Google's emulator: `spanner_emulator.create_database(*ddl).create_server(db)`."""
    yield spanner_emulator_process
    spanner_emulator_process.drop_databases()


@pytest.fixture(scope="session")
def bigquery_emulator_process(tmp_path_factory):
    with run_bigquery_emulator(tmp_path_factory.mktemp("bigquery")) as emulator:
        yield emulator


@pytest.fixture
def bigquery_emulator(bigquery_emulator_process):
    """The independent emulator: `bigquery_emulator.create_server(db)`, then write to its `dataset`."""
    return BigQueryDataset(bigquery_emulator_process, f"dataset_{uuid.uuid4().hex}")
