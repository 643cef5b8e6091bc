"""What a kernel needs to know about a kind of graph."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.graphs.graph import Graph
from epibeam.graphs.memo import SetScores


class Total(NamedTuple):
    """A log value, and whether the graph stands at or past the limit of the graphs for which it can be computed."""

    value: Array
    at_limit: Array


Normaliser = Callable[[Graph, SetScores], Total]


class Rules(Protocol):
    """A structure tabulated for one study: a pytree of arrays, whose methods JAX can trace.

    A graph G on the variants X has the weight exp(alt(G)) / Σ_G' exp(null(G')), over the graphs G' on X.
    """

    @property
    def ways(self) -> int:
        """The number of ways in which a variant can attach to an anchor."""

    def attach(self, graph: Graph, anchor: Array, way: Array) -> Array:
        """The row of links of a variant that enters slot `graph.size`. That slot as anchor means alone.

        Every graph must be reachable by attaching its variants in some order.
        """

    def admits(self, graph: Graph) -> Array:
        """Whether links that were made by hand form a graph of this kind."""

    def log_together(self, variants: Array, members: Array) -> Array:
        """A prior term that joins both scores of the set of slots in a mask."""

    def log_terms(self, graph: Graph, scores: SetScores) -> Array:
        """(alt, null). Null is 0 where there is no normaliser."""

    @property
    def normaliser(self) -> Callable[[int], Normaliser] | None:
        """Given the capacity, a function for log Σ_G' exp(null(G')); None where the weight is exp(alt) alone.

        The function is made once for a kernel call, so it may hold refs.
        """

    def rewire(self, graph: Graph, i: Array, j: Array, k: Array) -> tuple[Graph, Array]:
        """A change of links at three slots that undoes itself when repeated, and whether it is allowed."""


class Structure(Protocol):
    """A family of graphs and its prior. `roles` and `kinds` name the codes in `Graph.links`."""

    @property
    def roles(self) -> tuple[str, ...]: ...

    @property
    def kinds(self) -> tuple[str, ...]: ...

    def bind(self, study: Study, capacity: int) -> Rules:
        """The rules for graphs of up to `capacity` variants."""

    def widened(self) -> "Structure | None":
        """The same structure with a higher limit, for when draws stand at it; None if it can go no higher."""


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


def check_traceable(name: str, function: Partial, shape: tuple[int, ...], *args: object) -> None:
    """Raise an error that names a part's function, unless a kernel can run it and it has this shape."""
    try:
        lowered = _call.lower(function, *args)
    except (TypeError, IndexError, ValueError) as error:
        raise InputError(f"{name} cannot be traced by JAX: {str(error).splitlines()[0]}") from error
    if lowered.out_info.shape != shape:
        raise InputError(f"{name} gave shape {lowered.out_info.shape}, not {shape}")
    if any(f"stablehlo.{operation}" in lowered.as_text() for operation in ("sort", "custom_call", "fft")):
        raise InputError(f"{name} sorts, solves or calls back, which a kernel cannot do")


@jax.jit
def _call(function: Partial, *args: object) -> Array:
    return jnp.asarray(function(*args))
