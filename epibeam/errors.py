"""The one error that users are meant to see, and the commonest reasons for it."""

from math import inf
from numbers import Integral

MAX_SEED = 2**63 - 1


class InputError(ValueError):
    """A file or an option cannot be used. The message names it and gives the cause."""


def whole(name: str, value: object, least: int, most: int) -> int:
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value}")
    return int(value)


def positive(name: str, value: float) -> None:
    if not 0 < value < inf:
        raise InputError(f"{name} must be positive, not {value}")
