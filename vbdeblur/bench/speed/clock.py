"""Time calls and whole processes."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

import psutil

Job = Callable[[], object]

MOST_RUNS = 5
ENOUGH_ALONE, ENOUGH_WITH_PEER = 0.7, 2.5  # seconds; a ratio needs more runs than a figure does


@dataclass(frozen=True)
class Timing:
    label: str
    seconds: float
    pixels: int = 0
    peer: str = ""
    peer_seconds: float = 0.0
    remark: str = ""


def seconds(job: Job) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def race(label: str, job: Job, pixels: int = 0, peer: tuple[str, Job] | None = None) -> Timing:
    """Medians of interleaved runs. The first warms caches and is dropped, unless it was too long for that to matter."""
    jobs, enough = ([job, peer[1]], ENOUGH_WITH_PEER) if peer else ([job], ENOUGH_ALONE)
    rounds = [[seconds(one) for one in jobs]]
    if sum(rounds[0]) < 2 * enough:
        rounds.clear()
        while len(rounds) < MOST_RUNS and sum(map(sum, rounds)) < enough:
            rounds.append([seconds(one) for one in jobs])
    medians = [median(times) for times in zip(*rounds, strict=True)]
    return Timing(label, medians[0], pixels, peer[0], medians[1]) if peer else Timing(label, medians[0], pixels)


def python(*words: object) -> Job:
    return lambda: subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


def vbdeblur(*words: object) -> Job:
    return python("-m", "vbdeblur", *words)


def watch_memory(label: str, words: list[object], pixels: int, cap: int | None = None) -> Timing:
    """Run vbdeblur once, and find the most memory that it held, file-backed pages aside.

    `cap` is enforced by the system, on the bytes that the process allocates.
    """

    def limit() -> None:
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (cap or 0,) * 2)

    command = [sys.executable, "-m", "vbdeblur", *map(str, words)]
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(command, stdout=log, stderr=log, preexec_fn=limit if cap else None)
        while process.poll() is None:
            with suppress(psutil.Error):
                held = [one.memory_info() for one in (process, *process.children(recursive=True))]
                peak = max(peak, sum(one.rss - getattr(one, "shared", 0) for one in held))
            time.sleep(0.05)
        if process.returncode:
            log.seek(0)
            raise subprocess.CalledProcessError(process.returncode, command, stderr=log.read())
    return Timing(label, time.perf_counter() - start, pixels, remark=f"peak {peak / 2**30:.2f} GiB")
