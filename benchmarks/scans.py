"""Statistical checks of the scans and the B statistic.

python benchmarks/scans.py top STUDY_PREFIX      the top 100 pairs beside plain logistic regressions
python benchmarks/scans.py recall                how much of the true top a scan with covariates finds
python benchmarks/scans.py b [--runs 2000]       how often the B statistic rejects a true null
"""

import argparse
from itertools import product

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, xlogy

import epibeam as eb
from epibeam.scans import b_statistic, scan


def plain_interaction(a, b, trait):
    people, cases = (np.bincount(3 * a + b, weights, 9) for weights in (None, trait))
    design = np.array([[1, i == 1, i == 2, j == 1, j == 2] for i, j in product(range(3), repeat=2)], float)

    def loss(beta):
        eta = design @ beta
        return people @ np.logaddexp(0, eta) - cases @ eta, design.T @ (people * expit(eta) - cases)

    full = (xlogy(cases, cases) + xlogy(people - cases, people - cases) - xlogy(people, people)).sum()
    return 2 * (full + minimize(loss, np.zeros(5), jac=True, options={"gtol": 1e-8}).fun)


def top(options):
    study = eb.read(options.study)
    table, wide = scan(study), scan(study, top=5000)
    calls = study.genotypes().to_numpy().T
    pairs = zip(study.index(wide["id1"]), study.index(wide["id2"]), strict=True)
    complete = ((calls[a], calls[b], (calls[[a, b]] >= 0).all(axis=0)) for a, b in pairs)
    plain = np.array([plain_interaction(a[keep], b[keep], study.trait[keep]) for a, b, keep in complete])
    print(f"largest error among the top 5,000: {abs(plain - wide['statistic']).max():.1e}")
    print(f"largest gap from the 100 best of those: {abs(np.sort(plain)[::-1][:100] - table['statistic']).max():.1e}")


def recall(options):
    """Three populations that differ in the trait and in allele frequencies, and age."""
    for kind, stat in product(("binary", "quantitative"), ("interaction", "joint")):
        random = np.random.default_rng(options.seed)
        group, age = random.integers(3, size=600), random.normal(size=600)
        ancestral = random.uniform(0.05, 0.5, 120)
        calls = random.binomial(2, random.beta(9 * ancestral, 9 * (1 - ancestral), (3, 120))[group])  # Fst 0.1
        liability = group + age + 0.5 * calls[:, 0] + random.logistic(size=600)
        trait = (liability > 2) * 1 if kind == "binary" else liability
        study = eb.Study.from_arrays(calls, trait, strata=group, covariates={"age": age})
        true, found = (scan(study, stat=stat, top=size)[:100] for size in (10**6, 100))
        print(f"{kind:13}{stat:12} {len(true.merge(found, on=['id1', 'id2']))} of the top 100 of 7,140 pairs")


B_CASES = {  # SNPs, of which given, MAF, the share of people whose last SNP copies the first, strata
    "one SNP": (1, 0, 0.3, 0, 1),
    "two": (2, 0, 0.4, 0, 1),
    "two, weak LD": (2, 0, 0.4, 0.07, 1),
    "two, strong LD": (2, 0, 0.4, 0.5, 1),
    "three": (3, 0, 0.5, 0, 1),
    "two, rare": (2, 0, 0.05, 0, 1),
    "two, three strata": (2, 0, 0.45, 0, 3),
    "two given one causal": (2, 1, 0.4, 0, 1),
    "three given two": (3, 2, 0.5, 0, 1),
    "two given one, in LD": (2, 1, 0.4, 0.5, 1),
}


def b(options):
    print(
        f"{'rejected at 5%':22} default  asymptotic  permuted   (standard error {(0.0475 / options.runs) ** 0.5:.1%})"
    )
    random = np.random.default_rng(options.seed)
    for name, (k, n_given, maf, copy, n_strata) in B_CASES.items():
        results = []
        for seed in range(options.runs):
            calls, strata = random.binomial(2, maf, (2000, k)), random.integers(n_strata, size=2000)
            calls[:, -1] = np.where(random.random(2000) < copy, calls[:, 0], calls[:, -1])
            trait = random.random(2000) < expit(0.5 * strata + 0.4 * calls[:, 0] * (n_given > 0) - 0.3)
            study = eb.Study.from_arrays(calls, trait * 1, strata=strata if n_strata > 1 else None)
            result = b_statistic(study, study.variants, given=study.variants[:n_given], permutations=199, seed=seed)
            results.append((result.p_value <= 0.05, result.p_asymptotic <= 0.05, result.method == "permutation"))
        print(f"{name:22}", *(f"{share:8.1%} " for share in np.mean(results, axis=0)), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=("top", "recall", "b"))
    parser.add_argument("study", nargs="?")
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    globals()[arguments.check](arguments)
