"""Genotypes at two bits a call.

A packed array has shape (variant, 2, word), with 64 people to a word. Plane 0 marks genotype 1, plane 1
marks genotype 2, and a missing call sets both. The bits that pad a row are missing calls.
"""

from collections.abc import Iterator

import numpy as np

MISSING = -1
WORD = 64
CALLS_PER_CHUNK = 1 << 22


def chunks(n_variants: int, n_people: int) -> Iterator[slice]:
    """Slices of the variants that are small enough to unpack."""
    step = max(CALLS_PER_CHUNK // max(n_people, 1), 1)
    return (slice(start, min(start + step, n_variants)) for start in range(0, n_variants, step))


def pack(genotypes: np.ndarray) -> np.ndarray:
    """Pack (variant, person) int8 calls of 0, 1, 2 or MISSING."""
    gap = -genotypes.shape[1] % WORD
    calls = np.pad(genotypes, ((0, 0), (0, gap)), constant_values=MISSING)
    planes = [np.packbits(calls & bit, axis=1, bitorder="little") for bit in (1, 2)]
    return np.ascontiguousarray(np.stack(planes, axis=1)).view(np.uint64)


def unpack(packed: np.ndarray, n_people: int) -> np.ndarray:
    """The (variant, person) int8 calls."""
    octets = np.ascontiguousarray(packed).view(np.uint8)
    planes = np.unpackbits(octets, axis=2, count=n_people, bitorder="little").view(np.int8)
    return (planes[:, 0] + 2 * planes[:, 1]) | -(planes[:, 0] & planes[:, 1])


def rearrange(packed: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Pack again with the people at these indices, where -1 stands for a person with no calls."""
    width = packed.shape[2] * WORD
    out = np.empty((len(packed), 2, -(-len(people) // WORD)), np.uint64)
    for rows in chunks(len(packed), width):
        calls = unpack(packed[rows], width).take(people, axis=1)
        out[rows] = pack(calls | -(people < 0).astype(np.int8))
    return out


def indicators(packed: np.ndarray) -> np.ndarray:
    """The people with genotype 0, 1 and 2, as (variant, 3, ...) from (variant, 2, ...)."""
    one, two = packed[:, 0], packed[:, 1]
    return np.stack([~(one | two), one & ~two, two & ~one], axis=1)
