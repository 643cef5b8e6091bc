"""Digests of data, options and results, which are the same in every process."""

import hashlib
from collections.abc import Iterator, Mapping, Set
from dataclasses import fields, is_dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from epibeam.data.study import Study

OF_A_STUDY = ("packed", "trait", "stratum", "covariates", "variant", "chrom", "pos")


def fingerprint(value: object) -> str:
    """Of a value's content. A function counts by its name, and a dataclass by the fields that are not at default."""
    digest = hashlib.sha256()
    for piece in _pieces(value, ()):
        digest.update(f"{piece}\0".encode(errors="backslashreplace") if isinstance(piece, str) else piece)
    return digest.hexdigest()[:32]


def _pieces(value: Any, within: tuple[int, ...]) -> Iterator[Any]:
    if isinstance(value, np.generic | Integral):
        yield repr(value.item() if isinstance(value, np.generic) else value)
    elif hasattr(value, "dtype") and not isinstance(value, type | pd.Series):
        array = np.asarray(value)
        if array.dtype.kind in "OUT":
            yield "\0".join(map(str, array.ravel().tolist()))
        else:
            yield f"{array.dtype.str}{array.shape}"
            yield np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    elif (parts := _parts(value)) is None:
        yield getattr(value, "__qualname__", None) or repr(value)
    elif id(value) not in within:
        yield f"({len(parts)}"
        for part in parts:
            yield from _pieces(part, (*within, id(value)))


def _parts(value: Any) -> list | None:
    name = type(value).__name__
    if isinstance(value, Study):
        return [value.trait_kind, *(value.dataset[name].to_numpy() for name in OF_A_STUDY)]
    if isinstance(value, pd.Series | pd.DataFrame):
        return [part.to_numpy() for part in (*value.axes, value)]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, Set):
        return sorted(map(fingerprint, value))
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if hasattr(value, "__qualname__"):
        return None
    if hasattr(value, "adj"):  # a networkx graph
        return [value.nodes, value.adj]
    if is_dataclass(value):
        public = (field for field in fields(value) if not field.name.startswith("_"))
        held = [(field.name, fingerprint(getattr(value, field.name)), field.default) for field in public]
        return [name, *((key, digest) for key, digest, default in held if digest != fingerprint(default))]
    if hasattr(value, "__dict__"):
        return [name, *(item for item in vars(value).items() if not item[0].startswith("_"))]
    return None
