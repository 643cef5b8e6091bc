"""What a score of whole graphs adds to the adaptation: its own screen, and a reference for its rough form."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from epibeam.data.study import Study
from epibeam.graphs.graph import EMPTY, Graph
from epibeam.inference.draws import Draws
from epibeam.inference.search import KEPT, Search, Variants
from epibeam.inference.trips import Pace, Route
from epibeam.models.posterior import Target
from epibeam.models.scores import Guided

TYPICAL = 32  # draws behind a reference
CROWD, LARGE = 24, 4  # loose variants from which on, and the size of clique at which, chance fits hold chains up
FIRM = 0.9  # a variant that is linked in this share of its draws is not loose
SEARCHED = 2  # draws whose variants are searched for such cliques, since each has its own proxies
FIRST_PART = 2048  # people


class Screen(NamedTuple):
    log_odds: np.ndarray  # by variant, of entering a good graph
    host: np.ndarray  # a variant of the clique that it would most likely join
    pull: np.ndarray  # the odds of joining, against standing alone
    sets: dict[Variants, float]  # with their log odds
    joinings: dict[Variants, float]  # cliques of variants that a good graph holds, with their log Bayes factors


def part_sizes(study: Study, target: Target) -> list[int]:
    """The numbers of people to warm up on first. With many, a chain that starts cold gathers dozens of poor proxies."""
    sizes = (FIRST_PART * 4**step for step in range(8))
    return [size for size in sizes if 3 * size <= study.n_people] if isinstance(target.whole, Guided) else []


def guide(
    study: Study, target: Target, search: Search, draws: Draws | None, pace: Pace
) -> tuple[Screen | None, Route | None]:
    """From warm-up draws, or the empty graph."""
    whole, n = target.whole, study.n_variants
    if whole is None:
        return None, None
    log_odds = np.asarray(target.log_odds)[:n]
    if draws:
        ranked = np.argsort(-draws.log_posterior.ravel(), kind="stable")
        typical = draws.graphs().take(ranked[:: -(-len(ranked) // TYPICAL)]).with_room(target.capacity)
    else:
        typical = Graph.empty(target.capacity).take(None)
    if not isinstance(whole, Guided):
        return Screen(log_odds + whole.screen(study, typical.take(0)), np.zeros(n, np.int32), np.zeros(n), {}, {}), None

    reference = whole.reference(typical)
    pairs = [members for members in search.screens if len(members) == 2][:KEPT]
    hosts, gains, of_sets = whole.gains(reference, typical.take(0), pairs, n)
    sets = {members: gain + log_odds[list(members)].sum() for members, gain in of_sets.items()}
    total = np.logaddexp.reduce(gains, axis=0)
    host = hosts[gains[1:].argmax(axis=0)] if len(hosts) else np.zeros(n, np.int32)
    screen = Screen(log_odds + total, host, np.expm1(np.minimum(total - gains[0], 3)), sets, _joinings(whole, typical))
    return screen, Route(reference, pace)


def _joinings(whole: Guided, graphs: Graph) -> dict[Variants, float]:
    """The best cliques of the variants that are not firmly in one already, if they are many."""
    variants, sizes = np.asarray(graphs.variants), np.count_nonzero(graphs.links, axis=2)
    if sizes.max() < LARGE:
        return {}
    held = variants != EMPTY
    firm = np.bincount(variants[held], sizes[held] > 1) >= FIRM * np.bincount(variants[held])
    loose = held & ~firm[variants]
    found: dict[Variants, float] = {}
    for row in np.flatnonzero(loose.sum(axis=1) >= CROWD)[:: TYPICAL // SEARCHED]:
        graph, apart = graphs.take(row), loose[row]
        links = jnp.where(apart[:, None] | apart, np.diag(apart), graph.links)
        found |= whole.joinings(graph._replace(links=links), np.sort(graph.variants[apart]).tolist())
    return found
