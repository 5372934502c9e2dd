"""A connection, with shorthand for what tests do with rivet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from threading import Thread
from typing import TYPE_CHECKING, Any, Self

import psycopg
from psycopg.rows import namedtuple_row
from psycopg.sql import SQL, Composable, Identifier, Literal
from psycopg.types.json import Jsonb

if TYPE_CHECKING:
    from harness.cluster import Cluster

SUPERUSER = "postgres"
RUN = "SELECT * FROM rivet_run(%s)"

Query = str | Composable
Params = Sequence[Any] | Mapping[str, Any] | None


@dataclass(frozen=True)
class Error:
    """An error from the server. A part that it lacks is empty."""

    sqlstate: str
    message: str
    detail: str
    hint: str
    context: str

    @classmethod
    def of(cls, error: psycopg.Error) -> Self:
        if error.sqlstate is None:
            raise error  # Not the server's answer, but a lost connection or a mistake in the test.
        report = error.diag
        parts = (report.message_primary, report.message_detail, report.message_hint, report.context)
        return cls(error.sqlstate, *(part or "" for part in parts))

    @property
    def text(self) -> str:
        """Everything that the user reads."""
        return "\n".join(part for part in (self.message, self.detail, self.hint, self.context) if part)


def options_clause(options: Mapping[str, object]) -> Composable:
    pairs = [SQL("{} {}").format(Identifier(name), Literal(str(value))) for name, value in options.items()]
    return SQL("OPTIONS ({})").format(SQL(", ").join(pairs)) if pairs else SQL("")


class Database:
    """A session in autocommit mode. Rows are tuples whose fields can also be read by name."""

    def __init__(self, cluster: Cluster, name: str, user: str) -> None:
        self.cluster = cluster
        self.name = name
        self.user = user
        self.conninfo = cluster.conninfo(name, user)
        self.notices: list[str] = []
        self._others: list[Database | BackgroundQuery] = []
        self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> None:
        self.connection: psycopg.Connection[Any] = psycopg.connect(
            self.conninfo, autocommit=True, row_factory=namedtuple_row, prepare_threshold=None, client_encoding="UTF8"
        )
        self.connection.add_notice_handler(lambda notice: self.notices.append(notice.message_primary or ""))
        self.pid = self.connection.info.backend_pid

    def close(self) -> None:
        """End this session and those opened from it."""
        while self._others:
            self._others.pop().close()
        self.connection.close()

    def reconnect(self) -> None:
        """Start a new session, as after a restart or a crash."""
        self.connection.close()
        self._open()

    def connect(self, user: str | None = None) -> Database:
        """Open another session in the same database."""
        other = Database(self.cluster, self.name, user or self.user)
        self._others.append(other)
        return other

    # Queries

    def sql(self, query: Query, params: Params = None) -> list[Any]:
        """Run a statement, or without `params` several, and return the rows of the last."""
        cursor = self.connection.execute(query, params)  # type: ignore[arg-type]
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description else []

    def row(self, query: Query, params: Params = None) -> Any:
        rows = self.sql(query, params)
        assert len(rows) == 1, f"expected one row, got {rows}"
        return rows[0]

    def value(self, query: Query, params: Params = None) -> Any:
        (value,) = self.row(query, params)
        return value

    def column(self, query: Query, params: Params = None) -> list[Any]:
        return [value for (value,) in self.sql(query, params)]

    def error(self, query: Query, params: Params = None) -> Error:
        """Run a statement that must fail."""
        try:
            rows = self.sql(query, params)
        except psycopg.Error as error:
            return Error.of(error)
        raise AssertionError(f"expected an error, got {rows}")

    def in_background(self, query: Query, params: Params = None) -> BackgroundQuery:
        """Start a statement that returns one row or none, in a session of its own."""
        background = BackgroundQuery(self.cluster.connect(self.name, self.user), query, params)
        self._others.append(background)
        return background

    # Objects

    def create_role(self, prefix: str = "role", attributes: str = "LOGIN") -> str:
        """Make a role and return its name, which is unique because roles outlive the database."""
        name = self.cluster.unique_name(prefix)
        self.sql(f"CREATE ROLE {name} {attributes}")
        return name

    def set(self, settings: Mapping[str, object]) -> None:
        """Change settings for this session and for the database, where a run's worker finds them."""
        for name, value in settings.items():
            assignment = SQL("SET {} = {}").format(Identifier(*name.split(".")), Literal(str(value)))
            self.sql(SQL("ALTER DATABASE {0} {1}; {1}").format(Identifier(self.name), assignment))

    def create_server(
        self, name: str, wrapper: str, options: Mapping[str, object], mapping: Mapping[str, object] | None = None
    ) -> str:
        """Make a foreign server and, given `mapping`, this user's mapping for it. Returns `name`."""
        statement = SQL("CREATE SERVER {} FOREIGN DATA WRAPPER {} {}")
        self.sql(statement.format(Identifier(name), Identifier(wrapper), options_clause(options)))
        if mapping is not None:
            self.create_user_mapping(name, mapping)
        return name

    def create_user_mapping(self, server: str, options: Mapping[str, object], user: str | None = None) -> None:
        statement = SQL("CREATE USER MAPPING FOR {} SERVER {} {}")
        self.sql(statement.format(Identifier(user or self.user), Identifier(server), options_clause(options)))

    # Jobs

    def create_job(self, name: str, source: Any, sink: Any, options: Any = None, replace: bool = False) -> None:
        definition = [Jsonb(source), Jsonb(sink), Jsonb({} if options is None else options)]
        self.sql("SELECT rivet_create_job(%s, %s, %s, %s, %s)", [name, *definition, replace])

    def create_job_error(self, name: str, source: Any, sink: Any, options: Any = None, replace: bool = False) -> Error:
        try:
            self.create_job(name, source, sink, options, replace)
        except psycopg.Error as error:
            return Error.of(error)
        raise AssertionError("expected the job to be refused")

    def run(self, job: str) -> Any:
        return self.row(RUN, [job])

    def run_error(self, job: str) -> Error:
        return self.error(RUN, [job])

    def run_in_background(self, job: str) -> BackgroundQuery:
        return self.in_background(RUN, [job])

    def bookmark(self, job: str) -> str | None:
        """Return the bookmark of a job with one table and one sink, or None if it has none."""
        values = self.column("SELECT value FROM rivet.bookmarks WHERE job = %s", [job])
        assert len(values) <= 1, f"expected one bookmark, got {values}"
        return values[0] if values else None

    def last_run(self, job: str) -> Any:
        """Return the job's newest row in rivet.runs, or None."""
        rows = self.sql("SELECT * FROM rivet.runs WHERE job = %s ORDER BY started_at DESC LIMIT 1", [job])
        return rows[0] if rows else None


class BackgroundQuery:
    """A statement that runs while the test does something else."""

    def __init__(self, session: Database, query: Query, params: Params) -> None:
        self.session = session
        self._outcome: Future[list[Any]] = Future()
        Thread(target=self._execute, args=(query, params), daemon=True).start()

    def _execute(self, query: Query, params: Params) -> None:
        try:
            self._outcome.set_result(self.session.sql(query, params))
        except Exception as error:
            self._outcome.set_exception(error)

    def done(self) -> bool:
        return self._outcome.done()

    def cancel(self) -> None:
        """Do what Ctrl-C does in psql."""
        self.session.connection.cancel_safe()

    def result(self, timeout: float = 60) -> Any:
        """Wait for the statement, and return its row or raise its error."""
        rows = self._outcome.result(timeout)
        return rows[0] if rows else None

    def error(self, timeout: float = 60) -> Error:
        """Wait for a statement that must fail."""
        error = self._outcome.exception(timeout)
        assert isinstance(error, psycopg.Error), f"expected an error, got {self.result()}"
        return Error.of(error)

    def close(self) -> None:
        if not self.done():
            self.cancel()
            self._outcome.exception(60)
        self.session.close()
