"""Long statistical checks.

python benchmarks/accuracy.py mcse STUDY [--prior P]    error over mcse, for up to 7 SNPs
python benchmarks/accuracy.py null-sum STUDY            the grouped null sum against the full one
python benchmarks/accuracy.py unseen PHASED.vcf.gz      time, power and agreement on simulated studies
"""

import argparse
import time
from dataclasses import replace

import numpy as np

import epibeam as eb
from epibeam.graphs.graph import Graph
from epibeam.models.posterior import LogPosterior
from epibeam.runtime import jax_settings, native

LARGEST = 11


def mcse(options):
    study, model = eb.read(options.input), eb.models.beam3(prior=options.prior)
    truth = eb.exact(study, model)["pip"].to_numpy()
    tables = [eb.variant_table(eb.fit(study, model, seed=seed)) for seed in range(options.repeats)]
    scores = np.array([(table["pip"] - truth) / table["mcse"] for table in tables])[:, abs(truth - 0.5) < 0.49]
    print(f"root mean square of error / mcse: {np.sqrt(np.mean(scores**2)):.2f}, from {scores.size} values")


def null_sum(options):
    study, model = eb.read(options.input), eb.models.beam3(prior=options.prior)
    idata = eb.fit(study, model)
    members, links = (np.concatenate(idata["graphs"][name].to_numpy()) for name in ("member", "links"))
    used, sizes = (idata["posterior"][name].to_numpy().ravel() for name in ("log_posterior", "size"))
    small = np.flatnonzero(sizes <= LARGEST)
    chosen = np.random.default_rng(0).choice(small, options.repeats, replace=False)
    evaluate = native(lambda target, graph: LogPosterior(target)(graph).value)
    with jax_settings():
        whole = replace(model, structure=eb.graphs.CliqueForest(group_size=LARGEST, dependence=0)).bind(study, 16)
        graphs = [Graph.of(members[i, : sizes[i]], links[i, : sizes[i], : sizes[i]], 16) for i in chosen]
        errors = abs(used[chosen] - np.array([evaluate(whole, graph) for graph in graphs]))
    print(f"{len(small) / len(sizes):.1%} of draws have at most {LARGEST} variants. Of {len(chosen)} of them,")
    print(f"the log posterior errs by {errors.mean():.1e} on average and {errors.max():.1e} at most")


def unseen(options):
    print("seed  CPU s  converged  found of 10  stray pip  gap between seeds")
    for seed in range(options.repeats):
        study, truth = eb.simulate.paper_design("beam3", panel=options.input).draw(seed)
        causal = study.index(truth.causal["id"])
        other = eb.fit(study, eb.models.beam3(), seed=1)
        start = time.process_time()
        idata = eb.fit(study, eb.models.beam3())
        seconds, table = time.process_time() - start, eb.variant_table(idata)
        chrom, pos, pip = (table[name].to_numpy() for name in ("chrom", "pos", "pip"))
        near = (chrom == chrom[causal, None]) & (abs(pos - pos[causal, None]) <= 50_000)
        gaps = [
            abs(chance - eb.traces(other, table["id"][table["locus"] == locus]).any("variant").mean())
            for locus, chance in eb.locus_table(idata)[["locus", "pip"]].itertuples(index=False)
        ]
        converged, found, stray = eb.run_record(idata)["converged"], (near @ pip >= 0.5).sum(), pip[~near.any(0)].sum()
        print(f"{seed:4} {seconds:6.1f} {converged!s:>10} {found:12} {stray:10.2f} {max(gaps, default=0):18.3f}")


if __name__ == "__main__":
    checks = {"mcse": (mcse, 200), "null-sum": (null_sum, 100), "unseen": (unseen, 10)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("input")
    parser.add_argument("--prior", type=float)
    parser.add_argument("--repeats", type=int)
    options = parser.parse_args()
    check, repeats = checks[options.check]
    options.repeats = options.repeats or repeats
    check(options)
