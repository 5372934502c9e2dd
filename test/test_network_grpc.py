"""What is particular to gRPC: HTTP/2's ways to fail, statuses, pings and flow control."""

import base64
import contextlib
import re
import struct
import time
from pathlib import Path

import pytest
from google.protobuf import any_pb2
from google.rpc import error_details_pb2, status_pb2

from cloud.faults import ALWAYS, Fail, Oversized, Stall
from cloud.spanner.stream import Part
from routes import start_route, worker_pid
from wire import DATA, RST_STREAM, Http2Front, frame, goaway, headers

START = {":status": "200", "content-type": "application/grpc"}
OK = headers({"grpc-status": "0"}, end=True)
READ = {"on": "ExecuteStreamingSql"}


def message(body=b"", size=None, compressed=0):
    return frame(DATA, struct.pack(">BI", compressed, len(body) if size is None else size) + body)


def status(code, **trailers):
    return headers(START | {"grpc-status": code} | {name.replace("_", "-"): v for name, v in trailers.items()}, True)


@pytest.fixture
def pull(db, start):
    return start_route("grpc", db, start, None, None)


@pytest.fixture
def behind(pull, start):
    """behind(frames, times) makes the job, with a front that answers with those frames."""

    def create(frames, times=1):
        front = start(Http2Front(pull.service.port, frames, times))
        pull.create(endpoint=front.url)
        return front

    return create


@pytest.mark.parametrize(
    "frames",
    [
        pytest.param(goaway(0), id="GOAWAY refuses the call"),
        pytest.param(goaway(1) + status("14"), id="GOAWAY lets the call finish"),
        pytest.param(goaway(1) + frame(RST_STREAM, struct.pack(">I", 2)), id="reset"),
        pytest.param(goaway(1) + headers(START) + frame(DATA, flags=1), id="no status"),
        pytest.param(goaway(1) + headers({":status": "502"}) + frame(DATA, b"<html>"), id="proxy's error page"),
        pytest.param(frame(DATA, b"x", stream=0), id="protocol error"),
    ],
)
def test_call_moves_to_a_new_connection(pull, behind, frames):
    front = behind(frames)
    started = time.monotonic()
    pull.succeeds()
    assert front.answered == 1
    assert time.monotonic() - started < 10, "only the timeout noticed"


@pytest.mark.parametrize(
    ("frames", "sqlstate", "words"),
    [
        (headers(START) + message(size=2**32 - 1), "53000", "4294967295 bytes is over the limit"),
        (headers(START) + message(compressed=1), "08P01", "compressed"),
        (headers(START) + message(b"ab", size=3) + OK, "08P01", "inside a message"),
        (headers(START) + OK, "08P01", "no message"),
        (headers(START) + message() + message() + OK, "08P01", "more than one message"),
        (headers({":status": "404"}) + frame(DATA, b"<html>"), "08P01", "HTTP status 404"),
        (goaway(1) + status("7", grpc_message="a%20b%FF%00%zz%4"), "42501", r"a b\xff %zz%4"),
        (status("99"), "HV000", "UNKNOWN"),
        (status("-1"), "HV000", "UNKNOWN"),
        (status("3", grpc_status_details_bin="!"), "22023", "INVALID_ARGUMENT"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_reply_fails_at_once(pull, behind, frames, sqlstate, words):
    behind(frames)
    error = pull.fails()
    assert error.sqlstate == sqlstate
    assert words in error.text
    assert not pull.service.requests


@pytest.mark.parametrize("trailer", ["grpc-status-details-bin", "google.rpc.retryinfo-bin"])
def test_retry_info_in_either_trailer(pull, behind, trailer):
    detail = error_details_pb2.RetryInfo(retry_delay={"nanos": 500_000_000})
    if trailer == "grpc-status-details-bin":
        packed = any_pb2.Any()
        packed.Pack(detail)
        detail = status_pb2.Status(code=8, details=[packed])
    behind(goaway(1) + status("8", **{trailer: base64.b64encode(detail.SerializeToString()).decode().rstrip("=")}))
    started = time.monotonic()
    pull.succeeds()
    assert pull.service.requests[0].time - started >= 0.5


def test_slow_query_lives_on_pings(db, pull):
    db.set({"rivet.network_timeout": "1s"})
    slow = pull.service.faults.add(Stall(1.5), containing="` > @p", times=ALWAYS, **READ)
    pull.create().succeeds()
    sent = {request.message.sql for request in pull.service.calls("ExecuteStreamingSql")}
    assert slow.fired == sum("` > @p" in sql for sql in sent) > 0, "a query was sent again"


def test_message_larger_than_the_window(pull):
    pull.service.faults.add(Oversized(20 << 20), times=ALWAYS, **READ)
    pull.create().succeeds()


def test_slow_sink_holds_the_server_back(db, pull):
    """With 200 MB on offer at once, the worker takes in only what the sink is about to use."""
    parts = [Part([n, "x" * (1 << 20)], token=b"%d" % n) for n in range(200)]
    pull.service.script({"id": "INT64", "v": "STRING"}, [*parts, Fail("INVALID_ARGUMENT", "all were sent")])
    pull.service.create_server(db, "s")
    db.sql("""
        CREATE TABLE t (id bigint, v text);
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.005); RETURN NULL; END';
        CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION slow()""")
    db.create_job("j", {"server": "s", "query": "SELECT id, v FROM T"}, {"table": "t", "mode": "append"})
    run = db.run_in_background("j")
    pid = worker_pid(db)

    peak = 0
    while not run.done():
        with contextlib.suppress(OSError, TypeError):
            peak = max(peak, int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]))
        time.sleep(0.01)
    assert "all were sent" in run.error().text
    assert 0 < peak < 64 << 10
