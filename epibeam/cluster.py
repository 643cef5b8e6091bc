"""Jobs on the workers of a Dask cluster.

The scheduler imports this module, so it imports nothing slow, and all that it sends is pickled already.
"""

import ctypes
import gc
import pickle
import platform
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import closing, contextmanager
from importlib import import_module
from typing import Any, Self

from threadpoolctl import threadpool_limits

from epibeam import __version__
from epibeam.errors import InputError

try:
    import cloudpickle
    import distributed
except ImportError as error:
    raise InputError("a cluster needs Dask: install it with `pip install 'epibeam[dask]'`") from error

CONNECTING = 10  # seconds
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from <malloc.h>
OPENING = threading.Lock()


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


class Cluster:
    """Sends each job to the least busy worker, and shared values once to each worker that needs them.

    Shared values stay with the scheduler, so Dask can repeat a job wherever it likes when a worker dies.
    """

    def __init__(self, client: Any) -> None:
        self.own = isinstance(client, str)
        if client == "":  # Dask would start a cluster of its own
            raise InputError("the scheduler's address is empty")
        if not (self.own or isinstance(client, distributed.Client)):
            raise InputError(f"client must be a Dask Client or a scheduler's address, not {type(client).__name__}")
        try:
            self.client = distributed.Client(client, timeout=CONNECTING, set_as_default=False) if self.own else client
        except (OSError, ValueError) as error:
            raise InputError(f"{client}: cannot reach a Dask scheduler there: {error}") from error
        self.address = self.client.scheduler.address if self.client.scheduler else "the Dask client"
        # By function and id: a shared value, its future, and that of each worker's own copy.
        self.sent: dict[str, dict[int, tuple[object, Any, dict[str, Any]]]] = {}
        self.threads: dict[str, int] = {}
        self.counted = -1.0
        self.running: dict[Future, str | None] = {}

    def close(self) -> None:
        self.sent = {}
        if self.own:
            self.client.close()

    @contextmanager
    def pool(self, name: str, shared: Sequence[object]) -> Iterator[Self]:
        earlier = self.sent.get(name, {})
        self.sent[name] = {id(value): earlier.get(id(value), (value, None, {})) for value in shared}
        self.name, self.ids = name, [id(value) for value in shared]
        try:
            yield self
        finally:
            for future in self.running:
                future.cancel()
            self.running = {}

    def size(self) -> int:
        if time.monotonic() > self.counted + 1:  # workers come and go
            with self._errors():
                self.threads, self.counted = self.client.nthreads(), time.monotonic()
        return max(sum(self.threads.values()), 1)

    def submit(self, function: Callable, job: object) -> Future:
        self.running = {future: worker for future, worker in self.running.items() if not future.done()}
        busy = list(self.running.values())
        worker = min(self.threads, key=lambda worker: busy.count(worker) / self.threads[worker], default=None)
        place = {"workers": worker, "allow_other_workers": True} if worker else {}
        with self._errors():
            parcels = [self._copy(number, str(worker), place) for number in self.ids]
            executor = self.client.get_executor(pure=False, **place)
            future = executor.submit(_run, __version__, cloudpickle.dumps((function, job)), *parcels)
        self.running[future] = worker
        return future

    def result(self, future: Future) -> Any:
        with self._errors():
            return future.result()

    def _copy(self, number: int, worker: str, place: dict[str, Any]) -> Any:
        """Dask would drop a mere replica whenever no job was waiting for it."""
        value, source, copies = self.sent[self.name][number]
        if source is None:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                source = self.client.submit(Parcel, cloudpickle.dumps(value), pure=False, **place)
            self.sent[self.name][number] = value, source, copies
        if worker not in copies:
            copies[worker] = self.client.submit(_same, source, pure=False, **place)
        return copies[worker]

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker as error:
            raise InputError(f"{self.address}: workers died each time they ran one job; check their memory") from error
        except (OSError, CancelledError) as error:
            raise InputError(f"{self.address}: lost the Dask cluster: {error}") from error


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
