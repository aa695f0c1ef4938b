"""Spread the jobs over the cores: small files side by side in processes, and large ones a tile per thread."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import closing
from functools import partial
from statistics import median_low

from vbdeblur.batch.inputs import may_crash
from vbdeblur.batch.one_file import run_job
from vbdeblur.batch.processes import MAX_PROCESSES, Apart, pool, report
from vbdeblur.batch.request import Job, Outcome, Request
from vbdeblur.errors import DeblurError
from vbdeblur.pipeline.progress import Progress
from vbdeblur.pipeline.tiles import BLOCK_PIXELS
from vbdeblur.pipeline.workers import PROCESS_BYTES, Threads

JobProgress = Callable[[Job, float], None]
DIED = "the process restoring it died: the file is damaged, or memory ran out (try --jobs 1 or a lower --memory)"


def run_jobs(jobs: Sequence[Job], request: Request, local: Threads, progress: JobProgress) -> Generator[Outcome]:
    """Each job's outcome, as it ends."""
    shared, processes = _side_by_side(jobs, local)
    if shared:
        each = Threads(local.cores // processes, local.memory // processes)
        yield from _in_processes(shared, request, each, processes)
    done = {job.input for job in shared}
    for job in jobs:
        if job.input not in done:
            own = partial(progress, job)
            yield _alone(job, request, local, own) if may_crash(job.input) else run_job(job, request, local, None, own)


def _side_by_side(jobs: Sequence[Job], local: Threads) -> tuple[list[Job], int]:
    """The jobs for a pool, and its size. A file goes alone if it would outlast the rest, or needs their memory."""
    fair_share = max(sum(job.values for job in jobs) / local.cores, BLOCK_PIXELS[2])
    short = [job for job in jobs if job.values <= fair_share]
    typical = median_low([job.bytes_needed for job in short] or [0])
    processes = min(local.cores, MAX_PROCESSES, len(short), local.memory // (PROCESS_BYTES + typical))
    if processes < 2:
        return [], 1
    return [job for job in short if processes * (PROCESS_BYTES + job.bytes_needed) <= local.memory], processes


def _in_processes(jobs: Sequence[Job], request: Request, each: Threads, count: int) -> Iterator[Outcome]:
    """A worker that dies takes the pool with it, so the jobs in hand are then tried one by one."""
    waiting = deque(jobs)
    while waiting:
        suspects: list[Job] = []
        with pool(count) as workers:
            running: dict[Future[Outcome], Job] = {}
            while running or (waiting and not suspects):
                try:
                    while waiting and not suspects and len(running) < 2 * count:
                        running[workers.submit(run_job, waiting[0], request, each)] = waiting[0]
                        waiting.popleft()
                except BrokenExecutor:
                    suspects.append(waiting.popleft())
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    job = running.pop(future)
                    if isinstance(future.exception(), BrokenExecutor):
                        suspects.append(job)
                    else:
                        yield future.result()
        yield from (_alone(job, request, each) for job in suspects)


def _alone(job: Job, request: Request, local: Threads, progress: Progress = lambda share: None) -> Outcome:
    with closing(Apart(DIED)) as apart:
        try:
            return apart.run(partial(run_job, job, request, local, progress=report), progress)
        except DeblurError as error:
            return Outcome.failure(job.input, error)
