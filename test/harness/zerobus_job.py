"""The job "j", which writes to the Zerobus stand-in through the server "lake"."""

TARGET = "main.default.t"
INCREMENTAL = {"table": "t", "replication": {"type": "incremental", "column": "id"}}

# Batches of one row, ten of them in flight.
ROW_BY_ROW = {"max_in_flight_records": 10}


def connect(db, zerobus, rows=10):
    """Make the server, and the table t. Acknowledgements come at once."""
    zerobus.create_server(db, "lake")
    zerobus.ack_delay = 0
    zerobus.workspace.pending_polls = 0
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    add_rows(db, rows)


def add_rows(db, count):
    db.sql("INSERT INTO t SELECT (SELECT count(*) FROM t) + i, 'v' FROM generate_series(1, %s::int) i", [count])


def sink(**settings):
    return {"server": "lake", "table": TARGET, "mode": "append", "retry_backoff": "5ms"} | settings


def define(db, source=None, **settings):
    db.create_job("j", source or {"table": "t"}, sink(**settings), replace=True)
    return "j"


def ids(rows):
    return [row["id"] for row in rows]


def stored(zerobus):
    """The ids in the target, in order and with their repeats."""
    return sorted(zerobus.table(TARGET).column("id"))


def current(zerobus):
    """The ids in the view of mode "changes"."""
    return ids(zerobus.sql(f"SELECT id FROM {TARGET} ORDER BY id"))


def upto(last, first=1):
    return list(range(first, last + 1))
