"""The associated variants and their links, as the fixed-size arrays that kernels work on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import networkx as nx
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from epibeam.errors import InputError
from epibeam.runtime import padded

T = TypeVar("T")

EMPTY = -1
PERIPHERAL, LD_CORE, LD = "peripheral", "ld_core", "ld"  # how networkx shows LD sets


class Graph(NamedTuple):
    """Slots 0 to size - 1 each hold an associated variant. Their order has no meaning.

    `links` is symmetric. Off the diagonal, 0 means apart, and n > 0 means together by the structure's nth
    kind of link. The diagonal holds each variant's role, counted from 1.
    """

    variants: Array  # (slot,) int32, EMPTY from `size` on
    links: Array  # (slot, slot) int8
    size: Array

    @classmethod
    def of(cls, variants: ArrayLike, links: ArrayLike, capacity: int) -> "Graph":
        spare = (0, capacity - np.size(variants))
        slots = np.pad(np.asarray(variants, np.int32), spare, constant_values=EMPTY)
        return cls(*map(jnp.asarray, (slots, np.pad(np.asarray(links, np.int8), spare), np.int64(np.size(variants)))))

    @classmethod
    def empty(cls, capacity: int) -> "Graph":
        return cls.of([], np.zeros((0, 0)), capacity)

    def take(self, index: Any) -> "Graph":
        """On the host: index the leading axis of several graphs, or add one with None."""
        return Graph(*(np.asarray(part)[index] for part in self))  # type: ignore[arg-type]

    def with_room(self, capacity: int) -> "Graph":
        """On the host: one graph or several, with this many slots."""
        *lead, _ = self.variants.shape
        variants, links = np.asarray(self.variants), np.asarray(self.links)
        slots = padded(variants, *lead, capacity, fill=EMPTY), padded(links, *lead, capacity, capacity)
        return Graph(*slots, self.size)  # type: ignore[arg-type]

    @property
    def slots(self) -> Array:
        return jnp.arange(len(self.variants), dtype=jnp.int32)

    @property
    def roles(self) -> Array:
        """(slot,): the diagonal of `links`."""
        return self.links.ravel()[:: len(self.variants) + 1]

    def at(self, slot: Array) -> Array:
        """A mask of one slot."""
        return self.slots == jnp.int32(slot)

    def slot_of(self, variant: Array) -> Array:
        return jnp.where(self.variants == variant, self.slots, 0).max().astype(int)

    def holds(self, variant: Array) -> Array:
        return (self.variants == variant).any()

    def fold_cliques(self, visit: Callable[[T, Array, Array], T], start: T) -> T:
        """Where the links form cliques and no more, fold over each one's mask and role, by its first slot."""

        def step(carry: tuple[Array, T]) -> tuple[Array, T]:
            first = jnp.where(carry[0], self.slots, len(self.slots)).min()
            members = self.links[first] > 0
            return carry[0] & ~members, visit(carry[1], members, self.links[first, first].astype(int))

        return lax.while_loop(lambda carry: carry[0].any(), step, (self.variants != EMPTY, start))[1]

    def add(self, variant: Array, row: Array) -> "Graph":
        """With a variant in the first free slot, and this row of links."""
        return self._write(self.size, variant, row)._replace(size=self.size + 1)

    def remove(self, slot: Array) -> tuple["Graph", Array]:
        """Without the slot's variant; and the row with which `add` would put it back."""
        last = self.size - 1

        def swapped(row: Array) -> Array:
            return jnp.where(self.at(slot), row[last], jnp.where(self.at(last), row[slot], row))

        filled = self._write(slot, self.variants[last], swapped(self.links[last]))
        cleared = filled._write(last, jnp.int32(EMPTY), jnp.zeros_like(self.links[0]))
        return cleared._replace(size=last), swapped(self.links[slot])

    def _write(self, slot: Array, variant: Array, row: Array) -> "Graph":
        links = self.links
        for axis in (0, 1):
            links = lax.dynamic_update_index_in_dim(links, row.astype(links.dtype), slot, axis)
        return Graph(jnp.where(self.at(slot), variant, self.variants), links, self.size)


class State(NamedTuple):
    """A graph, and every variant's core if the structure has LD sets."""

    graph: Graph
    cores: Array | None = None


def to_networkx(
    ids: Sequence[str], links: np.ndarray, cores: Mapping[str, str], roles: Sequence[str], kinds: Sequence[str]
) -> nx.Graph:
    """A node for each variant, with its `role`, and an edge for each pair together, with its `kind`.

    `cores` gives each peripheral variant's core, to which an edge of the kind "ld" joins it.
    """
    graph: nx.Graph = nx.Graph()
    graph.add_nodes_from(cores.values(), role=LD_CORE)
    graph.add_nodes_from(cores, role=PERIPHERAL)
    graph.add_edges_from(cores.items(), kind=LD)
    graph.add_nodes_from((name, {"role": roles[links[i, i] - 1]}) for i, name in enumerate(ids))
    for i, j in np.argwhere(np.triu(links, 1)):
        graph.add_edge(ids[i], ids[j], kind=kinds[links[i, j] - 1])
    return graph


def from_networkx(
    graph: nx.Graph, roles: Sequence[str], kinds: Sequence[str]
) -> tuple[list[str], np.ndarray, dict[str, str]]:
    """The inverse of `to_networkx`. What has no `role` or `kind` takes the first."""
    role = dict(graph.nodes(data="role", default=roles[0]))
    cores = {name: next(iter(graph[name]), name) for name in graph if role[name] == PERIPHERAL}
    ids = [name for name in graph if role[name] not in (PERIPHERAL, LD_CORE)]
    for name in set(graph) - set(ids):
        peripherals = [role[other] == PERIPHERAL for other in graph[name]]
        if peripherals != ([False] if name in cores else [True] * max(len(peripherals), 1)):
            raise InputError(f"{name!r} is in no LD set: that is one core, with an edge to each of its peripherals")

    links = np.zeros((len(ids), len(ids)), np.int8)
    entries = [(a, b, kind, kinds) for a, b, kind in graph.subgraph(ids).edges(data="kind", default=kinds[0])]
    for a, b, name, names in entries + [(a, a, role[a], roles) for a in ids]:
        if name not in names:
            raise InputError(f"the graph has {name!r} at {a!r}, where the structure knows {', '.join(names)}")
        links[ids.index(a), ids.index(b)] = links[ids.index(b), ids.index(a)] = names.index(name) + 1
    return ids, links, cores
