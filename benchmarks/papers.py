"""The papers' simulation studies, and calibration, for docs/results.md.

    python benchmarks/papers.py PART --panel CHR9.vcf.gz CHR13.vcf.gz --out DIR [--methods A B] [--replicates N]

It runs the part, resuming from DIR, and then prints its tables and draws its figures from all that DIR holds.
`--methods` with no name only prints and draws. A method with 0 replicates here runs only if it is named.
"""

import argparse
import sys
import time
import warnings
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import combinations, product
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import xarray as xr
from papers_show import SHOW

import epibeam as eb
from epibeam import models, power, significance
from epibeam.power import Findings, Posterior
from epibeam.power.terms import dosages
from epibeam.simulate import Design, Logistic, Mosaic, Unlinked, paper_design

MARKOV = list(product(("control", "additive", "multiplicative"), (0.1, 0.25, 0.4)))
SUBMODELS = list(product((0.7, 1), (0.05, 0.1, 0.2, 0.5)))


def beam3(panel):
    """Zhang (2012), sections 3.1 to 3.4. Like every part, it gives designs, and methods with their replicates."""
    designs = {f"MAF {maf}": paper_design("beam3", panel=panel, maf=maf) for maf in (0.05, 0.1, 0.2)}
    return designs, {
        "beam3": (models.beam3(), 50),
        "glm": (models.glm(), 4),
        "beam1": (models.beam1(), 10),
        "beam2": (Posterior(models.beam2(), chains=1, draws=200), 3),
        "chi-square": (power.chi_square, 50),
        "lasso": (power.lasso, 20),
        "pairwise lasso": (partial(power.lasso, pairwise=True), 20),
        "forest": (partial(power.forest, trees=200), 0),
        "SuSiE": (power.susie, 0),
        "BOOST": (power.boost, 0),
    }


def large(panel):
    """Zhang (2012), section 3.5."""
    methods = beam3(panel)[1]
    counts = {"beam3": 10, "glm": 0, "chi-square": 10, "lasso": 10, "pairwise lasso": 10}
    designs = {"100,000 SNPs": paper_design("beam3-large", panel=panel)}
    return designs, {name: (methods[name][0], count) for name, count in counts.items()}


def b_tests(idata, study):
    """BEAM's tests, as Tang et al. (2009) ran them: the B statistic of every set of up to three candidates."""
    candidates = eb.variant_table(idata).query("pip >= 0.2").nlargest(6, "pip")["id"]
    rows = [
        (",".join(snps), eb.b_statistic(study, snps, method="asymptotic")["p_value"] * comb(study.n_variants, size))
        for size in (1, 2, 3)
        for snps in combinations(candidates, size)
    ]
    return pd.DataFrame(rows, columns=["cores", "p_adjusted"])


def epimode(_):
    """Tang et al. (2009), figures 2 and 4A."""
    designs = {
        f"{model}, r2 {r2}, MAF {maf}": paper_design(f"epimode{model}", maf=maf, r2=r2)
        for model in (*"1234567", "5-extended")
        for r2, maf in SUBMODELS
    }
    return designs, {
        "epimode": (models.epimode(), 2),
        "beam1": (Posterior(models.beam1(), test=b_tests), 1),
        "stepwise": (power.stepwise, 6),
        "chi-square": (power.chi_square, 6),
    }


def permuted(idata, study):
    """The paper's p-value, against the likeliest modules of the same size."""
    tests = eb.permutation_test(idata, study, models.epimode(), permutations=19)
    return tests.assign(p_adjusted=tests["p_value"])


def permutation(panel):
    """Tang et al. (2009), figures 3 and 4B, at the two settings whose power their text gives."""
    designs = {name: epimode(panel)[0][name] for name in ("5, r2 1, MAF 0.1", "5-extended, r2 0.7, MAF 0.1")}
    methods = {"selection": models.epimode(), "permutation": Posterior(models.epimode(), test=permuted)}
    return designs, {name: (method, 6) for name, method in methods.items()}


@lru_cache(100)
def best_ten(study):
    return list(significance.rank_variants(study, top=10)["id"])


def stage_one(study, seed):
    """Calls the best ten significant, so that `power` is the share of studies with both causal SNPs among them."""
    return Findings(p_adjusted={(snp,): 0.0 for snp in best_ten(study)})


def exact(study, seed):
    tests = significance.exact_tests(study, combinations(best_ten(study), 2), seed=seed)
    return Findings(p_adjusted={(row.id1, row.id2): row.p_value * len(tests) for row in tests.itertuples()})


def logistic_table(study, seed):
    """The likelihood ratio of the full table against the main effects of genotypes: up to 4 degrees of freedom."""
    hits = eb.scan(study.select(best_ten(study)))
    return Findings(p_adjusted={(row.id1, row.id2): row.p_value * len(hits) for row in hits.itertuples()})


def logistic_product(study, seed):
    """Wald's test of the product of two allele counts, beside the counts."""
    counts, found = pd.DataFrame(dosages(study, best_ten(study)), columns=best_ten(study), dtype=int), {}
    for pair in combinations(counts, 2):
        cell = 3 * counts[pair[0]] + counts[pair[1]]
        table = np.bincount(2 * cell + 1 - study.trait, minlength=18).reshape(9, 2)
        a, b = np.divmod(used := np.flatnonzero(table.any(axis=1)), 3)
        design, p_value = np.column_stack([a**0, a, b, a * b]), 1.0
        if np.linalg.matrix_rank(design) == 4:
            p_value = sm.GLM(table[used], design, sm.families.Binomial()).fit().pvalues[-1]
        found[pair] = p_value * comb(counts.shape[1], 2)
    return Findings(p_adjusted=found)


def markov(panel):
    """Malaspinas and Uhler, figure 2, left and middle."""
    designs = {f"{name}, MAF {maf}": paper_design(name, panel=panel, maf=maf) for name, maf in MARKOV}
    return designs, {"exact": (exact, 50), "stage one": (stage_one, 50)}


def causal_pair(_):
    """Their figure 2, right."""
    designs = {
        f"{name}, MAF {maf}": replace(paper_design(name, maf=maf), genotypes=Unlinked(2, maf=maf))
        for name, maf in MARKOV
    }
    return designs, {"exact": (exact, 50)}


def roc(panel):
    """Their figure 3, on the same studies."""
    designs = {name: design for name, design in markov(panel)[0].items() if name.startswith("multiplicative")}
    return designs, {
        "exact": (exact, 50),
        "logistic, 4 df": (logistic_table, 50),
        "logistic, 1 df": (logistic_product, 50),
    }


@dataclass(frozen=True)
class RandomTruth:
    """1,000 SNPs, each causal with the models' default chance, in sets drawn from beam3's Pitman-Yor prior.

    A set adds the product of its allele counts to the log odds, with a Normal(0, 0.4²) coefficient.
    """

    panel: tuple = ()

    def draw(self, seed):
        random, sets = np.random.default_rng([seed, 1]), []
        for snp in range(n_causal := random.binomial(1000, 0.01)):
            weights = np.array([len(members) - 0.5 for members in sets] + [10 + 0.5 * len(sets)])
            if (chosen := random.choice(len(weights), p=weights / weights.sum())) == len(sets):
                sets.append([])
            sets[chosen].append(f"X{snp + 1}")
        formula = " + ".join(f"{random.normal(0, 0.4):.4f}*{'*'.join(members)}" for members in sets) or "0"
        disease = Logistic(formula, maf=random.uniform(0.05, 0.5, max(n_causal, 1)).tolist())
        placement = random.integers(1, 11, n_causal).tolist() or None
        genotypes = Mosaic(self.panel, regions=(100,) * 10, placement=placement) if self.panel else Unlinked(1000)
        return Design(genotypes, disease).draw(seed)


def calibration(panel):
    designs = {"unlinked SNPs": RandomTruth(), "HapMap LD": RandomTruth(tuple(panel))}
    return designs, {
        "beam3": (models.beam3(), 50),
        "glm": (models.glm(), 30),
        "beam1": (models.beam1(), 30),
        "beam2": (Posterior(models.beam2(), chains=2, draws=300), 15),
        "epimode": (Posterior(models.epimode(), chains=2, draws=300), 15),
    }


PARTS = {part.__name__: part for part in (beam3, large, epimode, permutation, markov, causal_pair, roc, calibration)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--panel", nargs="+", required=True, help="phased VCF files")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--methods", nargs="*")
    parser.add_argument("--replicates", type=int, help="for every method, in place of the numbers in this file")
    parser.add_argument("--figures", type=Path, default=Path(__file__).parents[1] / "docs" / "figures")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="statsmodels")  # of sparse tables that separate cases from controls

    designs, methods = PARTS[options.part](options.panel)
    files = {name: options.out / f"{options.part}-{name}.nc" for name in methods}
    if chosen := [name for name in methods if methods[name][1]] if options.methods is None else options.methods:
        start = time.process_time()
        result = power.run(
            designs,
            {name: methods[name][0] for name in chosen},
            replicates=options.replicates or {name: methods[name][1] for name in chosen},
            checkpoint=options.out / "replicates",
            progress=sys.stderr.isatty(),
        )
        for name in chosen:
            result.drop_vars("seed").sel(analysis=[name]).to_netcdf(files[name], engine="h5netcdf")
        print(f"{options.part}, {', '.join(chosen)}: {time.process_time() - start:.0f} CPU s")
    saved = [xr.load_dataset(path) for path in files.values() if path.exists()]
    SHOW[options.part](xr.concat(saved, "analysis", data_vars="all", join="outer"), options.figures)


if __name__ == "__main__":
    main()
