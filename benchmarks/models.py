"""The published models and users' own parts, beside each other.

python benchmarks/models.py permuted STUDY   the strongest locus of each model with the trait permuted
python benchmarks/models.py modules N        recovery of two modules with their LD sets, in N simulated studies
python benchmarks/models.py annotations N    coverage and power of a NumPyro prior, in N simulated studies; add "mild"
python benchmarks/models.py permutations N   the level of the permutation test, in N null studies
python benchmarks/models.py blocks STUDY     beam2's boundaries against the published ones in blocks.tsv beside it
"""

import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import numpyro
import pandas as pd
from numpyro.distributions import Normal
from scipy.special import expit

import epibeam as eb

OTHERS = ("beam1", "beam2", "epimode")


def permuted(prefix):
    study = eb.read(prefix)
    for seed, name in enumerate(OTHERS):
        idata = eb.fit(
            study.with_trait(np.random.default_rng(seed).permutation(study.trait)), getattr(eb.models, name)()
        )
        strongest = eb.locus_table(idata)[["chrom", "start", "pip", "p_joint"]].head(3).to_numpy().tolist()
        print(name, "converged" if eb.run_record(idata)["converged"] else "not converged", strongest, flush=True)


def modules(repeats):
    rows = []
    for seed in range(int(repeats)):
        study, truth = eb.simulate.module_study(seed=seed)
        idata, proxy = eb.fit(study, eb.models.epimode()), dict(truth["ld_sets"])
        table, variants = eb.module_table(idata), eb.variant_table(idata).set_index("id")
        members = [frozenset(both.split(",")) for both in table["cores"] + "," + table["peripherals"]]
        chances = table["p_module"].where(table["kind"] == "epistatic", 0).groupby(np.array(members)).sum()
        found = [chances.get(frozenset([*cores, *map(proxy.get, cores)]), 0) > 0.5 for cores in truth["modules"]]
        in_ld = variants["p_ld_module"][np.ravel(truth["ld_modules"])] > 0.5
        rows.append((eb.run_record(idata)["converged"], np.mean(found), in_ld.mean()))
    print("converged {:.0%}, whole modules {:.0%}, LD modules {:.0%}".format(*np.mean(rows, axis=0)))


def annotations(repeats, enrichment="strong", people=2000):
    """Sixty variants are annotated. Causal ones have an odds ratio of 1.35 for each allele."""
    n, intercept, truth = {"strong": (1200, -6, 4.0), "mild": (600, -5, 2.5)}[enrichment]
    annotated = np.arange(n) % (n // 60) == 0

    def log_odds():
        return numpyro.sample("intercept", Normal(-5, 1.5)) + numpyro.sample("beta", Normal(0, 3)) * annotated

    run, rows = None, []
    for seed in range(int(repeats)):
        random = np.random.default_rng(seed)
        causal = random.random(n) < expit(intercept + truth * annotated)
        calls = random.binomial(2, random.uniform(0.2, 0.5, n), (people, n))
        signal = np.log(1.35) * calls[:, causal].sum(axis=1)
        study = eb.Study.from_arrays(calls, (random.random(people) < expit(signal - signal.mean())).astype(int))
        kernel = eb.GraphKernel(study, log_odds=log_odds, chains=1)
        with jax.enable_x64(True):
            data = kernel.data()
            if run is None:  # MCMC would compile again for each study, so one kernel and its tuning serve them all
                state, run = kernel.init(jax.random.key(0), 200, None, (data,), {}), jax.jit(partial(_sample, kernel))
            state, sites = run(state, data)
        low, high = np.quantile(sites["beta"][200:], [0.025, 0.975])
        pip = np.bincount(np.ravel(sites["_variants"][200:]) + 1, minlength=n + 1)[1:] / 600
        flat = eb.variant_table(eb.fit(study, eb.models.beam3(), chains=1, draws=300))
        found = pip > 0.5, flat["pip"].to_numpy() > 0.5
        rows.append((low < truth < high, causal.sum(), *((f & c).sum() for c in (causal, ~causal) for f in found)))
        print(seed + 1, np.mean(rows, axis=0).round(2), end="\r", file=sys.stderr)
    names = ["covered", "causal", "found", "found by the flat prior", "false", "false by the flat prior"]
    print(pd.DataFrame(rows, columns=names).mean().to_string())


def _sample(kernel, state, data):
    def step(state, _):
        state = kernel.sample(state, (data,), {})
        return state, state.z

    return jax.lax.scan(step, state, length=800)


def permutations(repeats):
    """The level of the test, on small studies with no signal."""
    smallest, model = [], eb.models.beam3(prior=0.05)
    for seed in range(int(repeats)):
        random = np.random.default_rng(seed)
        study = eb.Study.from_arrays(random.binomial(2, 0.3, (400, 20)), random.permutation(400) % 2)
        table = eb.permutation_test(eb.fit(study, model), study, model, permutations=9, seed=seed)
        smallest.append(table["p_adjusted"].to_numpy().min(initial=1))
    print({level: float(np.mean(np.array(smallest) <= level)) for level in (0.1, 0.2, 0.5)})


def blocks(prefix):
    published = pd.read_csv(Path(prefix).with_name("blocks.tsv"), sep="\t")["daly_block"].to_numpy()
    idata = eb.fit(eb.read(prefix), eb.models.beam2())
    p = eb.variant_table(idata)["p_boundary"].to_numpy()
    print("converged:", eb.run_record(idata)["faults"] or True, f"; {p.sum():.1f} blocks expected")
    inside = np.append(False, (published[1:] == published[:-1]) & (published[1:] > 0))
    print(f"mean p_boundary: {p[1:][~inside[1:]].mean():.2f} between published blocks, {p[inside].mean():.2f} within")
    for block in range(2, published.max() + 1):
        gap = np.arange(np.flatnonzero(published == block - 1)[-1], np.flatnonzero(published == block)[0]) + 1
        print(f"before block {block}: {p[gap].sum():.2f}; within 2 variants: {p[gap[0] - 2 : gap[-1] + 3].sum():.2f}")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (permuted, modules, annotations, permutations, blocks)}
    if len(sys.argv) < 3 or sys.argv[1] not in checks:
        raise SystemExit(__doc__)
    checks[sys.argv[1]](*sys.argv[2:])
