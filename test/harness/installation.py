"""A private copy of the PostgreSQL installation, with this checkout's rivet in it."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Self

from harness.process import run

ROOT = Path(__file__).resolve().parents[2]
PG_CONFIG = os.environ.get("PG_CONFIG", "pg_config")


def pg_config(name: str) -> Path:
    return Path(run([PG_CONFIG, f"--{name}"]))


def make_command(*arguments: str) -> list[str]:
    """Return a command that runs make in the checkout, one at a time, and apart from any make that started us."""
    make = ["make", "--silent", f"--jobs={os.cpu_count()}", f"--directory={ROOT}", f"PG_CONFIG={PG_CONFIG}"]
    return ["flock", str(ROOT), "env", "--unset=MAKEFLAGS", "--unset=MAKELEVEL", *make, *arguments]


def link_missing(source: Path, target: Path) -> None:
    """Link into `target` whatever `source` has and it lacks."""
    target.mkdir(parents=True, exist_ok=True)
    for entry in source.iterdir():
        link = target / entry.name
        if not link.exists():
            link.symlink_to(entry)
        elif entry.is_dir():
            link_missing(entry, link)


class Installation:
    """Builds rivet and installs it in a temporary directory, which leaving the `with` block removes.

    PostgreSQL finds its libraries and extensions relative to the real path of its executable, so the programs are
    copied and all else is linked. The system's installation is only read.
    """

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix="rivet-install-"))
        try:
            self._install()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.directory)

    def _relocated(self, path: Path) -> Path:
        return self.directory / path.relative_to("/")

    def _install(self) -> None:
        run(make_command("install", f"DESTDIR={self.directory}"))
        programs = pg_config("bindir")
        self.bindir = self._relocated(programs)
        shutil.copytree(programs, self.bindir)
        for source in (pg_config("pkglibdir"), pg_config("sharedir")):
            link_missing(source, self._relocated(source))
        # The server may run as another user, whatever the umask.
        run(["chmod", "-R", "a+rX", self.directory])
