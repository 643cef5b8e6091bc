"""Long checks of the exact tests.

python benchmarks/exact_tests.py level [--runs 10000] [--only 0.25]   rejections where there is no interaction
python benchmarks/exact_tests.py selection [--runs 1000]              family-wise error of the two-stage procedure
python benchmarks/exact_tests.py tail [--runs 400]                    the sampler against enumeration
python benchmarks/exact_tests.py walk [--runs 200]                    the paper's walk against enumeration
"""

import argparse
import time
from math import comb

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import epibeam as eb
from epibeam import significance
from epibeam.simulate.planted import BLOCK, linked_genotypes

# MAF: (α = β, ε), for an effect size of 1 and a prevalence of 0.5. The paper has all but the first.
ADDITIVE = {0.05: (2.0, 0.87), 0.1: (2.027585, 0.759446), 0.25: (2.066604, 0.488647), 0.4: (2.089433, 0.309114)}
PAIR_NULLS = ["XY,XD,YD", "X,Y,D", "XY,D", "XD,Y", "X,YD", "XY,YD", "XY,XD", "XD,YD", "additive", "multiplicative"]
X, Y = np.indices((3, 3))


def hardy_weinberg(maf):
    return np.array([(1 - maf) ** 2, 2 * maf * (1 - maf), maf**2])


def proxy(maf, r):
    """Pr(proxy's genotype | genotype), where each allele is copied with chance r and otherwise drawn afresh."""
    alleles = r * np.eye(2) + (1 - r) * np.array([1 - maf, maf])
    return np.array([np.convolve(alleles[a], alleles[b]) for a, b in ((0, 0), (0, 1), (1, 1))])


def scenarios():
    """Each as the population's (genotype, genotype, state) frequencies."""

    def states(odds):
        return np.stack([1 / (1 + odds), odds / (1 + odds)], axis=-1)

    for maf, (alpha, epsilon) in ADDITIVE.items():
        genotypes = hardy_weinberg(maf)
        yield f"additive, MAF {maf}", np.outer(genotypes, genotypes)[..., None] * states(epsilon * alpha ** (X + Y))
    causal = hardy_weinberg(0.25)[:, None] * states(0.5 * 3.0 ** np.arange(3))
    yield "causal SNP and its proxy, r² 0.64", np.einsum("ik,ij->ijk", causal, proxy(0.25, 0.8))
    yield "two proxies of a causal SNP", np.einsum("ck,ci,cj->ijk", causal, proxy(0.25, 0.8), proxy(0.25, 0.8))
    recessive = hardy_weinberg(0.25)[:, None] * states(np.array([0.5, 0.5, 10]))
    yield "two proxies of a recessive one", np.einsum("ck,ci,cj->ijk", recessive, proxy(0.25, 0.6), proxy(0.25, 0.6))


def case_control(random, population):
    groups = [random.multinomial(400, (state / state.sum()).ravel()) for state in np.moveaxis(population, -1, 0)]
    return np.stack(groups, axis=-1).reshape(3, 3, 2)


def level(options):
    for name, population in scenarios():
        if options.only in name:
            random = np.random.default_rng(options.seed)
            p = np.array(
                [significance.exact_test(case_control(random, population)).p_value for _ in range(options.runs)]
            )
            rates = [f"{(p <= a).mean():.4f} (at most {ceiling(a, len(p)):.4f})" for a in (0.05, 0.01, 0.001)]
            print(f"{name:36}", *rates, sep="  ", flush=True)


def ceiling(alpha, runs):
    return alpha + 3 * np.sqrt(alpha * (1 - alpha) / runs)


def selection(options):
    """Two-stage analyses of 800 people at 1,000 SNPs in blocks of LD, with no interaction."""
    random = np.random.default_rng(options.seed)
    pool = linked_genotypes(random, 1000, 8000)
    common = np.flatnonzero(abs(pool.mean(axis=0) / 2 - 0.3) < 0.1)
    for null, effect in (("XY,XD,YD", 0.0), ("XY,XD,YD", 0.7), ("XY,D", 0.0)):
        name = f"{null}, {'two main effects' if effect else 'no effect'}"
        if options.only not in name:
            continue
        rejected = np.zeros(3)
        for _ in range(options.runs):
            people, causal = pool[random.choice(len(pool), 800, replace=False)], random.choice(common, 2, replace=False)
            trait = (random.random(800) < expit(effect * (people[:, causal].sum(axis=1) - 1.2))).astype(int)
            study = eb.Study.from_arrays(people, trait)
            tests = significance.two_stage(study, null=null)
            # Two SNPs of one block that tag a causal SNP outside the pair do interact, so rejecting them is no error.
            pairs = np.column_stack([study.index(tests[name]) for name in ("id1", "id2")])[..., None]
            phantom = ((pairs // BLOCK == causal // BLOCK) & (pairs != causal)).all(axis=1).any(axis=1) & (effect > 0)
            hit, naive = tests["p_adjusted"] <= 0.05, tests["p_value"] * comb(10, 2) <= 0.05
            rejected += hit[~phantom].any(), naive[~phantom].any(), hit[phantom].any()
        rates = "phantom {2:.3f}; false by 45 p {1:.3f}, by p_adjusted {0:.3f}".format(*rejected / options.runs)
        print(f"{name:28} {rates} (at most {ceiling(0.05, options.runs):.3f})", flush=True)


def drawn_table(random, people, shape, effect):
    """A table with main effects, and an interaction of about this size on the scale of its own standard error."""
    frequencies = np.prod(np.meshgrid(*(hardy_weinberg(random.uniform(0.15, 0.5)) for _ in shape[:-1])), axis=0)
    noise = random.normal(size=shape) * (0.1 + effect / np.sqrt(people * frequencies[..., None] + 5))
    return random.multinomial(people, (frequencies[..., None] * softmax(noise, axis=-1)).ravel()).reshape(shape)


def tail(options):
    """Tables whose fibres are as large as can be enumerated in a second or so."""
    random = np.random.default_rng(options.seed)
    kinds = [("XY,XD,YD", (3, 3, 2), 3000), ("XY,XD,YD", (3, 3, 3), 160), (None, (3, 3, 3, 2), 700)]
    kinds += zip(PAIR_NULLS[1:], [(3, 3, 2)] * 9, (28, 85, 45, 45, 250, 250, 85, 330, 800), strict=True)
    rows = []
    for run in range(options.runs):
        null, shape, people = kinds[run % len(kinds)]
        table = drawn_table(random, people, shape, random.uniform(2, 12))
        exact = significance.exact_test(table, null=null, method="enumerate").p_value
        start = time.process_time()
        found = significance.exact_test(table, null=null, method="sample", seed=run)
        rows.append((exact, found.p_value, found.p_error, time.process_time() - start))
    compare(rows, [0, 1e-30, 1e-12, 1e-8, 1e-4, 1])


def walk(options):
    random = np.random.default_rng(options.seed)
    rows = []
    for run in range(options.runs):
        table = drawn_table(random, 800, (3, 3, 2), random.uniform(0, 3))
        start = time.process_time()
        found = significance.exact_test(table, method="walk", seed=run)
        seconds = time.process_time() - start
        rows.append((significance.exact_test(table).p_value, found.p_value, found.p_error, seconds))
    compare(rows, [0, 1e-4, 1e-2, 1])


def compare(rows, edges):
    runs = pd.DataFrame(rows, columns=["exact", "p", "error", "seconds"])
    gap = abs(runs["p"] - runs["exact"])
    runs = runs.assign(off=gap / runs["exact"], outside=gap > 3 * runs["error"])
    summary = runs.groupby(pd.cut(runs["exact"], edges), observed=True).agg(
        tables=("off", "size"),
        median_off=("off", "median"),
        worst_off=("off", "max"),
        beyond_3_errors=("outside", "sum"),
        median_seconds=("seconds", "median"),
    )
    print(summary.to_string(float_format="{:.3g}".format))


def main():
    checks = {level: 10_000, selection: 1000, tail: 400, walk: 200}
    names = {check.__name__: check for check in checks}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=names)
    parser.add_argument("--runs", type=int)
    parser.add_argument("--only", default="", help="run the cases with this in their name")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.runs = options.runs or checks[names[options.check]]
    names[options.check](options)


if __name__ == "__main__":
    main()
