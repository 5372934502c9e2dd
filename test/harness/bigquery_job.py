"""Shorthand for a job that streams a local table to BigQuery."""

JOB = "j"


def insert_all(**keys):
    """A sink for the table shop.t on the server "bigquery"."""
    sink = {"server": "bigquery", "dataset_id": "shop", "table_id": "t", "method": "insert_all", "mode": "append"}
    return sink | keys


def define(db, source=None, **keys):
    """Create or replace the job, by default over the table t, and return its name."""
    db.create_job(JOB, source or {"table": "t"}, insert_all(**keys), replace=True)
    return JOB


def stored(bigquery, column):
    """One column of shop.t on the stand-in, in the order of `id`."""
    return [row[column] for row in sorted(bigquery.table("shop", "t").rows, key=lambda row: row["id"])]


def define_load(db, source=None, **keys):
    """The same by the default method, and in the default mode."""
    return define(db, source, **{"method": None, "mode": None} | keys)


def incremental(column=None):
    """A source that follows the table t."""
    return {"table": "t", "replication": {"type": "incremental", "column": column}}


def define_write(db, source=None, **keys):
    """The same by the Storage Write API, in the default mode."""
    return define_load(db, source, method="write", **keys)


def leftovers(db, bigquery):
    """The staging tables, files and intents that are still there."""
    tables = set(bigquery.store.dataset(bigquery.project, "shop").tables) - {"t", "t__changes"}
    return [*tables, *bigquery.storage.buckets["bucket"], *db.sql("TABLE rivet.intents")]
