"""The p-value from every table of the fibre."""

from itertools import pairwise, zip_longest

import numpy as np

from epibeam.significance.tree import Nodes, Tree, fan_out

SCOUTS = 256
CHILDREN = 1 << 14  # made at a time


def is_alone(tree: Tree) -> bool:
    """Whether the observed table is the whole fibre, as it can be although the lattice has room."""
    nodes = Nodes.roots(1)
    for level, following in zip_longest(tree.levels, tree.levels[1:]):
        _, low, high = level.span(nodes.steps)
        n_children = np.maximum(high - low + 1, 0).sum()
        if following is None or n_children > SCOUTS:
            return n_children == 1
        nodes = nodes._replace(steps=nodes.extend(*fan_out(low, high), following))
    return True


def fits(tree: Tree, budget: float) -> bool:
    """Whether the tree has at most about this many inner nodes, judged from a random few at each level."""
    random = np.random.default_rng(0)
    nodes, share, size = Nodes.roots(1), 1.0, 0.0
    for level, following in pairwise(tree.levels):
        _, low, high = level.span(nodes.steps)
        size += np.maximum(high - low + 1, 0).sum() / share
        if size > budget:
            return False
        parent, t = fan_out(low, high)
        if len(t) == 0:
            return False  # every scout met a dead end, so the size is unknown
        kept = random.choice(len(t), min(len(t), SCOUTS), replace=False)
        share *= len(kept) / len(t)
        nodes = nodes._replace(steps=nodes.extend(parent[kept], t[kept], following))
    return True


def enumerate_tail(tree: Tree) -> float:
    """The log of the p-value."""
    sums = np.full(2, -np.inf)
    waiting = [(0, Nodes.roots(1))]
    while waiting:
        depth, nodes = waiting.pop()
        if depth == len(tree.levels) - 1:
            found = tree.leaves(nodes)
            peak = found.max(axis=1, initial=tree.observed)
            with np.errstate(divide="ignore"):
                sums = np.logaddexp(sums, peak + np.log(np.exp(found - peak[:, None]).sum(axis=1)))
            continue
        level = tree.levels[depth]
        counts, low, high = level.span(nodes.steps)
        n = max(int(np.searchsorted(np.cumsum(np.maximum(high - low + 1, 0)), CHILDREN)), 1)
        if n < len(low):
            waiting.append((depth, nodes.take(slice(n, None))))
        parent, t = fan_out(low[:n], high[:n])
        log_weight = nodes.log_weight[parent]
        for count, slope in zip(counts, level.slopes, strict=False):
            log_weight -= tree.log_factorial[(count[parent] + slope * t).astype(int)]
        chi2 = nodes.chi2[parent] + ((level.score @ nodes.steps)[parent] + t / level.spread) ** 2
        waiting.append((depth + 1, Nodes(nodes.extend(parent, t, tree.levels[depth + 1]), log_weight, chi2)))
    return max(sums[1], tree.observed) - sums[0]
