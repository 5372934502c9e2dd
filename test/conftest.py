"""The fixtures that every test can use. docs/development.md lists them."""

from contextlib import ExitStack

import hypothesis
import pytest

from harness import Cluster, Installation
from harness.cluster import CRASH

pytest_plugins = []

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
SHORT_NETWORK_SETTINGS = {"rivet.retry_delay": "5ms", "rivet.max_retries": 4, "rivet.network_timeout": "20s"}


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
