"""What the reader sees: headings, prose, and SQL with psql's answer to it."""

import os
import signal
import subprocess
import sys
import textwrap
from collections.abc import Mapping, Sequence

from harness import Cluster

WIDTH = 100
BOLD, RED, CYAN = 1, 31, 36


def show(text: str, style: int = 0, indent: str = "") -> None:
    text = textwrap.indent(text, indent)
    coloured = style and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(f"\033[{style}m{text}\033[0m" if coloured else text, flush=True)


class Console:
    def __init__(self, cluster: Cluster, database: str) -> None:
        with cluster.connect() as admin:
            admin.sql(f"CREATE DATABASE {database}")
        self.database = database
        self._psql = [str(cluster.bindir / "psql"), "--no-psqlrc", cluster.conninfo(database)]
        # The reader's PGOPTIONS, PGTZ and the like are meant for other servers.
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        self._headings = 0

    def heading(self, title: str) -> None:
        self._headings += 1
        show("\n" + f"== {self._headings}. {title} ".ljust(WIDTH, "="), BOLD)

    def say(self, text: str) -> None:
        show("\n" + textwrap.fill(" ".join(text.split()), WIDTH))

    def sql(self, statement: str, fails: bool = False) -> None:
        """Show a statement, run it and show the answer. An outcome that the tour did not expect ends it."""
        statement = textwrap.dedent(statement).strip()
        show("\n" + statement, CYAN, "    ")
        done = subprocess.run(
            [*self._psql, "--quiet", "--pset=footer=off", "--command", statement],
            env=self._environment | {"PGCLIENTENCODING": "UTF8"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        answer = done.stdout.rstrip()
        # A function that returns void gives a heading and a rule, and nothing under them.
        if done.returncode or (answer and not answer.endswith("---")):
            show("\n" + answer, RED if done.returncode else 0, "    ")
        if bool(done.returncode) != fails:
            sys.exit(f"\nThe demo expected that statement to {'fail' if fails else 'succeed'}.")

    def table(self, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        """Show rows from elsewhere in psql's layout."""
        cells = [list(header), *([str(value) for value in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [" " + " | ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        lines.insert(1, "+".join("-" * (width + 2) for width in widths))
        show("\n" + "\n".join(lines), indent="    ")

    def records(self, rows: Sequence[Mapping[str, object]]) -> None:
        self.table(list(rows[0]), [list(row.values()) for row in rows])

    def interact(self) -> None:
        """Leave the reader in psql, where Ctrl-C cancels a statement and no longer ends the demo."""
        signal.signal(signal.SIGINT, lambda *_: None)
        print(flush=True)
        subprocess.run(self._psql, env=self._environment)
