"""Independent jobs, on this machine's cores or on a Dask cluster, with a checkpoint of those that have finished."""

import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from typing import Any, Self, TypeVar

import jax
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from epibeam.checkpoints import Checkpoint, Place, log
from epibeam.fingerprints import fingerprint
from epibeam.runtime import Threads, jax_settings

J = TypeVar("J")
R = TypeVar("R")


def map_jobs(
    function: Callable[..., R],
    jobs: Collection[Any],
    *shared: object,
    client: Any = None,
    checkpoint: Place | None = None,
    identity: Mapping[str, object] | None = None,
    progress: bool = False,
    unit: str = "jobs",
    at_once: int | None = None,
) -> list[R]:
    """`[function(job, *shared) for job in jobs]`, on threads or on a Dask `client` (or a scheduler's address).

    Each worker is sent `shared` once. Jobs may themselves fit or scan: they share out the cores. `at_once`
    caps the jobs that this machine runs together. A dict in a result comes back with its keys sorted.

    The `checkpoint` folder keeps finished jobs, and refuses a run whose `identity` (named data and options; `shared` by
    default) differs. A job and `shared` must then fix the result, so it may hold no timing. Results must be arrays,
    numbers or strings, in tuples and dicts that are laid out alike for every job. Arrays may differ in length.
    """
    named = {"task": function.__name__, **({"inputs": shared} if identity is None else identity)}
    with Workers(client, checkpoint, **named) as workers, jax_settings(), threadpool_limits(1, "blas"):
        results = []
        with workers.bar(len(jobs), unit, progress) as bar:
            for result in workers.map(function, jobs, *shared, key=lambda job: job, at_once=at_once):
                results.append(result)
                bar.update()
        return results


class Workers:
    """Where one run's jobs go. `identity` names the run's data and options, for its checkpoint.

    A resumed run does the first job of each function again, and that result enters the keys of all the others. So
    results are not reused from a release, a machine or a user's function that computes something else.
    """

    def __init__(self, client: Any = None, checkpoint: Place | None = None, /, **identity: object) -> None:
        self.checkpoint = None if checkpoint is None else Checkpoint(checkpoint, **identity)
        self.firsts: dict[str, tuple[str, Any]] = {}  # by function: a digest of the first result, and that result
        self.digests: dict[str, dict[int, tuple[object, str]]] = {}  # by function and id, of what it last shared
        self.reusing = False  # whether the latest result came from the checkpoint
        self.cluster = None
        if client is not None:
            from epibeam.cluster import Cluster  # Dask is an extra, and slow to import

            self.cluster = Cluster(client)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if self.checkpoint:
                self.checkpoint.close(finished=error is None)
        finally:
            if self.cluster:
                self.cluster.close()

    def bar(self, total: int | None, unit: str, shown: bool, **options: Any) -> "Bar":
        return Bar(self, total=total, unit=f" {unit}", smoothing=0, leave=False, disable=not shown, **options)

    def map(
        self,
        function: Callable[..., R],
        jobs: Iterable[J],
        *shared: object,
        key: Callable[[J], object] | None = None,
        at_once: int | None = None,
    ) -> Generator[R, None, None]:
        """The results in order. Jobs are drawn only a little ahead, and `shared` must not change in place.

        A checkpoint knows a job by its content and that of `shared`, or else by `key(job)` and the run's identity.
        """
        name, rest, checkpoint = function.__name__, iter(jobs), self.checkpoint
        queue: deque[tuple[str, Future, bool]] = deque()
        running: set[Future] = set()
        inputs = self._digests(name, shared) if checkpoint and not key else []

        def start(job: J) -> None:
            own = fingerprint((key(job) if key else job, inputs)) if checkpoint else ""
            kept = self._kept(name, own)
            future = kept or pool.submit(function, job)
            queue.append((own, future, kept is not None))
            running.add(future)

        with self.cluster.pool(name, shared) if self.cluster else Threads(jobs, shared, at_once) as pool:
            while True:
                resuming = checkpoint and name in checkpoint and name not in self.firsts
                room = 2 * pool.size()
                for job in islice(rest, max((1 if resuming else room) - len(running), 0)):
                    start(job)
                if not queue:
                    return
                running -= wait(running, timeout=1, return_when=FIRST_COMPLETED).done
                while queue and queue[0][1] not in running:
                    own, future, reused = queue.popleft()
                    result = pool.result(future)
                    self.reusing = reused
                    if checkpoint and not reused:
                        self._keep(checkpoint, name, own, result)
                    yield result

    def _digests(self, name: str, shared: tuple) -> list[str]:
        known = self.digests.get(name, {})
        self.digests[name] = {id(x): known.get(id(x)) or (x, fingerprint(jax.tree.leaves(x))) for x in shared}
        return [digest for _, digest in self.digests[name].values()]

    def _kept(self, name: str, own: str) -> Future | None:
        if not (self.checkpoint and name in self.firsts):
            return None
        digest, first = self.firsts[name]
        if (arrays := self.checkpoint.get(fingerprint((name, digest, own)))) is None:
            return None
        likes, layout = jax.tree.flatten(first)
        pairs = zip(arrays, likes, strict=True)
        leaves = [x[()] if isinstance(like, np.ndarray | np.generic) else x.item() for x, like in pairs]
        future: Future = Future()
        future.set_result(jax.tree.unflatten(layout, leaves))
        return future

    def _keep(self, checkpoint: Checkpoint, name: str, own: str, result: object) -> None:
        leaves, layout = jax.tree.flatten(result)
        if name not in self.firsts:
            self.firsts[name] = fingerprint(leaves), result
            before = checkpoint.get(name)
            if before is None or before[0] != self.firsts[name][0]:
                if before is not None:
                    log.warning(
                        f"{checkpoint.folder}: another release or machine wrote this checkpoint and computed other "
                        "results, so that work is done again"
                    )
                checkpoint.put(name, [self.firsts[name][0]])
        digest, first = self.firsts[name]
        if jax.tree.structure(first) != layout:  # type: ignore[operator]
            raise TypeError(f"a checkpoint needs every result of {name} laid out alike, and one is {layout}")
        checkpoint.put(fingerprint((name, digest, own)), leaves)


class Bar(tqdm):
    """Progress, whose time left takes no account of the work that a checkpoint spares."""

    def __init__(self, workers: Workers, **options: Any) -> None:
        self.workers = workers
        super().__init__(**options)

    def update(self, n: int = 1) -> None:
        super().update(n)
        if self.workers.reusing:
            self.initial, self.start_t = self.n, time.time()
