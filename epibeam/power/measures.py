"""The papers' measures, from the trials of one method on one design."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import xarray as xr

from epibeam.power.intervals import STATS, mean, share
from epibeam.power.trial import RANKS, Trial

KINDS = {"all": (1, np.inf), "marginal": (1, 1), "joint": (2, np.inf), "pair": (2, 2), "higher": (3, np.inf)}  # by size
FALSE_RATES = np.linspace(0, 1, 101)
BINS = np.array([0.1, 0.2, 0.4, 0.65, 0.9, 1])
FOUND = 0.5
RESAMPLES = 200


def measure(trials: Sequence[Trial], window: int, pair_window: int, level: float) -> xr.Dataset:
    labels = list(dict.fromkeys(name for trial in trials for name in trial.names))
    captured, causal = map(np.array, zip(*(_captured(trial, window) for trial in trials), strict=True))
    n_snps, n_snps_sd = mean(np.array([_numbers(trial) for trial in trials]))
    power, rejection = share(np.array([_significant(trial, level) for trial in trials]))
    loci, claimed, true = np.stack([_loci(trial) for trial in trials], axis=1)
    roc = _roc(trials)
    by_bin = ("claim", "bin")
    return xr.Dataset(
        {
            "rank_power": (("kind", "rank", "stat"), share(captured, causal)),
            "n_snps": (("kind", "role", "stat"), n_snps),
            "n_snps_sd": (("kind", "role"), n_snps_sd),
            "heat_map": (
                ("snp", "partner", "stat"),
                share(np.array([_together(trial, pair_window, labels) for trial in trials])),
            ),
            "best_bic": ("stat", mean(np.array([trial.best_bic for trial in trials]))[0]),
            "power": ("stat", power),
            "rejection": ("stat", rejection),
            "roc": (("false_rate", "stat"), roc[1:]),
            "auc": ("stat", roc[0]),
            "calibration": ((*by_bin, "stat"), share(true, loci)),
            "claimed": (by_bin, share(claimed, loci)[..., 0]),
            "n_loci": (by_bin, loci.sum(axis=0).astype(int)),
            "converged": ("stat", share(np.array([trial.findings.converged for trial in trials], float))),
            "replicates": len(trials),
        },
        {
            "stat": STATS,
            "kind": list(KINDS),
            "rank": np.arange(RANKS) + 1,
            "role": ["marginal", "joint"],
            "snp": np.array(labels, object),
            "partner": np.array(labels, object),
            "false_rate": FALSE_RATES,
            "claim": ["pip", "p_joint"],
            "bin": BINS[:-1],
        },
    )


def _kinds(trial: Trial) -> list[tuple[set[str], set[str]]]:
    """For each kind, its causal variants and its region: their chromosomes, or every one for "all"."""
    sizes = {snp: len(snps) for snps in sorted(trial.truth, key=len) for snp in snps}
    kinds = [{snp for snp, size in sizes.items() if least <= size <= most} for least, most in KINDS.values()]
    return [(kinds[0], set(trial.chrom.values())), *((snps, {trial.chrom[s] for s in snps}) for snps in kinds[1:])]


def _near(trial: Trial, snps: Sequence[str], others: Sequence[str], window: int) -> np.ndarray:
    here, there = (np.array([trial.place[snp] for snp in ids], int) for ids in (snps, others))
    return abs(here[:, None] - there) <= window


def _captured(trial: Trial, window: int) -> tuple[np.ndarray, np.ndarray]:
    """By kind and rank: the causal variants near one that ranks so high in the region, and their number."""
    hits, tries = np.full((len(KINDS), RANKS), np.nan), np.zeros((len(KINDS), 1))
    if (ranking := trial.findings.ranking) is not None:
        for k, (causal, region) in enumerate(_kinds(trial)):
            near = _near(trial, list(causal), [snp for snp in ranking if trial.chrom[snp] in region][:RANKS], window)
            near = np.pad(near, ((0, 0), (0, RANKS - near.shape[1])))
            hits[k], tries[k] = np.logical_or.accumulate(near, axis=1).sum(axis=0), len(causal)
    return hits, tries


def _numbers(trial: Trial) -> list[list[float]]:
    """By kind and role: the sum of the chances in the region."""
    return [
        [
            np.nan if chances is None else sum(p for snp, p in chances.items() if trial.chrom[snp] in region)
            for chances in (trial.findings.marginal, trial.findings.joint)
        ]
        for _, region in _kinds(trial)
    ]


def _together(trial: Trial, window: int, labels: list[str]) -> np.ndarray:
    """Whether each two causal variants were found together; on the diagonal, alone or in a local pair."""
    found, at = np.full((len(labels),) * 2, np.nan), [labels.index(name) for name in trial.names]
    pairs, marginal = trial.findings.pairs, trial.findings.marginal or {}
    if pairs is not None:
        first, second = (_near(trial, trial.causal, [pair[end] for pair in pairs], window) for end in (0, 1))
        chance = (first[:, None] & second | second[:, None] & first) @ np.array([*pairs.values()])
        chance += np.diag(_near(trial, trial.causal, list(marginal), window) @ np.array([*marginal.values()]))
        found[np.ix_(at, at)] = chance >= FOUND
    return found


def _significant(trial: Trial, level: float) -> tuple[float, float]:
    """Whether every causal variant is in a significant set, and whether any set is significant."""
    if trial.findings.p_adjusted is None:
        return np.nan, np.nan
    named = {snp for snps, p in trial.findings.p_adjusted.items() if p <= level for snp in snps}
    return float(named.issuperset(trial.causal)) if trial.truth else np.nan, float(bool(named))


def _loci(trial: Trial) -> np.ndarray:
    """By claim and bin: the number of loci, the sum of their chances, and the number that are true."""
    loci, joint = trial.findings.loci or {}, {snp for snps in trial.truth if len(snps) > 1 for snp in snps}
    by_claim = []
    for claim, causal in enumerate((set(trial.causal), joint)):
        chance = np.array([chances[claim] for chances in loci.values()]).clip(max=1)
        true = np.array([not causal.isdisjoint(snps) for snps in loci], float)
        by_claim.append([np.histogram(chance, BINS, weights=weights)[0] for weights in (None, chance, true)])
    return np.stack(by_claim, axis=1)


def _roc(trials: Sequence[Trial]) -> np.ndarray:
    """The area, then the curve, of the pairs tested in all trials, with intervals from resampling the trials."""
    rows = [
        (i, p, frozenset(snps) in true)
        for i, trial in enumerate(trials)
        for true in [{frozenset(pair) for snps in trial.truth for pair in combinations(snps, 2)}]
        for snps, p in (trial.findings.p_adjusted or {}).items()
        if len(snps) == 2
    ]
    owner, p_value, is_true = np.array(rows, float).reshape(-1, 3).T
    step = np.unique(p_value, return_inverse=True)[1] + 1

    def curve(times: np.ndarray) -> np.ndarray | None:
        false, true = (np.bincount(step, times[owner.astype(int)] * (is_true == k), 1).cumsum() for k in (0, 1))
        if not (false[-1] and true[-1]):
            return None
        false, true = false / false[-1], true / true[-1]
        return np.append(np.trapezoid(true, false), np.interp(FALSE_RATES, false, true))

    n = len(trials)
    if (estimate := curve(np.ones(n))) is None:
        return np.full((len(FALSE_RATES) + 1, len(STATS)), np.nan)
    resampled = map(curve, np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), RESAMPLES))
    return np.column_stack([estimate, *np.quantile([c for c in resampled if c is not None], [0.025, 0.975], axis=0)])
