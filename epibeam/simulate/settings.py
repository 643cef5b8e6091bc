"""Checks for the fields of a design, which leave them as plain numbers and tuples, so that a repr is stable."""

from numbers import Real
from typing import Any

import numpy as np

from epibeam.errors import InputError

MAX_VARIANTS = 10_000_000
MAX_PEOPLE = 5_000_000


def real(name: str, value: Any, least: float, most: float) -> float:
    if not (isinstance(value, Real) and least <= float(value) <= most):
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def optional(name: str, value: Any, least: float, most: float) -> float | None:
    return None if value is None else real(name, value, least, most)


def reals(name: str, values: Any, least: float, most: float, *, count: int | None = None) -> tuple[float, ...]:
    """With a `count`, one number stands for that many."""
    numbers = tuple(real(name, value, least, most) for value in several(values))
    if count is not None and len(numbers) not in (1, count):
        raise InputError(f"{name} must be one number or {count}, not {len(numbers)}")
    return numbers * count if count and len(numbers) == 1 else numbers


def several(values: Any) -> list[Any]:
    return list(values) if np.iterable(values) and not isinstance(values, str) else [values]


def settle(frozen: object, **fields: object) -> None:
    vars(frozen).update(fields)
