"""A score with a prior count of one in every cell, checked against enumeration and fitted."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.special import gammaln

import epibeam as eb


class Uniform(NamedTuple):
    log_factorial: jnp.ndarray | None = None

    def bind(self, n_people):
        return Uniform(gammaln(jnp.arange(n_people + 1) + 1.0))

    def cell(self, counts, k):
        return jnp.stack([self.log_factorial[counts].sum(), self.log_factorial[counts.sum()]])

    def total(self, counts, k):
        terms = gammaln(3.0**k) - gammaln(jnp.append(counts, counts.sum()) + 3.0**k)
        return jnp.stack([terms[:-1].sum(), terms[-1]])


model = replace(eb.models.beam3(), name="uniform", score=Uniform())

if __name__ == "__main__":
    study, (_, pair) = eb.simulate.planted_study()
    report = eb.check(study.select([*pair, "snp0", "snp1", "snp2"]), model)
    assert report["agrees"].all(), report.head()
    print(eb.locus_table(eb.fit(study, model)))
