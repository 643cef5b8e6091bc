"""Long checks of glm. DATA is the folder of public studies.

python benchmarks/glm.py pure DATA        pure interactions, some hidden among 100 null SNPs
python benchmarks/glm.py mice DATA        coat colours against their known genes
python benchmarks/glm.py crohn DATA       one candidate region, under the default prior and a lower one
python benchmarks/glm.py ancestry DATA    nine populations with different case rates
python benchmarks/glm.py unseen DATA      glm beside beam3 on simulated studies with real LD
python benchmarks/glm.py coverage N       intervals of a quantitative trait's effects, under several scales
python benchmarks/glm.py shortcut STUDY   how often Newton's method gives up on a proposal that it should accept
python benchmarks/glm.py commands STUDY   whole-process CPU time in Y, with and without ten covariates
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from jax import lax
from scipy.special import expit
from speed import process, yardstick

import epibeam as eb
from epibeam.graphs.graph import State
from epibeam.inference import moves
from epibeam.inference.chains import Chains
from epibeam.models.posterior import LogPosterior, log_posterior
from epibeam.runtime import jax_settings, native

GENES = {"albino": {"7": 87e6}, "black": {"4": 80e6, "2": 155e6, "7": 87e6, "9": 77e6}}


def fitted(name, study, model=None):
    start = time.process_time()
    idata = eb.fit(study, model or eb.models.glm())
    verdict = "converged" if eb.run_record(idata)["converged"] else f"NOT converged {eb.run_record(idata)['faults']}"
    print(f"{name}: {verdict} in {time.process_time() - start:.0f} CPU s", flush=True)
    return idata


def pure(data, only=""):
    for path in sorted([*Path(data).glob(f"gametes/*{only}*.gz"), *Path(data).glob(f"model_free/*{only}*.tsv")]):
        study = eb.read(path)
        if path.parent.name == "model_free":
            random = np.random.default_rng(0)
            null = random.binomial(2, random.uniform(0.05, 0.5, 100), (study.n_people, 100))
            ids = [*study.variants, *(f"n{j}" for j in range(100))]
            study = eb.Study.from_arrays(np.hstack([study.genotypes(), null]), study.trait, variants=ids)
        table = eb.variant_table(fitted(path.name, study))
        causal = table["id"].str.contains("P|X")
        print(f"  p_joint {table['p_joint'][causal].round(2).tolist()}, others {table['pip'][~causal].max():.2f}")


def mice(data, only=""):
    for trait, genes in GENES.items():
        if only in trait:
            idata = fitted(trait, eb.read(f"{data}/mice/hs_mice", pheno=f"{data}/mice/hs_mice.pheno", trait=trait))
            table, loci = eb.variant_table(idata), eb.locus_table(idata)
            near = [
                table["pip"][(table["chrom"] == c) & (abs(table["pos"] - at) < 5e6)].sum() for c, at in genes.items()
            ]
            print(
                f"  pip near each gene {np.round(near, 2)}; elsewhere {loci['pip'][~loci['chrom'].isin(genes)].max()}"
            )


def crohn(data):
    for prior in (0.01, None):
        idata = fitted(f"{prior=}", eb.read(f"{data}/crohn/case_pseudocontrol.bed"), eb.models.glm(prior=prior))
        print(" ", eb.locus_table(idata)[["lead", "pip"]].head(4).round(2).to_numpy().tolist(), flush=True)


def ancestry(data):
    """Everyone's chance of being a case is their population's, from 0.2 to 0.8."""
    populations = pd.read_csv(f"{data}/hapmap3/ninepop.tsv", sep="\t")
    with tempfile.TemporaryDirectory() as scratch:
        populations.assign(population=populations.index % 2).to_csv(pheno := Path(scratch, "pheno.csv"), index=False)
        read = eb.read(f"{data}/hapmap3/ninepop_chr22.vcf.gz", pheno=pheno)
    population = populations.set_index("IID")["population"][read.dataset["person"].to_numpy()].to_numpy()
    random, calls = np.random.default_rng(0), read.genotypes().to_numpy()
    base = random.permutation(np.linspace(-1.4, 1.4, 9))[pd.factorize(population)[0]]
    causal = random.choice(np.flatnonzero(abs(calls.mean(axis=0) - 0.6) < 0.1))
    labels = {"variants": read.variants, "chrom": read.dataset["chrom"], "pos": read.dataset["pos"]}
    adjusted, planted = {"covariates": pd.DataFrame({"population": population})}, np.log(2.5) * (calls[:, causal] - 0.6)
    for name, model, effect, options in (
        ("unadjusted", replace(eb.models.glm(), budget=0.05), 0, {}),
        ("glm with a covariate", None, 0, adjusted),
        ("beam3 with strata", eb.models.beam3(), 0, {"strata": population}),
        (f"glm with a covariate and {read.variants[causal]} planted", None, planted, adjusted),
    ):
        trait = (np.random.default_rng(1).random(len(base)) < expit(base + effect)).astype(int)
        loci = eb.locus_table(fitted(name, eb.Study.from_arrays(calls, trait, **labels, **options), model))
        print(" ", loci[["lead", "pip"]].head(3).round(2).to_numpy().tolist())


def unseen(data, first="100", stop="110"):
    for seed in range(int(first), int(stop)):
        study, truth = eb.simulate.paper_design("beam3", panel=f"{data}/hapmap3/ceu_tsi_chr13.vcf.gz").draw(seed)
        causal = study.index(truth.causal["id"])
        chrom, pos = (study.dataset[name].to_numpy() for name in ("chrom", "pos"))
        near = (chrom == chrom[causal, None]) & (abs(pos - pos[causal, None]) <= 50_000)
        for model in (eb.models.glm(), eb.models.beam3()):
            idata = fitted(f"{seed} {model.name}", study, model)
            pip, pairs = eb.variant_table(idata)["pip"].to_numpy(), eb.pair_table(idata)
            one, other = (near[:, study.index(pairs[name])] for name in ("id1", "id2"))
            found = [pairs["p_pair"][one[a] & other[a + 1] | one[a + 1] & other[a]].sum() >= 0.5 for a in (3, 5)]
            print(f"  loci {(near @ pip >= 0.5).sum()} pairs {sum(found)} stray {pip[~near.any(axis=0)].sum():.2f}")


def coverage(repeats):
    """1,000 people and 30 SNPs. A pair acts by its product, or by a random table, and the noise has variance 1."""
    for scales in ((0.25, 1), (0.1, 0.4)):
        model, rows = replace(eb.models.glm(prior=0.01), structure=eb.graphs.Cliques(quantitative_scales=scales)), []
        for seed in range(int(repeats)):
            random = np.random.default_rng(seed)
            calls = random.binomial(2, 0.35, (1000, 30))
            truth = random.normal(0, 0.4, 9) if seed % 2 else 0.35 * np.outer(range(3), range(3)).ravel()
            study = eb.Study.from_arrays(calls, random.normal(truth[3 * calls[:, 0] + calls[:, 1]]))
            idata = eb.fit(study, model, chains=1, draws=400)
            pair = eb.effect_table(idata).query("snps == 'snp0,snp1' and pip > 0.5")
            effects = (truth - truth[0])[truth != truth[0]]
            inside = (
                np.nan
                if pair.empty
                else pair[truth != truth[0]].eval("low <= @effects <= high", local_dict={"effects": effects}).mean()
            )
            rows.append((not pair.empty, inside, eb.variant_table(idata)["pip"][2:].sum()))
        print(scales, "found {:.2f}, covered {:.3f}, stray pip {:.3f}".format(*np.nanmean(rows, axis=0)), flush=True)


@native
def _floors_missed(target, proposal, graph, noise):
    """Give each proposal a floor just below its true value, from the same last accepted graph."""
    posterior = LogPosterior(target)

    def one(u):
        new, ratio = lax.switch(
            (u[2, -1] > 0.7).astype(int),
            [lambda *a: moves.edit((u[2, -1] * 7).astype(int), *a), moves.swap],
            u,
            graph,
            proposal,
            target.rules,
        )
        new = lax.cond(ratio > 0, lambda: new, lambda: graph)

        def evaluate(i, values):
            floor = lax.select(i == 2, values[0] - 0.01, -np.inf)
            return values.at[i].set(posterior(lax.cond(i == 1, lambda: graph, lambda: new), floor).value)

        return lax.fori_loop(0, 3, evaluate, jax.numpy.zeros(3))

    return lax.map(one, noise)


def shortcut(prefix, pheno=None, trait=None):
    with jax_settings():
        chains = Chains(eb.read(prefix, pheno=pheno, trait=trait), eb.models.glm(), 4, 0, lambda _: None)
        chains.warm_up()
        noises = np.random.default_rng(0).random((4, 1500, *moves.NOISE))
        runs = [
            _floors_missed(chains.target, chains.mixture.proposal, s.graph, u)
            for s, u in zip(chains.states, noises, strict=True)
        ]
        draws = chains.sample(50)
        graphs = draws.graphs().with_room(chains.target.capacity)
        precise = [log_posterior(chains.target, State(graphs.take(i))).value for i in range(len(graphs.size))]
    true, current, found = np.concatenate(runs).T
    plausible = true > current - 20
    errors = true[plausible] - found[plausible]
    print(f"{(errors > 0.01).sum()} of {plausible.sum()} given up")
    print(f"largest error of a draw: {abs(draws.log_posterior.ravel() - precise).max():.4f}")


def commands(prefix):
    with tempfile.TemporaryDirectory() as scratch:
        people = pd.read_csv(f"{prefix}.fam", sep=r"\s+", header=None, dtype=str)[[0, 1]].set_axis(
            ["FID", "IID"], axis=1
        )
        covariates = pd.DataFrame(np.random.default_rng(0).normal(size=(len(people), 10))).add_prefix("pc")
        people.join(covariates).to_csv(covar := Path(scratch, "covar.csv"), index=False)
        y = yardstick(prefix, scratch)[0]
        for name, options in (
            ("filling the cache", ["--draws", "8"]),
            ("alone", []),
            ("ten covariates", ["--covar", covar]),
        ):
            cpu, _, memory = process(
                [sys.executable, "-m", "epibeam", "fit", prefix, "--model", "glm", "--out", scratch, *options]
            )
            converged = eb.run_record(eb.load(f"{scratch}/posterior.nc"))["converged"]
            print(f"{name}: {cpu:.1f} s, {cpu / y:.2f} Y, {memory:.1f} GB, {converged=}", flush=True)


if __name__ == "__main__":
    checks = {check.__name__: check for check in (pure, mice, crohn, ancestry, unseen, coverage, shortcut, commands)}
    if len(sys.argv) < 3 or sys.argv[1] not in checks:
        raise SystemExit(__doc__)
    checks[sys.argv[1]](*sys.argv[2:])
