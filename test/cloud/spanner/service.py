"""The Spanner stand-in as tests see it, and its calls."""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from google.cloud import spanner_v1

from ..auth import GoogleApi, GoogleAuth
from ..faults import Fail
from ..rpc import Method, RpcService
from ..service import Request
from ..tls import Identity
from .changes import ChangeStream, compile_read
from .database import Database, Table
from .partitions import find_partition, split
from .queries import Result, Script, asks_for_rows, compile_request, describe, execute, resume_point
from .sessions import Session, not_found, read_timestamp
from .stream import Part, Shape
from .tokens import invalid
from .types import Type

SERVICE_NAME = "google.spanner.v1.Spanner"


class Spanner(RpcService, GoogleApi):
    """One database, in the dialect "GOOGLE_STANDARD_SQL" or "POSTGRESQL".

    It answers from tables (`sql.py` lists the SQL that it knows), or from a script:

        t = spanner.create_table("T", {"id": "INT64 NOT NULL", "u": "TIMESTAMP"}, key=["id"], commit_timestamps=["u"])
        t.upsert([(1, COMMIT_TIMESTAMP), {"id": 2, "u": "2024-01-01T00:00:00.000001100Z"}])
        spanner.shape = Shape(message_size=7, token_every=3)
        spanner.faults.add(Reset(), on="ExecuteStreamingSql", containing="FROM T", after=4)

        script = spanner.script(
            {"id": "INT64", "v": "STRING"},
            [Part([1, "a"], token=b"X"), Part([2, "hal"], chunked=True), Fail("UNAVAILABLE")],
            [Part([2, "half"])],
        )
        ...
        assert script.resume_tokens == [b"", b"X"]

    Calls are named "CreateSession", "DeleteSession", "BeginTransaction", "PartitionQuery" and "ExecuteStreamingSql".
    A read older than `retention_seconds` fails, even while it streams, unless it is a partition. A scan of one table
    is split into `partitions`; a script is not. `on_rows` is called with the request before each message of a table's.
    """

    wrapper = "rivet_spanner"

    def __init__(
        self, auth: GoogleAuth | None = None, tls: Identity | None = None, dialect: str = "GOOGLE_STANDARD_SQL"
    ) -> None:
        self.auth = auth
        self.project, self.instance, self.database_id = "test-project", "test-instance", "test-database"
        self.database = Database(dialect)
        self.shape = Shape()
        self.retention_seconds = 3600.0
        self.partitions = 1
        self.may_boost = True
        self.on_rows: Callable[[Any], object] = lambda _: None
        self.sessions: dict[str, Session] = {}
        self._scripts: list[Script] = []
        methods = [
            Method("CreateSession", spanner_v1.CreateSessionRequest.pb(), self._create_session),
            Method("DeleteSession", spanner_v1.DeleteSessionRequest.pb(), self._delete_session),
            Method("BeginTransaction", spanner_v1.BeginTransactionRequest.pb(), self._begin_transaction),
            Method("PartitionQuery", spanner_v1.PartitionQueryRequest.pb(), self._partition_query),
            Method("ExecuteStreamingSql", spanner_v1.ExecuteSqlRequest.pb(), self._execute_streaming_sql),
        ]
        super().__init__(SERVICE_NAME, methods, tls)

    @property
    def database_name(self) -> str:
        return f"projects/{self.project}/instances/{self.instance}/databases/{self.database_id}"

    def server_options(self) -> dict[str, str]:
        names = {"project_id": self.project, "instance": self.instance, "database": self.database_id}
        return names | super().server_options()

    def create_table(
        self, name: str, columns: Mapping[str, str], key: Sequence[str], commit_timestamps: Sequence[str] = ()
    ) -> Table:
        """`name` may be "schema.table". Types are GoogleSQL's in both dialects, and may end in " NOT NULL"."""
        return self.database.create_table(name, columns, key, commit_timestamps)

    def create_change_stream(self, name: str, **options: str) -> ChangeStream:
        stream = self.database.change_streams[name] = ChangeStream(self.database, name, options)
        return stream

    def script(
        self, columns: Mapping[str, Any] | Sequence[tuple[str, Any]], *attempts: Iterable[Any], containing: str = ""
    ) -> Script:
        """Answer the queries `containing` some text; by default, all that ask for rows.

        Each call plays the next attempt, and the last one repeats. An attempt is a list of Parts, faults, raw bytes and
        PartialResultSet protos. Unless the call resumes, its first Part gets the metadata. PLAN mode returns `columns`
        (see `Type.parse`) and uses up no attempt. The newest script that matches wins.
        """
        pairs = columns.items() if isinstance(columns, Mapping) else columns
        self._scripts.append(Script([(name, Type.parse(kind)) for name, kind in pairs], attempts, containing))
        return self._scripts[-1]

    def queries(self) -> list[Any]:
        """The ExecuteSqlRequests that read rows: see `asks_for_rows`, and not in PLAN mode."""
        sent = [request.message for request in self.calls("ExecuteStreamingSql")]
        return [query for query in sent if not query.query_mode and asks_for_rows(query.sql)]

    def expire_sessions(self) -> None:
        """Forget every session, with its transactions and resume tokens."""
        self.sessions.clear()

    def _admit(self, request: Request) -> None:
        try:
            if self.auth:
                self.auth.verify(request, "spanner.data")
        except Fail as failure:
            raise Fail("UNAUTHENTICATED" if failure.status == 401 else "PERMISSION_DENIED", failure.message) from None

        field = {"CreateSession": "database", "DeleteSession": "name"}.get(request.name, "session")
        resource = getattr(request.message, field)
        found = re.fullmatch(r"((projects/[^/]+/instances/[^/]+)/databases/[^/]+)(/sessions/[^/]+)?", resource)
        if not found or bool(found[3]) == (field == "database"):
            raise invalid(f"Invalid {request.name} request: {resource!r} is not a valid {field}.")
        database, instance = found[1], found[2]
        if request.headers.get("google-cloud-resource-prefix") != database:
            raise invalid(f"The header google-cloud-resource-prefix must be {database}.")
        # Google's own clients differ on whether the slashes are escaped.
        routing = [f"{field}={quote(resource, safe=safe)}" for safe in ("", "/")]
        if request.headers.get("x-goog-request-params") not in routing:
            raise invalid(f"The header x-goog-request-params must be {routing[0]}.")
        if not self.database_name.startswith(f"{instance}/"):
            raise not_found("Instance", instance)
        if database != self.database_name:
            raise not_found("Database", database)

    def _create_session(self, request: Request) -> list[Any]:
        if not request.message.HasField("session"):
            raise invalid("Invalid CreateSession request: session is required.")
        name = f"{self.database_name}/sessions/{secrets.token_urlsafe(24)}"
        self.sessions[name] = Session(name, request.message.session.multiplexed)
        reply = spanner_v1.Session.pb()(name=name, multiplexed=request.message.session.multiplexed)
        reply.create_time.GetCurrentTime()
        return [reply]

    def _delete_session(self, request: Request) -> list[Any]:
        if self._session(request.message.name).multiplexed:
            raise invalid("A multiplexed session cannot be deleted.")
        del self.sessions[request.message.name]
        return [b""]

    def _begin_transaction(self, request: Request) -> list[Any]:
        session = self._session(request.message.session)
        return [self._start(session, request.message.options, single_use=False)[1]]

    def _partition_query(self, request: Request) -> list[Any]:
        query = request.message
        session = self._session(query.session)
        if query.transaction.WhichOneof("selector") not in ("id", "begin"):
            raise invalid("Partitioned reads cannot use a single-use transaction.")
        _, begun = self._select_transaction(session, query.transaction)
        if not self._is_partitionable(query):
            raise invalid("Query is not root partitionable since it does not have a DistributedUnion at the root.")
        turn = len(self.calls("PartitionQuery"))
        tokens = split(session, query, query.transaction.id or begun.id, self.partitions, turn)
        return [
            spanner_v1.PartitionResponse.pb()(partitions=[{"partition_token": t} for t in tokens], transaction=begun)
        ]

    def _is_partitionable(self, query: Any) -> bool:
        return not self._script_for(query) and compile_request(self.database, query).partitionable

    def _script_for(self, query: Any) -> Script | None:
        return next((script for script in reversed(self._scripts) if script.answers(query.sql)), None)

    def _stream_result(self, result: Result, session: Session, start: int) -> Iterator[Any]:
        for message in result.play(session, self.shape, start):
            if asks_for_rows(result.query.sql):
                self.on_rows(result.query)
            if result.query.partition_token:
                self._session(session.name)
            else:
                self._check_retained(result.timestamp)
            yield message

    def _execute_partition(self, session: Session, query: Any) -> Iterable[Any]:
        relation = find_partition(session, query).of(compile_request(self.database, query))
        timestamp = session.timestamp_of(query.transaction.id)
        return self._stream_result(
            execute(relation, query, timestamp, describe(relation.columns, None), self.shape), session, 0
        )

    def _execute_streaming_sql(self, request: Request) -> Iterable[Any]:
        query = request.message
        session = self._session(query.session)
        if query.data_boost_enabled and not query.partition_token:
            raise invalid("Data Boost needs a partition token.")
        if query.data_boost_enabled and not self.may_boost:
            raise Fail("PERMISSION_DENIED", "Caller is missing IAM permission spanner.databases.useDataBoost.")
        script = self._script_for(query)
        if query.resume_token and not script:
            result, start = resume_point(session, query)
            return self._stream_result(result, session, start)
        if query.partition_token:
            return self._execute_partition(session, query)

        timestamp, transaction = self._select_transaction(session, query.transaction)
        plan = query.query_mode == spanner_v1.ExecuteSqlRequest.QueryMode.PLAN
        if script:
            metadata = describe(script.columns, transaction)
            return [Part().to_proto(metadata)] if plan else script.play(query, metadata)
        relation = compile_read(self.database, query) or compile_request(self.database, query)
        metadata = describe(relation.columns, transaction)
        if plan:
            return [Part().to_proto(metadata)]
        return self._stream_result(execute(relation, query, timestamp, metadata, self.shape), session, 0)

    def _session(self, name: str) -> Session:
        if name not in self.sessions:
            raise not_found("Session", name)
        return self.sessions[name]

    def _select_transaction(self, session: Session, selector: Any) -> tuple[int, Any]:
        """The read timestamp, and the Transaction to report if the query starts one."""
        match selector.WhichOneof("selector"):
            case "id":
                return self._check_retained(session.timestamp_of(selector.id)), None
            case "begin":
                return self._start(session, selector.begin, single_use=False)
            case "single_use":
                return self._start(session, selector.single_use, single_use=True)
        session.start_transaction()
        return self.database.now(), None

    def _start(self, session: Session, options: Any, single_use: bool) -> tuple[int, Any]:
        timestamp = self._check_retained(read_timestamp(options, self.database.now(), single_use))
        transaction = spanner_v1.Transaction.pb()()
        if single_use:
            session.start_transaction()
        else:
            transaction.id = session.begin(timestamp)
        if options.read_only.return_read_timestamp:
            transaction.read_timestamp.FromNanoseconds(timestamp)
        return timestamp, transaction

    def _check_retained(self, timestamp: int) -> int:
        if self.database.now() - timestamp > self.retention_seconds * 1e9:
            raise Fail(
                "FAILED_PRECONDITION", "Read-only transaction timestamp has exceeded the maximum timestamp staleness"
            )
        return timestamp
