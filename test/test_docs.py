"""Every SQL block of the README and docs/ is run. A page that needs more than `World` gives has a set-up here."""

import datetime
import io
import json

import pyarrow
import pyarrow.parquet
import pytest

from cloud.auth import GoogleAuth, MetadataServer
from cloud.bigquery import BigQuery
from conftest import SHORT_NETWORK_SETTINGS, check_log
from examples import INCREMENTAL, World
from harness import Cluster
from harness.manual import PAGES, find_sql, sql_blocks
from harness.parquet_dataset import CURRENT_STATE, Dataset
from harness.process import DEAD_ENDPOINT
from test_pg_cron import require_pg_cron

SET_UPS = {}


def set_up(page):
    return lambda function: SET_UPS.setdefault(page, function)


@set_up("docs/bigquery-files.md")
def bigquery_files(world):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"id": [1], "day": [datetime.date(2024, 2, 29)], "tags": [["a"]]}), file)
    world.bigquery.storage.buckets["acme-lake"] = {"orders/0.parquet": file.getvalue()}


@set_up("docs/connections.md")
def connections(world):
    auth, account = world.bigquery.auth, "loader@acme.iam.gserviceaccount.com"
    federation = world.fixture("federation")
    world.write_file("/etc/rivet/federation.json", json.dumps(federation.external_account(federation.url_source())))
    auth.token_creators.add(("machine", account))
    world.db.sql("CREATE ROLE analyst LOGIN SUPERUSER")

    def push_as(role, subject):
        def step(block):
            world.psql(block)
            session = world.db.connect(role)
            session.create_job(role, {"table": "orders"}, {"server": "warehouse", "dataset_id": "d", "table_id": role})
            assert session.run(role).rows_written
            assert list(auth.tokens.values())[-1].subject == subject

        return step

    world.instead("federation.json", push_as("postgres", "workload"))
    world.instead(account, push_as("analyst", account))


@set_up("docs/jobs.md")
def jobs(world):
    world.db.sql("CREATE SCHEMA reports")


@set_up("docs/parquet.md")
def parquet(world):
    def in_duckdb(_):
        log = Dataset(world.db)
        world.db.run(log.define({"table": "orders", "select": ["id", "updated_at"], "replication": INCREMENTAL}))
        assert log.query(f"SELECT id FROM ({CURRENT_STATE}) ORDER BY id") == [(1,), (2,), (3,)]

    world.instead("read_parquet", in_duckdb)


@set_up("docs/scheduling.md")
def scheduling(world):
    world.db.sql("CREATE VIEW totals AS SELECT status, count(*) FROM orders GROUP BY 1")


@set_up("docs/spanner-changes.md")
def spanner_changes(world):
    world.db.sql("CREATE SCHEMA shop")
    world.instead("CREATE CHANGE STREAM", lambda block: world.spanner.ddl(block.strip().removesuffix(";")))


@set_up("docs/spanner.md")
def spanner_source(world):
    replication = INCREMENTAL | {"initial_value": "1970-01-01"}

    def as_query(block):
        world.job(
            "query", {"server": "shop", "query": block, "key": ["id"], "replication": replication}, {"table": "q"}
        )

    world.instead("@bookmark", as_query)


@set_up("docs/zerobus-tables.md")
def zerobus_tables(world):
    world.instead("GRANT USE CATALOG", lambda block: [world.zerobus.sql(line) for line in block.splitlines()])


# The harness


@pytest.fixture(scope="module")
def google_auth(certificates):
    with GoogleAuth(certificates.trusted) as auth:
        yield auth


@pytest.fixture(scope="module")
def docs_cluster(installation, google_auth):
    """Its proxy is a closed port, so a host that `World` has failed to replace is not even looked up."""
    with MetadataServer(google_auth) as metadata:
        environment = {"GCE_METADATA_HOST": metadata.address, "https_proxy": DEAD_ENDPOINT, "http_proxy": DEAD_ENDPOINT}
        settings = SHORT_NETWORK_SETTINGS | {"shared_preload_libraries": "rivet"}
        with Cluster(installation, settings, environment) as cluster:
            cluster.allow_cdc()
            yield cluster


@pytest.fixture
def docs_db(docs_cluster):
    with docs_cluster.create_database() as db:
        yield db
        if db.value("SELECT to_regclass('rivet.jobs')"):
            db.sql("SELECT rivet_pause(job), rivet_cancel(job), rivet_drop_job(job) FROM rivet.jobs")
    docs_cluster.drop_database(db.name)
    with docs_cluster.connect() as admin:
        for role in admin.column("SELECT oid::regrole::text FROM pg_roles WHERE rolname !~ '^(pg_|postgres$)'"):
            admin.sql(f"DROP ROLE {role}")
    check_log(docs_cluster)


@pytest.fixture
def cron_db(docs_cluster, make_cluster):
    """pg_cron serves one database for as long as the server runs, so this has a server of its own."""
    require_pg_cron()
    settings = docs_cluster.settings | {"shared_preload_libraries": "rivet, pg_cron"}
    settings["cron.max_running_jobs"] = 0  # `World` runs the commands, and must not meet a run of pg_cron's.
    with make_cluster(settings, docs_cluster.environment).connect() as db:
        db.sql("CREATE EXTENSION rivet; CREATE EXTENSION pg_cron")
        yield db


@pytest.fixture
def make_world(request, docs_cluster, spanner_emulator, start, google_auth, zerobus):
    """It names the slow fixtures that it uses indirectly, so that their start does not count as the test's time."""
    bigquery = start(BigQuery(google_auth, google_auth.tls, project="acme"))
    bigquery.job_polls = zerobus.ack_delay = zerobus.workspace.pending_polls = 0
    zerobus.sql("CREATE SCHEMA main.shop")

    def make(blocks):
        db = request.getfixturevalue("cron_db" if any("cron." in block for block in blocks) else "docs_db")
        return World(db, blocks, request.getfixturevalue, bigquery, zerobus)

    return make


@pytest.mark.parametrize("page", sorted({page for page in PAGES if sql_blocks(page)} | set(SET_UPS)))
def test_examples(make_world, page):
    world = make_world(sql_blocks(page))
    if page in SET_UPS:
        SET_UPS[page](world)
    world.follow_page()


def test_no_example_can_lead_past_the_stand_ins(make_world, google_auth):
    """Nothing here is run as a job, so no statement uses the network."""
    world = make_world([])
    world.psql("CREATE SERVER s FOREIGN DATA WRAPPER rivet_bigquery; ALTER SERVER s OPTIONS (DROP endpoint)")
    options = world.db.sql("SELECT (pg_options_to_table(srvoptions)).* FROM pg_foreign_server WHERE srvname = 's'")
    assert dict(options) == world.bigquery.server_options()

    key = json.dumps(google_auth.service_account_key(token_uri="https://tokens.invalid/token"))
    for block in [
        "CREATE FOREIGN DATA WRAPPER other; CREATE SERVER o FOREIGN DATA WRAPPER other",
        f"CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS (auth 'service_account_key', json '{key}')",
    ]:
        assert "has no stand-in" in world.db.error(block).message


def test_no_block_escapes():
    assert find_sql("1. Do\n\n   ```sql\n   TABLE a;\n   ```\n```sh\nls\n```\n~~~sql\nTABLE b;\n~~~") == [
        "TABLE a;\n",
        "TABLE b;\n",
    ]
    for language in ("", "SQL", "psql"):
        with pytest.raises(ValueError, match="mark this block"):
            find_sql(f"```{language}\nSELECT 1;\n```")
