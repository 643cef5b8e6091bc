"""Refusing work that cannot fit in memory, and arrays that JAX can use without a copy."""

import os
from math import inf, prod

import numpy as np
import proclimits
import psutil
from numpy.typing import DTypeLike

from epibeam.errors import InputError

SETTING = "EPIBEAM_MEMORY_GB"
ALIGNMENT = 64  # XLA copies a host array that does not start at a multiple of this


def require(more: float, job: str, advice: str = "take fewer SNPs or people (--region, --extract, --keep)") -> None:
    """Refuse a job that would add more bytes than this process can have."""
    held = psutil.Process().memory_info().rss
    if held + more > (most := _limit(held)):
        raise InputError(
            f"{job} needs about {_size(held + more)} of memory, and {_size(most)} can be had; "
            f"use a larger machine, or {advice}"
        )


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array whose memory `jax.device_put` shares on the CPU. It must not change after that."""
    size = prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def _limit(held: int) -> float:
    """The user's figure; or else what the machine, and any container or batch job, leave for this process."""
    if text := os.environ.get(SETTING):
        try:
            if float(text) > 0:
                return float(text) * 1e9
        except ValueError:
            pass
        raise InputError(f"{SETTING} must be a positive number of gigabytes, not {text!r}")
    free, budget = psutil.virtual_memory().available + psutil.swap_memory().free, proclimits.get_memory_budget()
    # A group is also charged for files that it has cached, which give way, so only its limit counts.
    return min(held + free, inf if budget is None else budget.limit)


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.{1 if n_bytes >= 2e9 else 2}f} GB"
