"""This module measures the time and peak memory of a `braintrace` command, on Linux only."""

import os
import subprocess
import sys
import time
from tempfile import NamedTemporaryFile
from typing import NamedTuple

# A child process inherits its parent's peak memory, so the command asks the kernel for its own.
_WITH_PEAK_MEMORY = """
import atexit, pathlib, re, sys, braintrace_eval.cli
status, out = pathlib.Path("/proc/self/status"), pathlib.Path(sys.argv.pop(1))
atexit.register(lambda: out.write_text(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1]))
braintrace_eval.cli.main()
"""


class Measured(NamedTuple):
    seconds: float
    peak_mb: int
    cpu_seconds: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_mb} MB"


def _cpu_of_children() -> float:
    return os.times().children_user + os.times().children_system


def braintrace(*arguments: object, exit_code: int = 0) -> Measured:
    # uv installs no bytecode, so with this set, every command would compile its libraries again.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    with NamedTemporaryFile() as peak:
        command = [sys.executable, "-c", _WITH_PEAK_MEMORY, peak.name, *map(str, arguments)]
        start, cpu_at_start = time.perf_counter(), _cpu_of_children()
        if (done := subprocess.run(command, env=environment)).returncode != exit_code:
            sys.exit(f"braintrace {arguments[0]} exited with {done.returncode}.")
        seconds, cpu_seconds = time.perf_counter() - start, _cpu_of_children() - cpu_at_start
        return Measured(seconds, int(peak.read()) // 1024, cpu_seconds)
