"""Run the same plans and tiles on a Dask cluster. Files are read and written here, so workers need not see them."""

from __future__ import annotations

import logging
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from vbdeblur import __version__
from vbdeblur.batch.one_file import run_job
from vbdeblur.batch.request import Job, Outcome, Request
from vbdeblur.batch.runner import JobProgress
from vbdeblur.errors import DeblurError, UsageError
from vbdeblur.pipeline.workers import PROCESS_BYTES, Threads, in_order, on_cores

try:
    import distributed
except ImportError as error:
    raise UsageError("--scheduler needs Dask: install it with pip install 'vbdeblur[cluster]'") from error

R = TypeVar("R")
CONNECT_SECONDS = 10
WORKER_SECONDS = 60
POLL_SECONDS = 1


@dataclass
class Cluster:
    """Each task carries its own pixels, so the scheduler can give it to another worker if one dies."""

    client: Any
    ahead: int  # tasks of one file that may be under way
    patience: float = 30  # seconds, for a worker to take the place of the last one
    _deserted: float | None = None  # since when there has been none

    def run(self, tasks: Iterable[Callable[[], R]], count: int, bytes_each: int) -> Iterator[R]:
        try:
            futures = (self.client.submit(on_cores, 1, task, pure=False) for task in tasks)
            yield from in_order(futures, self.ahead, self._result)
        except distributed.KilledWorker as error:
            raise DeblurError("every worker that took one of its tiles died: give the workers more memory") from error
        except (CancelledError, distributed.client.ClosedClientError, distributed.comm.CommClosedError) as error:
            raise DeblurError("the connection to the Dask scheduler was lost") from error

    def _result(self, future: Any) -> Any:
        """With no workers, the scheduler would keep the task for ever."""
        while not future.done():
            try:
                return future.result(min(POLL_SECONDS, self.patience))
            except TimeoutError:
                self._deserted = None if self.client.nthreads() else self._deserted or time.monotonic()
                if self._deserted and time.monotonic() - self._deserted >= self.patience:
                    raise DeblurError("the cluster's last worker died, and no other has joined it") from None
        return future.result()


def run_on_cluster(
    address: str, jobs: Sequence[Job], request: Request, local: Threads, progress: JobProgress
) -> Generator[Outcome]:
    """Each job's outcome, as it ends."""
    if not jobs:
        return
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Sending large graph")
    with _connect(address) as client:
        threads = _ready_threads(client, address)
        affordable = (local.memory - PROCESS_BYTES) // max(job.bytes_needed for job in jobs)
        files = max(1, min(len(jobs), 2 * threads, affordable))
        cluster, share = Cluster(client, 2 * threads), Threads(max(1, local.cores // files), local.memory // files)
        pool = ThreadPoolExecutor(files)
        try:
            started = [pool.submit(run_job, job, request, share, cluster, partial(progress, job)) for job in jobs]
            yield from (future.result() for future in as_completed(started))
        finally:
            pool.shutdown(cancel_futures=True)


def _connect(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise UsageError(f"'{address}' is not a scheduler's address, such as tcp://HOST:8786") from error
    except OSError as error:
        raise DeblurError(f"no Dask scheduler answers at '{address}': start one with `dask scheduler`") from error


def _ready_threads(client: Any, address: str) -> int:
    """Wait for a worker, and check that all run our version: another would give other pixels."""
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError as error:
        raise DeblurError(f"the scheduler has no workers: start one with `dask worker {address}`") from error
    # A lambda is sent by value, so it runs even where the package is missing.
    versions = client.run(lambda: __import__("vbdeblur").__version__, on_error="return")
    if wrong := [worker for worker, version in versions.items() if version != __version__]:
        raise DeblurError(f"install vbdeblur {__version__} on every worker: {wrong[0]} has another version, or none")
    return max(1, sum(client.nthreads().values()))
