"""The one error that users are meant to see, and the commonest reason for it."""

from numbers import Integral

MAX_SEED = 2**63 - 1


class InputError(ValueError):
    """A file or an option cannot be used. The message names it and gives the cause."""


def whole(name: str, value: object, least: int, most: int) -> int:
    if not (isinstance(value, Integral) and least <= int(value) <= most):
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value}")
    return int(value)
