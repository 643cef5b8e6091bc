"""Independent jobs, on this machine's cores or on a Dask cluster, with a checkpoint of those that have finished."""

import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from typing import Any, Self, TypeVar

import jax
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from epibeam.checkpoints import Checkpoint, Place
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
) -> list[R]:
    """`[function(job, *shared) for job in jobs]`, on threads or on a Dask `client` (or a scheduler's address).

    Each worker is sent `shared` once. Jobs may themselves fit or scan: they share out the cores. A dict in a
    result comes back with its keys sorted.

    The `checkpoint` folder keeps finished jobs, and refuses a run whose `identity` (named data and options; `shared` by
    default) differs. A job and `shared` must then fix the result, so it may hold no timing. Results must be arrays,
    numbers or strings, in tuples and dicts that are laid out alike for every job. Arrays may differ in length.
    """
    named = {"task": function.__name__, **({"inputs": shared} if identity is None else identity)}
    with Workers(client, checkpoint, **named) as workers, jax_settings(), threadpool_limits(1, "blas"):
        results = workers.map(function, jobs, *shared)
        return list(tqdm(results, total=len(jobs), unit=f" {unit}", smoothing=0.05, leave=False, disable=not progress))


class Workers:
    """Where one run's jobs go. `identity` names the run's data and options, for its checkpoint.

    A resumed run does the first job of each function again, and that result enters the keys of all the others. So
    results are not reused from a release, a machine or a user's function that computes something else.
    """

    def __init__(self, client: Any = None, checkpoint: Place | None = None, /, **identity: object) -> None:
        self.checkpoint = None if checkpoint is None else Checkpoint(checkpoint, **identity)
        self.firsts: dict[str, tuple[str, Any]] = {}  # by function: a digest of the first result, and that result
        self.reused = 0
        self.cluster = None
        if client is not None:
            from epibeam.cluster import Cluster  # Dask is an extra, and slow to import

            self.cluster = Cluster(client)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self.checkpoint:
                self.checkpoint.close()
        finally:
            if self.cluster:
                self.cluster.close()

    def map(
        self, function: Callable[..., R], jobs: Iterable[J], *shared: object, key: Callable[[J], object] = lambda j: j
    ) -> Iterator[R]:
        """The results in order. Jobs are drawn only a little ahead, so a generator may use the results so far.

        `key(job)` and the run's identity must hold all that a result depends on.
        """
        name, rest, checkpoint = function.__name__, iter(jobs), self.checkpoint
        queue: deque[tuple[str, Future, bool]] = deque()
        running: set[Future] = set()

        def start(job: J) -> None:
            own = fingerprint(key(job)) if checkpoint else ""
            kept = self._kept(name, own)
            future = kept or pool.submit(function, job)
            queue.append((own, future, kept is not None))
            running.add(future)

        with self.cluster.pool(name, shared) if self.cluster else Threads(jobs, shared) as pool:
            while True:
                resuming = checkpoint and name in checkpoint and name not in self.firsts
                for job in islice(rest, max((1 if resuming else 2 * pool.size()) - len(running), 0)):
                    start(job)
                if not queue:
                    return
                running -= wait(running, return_when=FIRST_COMPLETED).done
                while queue and queue[0][1] not in running:
                    own, future, reused = queue.popleft()
                    result = pool.result(future)
                    self.reused += reused
                    if checkpoint and not reused:
                        self._keep(checkpoint, name, own, result)
                    yield result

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
                    warnings.warn(
                        f"{checkpoint.folder}: another release or machine wrote this checkpoint and computed other "
                        "results, so that work is done again",
                        stacklevel=1,
                    )
                checkpoint.put(name, [self.firsts[name][0]])
        digest, first = self.firsts[name]
        if jax.tree.structure(first) != layout:  # type: ignore[operator]
            raise TypeError(f"a checkpoint needs every result of {name} laid out alike, and one is {layout}")
        checkpoint.put(fingerprint((name, digest, own)), leaves)
