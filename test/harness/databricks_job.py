"""Shorthand for a job that streams a local table to main.default.t, on the server "lake"."""

TABLE = "main.default.t"
LOG = TABLE + "__changes"


def define(db, source=None, **keys):
    """Create or replace the job, by default over the table t and in mode "append", and return its name."""
    db.create_job(
        "j", source or {"table": "t"}, {"server": "lake", "table": TABLE, "mode": "append"} | keys, replace=True
    )
    return "j"


def select(zerobus, columns="*", name=TABLE):
    """The rows of a table or view as tuples, in the order of `id`."""
    return [tuple(row.values()) for row in zerobus.sql(f"SELECT {columns} FROM {name} ORDER BY id")]


def statements(zerobus):
    """The first two words of each statement that the warehouse has been sent."""
    return [" ".join(statement.sql.split()[:2]) for statement in zerobus.workspace.statements]


def run_hint(zerobus, error):
    """Run the statements that end an error's hint, as pasted into an editor that has other line ends."""
    for statement in error.hint.partition(":\n")[2].split(";")[:-1]:
        zerobus.sql(statement.strip().replace("\n", "\r\n  "))
