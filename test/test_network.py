"""Endpoints, TLS, retries, timeouts and cancelling, on both protocols."""

import itertools
import re
import socket
import subprocess
import time
from pathlib import Path

import psycopg
import pytest

from cloud.faults import ALWAYS, Fail, LostReply, Malformed, Oversized, Reset, Stall, Truncated
from harness.process import DEAD_ENDPOINT, LOOPBACK, wait_until
from routes import PROTOCOLS, Push, start_route, worker_pid
from wire import Proxy

# Far longer than any of these takes on a loaded machine, and far shorter than the wait that it cuts short.
PROMPTLY = 10


@pytest.fixture(params=PROTOCOLS)
def make_route(request, start, google_auth, certificates):
    def make(db, auth=google_auth, tls=certificates.trusted):
        return start_route(request.param, db, start, auth, tls)

    return make


@pytest.fixture
def route(db, make_route):
    return make_route(db)


def unavailable(route, *message, **details):
    return Fail(503 if isinstance(route, Push) else "UNAVAILABLE", *message, **details)


# Endpoints


@pytest.mark.parametrize(
    ("endpoint", "words"),
    [
        ("localhost:9010", "http://host:port"),
        ("ftp://localhost", "does not start with"),
        ("https://", "host or port"),
        ("https://localhost:99999", "host or port"),
        ("https://localhost\r\nx-injected: 1", "host or port"),
        ("https://localhost/v2", "Write only https://localhost."),
        ("https://localhost?a=b", "no path or query"),
        ("https://me:hunter2@localhost", "user mapping"),
    ],
)
def test_bad_endpoint_is_refused(db, endpoint, words):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=re.escape(words)) as caught:
        db.create_server("s", "rivet_bigquery", {"project_id": "p", "endpoint": endpoint})
    assert "hunter2" not in str(caught.value) + db.cluster.log()


def test_endpoint_as_people_type_it_and_plaintext_to_loopback(db, make_route):
    route = make_route(db, tls=None)
    route.create(endpoint=f" HTTP://LocalHost:{route.service.port}/ ").succeeds()


def test_proxies_and_plaintext(make_cluster, make_route, start, certificates, google_auth):
    """The proxy is the only way out of this server, and leads only to the stand-in."""
    proxy = start(Proxy())
    db = make_cluster(environment={"http_proxy": proxy.url, "https_proxy": proxy.url}).create_database()
    route = make_route(db, tls=certificates.wrong_host).create(endpoint="http://elsewhere.invalid")

    for host in ("elsewhere.invalid", "localhost.invalid", "127.0.0.1.invalid"):
        db.sql(f"ALTER SERVER s OPTIONS (SET endpoint 'http://{host}')")
        assert route.fails().message == f"refusing to send credentials in plaintext to http://{host}"
    db.sql("ALTER SERVER s OPTIONS (SET endpoint 'https://elsewhere.invalid')")
    db.sql("ALTER SERVER s OPTIONS (SET token_endpoint 'http://tokens.invalid')")
    assert "plaintext to http://tokens.invalid" in route.fails().message
    assert (proxy.asked, google_auth.requests) == ([], [])

    proxy.target = route.service.port
    db.sql(f"ALTER SERVER s OPTIONS (SET token_endpoint '{google_auth.url}')")
    route.succeeds()
    assert set(proxy.asked) == {"CONNECT elsewhere.invalid:443"}


# TLS


@pytest.mark.parametrize("identity", ["wrong_ca", "wrong_host"])
def test_bad_certificate_fails_at_once(db, make_route, certificates, identity):
    db.set({"rivet.retry_delay": "1min"})
    route = make_route(db, tls=getattr(certificates, identity))
    error = route.create().fails()
    assert error.sqlstate == "08006"
    assert "certificate" in error.detail
    assert "ca_file" in error.hint
    assert route.seconds < PROMPTLY
    assert not route.service.requests


def test_private_authority_is_not_trusted_by_default(db, make_route):
    route = make_route(db, auth=None).create()
    db.sql("ALTER SERVER s OPTIONS (DROP ca_file)")
    assert "certificate" in route.fails().detail


def test_missing_ca_file(db, make_route):
    assert "PEM file" in make_route(db, auth=None).create(ca_file="/no/such/ca.pem").fails().hint


def test_tls_to_a_plaintext_service(db, make_route):
    route = make_route(db, auth=None, tls=None)
    assert "http://" in route.create(endpoint=f"https://{route.service.address}").fails().hint


# Retries


def test_passing_faults_are_ridden_out(db, route):
    db.set({"rivet.max_retries": 8})
    rules = [route.add_fault(fault) for fault in (unavailable(route), Reset(), LostReply(), Truncated())]
    route.create().succeeds()
    assert [rule.fired for rule in rules] == [1, 1, 1, 1]


def test_retries_back_off_and_end(db, route):
    db.set({"rivet.max_retries": 3, "rivet.retry_delay": "60ms"})
    route.add_fault(unavailable(route, "come back later"), times=ALWAYS)
    assert "come back later" in route.create().fails().text
    gaps = [later.time - earlier.time for earlier, later in itertools.pairwise(route.calls())]
    assert all(gap >= least for gap, least in zip(gaps, [0.029, 0.059, 0.119], strict=True))

    route.service.faults.clear()
    route.succeeds()


def test_the_services_own_delay_is_honoured(route):
    delay = 1 if isinstance(route, Push) else 0.3
    route.add_fault(unavailable(route, retry_after=delay))
    route.create().succeeds()
    first, second = route.calls()
    assert second.time - first.time >= delay - 0.002


def test_one_connection_serves_a_run(route):
    route.add_fault(unavailable(route), times=2)
    route.create().succeeds()
    assert len({request.connection for request in route.service.requests}) == 1


def test_unreachable_host(route):
    error = route.create(endpoint=DEAD_ENDPOINT).fails()
    assert error.sqlstate == "08006"
    assert DEAD_ENDPOINT in error.text


# Silence


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_host_that_accepts_and_says_nothing(db, make_route, scheme):
    db.set({"rivet.network_timeout": "150ms"})
    with socket.create_server((LOOPBACK, 0)) as silent:
        route = make_route(db, auth=None).create(endpoint=f"{scheme}://{LOOPBACK}:{silent.getsockname()[1]}")
        error = route.fails()
    assert error.sqlstate == "08006"
    assert "rivet.network_timeout" in error.hint
    assert 0.3 <= route.seconds < PROMPTLY


def test_silent_call_is_sent_again(db, make_route):
    db.set({"rivet.network_timeout": "500ms", "rivet.max_retries": 40})
    route = make_route(db, auth=None, tls=None)
    route.add_fault(Stall())
    route.create().succeeds()
    assert route.calls()[0].connection != route.calls()[1].connection


# Bad replies


def test_malformed_reply(route):
    route.add_fault(Malformed(), times=ALWAYS)
    assert route.create().fails().sqlstate == "08P01"


def test_oversized_http_reply(db, bigquery):
    push = Push(db, bigquery)
    push.add_fault(Oversized(65 << 20))
    assert push.create().fails().sqlstate == "54000"


@pytest.mark.parametrize(("encoding", "shown"), [("UTF8", "é日本 100% x"), ("LATIN1", r"\u00E9\u65E5\u672C 100% x")])
def test_remote_text_fits_the_error(make_db, make_route, encoding, shown):
    route = make_route(make_db(encoding))
    route.add_fault(Fail(403 if isinstance(route, Push) else "PERMISSION_DENIED", "é日本 100%\n" + "x" * 5000))
    error = route.create().fails()
    assert shown in error.text
    assert len(error.text) < 2500


# The database comes first


def test_waiting_run_blocks_nothing_and_can_be_cancelled(db, route):
    route.add_fault(Stall())
    route.create()
    run = db.run_in_background("j")
    route.service.wait_for(route.call)

    other = db.cluster.unique_name("other")
    db.sql(f"SET statement_timeout = '{PROMPTLY}s'")
    db.sql(f"CREATE DATABASE {other}")
    db.sql(f"DROP DATABASE {other}")

    run.cancel()
    assert run.error(PROMPTLY).sqlstate == "57014"
    wait_until(lambda: db.last_run("j").status == "cancelled", PROMPTLY)


def test_backoff_can_be_cancelled(db, route):
    db.set({"rivet.retry_delay": "1min"})
    route.add_fault(unavailable(route))
    route.create()
    run = db.run_in_background("j")
    wait_until(lambda: route.calls() and route.calls()[0].status)
    run.cancel()
    assert run.error(PROMPTLY).sqlstate == "57014"
    wait_until(lambda: db.last_run("j").status == "cancelled", PROMPTLY)


@pytest.fixture
def between_services(db, spanner, bigquery):
    """The job "j" copies the Spanner table that this returns to BigQuery."""
    table = spanner.create_table("T", {"id": "INT64 NOT NULL"}, key=["id"])
    source = {"table": "T", "replication": {"type": "incremental", "column": "id", "initial_value": 0}}
    sink = {"dataset_id": "d", "table_id": "t", "method": "insert_all", "mode": "append"}
    source["server"] = spanner.create_server(db, "shop")
    sink["server"] = bigquery.create_server(db, "warehouse")
    db.create_job("j", source, sink)
    return table


def test_failure_on_either_side_leaves_the_bookmark(db, between_services, spanner, bigquery):
    between_services.upsert([(1,)])
    db.run("j")
    between_services.upsert([(2,)])
    for service, call in [(spanner, "ExecuteStreamingSql"), (bigquery, "insertAll")]:
        service.faults.add(Reset(), on=call, times=ALWAYS)
        assert db.run_error("j").sqlstate == "08006"
        assert (db.last_run("j").status, db.bookmark("j")) == ("failed", "1")
        service.faults.clear()
    db.run("j")
    assert (bigquery.table("d", "t").rows, db.bookmark("j")) == ([{"id": 1}, {"id": 2}], "2")


def test_waiting_between_services_does_not_hold_back_vacuum(db, between_services, spanner):
    spanner.faults.add(Stall())
    db.run_in_background("j")
    spanner.wait_for("CreateSession")
    query = "SELECT backend_xmin IS NULL FROM pg_stat_activity WHERE pid = %s"
    wait_until(lambda: db.value(query, [worker_pid(db)]), PROMPTLY)


def test_fast_shutdown_does_not_wait(make_cluster, make_route):
    cluster = make_cluster()
    db = cluster.create_database()
    route = make_route(db).create()
    route.add_fault(Stall())
    db.run_in_background("j")
    route.service.wait_for(route.call)
    started = time.monotonic()
    cluster.stop("fast")
    assert time.monotonic() - started < PROMPTLY


# Takes the place of the system's resolver for this one name, so that nobody is asked about it.
STUCK_RESOLVER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints, struct addrinfo **found)
{
    sigset_t blocked;

    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    while (name != NULL && strcmp(name, "stuck.invalid") == 0)
    {
        fputs(sigismember(&blocked, SIGTERM) ? "stuck, deaf to signals\\n" : "stuck, open to signals\\n", stderr);
        pause();
    }
    return ((__typeof__(getaddrinfo) *) dlsym(RTLD_NEXT, "getaddrinfo"))(name, port, hints, found);
}
"""


def test_stuck_name_lookup(make_cluster, start):
    version = subprocess.check_output(["pkg-config", "--modversion", "libcurl"], text=True)
    if [int(part) for part in version.split(".")[:2]] < [7, 87]:
        pytest.skip("this libcurl waits for its lookups")
    cluster = make_cluster()
    source = cluster.write_file("resolver.c", STUCK_RESOLVER)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", source.with_suffix(".so"), source], check=True, umask=0o022)
    cluster.environment["LD_PRELOAD"] = str(source.with_suffix(".so"))
    cluster.restart()
    db = cluster.create_database()
    push = start_route("http", db, start, None, None).create(endpoint="https://stuck.invalid")

    run = db.run_in_background("j")
    pid = worker_pid(db)
    wait_until(lambda: "stuck, " in cluster.log())
    assert "stuck, deaf to signals" in cluster.log()
    run.cancel()
    assert run.error(PROMPTLY).sqlstate == "57014"
    wait_until(lambda: not Path(f"/proc/{pid}").exists(), PROMPTLY)

    db.set({"rivet.network_timeout": "100ms"})
    assert "Timed out" in push.fails().detail
