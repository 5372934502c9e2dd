import os
import random
from unittest import mock

import pytest
from google.cloud import spanner

from harness.every_type import SPANNER_TABLES, spanner_rows
from harness.spanner_emulator import DIALECTS, SpannerDatabase
from harness.verify import verdict

from .accounts import google_credentials, google_mapping, new_name, server_options

ROWS = 40
TABLE = {"server": "shop", "table": "T"}


def connect(options):
    endpoint = options.get("endpoint", "https://spanner.googleapis.com")
    scheme, _, address = endpoint.partition("://")
    # The client speaks plaintext only to an emulator that this variable names.
    with mock.patch.dict(os.environ, SPANNER_EMULATOR_HOST=address):
        if scheme != "http":
            del os.environ["SPANNER_EMULATOR_HOST"]
        client = spanner.Client(
            options["project_id"],
            google_credentials(options),
            client_options={"api_endpoint": address},
            disable_builtin_metrics=True,
        )
    return endpoint, client.instance(options["instance"])


@pytest.fixture(params=DIALECTS)
def shop(request, db):
    options = server_options("SPANNER")
    endpoint, instance = connect(options)
    client = instance.database(new_name(), database_dialect=DIALECTS[request.param])
    creation = client.create()
    request.addfinalizer(client.drop)
    creation.result()

    shop = SpannerDatabase(endpoint, client)
    shop.ddl(SPANNER_TABLES[request.param])
    shop.write("T", spanner_rows(random.Random(0), ROWS))
    shop.ddl("CREATE CHANGE STREAM feed FOR ALL")
    db.create_server("shop", "rivet_spanner", options | {"database": client.database_id}, google_mapping())
    return shop


def test_copy_changes_and_foreign_table(db, shop):
    db.create_job("full", TABLE, {"table": "whole"})
    db.create_job("j", TABLE | {"replication": {"type": "cdc", "change_stream": "feed"}}, {"table": "followed"})
    assert db.run("j").rows_written == ROWS

    # Google's emulator crashes when it records an array with a NULL in it.
    new = [
        row | {"k": f"new {n}", "a": ["x"], "fs": [0.5]} for n, row in enumerate(spanner_rows(random.Random(1), ROWS))
    ]
    shop.write("T", new)
    shop.write("T", [{"k": "new 1", "i": 7}])
    with shop.client.batch() as batch:
        batch.delete("T", spanner.KeySet([["new 2"]]))
    assert db.run("j").rows_read >= ROWS
    db.run("full")
    assert verdict(db, "match", "full").target_rows == 2 * ROWS - 1
    assert db.sql("TABLE whole EXCEPT TABLE followed") == db.sql("TABLE followed EXCEPT TABLE whole") == []

    db.sql("""CREATE FOREIGN TABLE "T" (k text, i bigint) SERVER shop""")
    assert db.column('SELECT k FROM "T" WHERE i = 7') == ["new 1"]
