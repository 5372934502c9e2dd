"""Measures a command: what it costs its own processes, and PostgreSQL's."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from bench.meter import Cost, Meter, children, private_bytes
from bench.peers.base import Command, PeerError
from bench.peers.drivers import COST_FILE
from harness.process import DEAD_ENDPOINT, DEAD_HOST, LOOPBACK

TIMEOUT_SECONDS = 300
_MEMORY_POLL_SECONDS = 0.005

# A command inherits nothing, and the proxy for any host but loopback is a closed port.
_PROXIES = {"http_proxy": DEAD_ENDPOINT, "https_proxy": DEAD_ENDPOINT, "no_proxy": f"{LOOPBACK},localhost"}
ENVIRONMENT = {
    "PATH": os.defpath,
    "LANG": "C.UTF-8",
    "DO_NOT_TRACK": "1",
    "GCE_METADATA_HOST": DEAD_HOST,
    "GCE_METADATA_IP": DEAD_HOST,
    **_PROXIES,
    **{name.upper(): value for name, value in _PROXIES.items()},
}


class CommandMeter(Meter):
    def cost(self, command: Command) -> Cost:
        client: list[Cost] = []
        server = self.time_call(lambda: client.append(execute(command)))
        return Cost(server.cpu + client[0].cpu, client[0].wall)

    def memory(self, command: Command) -> int:
        """The most private bytes that the command's processes and the server's new ones held together."""
        sizes = [0]
        with self._until_processes_exit() as others:

            def watch(process: subprocess.Popen[bytes]) -> None:
                while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    sizes.append(sum(map(private_bytes, _family(process.pid) | self._children() - others)))
                    time.sleep(_MEMORY_POLL_SECONDS)

            execute(command, watch)
        return max(sizes)


def execute(command: Command, watch: Callable[[subprocess.Popen[bytes]], None] = lambda _: None) -> Cost:
    """Run a command, and return what its own processes cost."""
    with tempfile.TemporaryDirectory(prefix="rivet-peer-") as home, tempfile.TemporaryFile() as output:
        for name, text in command.files.items():
            Path(home, name).write_text(text)
        environment = {**ENVIRONMENT, "HOME": home, "TMPDIR": home, **command.environment}
        start = time.perf_counter()
        process = subprocess.Popen(
            command.arguments,
            cwd=home,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        cpu = _wait(process, watch)
        wall = time.perf_counter() - start
        if process.returncode != 0:
            output.seek(0)
            late = wall >= TIMEOUT_SECONDS
            said = output.read().decode(errors="replace").strip() or f"exit status {process.returncode}"
            raise PeerError(f"did not finish in {TIMEOUT_SECONDS} s" if late else said)
        timed = Path(home, COST_FILE)
        return Cost(**json.loads(timed.read_text())) if timed.exists() else Cost(cpu, wall)


def _wait(process: subprocess.Popen[bytes], watch: Callable[[subprocess.Popen[bytes]], None]) -> float:
    """Return the CPU seconds of the process and of the children that it waited for. None outlives this."""

    def kill() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    timeout = threading.Timer(TIMEOUT_SECONDS, kill)
    timeout.start()
    try:
        watch(process)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    finally:
        timeout.cancel()
        kill()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_utime + usage.ru_stime


def _family(pid: int) -> set[int]:
    return {pid}.union(*map(_family, children(pid)))
