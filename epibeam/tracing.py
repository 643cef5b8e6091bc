"""Traced kernels kept on disk, since JAX's own cache saves only the compiling.

A trace is kept only if the kernel and the types of its arguments are all epibeam's, so a user's own part is traced in
every process. It is used only while epibeam's source, and its code as loaded, are those that made it.
"""

import inspect
import io
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import jax
import jaxlib
import numpy as np

R = TypeVar("R")

PACKAGE = Path(__file__).parent
OF_LIBRARIES = ("builtins", "jax", "jaxlib", "numpy")


def kept(function: Callable[..., R]) -> Callable[..., R]:
    """`jax.jit`, for a function that is neither differentiated nor vectorised."""

    @jax.jit
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> R:
        leaves, tree = jax.tree.flatten((args, kwargs))
        shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=jax.typeof(x).weak_type) for x in leaves]
        if (entry := _entry(inspect.unwrap(function), tree, shapes)) is None:
            return function(*args, **kwargs)
        path, version = entry
        if (record := _load(path, version)) is None:
            record = _trace(function, tree, shapes)
            _store(path, version, record)
        # Also the first time, or the next process would compile a slightly different program.
        return jax.tree.unflatten(record[1], jax.export.deserialize(record[0]).call(*leaves))

    return call


def _trace(function: Callable, tree: Any, shapes: list) -> tuple[bytearray, Any]:
    results = []

    @wraps(function)
    def flat(*leaves: jax.Array) -> list[jax.Array]:
        args, kwargs = jax.tree.unflatten(tree, leaves)
        values, result = jax.tree.flatten(function(*args, **kwargs))
        results.append(result)
        return values

    return jax.export.export(jax.jit(flat), platforms=["cpu"])(*shapes).serialize(), results[0]


class _OwnPickler(pickle.Pickler):
    """Refuses whatever a user defined, and notes the modules of the rest."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # the same bytes, whichever equal objects are shared
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if callable(value):
            module = str(getattr(value, "__module__", None))
            if not _is_own(module) and module.partition(".")[0] not in OF_LIBRARIES:
                raise pickle.PicklingError(module)
            self.modules.add(module)
        return NotImplemented


def _entry(function: Any, tree: Any, shapes: list) -> tuple[Path, bytes] | None:
    """The file for this call and the version that it must hold; None if the call is not to be kept."""
    settings = dict(jax.config.values)
    folder, device = settings.pop("jax_compilation_cache_dir"), settings["jax_default_device"]
    if not folder or "://" in str(folder) or getattr(device, "platform", None) != "cpu":
        return None
    if not (settings["jax_enable_compilation_cache"] and _is_own(function.__module__)):
        return None
    pickler = _OwnPickler(signature := io.BytesIO())
    try:
        pickler.dump((tree, [cell.cell_contents for cell in function.__closure__ or ()]))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError):
        return None
    versions = sys.version, jax.__version__, jaxlib.__version__, np.__version__
    signature.write(repr((PACKAGE, function.__module__, function.__qualname__, shapes, settings, versions)).encode())
    version = sha256()
    for part in (*map(Path.read_bytes, sorted(PACKAGE.rglob("*.py"))), *_loaded(function.__module__, *pickler.modules)):
        version.update(part)
    return Path(folder, "traces", f"{function.__name__}-{sha256(signature.getvalue()).hexdigest()}"), version.digest()


def _loaded(*modules: str) -> Iterator[bytes]:
    """The code and constants of these modules and of those that they draw on, which an edit or a patch would change."""
    waiting, seen = sorted(set(filter(_is_own, modules))), set()

    def parts(value: Any) -> Iterator[bytes]:
        value = inspect.unwrap(getattr(value, "fget", value)) if callable(value) or type(value) is property else value
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        if _is_own(home) and home not in waiting:
            waiting.append(str(home))
        if isinstance(value, FunctionType):
            yield marshal.dumps(value.__code__, 2)
        elif isinstance(value, type) and _is_own(home) and value not in seen:
            seen.add(value)
            yield from parts(tuple(member for name, member in vars(value).items() if name != "__slotnames__"))
        elif isinstance(value, tuple | dict):
            for member in value.items() if isinstance(value, dict) else value:
                yield from parts(member)
        elif isinstance(value, int | float | str | np.ndarray | np.generic):
            yield pickle.dumps(np.asarray(value).tolist())

    for name in waiting:
        for key, value in list(vars(sys.modules[name]).items()):
            if not key.startswith("__"):
                yield from parts(value)


def _is_own(module: object) -> bool:
    return isinstance(module, str) and module.startswith("epibeam.")


def _load(path: Path, version: bytes) -> tuple[bytearray, Any] | None:
    with suppress(OSError):
        content = path.read_bytes()
        check, record = content[:32], content[32:]
        if check == sha256(version + record).digest():
            return pickle.loads(record)
    return None


def _store(path: Path, version: bytes, record: tuple[bytearray, Any]) -> None:
    content = pickle.dumps(record)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as scratch:
            Path(scratch, "trace").write_bytes(sha256(version + content).digest() + content)
            os.replace(Path(scratch, "trace"), path)
