"""How epibeam runs JAX: in float64, with a disk cache, and with scalar loops compiled whole."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
import platformdirs
from jax import lax
from jax.experimental.compilation_cache import compilation_cache
from jax.experimental.xla_metadata import set_xla_metadata

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

LOG_ZERO = -1e200  # finite, so that the difference of two is not NaN


@contextmanager
def jax_settings() -> Iterator[None]:
    """Float64 on the CPU, with compiled kernels kept on disk. The caller's settings come back on exit."""
    with ExitStack() as stack:
        stack.enter_context(_scalar_device())
        if jax.config.values["jax_compilation_cache_dir"] is None:
            stack.callback(compilation_cache.reset_cache)
            for name, value in (
                ("jax_compilation_cache_dir", platformdirs.user_cache_dir("epibeam")),
                ("jax_persistent_cache_min_compile_time_secs", 0),
            ):
                stack.callback(jax.config.update, name, jax.config.values[name])
                jax.config.update(name, value)
            compilation_cache.reset_cache()
        yield


@contextmanager
def _scalar_device() -> Iterator[None]:
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield


def on_all_cores(function: Callable[[T], R], jobs: Iterable[T]) -> list[R]:
    """Map over a thread for each core; compiled code releases the GIL."""

    def run(job: T) -> R:
        with _scalar_device():  # JAX keeps these settings for each thread
            return jax.device_get(function(job))

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(cores) as pool:
        return list(pool.map(run, jobs))


def native(function: Callable[P, R]) -> Callable[..., R]:
    """Jit a function as one machine-code routine, loops and branches included.

    XLA's CPU runtime otherwise dispatches each operation by itself, which dominates scalar code. The
    attribute is the one that XLA puts on small loops. Inside, avoid what needs that runtime: sort,
    scatter of many elements, linear algebra, and reductions over large arrays.
    """

    @jax.jit
    def inner(*args: P.args, **kwargs: P.kwargs) -> tuple[R, list[jax.Array]]:
        # XLA aborts on such a routine if an argument goes unused, so each gives up one element.
        used = [lax.slice(leaf, (0,) * leaf.ndim, (1,) * leaf.ndim) != 0 for leaf in jax.tree.leaves((args, kwargs))]
        return function(*args, **kwargs), used

    @jax.jit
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
