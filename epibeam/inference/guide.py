"""What a score of whole graphs adds to the adaptation: its own screen, and a reference for its rough form."""

from typing import NamedTuple

import numpy as np

from epibeam.data.study import Study
from epibeam.graphs.graph import Graph
from epibeam.inference.draws import Draws
from epibeam.inference.search import KEPT, Search, Variants
from epibeam.inference.trips import Pace, Route
from epibeam.models.posterior import Target
from epibeam.models.scores import Guided

TYPICAL = 32  # draws behind a reference
FIRST_PART = 2048  # people


class Screen(NamedTuple):
    log_odds: np.ndarray  # by variant, of entering a good graph
    host: np.ndarray  # a variant of the clique that it would most likely join
    pull: np.ndarray  # the odds of joining, against standing alone
    sets: dict[Variants, float]  # with their log odds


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
        return Screen(log_odds + whole.screen(study, typical.take(0)), np.zeros(n, np.int32), np.zeros(n), {}), None

    reference = whole.reference(typical)
    pairs = [members for members in search.screens if len(members) == 2][:KEPT]
    hosts, gains, of_sets = whole.gains(reference, typical.take(0), pairs, n)
    sets = {members: gain + log_odds[list(members)].sum() for members, gain in of_sets.items()}
    total = np.logaddexp.reduce(gains, axis=0)
    host = hosts[gains[1:].argmax(axis=0)] if len(hosts) else np.zeros(n, np.int32)
    screen = Screen(log_odds + total, host, np.expm1(np.minimum(total - gains[0], 3)), sets)
    return screen, Route(reference, pace)
