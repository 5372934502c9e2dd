"""The harness keeps its promises: isolation from the machine, and no crash unnoticed."""

import os
import signal
from pathlib import Path

from harness import wait_until
from harness.cluster import CRASH


def test_server_runs_from_the_private_installation(cluster, installation):
    with cluster.connect() as db:
        paths = db.column("SELECT setting FROM pg_config WHERE name IN ('PKGLIBDIR', 'SHAREDIR')")
    assert [Path(path).is_relative_to(installation.directory.resolve()) for path in paths] == [True, True]


def test_server_inherits_no_credentials_or_proxies(make_cluster, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "/key.json")
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    cluster = make_cluster(environment={"GIVEN": "yes"})
    with cluster.connect() as db:
        lines = db.column("CREATE TABLE env (line text); COPY env FROM PROGRAM 'env'; TABLE env")
    environment = dict(line.split("=", 1) for line in lines)
    assert not {"GOOGLE_APPLICATION_CREDENTIALS", "https_proxy"} & environment.keys()
    assert environment["GIVEN"] == "yes"
    assert environment["GCE_METADATA_HOST"].startswith("127.0.0.1:")
    assert not list(Path(environment["HOME"]).iterdir())


def test_crash_is_seen_and_the_server_recovers(make_cluster):
    cluster = make_cluster({"work_mem": "7MB"})
    with cluster.connect() as db:
        with cluster.expect_crash():
            os.kill(db.pid, signal.SIGKILL)
            wait_until(lambda: CRASH.search(cluster.log()))
        db.reconnect()
        assert db.value("SHOW work_mem") == "7MB"


def test_background_query_can_be_cancelled(cluster):
    with cluster.connect() as db:
        sleeper = db.in_background("SELECT pg_sleep(60)")
        wait_until(lambda: db.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
        sleeper.cancel()
        assert sleeper.error().sqlstate == "57014"
