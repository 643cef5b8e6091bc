"""The p-value from a randomly thinned tree: sequential importance sampling that resolves the far tail.

At each level the nodes' children are listed, and each is kept with a chance in proportion to a forecast of its
share of the fibre, plus its share of the tail. Dividing by that chance keeps both sums unbiased, whatever the forecast.
"""

import numpy as np
from scipy.special import chdtrc, gammaln

from epibeam.significance.fibre import Level
from epibeam.significance.tree import Nodes, Tree, fan_out

REPLICATES = 32
FIRST_WIDTH = 1536  # nodes kept at each level, over all replicates
MAX_CHILDREN = 1 << 22  # at one level, and eight times that in one pass
DECISIVE = 1e-30  # a p-value below this gets an eighth of the effort
SMALLEST_P = 1e-300
PRECISION = 0.03  # the standard error sought, as a share of p
CAUTION = 1.27  # the upper 95% limit of a standard deviation from 32 replicates, over its estimate
LEAST_ERROR = 1e-3  # replicates that agree more closely than this may all have missed a rare node
TRUSTED = 40  # the forecast's error grows with the threshold, so past this χ² a flattened copy is mixed in
GRID = 96
BINS = 256
REACH = 9  # standard deviations beyond the threshold, past which children are not listed


def sample_tail(tree: Tree, random: np.random.Generator) -> tuple[float, float]:
    """The log of the p-value, and its standard error as a share of p."""
    forecasts = _forecasts(tree)
    width, sought = FIRST_WIDTH, PRECISION
    while True:
        sums, children = _descend(tree, forecasts, width, random)
        log_p, error = _ratio(sums, tree.observed)
        most = MAX_CHILDREN / (8 if log_p < np.log(DECISIVE) else 1)
        room = most / max(*children, sum(children) / 8, 16 * width, 1)
        if error <= sought or room < 2 or log_p < np.log(SMALLEST_P) - 100:
            return log_p, error
        # Each pass starts afresh, and a later one is seldom rejected, so stopping hardly selects on the estimate.
        width, sought = int(width * min(max(1.5 * (error / PRECISION) ** 2, 2), 16, room)), 1.5 * PRECISION


def _ratio(sums: np.ndarray, observed: float) -> tuple[float, float]:
    """From the (2, replicate) log weights of the fibre and of the tail. Both hold at least the observed table."""
    means = np.logaddexp.reduce(sums, axis=1) - np.log(REPLICATES)
    log_p = min(max(means[1], observed) - max(means[0], observed), 0)
    if means[1] < observed - 1:
        return log_p, 1.0
    total, tail = np.exp(sums - means[:, None])
    return log_p, max(float(CAUTION * (tail - total).std(ddof=1) / np.sqrt(REPLICATES)), LEAST_ERROR)


def _descend(
    tree: Tree, forecasts: list[np.ndarray], width: int, random: np.random.Generator
) -> tuple[np.ndarray, list[int]]:
    """One pass: each replicate's two sums, and how many children each level listed."""
    nodes, replicate = Nodes.roots(REPLICATES), np.arange(REPLICATES)
    tilt, children = np.zeros(REPLICATES), []
    for level, following, forecast in zip(tree.levels, tree.levels[1:], forecasts, strict=False):
        counts, low, high = level.span(nodes.steps)
        score = level.score @ nodes.steps
        stride = max(int(level.spread), 1)
        low = np.maximum(low, np.floor(-score * level.spread - _reach(tree, level)))
        high = np.minimum(high, -score * level.spread + _reach(tree, level))
        parent, t = fan_out(low + random.integers(stride, size=len(low)), high, stride)
        children.append(len(t))
        if len(t) == 0:
            return np.full((2, REPLICATES), -np.inf), children

        # Settled cells are taken as Poisson and the rest as Gaussian; `tilt` is what that adds to the log weight.
        log_weight, tilt = nodes.log_weight[parent] + np.log(stride), tilt[parent]
        for count, slope, mean in zip(counts, level.slopes, level.expected, strict=False):
            n = count[parent] + slope * t
            log_weight -= tree.log_factorial[n.astype(int)]
            tilt += n * np.log(mean) + (n - mean) ** 2 / (2 * mean)
        chi2 = nodes.chi2[parent] + (score[parent] + t / level.spread) ** 2
        share = log_weight + tilt - chi2 / 2
        tail = share + _look_up(forecast, tree, chi2)
        priority = _shares(share) + 2 * _shares(tail)
        if tree.threshold > TRUSTED:
            priority += 2 * _shares(tail * (TRUSTED / tree.threshold))
        chance = _chances(priority, width)

        replicate = replicate[parent]
        kept = _thin(chance, replicate, chi2 / max(tree.threshold, 1), random)
        steps = nodes.extend(parent[kept], t[kept], following)
        nodes = Nodes(steps, log_weight[kept] - np.log(chance[kept]), chi2[kept])
        replicate, tilt = replicate[kept], tilt[kept]
    sums = np.full((2, REPLICATES), -np.inf)
    for row, values in zip(sums, tree.leaves(nodes), strict=True):
        np.logaddexp.at(row, replicate, values)
    return sums, children


def _reach(tree: Tree, level: Level) -> float:
    return (np.sqrt(max(tree.threshold, 0)) + REACH) * level.spread + REACH


def _shares(logs: np.ndarray) -> np.ndarray:
    values = np.exp(np.maximum(logs - logs.max(), -300))
    return values / values.sum()


def _chances(priority: np.ndarray, width: int) -> np.ndarray:
    """min(1, c × priority), with c such that they sum to nearly `width`."""
    if len(priority) <= width:
        return np.ones(len(priority))
    chance = priority
    for _ in range(4):
        chance = np.minimum(chance * (width / chance.sum()), 1)
    return chance


def _thin(chance: np.ndarray, replicate: np.ndarray, progress: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Systematic sampling within each replicate, in order of progress to the threshold, which spreads what is kept."""
    order = np.argsort((replicate * BINS + np.minimum(progress, 1) * (BINS - 1)).astype(np.uint16), kind="stable")
    chance = chance[order]
    return order[(np.cumsum(chance) + random.random(REPLICATES)[replicate[order]]) % 1 < chance]


def _look_up(forecast: np.ndarray, tree: Tree, chi2: np.ndarray) -> np.ndarray:
    """Interpolate a forecast, which is tabulated at even steps of χ² from 0 to the threshold."""
    place = np.minimum(chi2 * (GRID / max(tree.threshold, 1e-9)), GRID)
    below = place.astype(int)
    return forecast[below] + (place - below) * np.diff(forecast, append=0)[below]


def _forecasts(tree: Tree) -> list[np.ndarray]:
    """For each level but the last, the log chance that the levels below it carry a node's χ² to the threshold.

    Levels are taken as independent, each with the Poisson skew of its smallest cell, and never with a lighter
    tail than the χ² distribution's.
    """
    grid = np.linspace(0, max(tree.threshold, 0), GRID + 1)
    lacking = grid[-1] - grid
    forecast = np.where(lacking > 0, -lacking / 2 - np.log1p(lacking) / 2, 0)
    forecasts = []
    for df, level in enumerate(reversed(tree.levels[1:]), 1):
        mean, step = level.expected[0], level.slopes[0]
        reach = _reach(tree, level) * step
        n = np.arange(max(np.floor(mean - reach), 0), min(mean + reach, level.most) + 1, max(level.spread // 2, 1))
        gain = ((n - mean) / step / level.spread) ** 2
        log_chance = n * np.log(mean) - gammaln(n + 1) + ((n - mean) ** 2 / mean - gain) / 2
        log_chance -= np.logaddexp.reduce(log_chance)
        after = grid[:, None] + gain
        ahead = _look_up(forecast, tree, after) if df > 1 else np.where(after < grid[-1], -np.inf, 0)
        with np.errstate(divide="ignore"):
            smooth = np.maximum(forecast, np.log(chdtrc(df, lacking)))
        forecast = np.maximum(np.logaddexp.reduce(log_chance + ahead, axis=1), smooth)
        forecasts.append(forecast)
    return forecasts[::-1]
