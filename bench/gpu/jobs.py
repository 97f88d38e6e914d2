"""Run tests and timings in other processes, so that a crash or a hang costs only itself."""

import multiprocessing
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parents[2]
_NO_TESTS = 5


class Worker:
    """One process, which is replaced after a failure: CUDA errors do not go away."""

    _pool: ProcessPoolExecutor | None = None

    def run(self, deadline: float, job: Callable[..., dict], *arguments: Any) -> dict[str, Any]:
        """Return the job's record with a ``status``, by `deadline` on the monotonic clock."""
        if time.monotonic() >= deadline:
            return {"status": "timeout"}
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._process = psutil.Process(self._pool.submit(os.getpid).result())
        try:
            record = self._pool.submit(job, *arguments).result(deadline - time.monotonic())
        except ImportError as error:
            return {"status": "not installed", "error": str(error)}
        except Exception as error:
            self.close()
            if isinstance(error, TimeoutError):
                return {"status": "timeout"}
            return {"status": "failed", "error": str(error.__cause__ or repr(error))[-2000:]}
        return {"status": "ok"} | record

    def close(self) -> None:
        if self._pool is not None:
            with suppress(psutil.NoSuchProcess):
                self._process.kill()
            self._pool.shutdown()
            self._pool = None


def uses_backend_fixture(file: Path) -> bool:
    """Return whether a test file mentions `backend`, without which no test of it runs on a GPU."""
    return re.search(r"\bbackend[,)]|\"backend\"", file.read_text(encoding="utf-8")) is not None


def run_tests(deadline: float, file: Path, paths: list[str]) -> tuple[dict[str, Any], str]:
    """Run one file of tests on `paths`. Returns the outcome and pytest's output."""
    if (left := deadline - time.monotonic()) <= 0:
        return {"status": "timeout"}, ""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", str(file), "--paths", *paths]
    options = {"cwd": ROOT, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        done = subprocess.run(command, timeout=left, **options)
    except subprocess.TimeoutExpired as error:
        return {"status": "timeout"}, (error.output or b"").decode(errors="replace")
    output = done.stdout.decode(errors="replace")
    counts = re.findall(r"(\d+) (passed|failed|skipped|error)", output.strip().rpartition("\n")[2])
    status = "ok" if done.returncode in (0, _NO_TESTS) else "failed"
    return {"status": status} | {name: int(count) for count, name in counts}, output
