"""A throw-away PostgreSQL server."""

import itertools
import os
import pwd
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import psycopg

from harness.database import SUPERUSER, Database
from harness.installation import Installation
from harness.process import DEAD_HOST, LOOPBACK, free_port, run, start_server, wait_until

SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "fsync": "off",
    "timezone": "UTC",
    "max_worker_processes": 16,
    "log_line_prefix": "%m [%p] %b %d ",
}
STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
CRASH = re.compile(r"^.*(?:was terminated by signal|terminating any other active server|PANIC: |TRAP: ).*$", re.M)


def server_account() -> dict[str, Any]:
    """Return the arguments that make a subprocess unprivileged, since PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Cluster:
    """A server on a free loopback port, which runs for the length of a `with` block.

    `settings` and `environment` are read at each start. The server inherits no variable but PATH, so it cannot find
    the developer's credentials or proxies.
    """

    def __init__(
        self,
        installation: Installation,
        settings: Mapping[str, object] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.bindir = installation.bindir
        self.host = LOOPBACK
        self.port = free_port()
        self.directory = self._give_to_server(Path(tempfile.mkdtemp(prefix="rivet-cluster-")))
        self.data = self.directory / "data"
        self.home = self.make_directory()
        self.log_path = self.directory / "server.log"
        self.settings: dict[str, object] = {**SETTINGS, **(settings or {})}
        self.environment = {
            "PATH": os.defpath,
            "HOME": str(self.home),
            "GCE_METADATA_HOST": DEAD_HOST,
            **(environment or {}),
        }
        self._process: subprocess.Popen[bytes] | None = None
        self._serial = itertools.count(1)
        self._log_taken = 0

    def __enter__(self) -> Self:
        try:
            options = ["--no-sync", "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8", f"--username={SUPERUSER}"]
            run([self.bindir / "initdb", *options, self.data], **self._process_options())
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop("immediate")
        shutil.rmtree(self.directory)

    def _process_options(self) -> dict[str, Any]:
        return {"env": self.environment, "cwd": self.directory, **server_account()}

    # The server's life

    def start(self) -> None:
        # Not on the command line, which ALTER SYSTEM could not override.
        quoted = {name: str(value).replace("'", "''") for name, value in self.settings.items()}
        (self.data / "postgresql.conf").write_text("".join(f"{name} = '{value}'\n" for name, value in quoted.items()))
        command = [str(self.bindir / "postgres"), "-D", str(self.data), "-p", str(self.port)]
        self._process = start_server(command, self.log_path, self.is_ready, **self._process_options())

    def stop(self, mode: str = "fast", timeout: float = 60) -> None:
        """Stop the server in one of pg_ctl's modes: smart, fast or immediate."""
        if self._process:
            self._process.send_signal(STOP_SIGNALS[mode])
            self._process.wait(timeout)
            self._process = None

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def set_next_xid(self, epoch: int, xid: int) -> None:
        self.stop()
        run([self.bindir / "pg_resetwal", f"--epoch={epoch}", f"-x{xid}", self.data], **self._process_options())
        self.start()

    def allow_cdc(self) -> None:
        """Restart with the settings that "cdc" replication needs."""
        self.settings |= {"wal_level": "logical", "max_slot_wal_keep_size": "2GB"}
        with self.connect() as session:
            if session.sql("SELECT name FROM pg_settings WHERE name = 'output_plugin_libraries'"):
                self.settings["output_plugin_libraries"] = "pgoutput, test_decoding, rivet"
        self.restart()

    def is_ready(self) -> bool:
        return psycopg.pq.PGconn.ping(self.conninfo().encode()) == psycopg.pq.Ping.OK

    def wait_until_ready(self) -> None:
        """Wait for the server to accept connections again, as after a crash."""
        if self._process:
            wait_until(self.is_ready, what="the server to accept connections")
        else:
            self.start()

    @property
    def pid(self) -> int:
        """The postmaster's process id."""
        assert self._process, "the server is stopped"
        return self._process.pid

    # Its log

    def log(self) -> str:
        """Return what the server has logged since `take_log`, which the fixtures call after each test."""
        return self.log_path.read_bytes()[self._log_taken :].decode(errors="replace")

    def take_log(self) -> str:
        unread = self.log_path.read_bytes()[self._log_taken :]
        self._log_taken += len(unread)
        return unread.decode(errors="replace")

    @contextmanager
    def expect_crash(self) -> Iterator[None]:
        """Wrap code that kills a server process. Waits for the recovery, and keeps the crash from failing the test."""
        assert not CRASH.search(self.log()), f"the server had crashed already:\n{self.log()}"
        yield
        wait_until(lambda: "all server processes terminated" in self.log(), what="the server to crash")
        self.wait_until_ready()
        self.take_log()

    # Files for it

    @staticmethod
    def _give_to_server(path: Path) -> Path:
        if account := server_account():
            os.chown(path, account["user"], account["group"])
        return path

    def make_directory(self) -> Path:
        """Return a new directory that the server can read and write, unlike pytest's `tmp_path`."""
        return self._give_to_server(Path(tempfile.mkdtemp(dir=self.directory)))

    def write_file(self, name: str, content: str | bytes) -> Path:
        """Return the path of a new file that the server can read, such as a key or a certificate."""
        path = self.make_directory() / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self._give_to_server(path)

    # Its databases

    def conninfo(self, database: str = "postgres", user: str = SUPERUSER) -> str:
        return psycopg.conninfo.make_conninfo(
            host=self.host, port=self.port, dbname=database, user=user, sslmode="disable", gssencmode="disable"
        )

    def connect(self, database: str = "postgres", user: str = SUPERUSER) -> Database:
        return Database(self, database, user)

    def unique_name(self, prefix: str) -> str:
        return f"{prefix}_{next(self._serial)}"

    def _create_with_extension(self, name: str, options: str) -> None:
        with self.connect() as admin:
            admin.sql(f"CREATE DATABASE {name} TEMPLATE template0 {options}")
        with self.connect(name) as database:
            database.sql("CREATE EXTENSION rivet")

    @cached_property
    def _template(self) -> str:
        name = self.unique_name("template")
        self._create_with_extension(name, "")
        return name

    def create_database(self, name: str | None = None, encoding: str | None = None) -> Database:
        """Make a database that has the extension, and connect to it as the superuser."""
        name = name or self.unique_name("db")
        if encoding:
            self._create_with_extension(name, f"ENCODING '{encoding}' LOCALE 'C'")
        else:
            with self.connect() as admin:
                admin.sql(f"CREATE DATABASE {name} TEMPLATE {self._template}")
        return self.connect(name)

    def drop_database(self, name: str) -> None:
        with self.connect() as admin:
            admin.sql(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@contextmanager
def temporary_cluster(
    settings: Mapping[str, object] | None = None, environment: Mapping[str, str] | None = None
) -> Iterator[Cluster]:
    """Build rivet, and run one server with it."""
    with Installation() as installation, Cluster(installation, settings, environment) as cluster:
        yield cluster
