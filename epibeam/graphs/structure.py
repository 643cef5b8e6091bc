"""What a kernel needs to know about a kind of graph."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.graphs.graph import Graph
from epibeam.graphs.ld_sets import LDWeights
from epibeam.graphs.memo import SetScores

FORBIDDEN = -1e7  # a log weight of nothing, kept finite so that it can be added and taken away again


class Total(NamedTuple):
    """A log value, and whether the graph stands at or past the limit of the graphs for which it can be computed."""

    value: Array
    at_limit: Array


Normaliser = Callable[[Graph, SetScores], Total]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Rules:
    """A structure tabulated for one study. A subclass's annotated fields make a pytree; JAX traces its methods.

    A graph G has the weight exp(alt(G)), or with a `normaliser` exp(alt(G)) / Σ_G' exp(null(G')), over the
    graphs G' on the same variants. A subclass needs only `attach` and `log_terms`.
    """

    ways: ClassVar[int] = 1  # in which a variant can attach to an anchor
    pairs_cost: ClassVar[float] = 1 / 3  # a step's counted work, over the square of the graph's size
    move_weights: ClassVar[dict[str, float]] = {}  # in place of the kernel's, by name; "death" follows "birth"

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclass(frozen=True)(cls))

    def attach(self, graph: Graph, anchor: Array, way: Array) -> Array:
        """The int8 row of links of a variant that enters slot `graph.size`. That slot as anchor means alone.

        This defines the structure: its graphs are those that attaching builds, in any order of the variants.
        """
        raise InputError(f"{type(self).__name__} needs the method attach")

    def row_weight(self, graph: Graph, anchors: Array, ways: Array, row: Array) -> Array:
        """The sum of an anchor's weight times a way's, over those for which `attach` gives this row."""

        def add(choice: Array, total: Array) -> Array:
            anchor, way = jax.lax.div(choice, self.ways), jax.lax.rem(choice, self.ways)
            return total + anchors[anchor] * ways[way] * (self.attach(graph, anchor, way) == row).all()

        return jax.lax.fori_loop(0, (graph.size + 1) * self.ways, add, 0.0)

    def log_terms(self, graph: Graph, scores: SetScores) -> Array:
        """(alt, null). Null is 0 where there is no normaliser."""
        raise InputError(f"{type(self).__name__} needs the method log_terms")

    def log_together(self, variants: Array, members: Array) -> Array:
        """A prior term that joins both scores of the set of slots in a mask."""
        return jnp.zeros(())

    def rewire(self, graph: Graph, i: Array, j: Array, k: Array, u: Array) -> tuple[Graph, Array]:
        """A change of links from three slots and a uniform, as likely as its reverse; and whether it is allowed."""
        return graph, jnp.bool(False)

    def restyle(self, graph: Graph, slot: Array, way: Array) -> Graph:
        """Where each way is the role of a whole clique: with the slot's clique in that role."""
        return graph

    def normaliser(self, capacity: int) -> Normaliser | None:
        """A function for log Σ_G' exp(null(G')). It is made once for a kernel call, so it may hold refs."""
        return None

    def ld_weights(self) -> LDWeights | None:
        """Given, the variants form LD sets, which the kernel samples and `scores.ld_sets` holds."""
        return None

    def columns(self, graphs: Graph, weights: np.ndarray, score: Partial) -> dict[str, np.ndarray]:
        """Further results by variant, as means over graphs on a leading axis. `score` is as in `SetScores.new`."""
        return {}

    @property
    def styled(self) -> bool:
        return type(self).restyle is not Rules.restyle

    @property
    def normalised(self) -> bool:
        return type(self).normaliser is not Rules.normaliser


class Structure:
    """A family of graphs and its prior. `roles` and `kinds` name the codes in `Graph.links`, from 1 on."""

    roles: ClassVar[tuple[str, ...]] = ("associated",)
    kinds: ClassVar[tuple[str, ...]] = ("together",)

    def bind(self, study: Study, capacity: int) -> Rules:
        """The rules for graphs of up to `capacity` variants."""
        raise InputError(f"{type(self).__name__} needs the method bind")

    def widened(self) -> "Structure | None":
        """The same structure with a higher limit, for when draws stand at it; None if it can go no higher."""
        return None

    def repartitioned(self, rules: Any, partition: Any, capacity: int) -> Rules:
        """Its own rules under another partition prior, whose parameters JAX may be tracing."""
        raise InputError(f"NumPyro cannot sample a partition prior for {type(self).__name__}")


def admits(rules: Rules, graph: Graph) -> bool:
    """Whether attaching can build a graph that was made by hand."""
    while graph.size > 0:
        graph, attached = _peeled(rules, graph)
        if not attached:
            return False
    return True


@jax.jit
def _peeled(rules: Rules, graph: Graph) -> tuple[Graph, Array]:
    """Without a variant that could have been attached last, and whether there is one."""

    def could_be_last(slot: Array) -> Array:
        rest, row = graph.remove(slot)
        rows = jax.vmap(lambda anchor: jnp.stack([rules.attach(rest, anchor, way) for way in jnp.arange(rules.ways)]))
        return (rows(jnp.minimum(graph.slots, rest.size)) == row).all(axis=2).any() & (slot < graph.size)

    last = jax.lax.map(could_be_last, graph.slots.astype(int))
    return graph.remove(last.argmax())[0], last.any()


def tabulated(part: object, method: str, shape: tuple[int, ...], *args: object) -> np.ndarray:
    """A part's log weights as a float table of this shape, or an error that names the part."""
    name = f"{type(part).__name__}.{method}"
    values: ArrayLike = getattr(part, method)(*args)
    if jnp.shape(values) not in ((), shape):
        raise InputError(f"{name} gave shape {jnp.shape(values)}, not {shape}")
    table = np.broadcast_to(np.asarray(values, float), shape)
    if not (table < np.inf).all():
        raise InputError(f"{name} gave NaN or +inf")
    return table


def traced(part: object, method: str, shape: tuple[int, ...], *args: object) -> Array:
    """`tabulated` for a part whose parameters JAX is tracing."""
    return jnp.broadcast_to(jnp.float64(getattr(part, method)(*args)), shape)


def check_traceable(name: str, function: Partial, shapes: object, *args: object) -> None:
    """Raise an error that names a part's function, unless a kernel can run it and its result has these shapes."""
    try:
        lowered = _call.lower(function, *args)
    except InputError:
        raise
    except (TypeError, IndexError, ValueError, AttributeError) as error:
        raise InputError(f"{name} cannot be traced by JAX: {str(error).splitlines()[0]}") from error
    if (found := jax.tree.map(lambda leaf: leaf.shape, lowered.out_info)) != shapes:
        raise InputError(f"{name} gave shape {found}, not {shapes}")
    if any(f"stablehlo.{operation}" in lowered.as_text() for operation in ("sort", "custom_call", "fft")):
        raise InputError(f"{name} sorts, solves or calls back, which a kernel cannot do")


@jax.jit
def _call(function: Partial, *args: object) -> object:
    return function(*args)
