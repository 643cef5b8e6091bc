"""Quality control: why each variant is dropped, if it is. docs/inputs.md gives the rules."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from epibeam.data import bits
from epibeam.data.sites import on_chromosomes
from epibeam.data.study import Study
from epibeam.errors import InputError

ODD_MISSING = 1e-6
SEX_IMBALANCE = 1e-3
SEXING_VARIANTS, SEXING_SPAN = 50, 10_000_000  # enough of X that a woman is heterozygous somewhere


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    """A variant is dropped below `maf`, above `max_missing`, or where a test's p-value is below its threshold."""

    maf: float = 0
    max_missing: float = 1
    diff_missing: float = 0
    hwe: float = 0
    control_diff: float = 1e-6
    misleading: bool = True  # constant variants, X where sex goes with the trait, and `ODD_MISSING`


PRESETS = {
    "default": Thresholds(),
    "beam3": Thresholds(max_missing=0.02, diff_missing=1e-3, hwe=1e-6),  # the paper's section 3.6
    "none": Thresholds(misleading=False),
}


def thresholds(preset: str, **given: float | None) -> Thresholds:
    if preset not in PRESETS:
        raise InputError(f"qc must be one of {', '.join(PRESETS)}, not {preset!r}")
    changes: dict = {name: value for name, value in given.items() if value is not None}
    for name, value in changes.items():
        if not 0 <= value <= (most := 0.5 if name == "maf" else 1):
            raise InputError(f"--{name.replace('_', '-')} must be from 0 to {most}, not {value}")
    return replace(PRESETS[preset], **changes)


def reasons(study: Study, limits: Thresholds, *, sex: np.ndarray, control_groups: np.ndarray | None) -> np.ndarray:
    """The first rule that each variant fails, or "". `sex` and `control_groups` are labels, "" where unknown."""
    found = np.array([""], object).repeat(study.n_variants)
    if limits == PRESETS["none"] and control_groups is None:
        return found
    passing = np.ones(study.n_variants, bool)

    def drop(failing: np.ndarray, reason: str) -> None:
        found[failing & passing] = reason
        passing[failing] = False

    chrom = study.dataset["chrom"].to_numpy()
    everyone = np.ones(study.n_people, bool)
    controls = study.trait == 0 if study.trait_kind == "binary" else everyone
    strata = pd.factorize(study.dataset["stratum"].to_numpy())[0]
    counts = study.genotype_counts.T
    called = counts.sum(axis=0)

    if limits.misleading:
        drop(called == 0, "no calls")
        drop(counts.max(axis=0) == called, "monomorphic")
        on_x = on_chromosomes(chrom, "X")
        if on_x.any() and _sex_confounds(study, on_x & passing, sex, strata):
            drop(on_x, "on X, and sex goes with the trait; give sex as --strata or a covariate")
    if limits.maf:
        copies = counts[1] + 2 * counts[2]
        drop(np.minimum(copies, 2 * called - copies) < limits.maf * 2 * called - 1e-9, f"MAF below {limits.maf:g}")
    if (passing & (called < study.n_people)).any():
        gaps, sizes = _gaps(study, strata, study.n_people - called)
        if limits.max_missing < 1:
            over = gaps.sum(axis=0) > limits.max_missing * sizes.sum(axis=0) + 1e-9
            drop(over.any(axis=0), f"over {100 * limits.max_missing:g}% of calls missing")
        drop(_uneven(gaps, sizes, limits), "missing calls go with the trait")
    if limits.hwe:
        tables = bits.genotype_counts(study.packed, controls[None])[0]
        tested = passing & ~on_chromosomes(chrom, "X", "Y", "MT")
        drop(_fails_hardy_weinberg((tables * tested).T, limits.hwe), "out of Hardy-Weinberg equilibrium")
    if limits.control_diff and control_groups is not None:
        groups = np.array([controls & (control_groups == name) for name in set(control_groups[controls]) - {""}])
        tables = bits.genotype_counts(study.packed, groups)
        drop(_significant(*_g_test(tables), limits.control_diff), "control groups disagree")
    return found


def hardy_weinberg(counts: np.ndarray, log_factorial: np.ndarray) -> float:
    """The exact test: the chance, given the alleles, of a number of heterozygotes that is no more likely."""
    n, rare = counts.sum(), counts[1] + 2 * min(counts[0], counts[2])
    hets = np.arange(rare % 2, rare + 1, 2)
    homs = (rare - hets) // 2
    log_p = hets * np.log(2) - log_factorial[hets] - log_factorial[homs] - log_factorial[n - hets - homs]
    p = np.exp(log_p - log_p.max())
    return float(p[log_p <= log_p[counts[1] // 2] + 1e-9].sum() / p.sum())


def _fails_hardy_weinberg(counts: np.ndarray, threshold: float) -> np.ndarray:
    """An exact p-value is at least the observed table's own probability, which clears most variants at once."""
    n = counts.sum(axis=1)
    log_factorial = np.append(0, np.cumsum(np.log(np.arange(1, 2 * n.max() + 1))))
    copies = counts[:, 1] + 2 * counts[:, 2]
    arrangements = log_factorial[2 * n] - log_factorial[copies] - log_factorial[2 * n - copies]
    log_own = counts[:, 1] * np.log(2) + log_factorial[n] - log_factorial[counts].sum(axis=1) - arrangements
    failing = log_own < np.log(threshold)
    failing[failing] = [hardy_weinberg(row, log_factorial) < threshold for row in counts[failing]]
    return failing


def _gaps(study: Study, strata: np.ndarray, total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (stratum, state, variant) numbers of missing calls, and the (stratum, state, 1) numbers of people."""
    shape = strata.max() + 1, int(study.states.max()) + 1
    groups = strata * shape[1] + study.states == np.arange(shape[0] * shape[1])[:, None]
    masks, gaps = bits.mask(groups), np.empty((len(groups), study.n_variants), np.int32)
    for rows in bits.chunks(study.n_variants, study.n_people):
        missing = study.packed[rows, 0] & study.packed[rows, 1]
        gaps[1:, rows] = [bits.count(missing & mask) for mask in masks[1:]]
    gaps[0] = total - gaps[1:].sum(axis=0)
    return gaps.reshape(*shape, -1), groups.sum(axis=1).reshape(*shape, 1)


def _uneven(gaps: np.ndarray, sizes: np.ndarray, limits: Thresholds) -> np.ndarray:
    """Whether the gaps fall unevenly among the states, within strata.

    At the level `ODD_MISSING` they must also fall otherwise than the median variant's do, so that a batch of
    people with more gaps throughout does not count against every variant.
    """
    plain, odd, df = np.zeros((3, gaps.shape[2]))
    for missing, people in zip(gaps, sizes, strict=True):
        statistic, free = _g_test(np.stack([missing, people - missing], axis=1))
        usual = np.median(missing, axis=1, keepdims=True) + people / people.sum()
        odd += _deviance(missing, missing.sum(axis=0) * (usual / usual.sum())).sum(axis=0)
        plain += statistic
        df += free
    is_odd = limits.misleading & _significant(np.minimum(plain, odd), df, ODD_MISSING)
    return is_odd | _significant(plain, df, limits.diff_missing)


def _sex_confounds(study: Study, on_x: np.ndarray, sex: np.ndarray, strata: np.ndarray) -> bool:
    """Men have no heterozygotes on X, so all of X shows any link between sex and the trait that is not adjusted for."""
    if (sex == "").mean() > 0.5:
        pos = study.dataset["pos"].to_numpy()[on_x]
        if len(pos) < SEXING_VARIANTS or np.ptp(pos) < SEXING_SPAN:
            return False
        sample = np.flatnonzero(on_x)[:: -(-len(pos) // 1000)]
        hets = (bits.unpack(study.packed[sample], study.n_people) == 1).mean(axis=0)
        sex = np.where(hets <= np.quantile(hets, 0.98) / 4, "male", "female")
    known = sex != ""
    code, names = pd.factorize(sex[known])
    for term in study.covariates.to_numpy()[known].T:
        if len(names) > 1 and np.ptp(term) > 0 and abs(np.corrcoef(term, code == 0)[0, 1]) > 0.9:
            return False
    tables = np.zeros((study.states.max() + 1, len(names), strata.max() + 1))
    np.add.at(tables, (study.states[known], code, strata[known]), 1)
    statistic, df = _g_test(tables)
    return bool(_significant(statistic.sum(), df.sum(), SEX_IMBALANCE))


def _g_test(tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (row, column, table) counts, each table's likelihood-ratio statistic and its degrees of freedom."""
    rows, columns = tables.sum(axis=1), tables.sum(axis=0)
    expected = rows[:, None] * (columns / np.maximum(rows.sum(axis=0), 1))
    free = [np.maximum((margin > 0).sum(axis=0) - 1, 0) for margin in (rows, columns)]
    return _deviance(tables, expected).sum(axis=(0, 1)), free[0] * free[1]


def _deviance(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return 2 * observed * np.log(np.maximum(observed, 1) / np.maximum(expected, 1e-300))


def _significant(statistic: np.ndarray, df: np.ndarray, level: float) -> np.ndarray:
    from scipy.special import chdtri

    return (df > 0) & (statistic > chdtri(np.arange(df.max() + 1), level)[df.astype(int)])
