"""What each joint genotype of a set of SNPs does to the risk."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import betaincinv, expit, logit, ndtr, ndtri
from scipy.stats.contingency import odds_ratio

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.scans.regression import DAMPING, logistic
from epibeam.significance.counting import calls_of, checked_set, count_table

MAX_SNPS = 6


def penetrance_table(
    study: Study, snps: Sequence[str], *, prevalence: float | None = None, level: float = 0.95
) -> pd.DataFrame:
    """For each stratum and joint genotype, the share of cases, with its Clopper-Pearson interval.

    Given the population's `prevalence`, the odds are rescaled to it, which undoes case-control sampling.
    """
    study.require("a penetrance table")
    snps, tail = _checked(snps), _tail(level)
    counts = count_table(study, snps, study.stratum_codes()[1])
    controls, cases = np.moveaxis(counts.reshape(len(counts), -1, 2), -1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = {
            "penetrance": cases / (cases + controls),
            "low": np.where(cases > 0, betaincinv(cases, controls + 1, tail), 0),
            "high": np.where(controls > 0, betaincinv(cases + 1, controls, 1 - tail), 1),
        }
        if prevalence is not None:
            if not 0 < prevalence < 1:
                raise InputError(f"the prevalence must be between 0 and 1, not {prevalence}")
            shift = logit(prevalence) - np.log(cases.sum(axis=1) / controls.sum(axis=1))
            shares = {name: expit(logit(share) + shift[:, None]) for name, share in shares.items()}
    return _frame(study, snps, counts, shares)


def odds_ratio_table(
    study: Study, snps: Sequence[str], *, baseline: Sequence[int] | None = None, level: float = 0.95
) -> pd.DataFrame:
    """For each stratum and joint genotype, the sample odds ratio against the baseline, with Fisher's exact interval."""
    study.require("a table of crude odds ratios")
    snps = _checked(snps)
    _tail(level)
    counts = count_table(study, snps, study.stratum_codes()[1])
    base = _baseline(counts.sum(axis=0), baseline)
    rows = []
    for stratum in counts.reshape(len(counts), -1, 2):
        for cell, people in enumerate(stratum):
            table = [people[::-1], stratum[base, ::-1]]
            interval = (1, 1) if cell == base else odds_ratio(table).confidence_interval(level)
            rows.append((1 if cell == base else odds_ratio(table, kind="sample").statistic, *interval))
    columns = dict(zip(("odds_ratio", "low", "high"), np.array(rows, float).T, strict=True))
    return _frame(study, snps, counts, columns | {"baseline": np.arange(len(rows)) % 3 ** len(snps) == base})


def genotype_effects(
    study: Study, snps: Sequence[str], *, baseline: Sequence[int] | None = None, level: float = 0.95
) -> pd.DataFrame:
    """Logistic regression on an indicator for each joint genotype, with the study's covariates and strata.

    `effect` is the log odds ratio against the baseline, with its standard error and Wald test. As in Table 3 of
    Zhang (2012), the baseline's own row holds the intercept. An effect that the data drive to infinity is ±inf.
    """
    study.require("a table of logistic effects", covariates=True)
    snps, z = _checked(snps), -ndtri(_tail(level))
    _, strata = study.stratum_codes()
    counts = count_table(study, snps, strata).sum(axis=0, keepdims=True)
    base, people = _baseline(counts[0], baseline), counts.reshape(-1, 2)
    calls = calls_of(study, snps)
    cell = np.ravel_multi_index(tuple(calls.clip(0)), counts.shape[1:-1])
    # A genotype with only cases, or only controls, is fitted exactly and tells nothing about the rest.
    mixed = np.flatnonzero(people.all(axis=1))
    used = (calls >= 0).all(axis=0) & np.isin(cell, mixed)
    others = np.hstack([study.covariates.to_numpy(), np.eye(strata.max() + 1)[strata]])[used]
    design = np.hstack([(cell[used, None] == mixed) | (mixed == base), others - others.mean(axis=0)])

    effect, se = np.full((2, len(people)), np.nan)
    effect[people.any(axis=1)] = np.where(people[:, 1], np.inf, -np.inf)[people.any(axis=1)]
    effect[mixed], se[mixed] = (values[: len(mixed)] for values in _coefficients(design, study.trait[used]))
    is_base = np.arange(len(people)) == base
    with np.errstate(over="ignore"):
        ratios = np.where(is_base, 1, np.exp([effect, effect - z * se, effect + z * se]))
    columns = {"effect": effect, "se": se, "p_value": 2 * ndtr(-abs(effect) / se)}
    columns |= dict(zip(("odds_ratio", "low", "high"), ratios, strict=True))
    return _frame(study, snps, counts, columns | {"baseline": is_base})


def _coefficients(design: np.ndarray, cases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and standard errors. One that is confounded is NaN, and one that diverges is ±inf."""
    _, sizes, rows = np.linalg.svd(design, full_matrices=False)
    rows = rows[sizes > sizes[0] * 1e-10]
    columns, counts = design @ rows.T, np.eye(2)[cases]
    beta = logistic(columns[None], counts[None], np.zeros((1, 0, 1)))[1][0, :, 0]
    risk, health = expit(columns @ beta), expit(-columns @ beta)
    covariance = np.linalg.inv(columns.T * (risk * health) @ columns + DAMPING * np.eye(len(rows)))
    step = covariance @ (columns.T @ np.where(cases, health, -risk))
    effect, se = beta @ rows, np.sqrt((rows * (covariance @ rows)).sum(axis=0))
    # Along a direction that separates the classes, Newton's steps never shrink.
    diverging, confounded = abs(step @ rows) > 1e-3, (rows**2).sum(axis=0) < 1 - 1e-8
    effect = np.where(diverging, np.copysign(np.inf, step @ rows), effect)
    return np.where(confounded, np.nan, effect), np.where(diverging | confounded, np.nan, se)


def _baseline(table: np.ndarray, chosen: Sequence[int] | None) -> int:
    """The commoner homozygote of each SNP; if that cell lacks cases or controls, the fullest cell that has both."""
    shape, people = table.shape[:-1], table.reshape(-1, 2)
    if not people.all(axis=1).any():
        raise InputError("no joint genotype has both cases and controls, so there is no baseline")
    if chosen is None:
        major = [2 * (table.take(2, axis).sum() > table.take(0, axis).sum()) for axis in range(len(shape))]
        cell = np.ravel_multi_index(major, shape)
        return int(cell if people[cell].all() else (people.sum(axis=1) * people.all(axis=1)).argmax())
    if np.shape(chosen) != (len(shape),) or not set(chosen) <= {0, 1, 2}:
        raise InputError(f"the baseline needs a genotype of 0, 1 or 2 for each of {len(shape)} SNPs, not {chosen}")
    if not people[cell := np.ravel_multi_index(list(map(int, chosen)), shape)].all():
        raise InputError(f"the baseline {tuple(chosen)} must have both cases and controls")
    return int(cell)


def _frame(study: Study, snps: list[str], counts: np.ndarray, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    strata = [study.stratum_codes()[0]] * (len(counts) > 1)
    index = pd.MultiIndex.from_product(strata + [range(3)] * len(snps), names=["stratum"] * len(strata) + snps)
    columns = {"controls": counts[..., 0], "cases": counts[..., 1]} | columns
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)


def _checked(snps: Sequence[str]) -> list[str]:
    ids = checked_set(snps)
    if not 1 <= len(ids) <= MAX_SNPS:
        raise InputError(f"a table of genotypes takes 1 to {MAX_SNPS} SNPs, not {len(ids)}")
    return ids


def _tail(level: float) -> float:
    if not 0 < level < 1:
        raise InputError(f"the confidence level must be between 0 and 1, not {level}")
    return (1 - level) / 2
