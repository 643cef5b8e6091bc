"""A partition prior that expects interactions to be pairs, checked against enumeration and compared with BEAM3."""

from dataclasses import replace

import jax.numpy as jnp

import epibeam as eb


class FavourPairs:
    def log_count(self, cliques, variants):
        return cliques * jnp.log(5.0)

    def log_clique(self, size):
        return -jnp.abs(size - 2.0)


model = replace(eb.models.beam3(), name="pairs", structure=eb.graphs.CliqueForest(partition=FavourPairs()))

if __name__ == "__main__":
    study, (_, pair) = eb.simulate.planted_study()
    few = study.select([*pair, "snp0", "snp1", "snp2"])
    report = eb.check(few, replace(model, inclusion=eb.priors.Bernoulli(0.99)))
    assert report["agrees"].all(), report.head()
    print(eb.comparison_table(eb.compare(study, [eb.models.beam3(), model])).to_string())
