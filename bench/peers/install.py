"""Installs peers from their registries, into a cache outside the repository."""

import importlib.metadata
import os
from collections.abc import Sequence
from pathlib import Path

from harness import ROOT
from harness.process import run

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "rivet/peers"


def virtualenv(requirements: str) -> Path:
    pins = Path(__file__).with_name("requirements") / f"{requirements}.txt"
    return Path(run([ROOT / "dev/venv", pins], env=os.environ | {"VENV_CACHE": str(CACHE)}))


def site_packages(venv: Path) -> Path:
    return next(venv.glob("lib/python*/site-packages"))


def package_version(venv: Path, name: str) -> str:
    (found,) = importlib.metadata.distributions(name=name, path=[str(site_packages(venv))])
    return found.version


def crate(name: str, release: str, options: Sequence[str]) -> Path:
    """Cargo itself would build again each time if the options leave out one of the crate's programs."""
    record = CACHE / name / ".crates.toml"
    if not (record.exists() and f'"{name} {release} ' in record.read_text()):
        run(["cargo", "install", "--locked", f"{name}@{release}", *options, "--root", CACHE / name])
    return CACHE / name
