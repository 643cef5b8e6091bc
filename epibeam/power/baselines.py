"""The methods that the papers compare with, for a binary trait. Each takes a study and a seed."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import chdtrc, expit, logit

from epibeam.data import bits
from epibeam.data.study import Study
from epibeam.power.findings import Findings, Snps
from epibeam.power.terms import MOST_TERMS, bic_path, columns, dosages
from epibeam.scans import scan

SCREENED = 1000  # variants that the lasso chooses among
EASING = 0.85  # from one penalty to the next
NEWTON_STEPS = 2  # at each penalty, from the last one's fit


def chi_square(study: Study, seed: int, *, level: float = 0.05) -> Findings:
    """Pearson's χ² on each variant's 2 × 3 table. It selects those that pass Bonferroni's correction at `level`."""
    adjusted = _pearson(study) * study.n_variants
    return Findings(
        ranking=list(adjusted.index),
        marginal=dict.fromkeys(adjusted.index[adjusted <= level], 1.0),
        p_adjusted={(snp,): p for snp, p in adjusted[adjusted < 1].items()},
    )


def stepwise(study: Study, seed: int, *, share: float = 0.1) -> Findings:
    """Stepwise logistic regression: all pairs of the best `share` of variants by χ² are tested for interaction."""
    best = _pearson(study).index[: max(round(share * study.n_variants), 2)]
    hits = scan(study.select(list(best)), stat="interaction")
    return from_pairs(hits.set_index(["id1", "id2"])["p_value"] * hits.attrs["sets"])


def lasso(study: Study, seed: int, *, pairwise: bool = False) -> Findings:
    """A logistic lasso of 50 terms, from the best 1,000 variants by χ². It selects those of the best BIC.

    With `pairwise`, a second lasso chooses among those 50 variants and all their products in pairs.
    """
    terms = _lasso(study, [(snp,) for snp in _pearson(study).index[:SCREENED]])
    if pairwise:
        terms = _lasso(study, [*terms, *combinations([snp for (snp,) in terms], 2)])
    selected = terms[: bic_path(study, terms).argmin()]
    pairs: dict[Snps, float] = {term: 1.0 for term in selected if len(term) == 2}
    return Findings(
        ranking=list(dict.fromkeys(snp for term in terms for snp in term)),
        marginal={term[0]: 1.0 for term in selected if len(term) == 1},
        joint={snp: 1.0 for pair in pairs for snp in pair} if pairwise else None,
        pairs=pairs if pairwise else None,
        terms=terms,
    )


def forest(study: Study, seed: int, *, trees: int = 500) -> Findings:
    """A random forest with at least 20 people in a leaf. Variants are ranked by their Gini importance."""
    from sklearn.ensemble import RandomForestClassifier

    study.require("the random forest")
    model = RandomForestClassifier(trees, min_samples_leaf=20, random_state=seed)
    importance = model.fit(dosages(study, list(study.variants)), study.trait).feature_importances_
    return Findings(ranking=list(study.variants[np.argsort(-importance)[: np.count_nonzero(importance)]]))


def from_pairs(adjusted: pd.Series) -> Findings:
    """From adjusted p-values by pair. Those of 0.05 or less are selected."""
    adjusted = adjusted.sort_values(kind="stable")
    pairs = dict.fromkeys(adjusted.index[adjusted <= 0.05], 1.0)
    return Findings(
        ranking=list(dict.fromkeys(snp for pair in adjusted.index for snp in pair)),
        joint={snp: 1.0 for pair in pairs for snp in pair},
        pairs=pairs,
        p_adjusted=adjusted.to_dict(),
    )


def _pearson(study: Study) -> pd.Series:
    """P-values by variant, least first. Strata are pooled."""
    study.require("a χ² test")
    genotypes, states = bits.indicators(study.packed), bits.mask(study.trait == np.arange(2)[:, None])
    tables = np.stack([np.bitwise_count(genotypes & state).sum(axis=2, dtype=int) for state in states], axis=1)
    rows, sizes = tables.sum(axis=2, keepdims=True), tables.sum(axis=1, keepdims=True)
    expected = rows * sizes / sizes.sum(axis=2, keepdims=True).clip(1)
    chi2 = ((tables - expected) ** 2 / expected.clip(1e-300)).sum(axis=(1, 2))
    p_value = chdtrc((np.count_nonzero(sizes[:, 0], axis=1) - 1).clip(1), chi2)
    return pd.Series(p_value, study.variants).iloc[np.lexsort([-chi2, p_value])]


def _lasso(study: Study, terms: Sequence[Snps]) -> list[Snps]:
    """The penalty eases until 50 terms are in. They come back by the size of their coefficients.

    P-values from a refit would rank a strong locus low whenever several of its proxies are in.
    """
    from sklearn.linear_model import Lasso

    design, trait = columns(study, terms), study.trait
    log_odds, sizes = np.full(len(trait), logit(trait.mean())), np.zeros(len(terms))
    for penalty in abs(trait @ design).max(initial=1) * EASING ** np.arange(1, 30):
        # Reweighted least squares, as in glmnet: no logistic lasso is in every release of scikit-learn and quick.
        for _ in range(NEWTON_STEPS):
            risk = expit(log_odds).clip(1e-5, 1 - 1e-5)
            near = abs((trait - risk) @ design) >= penalty * (2 - 1 / EASING)  # the strong rule: others stay out
            if near.any():
                weights = risk * (1 - risk)
                model = Lasso(penalty / weights.sum(), precompute=True, max_iter=10_000)
                model.fit(design[:, near], log_odds + (trait - risk) / weights, weights)
                log_odds, sizes = model.predict(design[:, near]), np.zeros(len(terms))
                sizes[near] = abs(model.coef_)
        if np.count_nonzero(sizes) >= min(MOST_TERMS, len(terms)):
            break
    return [terms[j] for j in np.argsort(-sizes)[: min(np.count_nonzero(sizes), MOST_TERMS)]]
