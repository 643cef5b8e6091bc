"""Genotypes at two bits a call.

A packed array has shape (variant, 2, word), with 64 people to a word. Plane 0 marks genotype 1, plane 1
marks genotype 2, and a missing call sets both. The bits that pad a row are missing calls.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

MISSING = -1
WORD = 64
CALLS_PER_CHUNK = 1 << 22
CACHED_WORDS = 1 << 16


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


def pack_people(rows: Iterator[np.ndarray]) -> np.ndarray:
    """Pack calls that come a person at a time."""
    words = []
    while batch := list(islice(rows, WORD)):
        words.append(pack(np.stack(batch, axis=1)))
    return np.concatenate(words, axis=2) if words else np.empty((0, 2, 0), np.uint64)


def mask(groups: np.ndarray) -> np.ndarray:
    """(group, word) bits, from (group, person) booleans."""
    return indicators(pack(groups.astype(np.int8)))[:, 1]


def unpack(packed: np.ndarray, n_people: int) -> np.ndarray:
    """The (variant, person) int8 calls."""
    octets = np.ascontiguousarray(packed).view(np.uint8)
    planes = np.unpackbits(octets, axis=2, count=n_people, bitorder="little").view(np.int8)
    return (planes[:, 0] + 2 * planes[:, 1]) | -(planes[:, 0] & planes[:, 1])


def rearrange(packed: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Pack again with the people at these indices, where -1 stands for a person with no calls."""
    out = np.empty((len(packed), 2, -(-len(people) // WORD)), np.uint64)
    for rows, part in rearranged(packed, people):
        out[rows] = part
    return out


def rearranged(packed: np.ndarray, people: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """`rearrange`, a few variants at a time."""
    n_words, n_out = packed.shape[2], -(-len(people) // WORD)
    seats = np.append(people, np.full(-len(people) % WORD, -1)).reshape(n_out, WORD).T
    rows_of = np.where(seats < 0, WORD * n_words, seats % WORD * n_words + seats // WORD)
    # Turned on its side, a word holds one person's bits in 64 rows, and moves as a whole.
    n_tiles = max(CACHED_WORDS // (WORD * max(n_words, n_out)), 1)
    step = n_tiles * WORD // 2
    tiles = np.empty((WORD * n_words + 1, n_tiles), np.uint64)
    tiles[-1] = ~np.uint64(0)
    for start in range(0, len(packed), step):
        part = packed[start : start + step]
        whole = part if len(part) == step else np.pad(part, ((0, step - len(part)), (0, 0), (0, 0)))
        tiles[:-1].reshape(WORD, n_words, n_tiles)[...] = whole.reshape(WORD, n_tiles, n_words).swapaxes(1, 2)
        _transpose(tiles[:-1])
        moved = tiles.take(rows_of, axis=0)
        _transpose(moved)
        yield slice(start, start + len(part)), moved.swapaxes(1, 2).reshape(step, 2, n_out)[: len(part)]


def take_in_place(packed: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`packed[index]` for distinct indices, in the array's own memory."""
    if (np.diff(index) > 0).all():
        for rows in chunks(len(index), packed.shape[2] * WORD):
            packed[rows] = packed[index[rows]]
    else:
        for words in chunks(packed.shape[2], 4 * len(packed)):
            packed[: len(index), :, words] = packed[index, :, words]
    return packed[: len(index)]


def genotype_counts(packed: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(group, genotype, variant) counts, for (group, person) booleans."""
    counts = np.empty((len(groups), 3, len(packed)), np.int64)
    for out, people, group in zip(counts, mask(groups), groups, strict=True):
        everyone = group.all()
        seats = packed.shape[2] * WORD if everyone else group.sum()  # the padding counts as missing
        for rows in chunks(len(packed), len(group)):
            planes = packed[rows] if everyone else packed[rows] & people
            (ones, twos), gaps = count(planes).T, count(planes[:, 0] & planes[:, 1])
            out[:, rows] = seats - ones - twos + gaps, ones - gaps, twos - gaps
    return counts


def count(people: np.ndarray) -> np.ndarray:
    """The bits set along the last axis."""
    return np.einsum("...w->...", np.bitwise_count(people), dtype=np.int32)


def _transpose(words: np.ndarray) -> None:
    """In place: bit j of the i-th 64th of a contiguous array changes places with bit i of the j-th."""
    for shift in (32, 16, 8, 4, 2, 1):
        low, high = words.reshape(WORD // (2 * shift), 2, -1).swapaxes(0, 1)
        swap = low >> shift
        swap ^= high
        swap &= (2**64 - 1) // (2**shift + 1)
        high ^= swap
        swap <<= shift
        low ^= swap


def indicators(packed: np.ndarray) -> np.ndarray:
    """The people with genotype 0, 1 and 2, as (variant, 3, ...) from (variant, 2, ...)."""
    one, two = packed[:, 0], packed[:, 1]
    return np.stack([~(one | two), one & ~two, two & ~one], axis=1)
