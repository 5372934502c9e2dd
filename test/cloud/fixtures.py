"""The stand-ins as pytest fixtures. Each test gets new ones, over TLS, that check tokens.

    def test_pull(db, spanner):
        spanner.create_table("T", {"id": "INT64"}, key=["id"]).upsert([(1,), (2,)])
        spanner.create_server(db, "shop")
        db.create_job("j", {"server": "shop", "table": "T"}, {"table": "t"})

For another arrangement, start your own: `start(BigQuery(auth=None, tls=certificates.wrong_host))`.
"""

from contextlib import ExitStack

import pytest

from .auth import GoogleAuth, MetadataServer
from .bigquery import BigQuery
from .federation import Federation
from .tls import Certificates


@pytest.fixture(scope="session")
def certificates():
    with Certificates() as certificates:
        yield certificates


@pytest.fixture
def start():
    """start(service) returns the service, and stops it after the test."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def google_auth(start, certificates):
    return start(GoogleAuth(certificates.trusted))


@pytest.fixture
def federation(start, google_auth):
    return start(Federation(google_auth))


@pytest.fixture
def metadata_server(start, google_auth):
    """Use it with `make_cluster(environment={"GCE_METADATA_HOST": metadata_server.address})`."""
    return start(MetadataServer(google_auth))


@pytest.fixture
def bigquery(start, google_auth, certificates):
    return start(BigQuery(google_auth, certificates.trusted))


@pytest.fixture
def make_spanner(start, google_auth, certificates):
    """make_spanner(dialect="POSTGRESQL") takes the arguments of Spanner."""
    from .spanner import Spanner  # Google's protos are slow to import, and most tests do without them.

    return lambda **arguments: start(Spanner(**{"auth": google_auth, "tls": certificates.trusted, **arguments}))


@pytest.fixture
def spanner(make_spanner):
    return make_spanner()


@pytest.fixture
def zerobus(start, certificates):
    from .zerobus import Zerobus  # As slow to import, for DuckDB and grpcio.

    return start(Zerobus(certificates.trusted))
