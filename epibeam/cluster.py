"""Jobs on the workers of a Dask cluster.

The scheduler imports this module, so it imports nothing slow, and all that it sends is pickled already.
"""

import ctypes
import gc
import logging
import pickle
import platform
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from itertools import chain
from math import inf
from typing import Any, Self

from threadpoolctl import threadpool_limits

from epibeam import __version__
from epibeam.errors import InputError

try:
    import cloudpickle
    import distributed
    from distributed.comm import CommClosedError
except ImportError as error:
    raise InputError("a cluster needs Dask: install it with `pip install 'epibeam[dask]'`") from error

CONNECTING = 10  # seconds
ATTEMPTS, DIED = 4, "workers died each time they ran one job; check their memory and time limits"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from <malloc.h>
OPENING = threading.Lock()

log = logging.getLogger("epibeam")


class Parcel:
    """A value that each worker unpickles once, under `jax_settings`: elsewhere JAX would cut its arrays to 32 bits."""

    def __init__(self, content: bytes) -> None:
        self.content = content

    def __reduce__(self) -> tuple:
        return Parcel, (self.content,)

    def __sizeof__(self) -> int:  # by which Dask weighs moving a job
        return len(self.content)

    def open(self) -> Any:
        with OPENING:
            if not hasattr(self, "value"):
                self.value = pickle.loads(self.content)
                _tune_worker()
        return self.value


@dataclass
class Shared:
    value: object
    source: Any = None  # its future on the cluster
    copies: dict[str | None, Any] = field(default_factory=dict)  # that of each worker's own copy


@dataclass
class Job:
    task: bytes
    outcome: Future = field(default_factory=Future)
    attempt: Future = field(default_factory=Future)
    worker: str | None = None
    attempts: int = 0

    def finish(self, attempt: Future) -> None:
        if attempt is self.attempt:
            self.attempt = Future()  # or a cycle would keep the result on its worker
            try:
                self.outcome.set_result(attempt.result())
            except BaseException as error:
                self.outcome.set_exception(error)

    def withdraw(self) -> None:
        attempt, self.attempt = self.attempt, Future()
        attempt.cancel()


class Cluster:
    """Sends each job to the least busy worker, and shared values once to each worker that needs them.

    Shared values stay with the scheduler, so Dask can repeat a job wherever it likes when a worker dies.
    """

    def __init__(self, client: Any) -> None:
        self.own = isinstance(client, str)
        if not (self.own or isinstance(client, distributed.Client)):
            raise InputError(f"client must be a Dask Client or a scheduler's address, not {type(client).__name__}")
        if client == "":  # Dask would start a cluster of its own
            raise InputError("the scheduler's address is empty")
        try:
            self.client = distributed.Client(client, timeout=CONNECTING, set_as_default=False) if self.own else client
        except (OSError, ValueError) as error:
            raise InputError(f"{client}: cannot reach a Dask scheduler there: {error}") from error
        self.address = self.client.scheduler.address if self.client.scheduler else "the Dask client"
        self.sent: dict[str, list[Shared]] = {}  # by function, what it last shared
        self.shared: list[Shared] = []
        self.jobs: list[Job] = []
        self.threads: dict[str, int] = {}  # by worker
        self.counted = -inf

    def close(self) -> None:
        self.sent, self.shared = {}, []
        if self.own:
            self.client.close()

    @contextmanager
    def pool(self, name: str, values: Sequence[object]) -> Iterator[Self]:
        earlier = {id(shared.value): shared for shared in self.sent.get(name, [])}
        self.shared = self.sent[name] = [earlier.get(id(value)) or Shared(value) for value in values]
        try:
            yield self
        finally:
            for job in self.jobs:
                job.withdraw()
            self.jobs = []

    def size(self) -> int:
        """The workers' threads. Ask often, since this is also what notices that workers have come and gone."""
        self.jobs = [job for job in self.jobs if not job.outcome.done()]
        if time.monotonic() > self.counted + 1:
            with self._errors():
                before, self.threads = self.threads, self.client.nthreads()
                if not self.threads and (before or self.counted == -inf):
                    log.warning(f"Waiting for workers to join {self.address}")
                if before and before.keys().isdisjoint(self.threads):
                    self._start_again()
            self.counted = time.monotonic()
        return max(sum(self.threads.values()), 1)

    def submit(self, function: Callable, job: object) -> Future:
        self.jobs.append(Job(cloudpickle.dumps((function, job))))
        with self._errors():
            self._send(self.jobs[-1])
        return self.jobs[-1].outcome

    def result(self, future: Future) -> Any:
        with self._errors():
            return future.result()

    def _send(self, job: Job) -> None:
        busy = Counter(other.worker for other in self.jobs)
        job.worker = min(self.threads, key=lambda worker: busy[worker] / self.threads[worker], default=None)
        place = {"pure": False} | ({"workers": job.worker, "allow_other_workers": True} if job.worker else {})
        for shared in self.shared:
            if shared.source is None:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    shared.source = self.client.submit(Parcel, cloudpickle.dumps(shared.value), **place)
            if job.worker not in shared.copies:  # Dask would drop a mere replica whenever no job was waiting for it
                shared.copies[job.worker] = self.client.submit(_same, shared.source, **place)
        parcels = [shared.copies[job.worker] for shared in self.shared]
        job.attempt = self.client.get_executor(**place).submit(_run, __version__, job.task, *parcels)
        job.attempt.add_done_callback(job.finish)
        job.attempts += 1

    def _start_again(self) -> None:
        """Once a cluster has been empty, Dask never gives a new worker a task that preferred an old one."""
        for shared in chain(*self.sent.values()):
            shared.source, shared.copies = None, {}
        for job in self.jobs:
            job.withdraw()
            if job.attempts == ATTEMPTS:
                raise InputError(f"{self.address}: {DIED}")
            if not job.outcome.done():
                self._send(job)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker as error:
            raise InputError(f"{self.address}: {DIED}") from error
        except ImportError as error:
            raise InputError(f"{self.address}: a worker lacks a package that this machine has: {error}") from error
        except Exception as error:
            if self.client.status == "running" and not isinstance(error, CommClosedError | CancelledError):
                raise
            raise InputError(f"{self.address}: the Dask scheduler has stopped, or cannot be reached") from error


def wake(address: str) -> None:
    """Refuse a scheduler that does not answer, and have its workers load epibeam while the study is read."""
    with closing(Cluster(address)) as cluster:
        for worker in cluster.client.nthreads():
            distributed.fire_and_forget(
                cluster.client.submit(_load, workers=worker, allow_other_workers=True, pure=False)
            )


def _load() -> None:
    gc.disable()  # importing makes many objects that last
    try:
        import_module("epibeam.jobs")
    finally:
        gc.enable()


def _tune_worker() -> None:
    threadpool_limits(1, "blas")  # a job has one core
    if platform.libc_ver()[0] == "glibc":
        # Dask has malloc hand back all but 64 kB at once, and faulting those pages in again slows a kernel by a sixth.
        for option, size in ((M_TRIM_THRESHOLD, 64 << 20), (M_MMAP_THRESHOLD, 32 << 20)):  # where glibc would settle
            ctypes.CDLL(None).mallopt(option, size)


def _same(parcel: Parcel) -> Parcel:
    return parcel


def _run(version: str, task: bytes, *shared: Parcel) -> Any:
    from epibeam.runtime import run_job

    def call() -> Any:
        function, job = pickle.loads(task)
        return function(job, *(parcel.open() for parcel in shared))

    if version != __version__:
        raise InputError(f"a worker has epibeam {__version__}, and this is {version}; they must be the same")
    return run_job(call, cores=1)
