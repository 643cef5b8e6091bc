"""How epibeam runs JAX: in float64, with a disk cache, and with scalar loops compiled whole."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from operator import length_hint
from typing import Any, ParamSpec, Self, TypeVar

import jax
import numpy as np
import platformdirs
from jax import lax
from jax.experimental.compilation_cache import compilation_cache
from jax.experimental.xla_metadata import set_xla_metadata

from epibeam.errors import InputError
from epibeam.tracing import kept

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

LOG_ZERO = -1e200  # finite, so that the difference of two is not NaN


_job = threading.local()  # of the job on this thread: its `cores`, and the `pools` that it runs within


@contextmanager
def jax_settings() -> Iterator[None]:
    """Float64 on the chosen device, with compiled kernels kept on disk. The caller's settings come back on exit."""
    with jax.enable_x64(True), jax.default_device(device()), _disk_cache:  # the first two are for this thread
        yield


def device() -> Any:
    """The CPU, unless EPIBEAM_DEVICE names another of JAX's devices, as "gpu" or "gpu:1"."""
    name = os.environ.get("EPIBEAM_DEVICE", "").strip().lower() or "cpu"
    platform, _, number = name.partition(":")
    try:
        return jax.devices(platform)[int(number or 0)]
    except (RuntimeError, ValueError, IndexError) as error:
        found = ", ".join(f"{device.platform}:{device.id}" for device in jax.devices())
        raise InputError(f"EPIBEAM_DEVICE is {name!r}, but JAX has no such device here; it has {found}") from error


class _DiskCache:
    """A setting of the whole process, which lasts while any thread needs it."""

    def __init__(self) -> None:
        self.lock, self.users, self.undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            self.users += 1
            if jax.config.values["jax_compilation_cache_dir"] is None:
                self.undo.callback(compilation_cache.reset_cache)
                for name, value in (
                    ("jax_compilation_cache_dir", platformdirs.user_cache_dir("epibeam")),
                    ("jax_persistent_cache_min_compile_time_secs", 0),
                ):
                    self.undo.callback(jax.config.update, name, jax.config.values[name])
                    jax.config.update(name, value)
                compilation_cache.reset_cache()

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.undo.close()


_disk_cache = _DiskCache()


def cores() -> int:
    """How many this thread may use: all that the process has, or a job's share of them."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return getattr(_job, "cores", own)


def run_job(call: Callable[[], R], *, cores: int, pools: Sequence["Threads"] = ()) -> R:
    """On a thread of a pool. The result's arrays come back as NumPy's."""
    _job.cores, _job.pools = cores, pools
    with jax_settings():
        return jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf, call())


class Threads:
    """A thread for each core, since compiled code releases the GIL. Fewer jobs than that share out the cores."""

    def __init__(self, jobs: Iterable, shared: Sequence[object] = (), at_once: int | None = None) -> None:
        self.n_threads = int(np.clip(length_hint(jobs, cores()), 1, min(cores(), at_once or cores())))
        self.pool, self.cores, self.shared = ThreadPoolExecutor(self.n_threads), cores() // self.n_threads, shared
        self.outer, self.closed = getattr(_job, "pools", ()), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.closed = True
        self.pool.shutdown(cancel_futures=True)

    def size(self) -> int:
        return self.n_threads

    def submit(self, function: Callable[..., R], job: object) -> Future[R]:
        if any(pool.closed for pool in self.outer):  # so that an interrupt need not wait for a whole fit
            raise CancelledError
        call = partial(function, job, *self.shared)
        return self.pool.submit(run_job, call, cores=self.cores, pools=(*self.outer, self))

    def result(self, future: Future[R]) -> R:
        return future.result()


def on_all_cores(function: Callable[[T], R], jobs: Iterable[T]) -> list[R]:
    """For work that cannot be sent to a cluster. Other work goes through `epibeam.jobs`."""
    with Threads(jobs) as pool:
        return [future.result() for future in [pool.submit(function, job) for job in jobs]]


def native(function: Callable[P, R]) -> Callable[..., R]:
    """Jit a function as one machine-code routine, loops and branches included.

    XLA's CPU runtime otherwise dispatches each operation by itself, which dominates scalar code. The
    attribute is the one that XLA puts on small loops. Inside, avoid what needs that runtime: sort,
    scatter of many elements, linear algebra, and reductions over large arrays. It cannot be vmapped.
    """

    @jax.jit
    def inner(*args: P.args, **kwargs: P.kwargs) -> tuple[R, list[jax.Array]]:
        # XLA aborts on such a routine if an argument goes unused, so each gives up one element.
        used = [lax.slice(leaf, (0,) * leaf.ndim, (1,) * leaf.ndim) != 0 for leaf in jax.tree.leaves((args, kwargs))]
        return function(*args, **kwargs), used

    @kept
    @wraps(function)
    def outer(*args: P.args, **kwargs: P.kwargs) -> R:
        args, kwargs = lax.optimization_barrier((args, kwargs))  # or a caller's constants would be folded in
        result, (first, *rest) = inner(*args, **kwargs)
        first = set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false")
        return lax.optimization_barrier((result, first, rest))[0]

    return outer


def when(condition: jax.Array, action: Callable[[], None]) -> None:
    """A traced `if` whose body only writes to refs."""
    lax.cond(condition, action, lambda: None)


def repeat(start: Any, stop: Any, action: Callable[[jax.Array], object]) -> None:
    """A traced `for` whose body only writes to refs."""
    lax.fori_loop(start, stop, lambda index, _: action(index), None)


def bucket(size: int, least: int) -> int:
    """Round a size up, by at most a quarter beyond `least`, so that one compilation serves many studies."""
    step = 1 << max(size.bit_length() - 3, 0)
    return max(least, -(-size // step) * step)


def padded(array: np.ndarray, *shape: int, fill: Any = 0) -> np.ndarray:
    """The array with its leading axes lengthened to `shape`."""
    out = np.full(shape + array.shape[len(shape) :], fill, array.dtype)
    out[tuple(map(slice, array.shape))] = array
    return out


def by_variant(table: np.ndarray, fill: Any = 0) -> np.ndarray:
    """A table with a row for each variant, padded."""
    return padded(table, bucket(len(table), 1 << 14), fill=fill)


def maybe(condition: jax.Array, change: Callable[[T], T], value: T) -> T:
    """A traced `if` as a loop of one trip or none, through which refs pass without being copied."""
    return lax.fori_loop(0, condition.astype(int), lambda _, value: change(value), value)


def in_batches(function: Callable[..., Any], size: int, rows: Any, *args: object) -> Any:
    """Map over a pytree's leading axis, with a function of `size` rows, the number in use, and `args`."""
    n = len(jax.tree.leaves(rows)[0])

    def batch(start: int) -> Any:
        count = min(size, n - start)
        result = function(jax.tree.map(lambda x: padded(x[start : start + count], size), rows), count, *args)
        return jax.tree.map(lambda x: np.asarray(x)[:count], result)

    return jax.tree.map(lambda *parts: np.concatenate(parts), *map(batch, range(0, n, size)))
