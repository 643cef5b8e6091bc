"""What to count for a batch of rows. A row is a set of variants less its last, which is a column.

A variant's genotypes are ordered with the commonest first. Its planes are the other two, and its missing calls if the
study has any. Only planes are counted: a cell with a commonest genotype is what they leave of a larger group, which
many rows share. Counts go into numbered slots, of which the first are the cells of the row at hand.
"""

from typing import Any, NamedTuple

import numpy as np

from epibeam.data import bits
from epibeam.inference.tiles import cell_masks, rarer_two
from epibeam.runtime import bucket, padded

SIDE = {2: 256, 3: 16}  # by order: the variants that may stand as each member of a batch's rows
ROWS = 256


class Channels(NamedTuple):
    """A table has a channel that counts each state, then one that sums each weight.

    With one state, the weights are a quantitative trait of length 1 and its square. With more states there are none,
    or else each person's chances of all states but the first.
    """

    states: np.ndarray  # (person,)
    weights: np.ndarray  # (weight, person), float32


class Plan(NamedTuple):
    """Step 0 counts the groups of people that the rows share, and each later step makes one row's tables."""

    masks: Any  # (group, word)
    states: Any  # (state, word)
    words: Any  # (state, 2): the range of words that holds a state's people
    n_weights: Any  # (group,) the weights that need summing
    slots: Any  # (group,) where its counts go
    groups: Any  # (step + 1,) the first group of each step
    rests: Any  # (step, rest, 2 + plane): a slot to fill, the slot to start from, and those to take away
    sizes: Any  # (step, cell, channel): the row's own table
    after: Any  # (step,) the last place that cannot join the row
    n_steps: Any


class Planner:
    """Plans batches of rows, for a study's packed variants in the places that `variants` gives."""

    def __init__(self, packed: np.ndarray, variants: np.ndarray, channels: Channels, order: int) -> None:
        self.packed, self.variants, self.weights, self.order = packed, variants, channels.weights, order
        self.n_words = bucket(packed.shape[2], 32)
        states = state_masks(channels.states)
        self.states = padded(states, len(states), self.n_words)
        self.words = np.array([np.add(np.flatnonzero(mask)[[0, -1]], [0, 1]) for mask in states], np.uint32)
        self.everyone = np.bitwise_or.reduce(self.states)
        called = np.bitwise_count(~(packed[:, 0] & packed[:, 1])).sum(axis=1)[variants]
        self.n_planes = 2 if called.min() == len(channels.states) else 3

    def people(self, places: np.ndarray) -> np.ndarray:
        """(variant, 1 + plane, word): those with the commonest genotype, then those in each plane."""
        packed = self.packed[self.variants[places]]
        genotypes = bits.indicators(packed)
        planes = np.concatenate([genotypes[rarer_two(genotypes)], packed[:, :1] & packed[:, 1:]], axis=1)
        masks = np.concatenate([~np.bitwise_or.reduce(planes, axis=1, keepdims=True), planes], axis=1)
        return padded(masks[:, : 1 + self.n_planes], len(packed), 1 + self.n_planes, self.n_words) & self.everyone

    def plan(self, rows: np.ndarray, after: np.ndarray) -> Plan:
        n_planes, n_rows = self.n_planes, len(rows)
        places, members = np.unique(rows, return_inverse=True)
        people = self.people(places)
        # The slot for each way to choose from every member its commonest genotype or a plane.
        is_cell = (np.indices([1 + n_planes] * (self.order - 1)) < 3).all(axis=0)
        slot = np.argsort(np.argsort(~is_cell.ravel(), kind="stable")).reshape(is_cell.shape)
        if self.order == 2:
            shared, sources, lines = self.everyone[None], np.zeros((n_rows, 1), int), slot[None]
        else:
            (firsts, a), (seconds, b) = (np.unique(member, return_inverse=True) for member in members.T)
            shared = np.concatenate([*people[seconds, :3], *people[firsts, 1:]])
            planes_of_a = 3 * len(seconds) + a[:, None] * n_planes + np.arange(n_planes)
            sources = np.column_stack([planes_of_a, 3 * b[:, None] + np.arange(3)])
            lines = np.concatenate([slot[1:], slot.T[:3]])
        rests = np.insert(np.tile(lines, (n_rows, 1, 1)), 1, slot.size + sources, axis=2)

        masks = np.concatenate([shared, cell_masks(people[members, 1:]).reshape(-1, self.n_words)])
        own_slots = slot[(slice(1, None),) * slot.ndim].ravel()
        # Squares matter only in a table's total, from which the genotypes of a row's first member cancel out.
        no_squares = (len(self.states) == 1) & (np.arange(len(own_slots)) < 2 * len(own_slots) // n_planes)
        n_weights = len(self.weights) - np.append(np.zeros(len(shared), bool), np.tile(no_squares, n_rows))
        room = n_slots(self.order, n_planes) + ROWS * len(own_slots)

        def by_step(array: np.ndarray) -> np.ndarray:
            return padded(np.concatenate([array[:1], array]), ROWS + 1)

        return Plan(
            padded(masks, room),
            self.states,
            self.words,
            padded(n_weights.astype(np.uint32), room),
            padded(np.append(slot.size + np.arange(len(shared)), np.tile(own_slots, n_rows)).astype(np.uint32), room),
            np.append(0, len(shared) + len(own_slots) * np.arange(ROWS + 1)),
            by_step(rests.astype(np.uint32)),
            by_step(self._channels(cell_masks(people[members, :3]))),
            by_step(after.astype(np.int32)),
            np.uint32(n_rows + 1),
        )

    def _channels(self, masks: np.ndarray) -> np.ndarray:
        """(row, cell, channel) from (row, cell, word)."""
        ones = np.ones(self.n_words, np.float32)  # a product is quicker than a sum along so short an axis
        counts = np.stack([np.bitwise_count(masks & state).astype(np.float32) @ ones for state in self.states], axis=2)
        if not len(self.weights):
            return counts
        n_people, weights = self.weights.shape[1], self.weights.astype(float)
        pieces = (masks[rows].view(np.uint8) for rows in bits.chunks(len(masks), n_people * masks.shape[1]))
        flags = (np.unpackbits(piece, axis=2, count=n_people, bitorder="little") for piece in pieces)
        return np.concatenate([counts, np.concatenate([np.einsum("rcp,wp->rcw", f, weights) for f in flags])], axis=2)


def n_slots(order: int, n_planes: int) -> int:
    """A row's own, and the most that a batch can share."""
    return (1 + n_planes) ** (order - 1) + (1 if order == 2 else SIDE[order] * (3 + n_planes))


def state_masks(states: np.ndarray) -> np.ndarray:
    """(state, word): the people in each state."""
    flags = np.pad(states == np.arange(states.max() + 1)[:, None], ((0, 0), (0, -len(states) % bits.WORD)))
    return np.packbits(flags, axis=1, bitorder="little").view(np.uint64)
