"""Shorthand for tests of the Postgres sink, whose job is "j" and whose target is "dst"."""


def define(db, source, **sink):
    if db.column("SELECT 1 FROM rivet.jobs WHERE job = 'j'"):
        db.sql("SELECT rivet_drop_job('j')")
    db.create_job("j", source, {"table": "dst"} | sink)


def copy(db, source, **sink):
    define(db, source, **sink)
    return db.run("j")


def copy_error(db, source, **sink):
    define(db, source, **sink)
    return db.run_error("j")


def rows(db):
    return db.sql("SELECT id, v FROM dst ORDER BY id, v")


def wal_records(db, action):
    """Count the WAL records that insert, change or lock rows in schema public during the action."""
    db.sql("CREATE EXTENSION IF NOT EXISTS pg_walinspect")
    start = db.value("SELECT pg_current_wal_insert_lsn()")
    action()
    count = """
        SELECT count(*) FROM pg_get_wal_records_info(%s, pg_current_wal_flush_lsn()), pg_class
        WHERE resource_manager LIKE 'Heap%%' AND record_type ~ 'INSERT|UPDATE|DELETE|LOCK'
          AND relnamespace = 'public'::regnamespace AND block_ref ~ ('/' || relfilenode || ' ')"""
    return db.value(count, [start])
