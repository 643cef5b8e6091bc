"""Learn how much an annotation enriches for association, and the Pitman-Yor parameters, under NumPyro's own MCMC."""

import arviz as az
import jax
import numpy as np
import numpyro
from numpyro.distributions import Beta, LogNormal, Normal
from numpyro.infer import MCMC

import epibeam as eb

study, truth = eb.simulate.planted_study()
coding = np.arange(study.n_variants) % 20 == 0
coding[study.index([variant for members in truth for variant in members])] = True


def log_odds():
    return numpyro.sample("intercept", Normal(-5, 1)) + numpyro.sample("enrichment", Normal(0, 2)) * coding


def partition():
    return eb.priors.PitmanYor(numpyro.sample("concentration", LogNormal(2, 1)), numpyro.sample("discount", Beta(2, 2)))


if __name__ == "__main__":
    kernel = eb.GraphKernel(study, eb.models.beam3(), log_odds=log_odds, partition=partition, chains=1)
    mcmc = MCMC(kernel, num_warmup=100, num_samples=200, progress_bar=False)
    with jax.enable_x64(True):
        mcmc.run(jax.random.key(0))
    idata = kernel.results(mcmc)
    print(az.summary(idata, var_names=["enrichment", "concentration", "discount", "size"]))
    print(eb.locus_table(idata))
