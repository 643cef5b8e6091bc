"""How well the diagnosis and the credible sets do their jobs.

python benchmarks/diagnostics.py early                 chains that start in different modes and stop early
python benchmarks/diagnostics.py hidden                one chain starts in a mode that the others cannot find
python benchmarks/diagnostics.py converged [DRAWS]     false alarms
python benchmarks/diagnostics.py coverage [PHASED_VCF] credible sets that hold a causal SNP
"""

import argparse

import numpy as np
import pandas as pd

import epibeam as eb
from epibeam.diagnostics.diagnosis import diagnose
from epibeam.fitting import Fit
from epibeam.graphs.graph import Graph, State
from epibeam.runtime import jax_settings


def started_from(run, modes, draws):
    """Whether a run is flagged, and whether a disagreeing chain is named, when each chain starts with one clique."""
    chains = run.chains
    graphs = [Graph.of(chains.study.index(mode), np.ones((len(mode),) * 2), chains.target.capacity) for mode in modes]
    chains.states = [State(graph) for graph in graphs]
    found = diagnose(run.results(run.judged(chains.sample(draws), {}), draws))
    return {"flagged": not found.converged, "chain named": len(found.disagreements) > 0}


def early(seed, _):
    """Draws are one step apart, so that their number alone does not give the run away."""
    study, (single, pair) = eb.simulate.planted_study(variants=120, people=1000, seed=seed)
    with jax_settings():
        run = Fit(study, eb.models.beam3(), 4, seed, False)
        run.chains.thin = 1
        return [{"draws": n} | started_from(run, [(), single, pair, single + pair], n) for n in (25, 100, 400)]


def hidden(seed, _):
    """The risk follows the parity of four SNPs' heterozygosity, and no three of them show anything."""
    random = np.random.default_rng(seed)
    genotypes = random.binomial(2, 0.5, (3000, 120))
    odd = (genotypes[:, :4] == 1).sum(axis=1) % 2
    study = eb.Study.from_arrays(genotypes, (random.random(len(odd)) < 0.2 + 0.6 * odd).astype(int))
    with jax_settings():
        run = Fit(study, eb.models.beam3(prior=0.01), 4, seed, False)
        return [{"draws": 400} | started_from(run, [study.variants[:4], (), (), ()], 400)]


def converged(seed, draws):
    """A run that stops when it has converged passes most checks by construction; one of a fixed length does not."""
    study, _ = eb.simulate.planted_study(variants=120, people=1000, seed=seed)
    idata = eb.fit(study, eb.models.beam3(), draws=draws and int(draws), seed=seed)
    return [{"draws": draws or "until converged", "flagged": not diagnose(idata).converged}]


def coverage(seed, path):
    """Every locus with a `pip` of 0.5 or more counts, so a false locus is a miss."""
    if path:
        study, truth = eb.simulate.paper_design("beam3", panel=path).draw(seed)
        causal = set(truth.causal["id"])
    else:
        study, truth = eb.simulate.planted_study(variants=120, people=500, seed=seed)
        causal = {variant for members in truth for variant in members}
    idata = eb.fit(study, eb.models.beam3(), seed=seed)
    loci, passed = eb.locus_table(idata), diagnose(idata).converged
    sets = [set(snps.split(",")) for snps in loci["snps"][loci["pip"] >= 0.5]]
    return [{"passed": passed, "holds a causal SNP": bool(snps & causal), "set size": len(snps)} for snps in sets]


if __name__ == "__main__":
    checks = {check.__name__: check for check in (early, hidden, converged, coverage)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("input", nargs="?")
    parser.add_argument("--repeats", type=int, default=40)
    options = parser.parse_args()
    seeds = range(options.repeats)
    table = pd.DataFrame([row for seed in seeds for row in checks[options.check](seed, options.input)])
    groups = table.groupby(table.columns[0], sort=False)
    print(groups.mean().assign(count=groups.size()).round(3).to_string())
