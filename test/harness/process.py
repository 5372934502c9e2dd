"""Ports, child processes and waiting."""

import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

LOOPBACK = "127.0.0.1"

# The discard port, for whatever must not fall back to a default host: a request is refused without leaving the machine.
DEAD_HOST = f"{LOOPBACK}:9"
DEAD_ENDPOINT = f"http://{DEAD_HOST}"


def free_port() -> int:
    """Return a loopback port on which nothing listens."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def wait_until(condition: Callable[[], T | None], timeout: float = 30, what: str = "the condition") -> T:
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


def run(command: Sequence[str | Path], **options: Any) -> str:
    """Run a command and return what it printed. A failure raises with all of its output."""
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return str(done.stdout).strip()


def start_server(
    command: Sequence[str | Path], log: Path, ready: Callable[[], object], **options: Any
) -> subprocess.Popen[bytes]:
    """Start a server and wait until it is ready.

    Ctrl-C at the terminal does not reach it, but it gets SIGINT when the calling thread ends, however that happens.
    """
    with log.open("ab") as output:
        process = subprocess.Popen(
            ["setpriv", "--pdeathsig", "INT", *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    wait_until(lambda: process.poll() is not None or ready(), timeout=120, what=f"{command[0]} to start")
    if process.returncode is not None:
        raise RuntimeError(f"{command[0]} did not start:\n{log.read_text(errors='replace')[-4000:]}")
    return process
