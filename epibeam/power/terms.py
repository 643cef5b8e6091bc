"""Logistic regressions on counts of minor alleles and their products."""

from collections.abc import Sequence

import numpy as np

from epibeam.data.study import Study
from epibeam.power.findings import Snps
from epibeam.scans.regression import logistic
from epibeam.significance.counting import calls_of

MOST_TERMS = 50


def dosages(study: Study, snps: Sequence[str]) -> np.ndarray:
    """(person, SNP) counts of the minor allele, with the SNP's mean for a missing call."""
    calls = calls_of(study, snps)
    called = calls >= 0
    mean = calls.sum(axis=1, where=called, keepdims=True) / called.sum(axis=1, keepdims=True).clip(1)
    filled = np.where(called, calls, mean.astype(np.float32))
    return np.subtract(2, filled, out=filled, where=mean > 1).T


def columns(study: Study, terms: Sequence[Snps]) -> np.ndarray:
    """(person, term) products of dosages, standardised."""
    snps = {snp: j for j, snp in enumerate(dict.fromkeys(snp for term in terms for snp in term))}
    counts = dosages(study, list(snps)).T
    products = np.array([counts[[snps[snp] for snp in term]].prod(axis=0) for term in terms], float)
    products = products.reshape(len(terms), study.n_people).T
    return (products - products.mean(axis=0)) / products.std(axis=0).clip(1e-9)


def bic_path(study: Study, terms: Sequence[Snps]) -> np.ndarray:
    """The BIC with the first 0, 1, 2... of up to 50 terms, less that of the intercept alone."""
    design = np.column_stack([np.ones(study.n_people), columns(study, terms[:MOST_TERMS])])
    counts, beta, bic = np.eye(2)[study.trait][None], np.zeros((1, 0, 1)), []
    for size in range(design.shape[1]):
        (log_likelihood,), beta = logistic(design[None, :, : size + 1], counts, beta)
        bic.append(size * np.log(study.n_people) - 2 * log_likelihood)
    return np.array(bic) - bic[0]
