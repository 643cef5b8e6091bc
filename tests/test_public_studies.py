"""Known answers on public studies, and brute-force posteriors computed elsewhere."""

import json

import numpy as np
import pytest

import epibeam as eb

COLUMNS = {"pip", "p_joint", "p_boundary", "p_peripheral", "p_ld_module"}
REFERENCES = {
    "beam3": ("unlinked", "tight_ld", "missing", "strata", "strata_pair"),
    "beam1": ("linked", "missing", "unlinked"),
    "beam2": ("blocks", "missing"),
    "epimode": ("missing", "modules"),
    "glm": ("covariate", "linked"),
}


@pytest.fixture(params=[f"{model}_{name}" for model, names in REFERENCES.items() for name in names])
def reference(request, shared):
    folder, name = shared / "reference/posteriors", request.param
    expected = json.loads((folder / "expected.json").read_text())[name]
    strata = {"covar": folder / f"{name}.covar", "strata": expected["strata"]} if "strata" in expected else {}
    strata |= {"covar": folder / f"{name}.covar", "covar_name": expected["covar"]} if "covar" in expected else {}
    return eb.read(folder / name, **strata), getattr(eb.models, expected["model"])(prior=expected["prior"]), expected


def test_exact_matches_the_reference(reference):
    study, model, expected = reference
    found = eb.exact(study, model)
    for name in expected.keys() & {*COLUMNS, "p_pair"}:
        assert found[name].to_numpy() == pytest.approx(np.array(expected[name]), abs=1e-5)
    if "log_bf_all" in expected:
        assert float(found["log_bayes_factor"][-1]) == pytest.approx(expected["log_bf_all"], abs=1e-5)


def test_the_sampler_matches_the_reference(reference):
    study, model, expected = reference
    idata = eb.fit(study, model, draws=4000)
    for name in expected.keys() & COLUMNS:
        assert eb.variant_table(idata)[name].to_numpy() == pytest.approx(expected[name], abs=0.02)
    pairs, p_pair = eb.pair_table(idata), np.zeros_like(expected["p_pair"])
    p_pair[study.index(pairs["id1"]), study.index(pairs["id2"])] = pairs["p_pair"]
    assert p_pair + p_pair.T == pytest.approx(np.array(expected["p_pair"]), abs=0.02)


@pytest.fixture(scope="module", params=["beam3", "glm"])
def model(request):
    return getattr(eb.models, request.param)()


@pytest.fixture(scope="module")
def paper10k(shared, model):
    study = eb.read(shared / "data/studies/paper10k")
    causal = study.index(json.loads((shared / "data/studies/paper10k.truth.json").read_text())["causal"])
    chrom, pos = (study.dataset[name].to_numpy() for name in ("chrom", "pos"))
    near = (chrom == chrom[causal, None]) & (abs(pos - pos[causal, None]) <= 50_000)
    return study, near, eb.fit(study, model)


def test_paper10k_gives_its_causal_variants_and_pairs(paper10k, model):
    study, near, idata = paper10k
    pip, pairs = eb.variant_table(idata)["pip"].to_numpy(), eb.pair_table(idata)
    assert eb.run_record(idata)["converged"]
    assert (near @ pip >= 0.5).sum() >= 9
    assert pip[~near.any(axis=0)].sum() <= {"beam3": 1.5, "glm": 2.0}[model.name]
    for one, other in ((3, 4), (5, 6)):
        found = near[one, study.index(pairs["id1"])] & near[other, study.index(pairs["id2"])]
        assert pairs["p_pair"][found].sum() >= 0.5


def test_two_seeds_agree_on_every_locus_of_paper10k(paper10k, model):
    study, _, first = paper10k
    second = eb.fit(study, model, seed=1)
    for one, other in ((first, second), (second, first)):
        variants = eb.variant_table(one)
        for locus, pip in eb.locus_table(one)[["locus", "pip"]].itertuples(index=False):
            members = variants["id"][variants["locus"] == locus]
            assert float(eb.traces(other, members).any("variant").mean()) == pytest.approx(pip, abs=0.1)


def test_paper10k_with_its_trait_permuted_has_no_locus(paper10k, model):
    permuted = paper10k[0].with_trait(np.random.default_rng(0).permutation(paper10k[0].trait))
    assert (eb.locus_table(eb.fit(permuted, model))["pip"] < 0.5).all()


@pytest.mark.parametrize("name", ["2way_1000snps", "2way_missing", "two_pairs_50", "3way"])
def test_pure_epistasis_is_found(shared, model, name):
    if (model.name, name) == ("glm", "two_pairs_50"):
        pytest.skip("it takes minutes, so benchmarks/glm.py has it")
    table = eb.variant_table(eb.fit(eb.read(shared / f"data/gametes/{name}.tsv.gz"), model))
    assert (table["p_joint"] > 0.9).tolist() == table["id"].str.contains("P").tolist()


def test_a_pure_pair_is_found_among_ten_thousand_variants(shared, paper10k, model):
    gametes = eb.read(shared / "data/gametes/2way_1000snps.tsv.gz")
    calls = paper10k[0].genotypes().to_numpy()[np.random.default_rng(0).permutation(2000)[:1600]]
    calls[:, [1234, 8765]] = gametes.select(["P1", "P2"]).genotypes()
    table = eb.variant_table(eb.fit(eb.Study.from_arrays(calls, gametes.trait), model))
    assert table.index[table["p_joint"] > 0.9].tolist() == [1234, 8765]


def test_crohn_gives_one_firm_signal_for_its_many_proxies(shared):
    idata = eb.fit(eb.read(shared / "data/crohn/case_pseudocontrol.bed"), eb.models.beam3())
    variants = eb.variant_table(idata).set_index("id")
    assert eb.run_record(idata)["converged"]
    assert (eb.locus_table(idata)["pip"] > 0.9).sum() == 1
    assert variants["locus"]["IGR2063b_1"] == 1
    assert variants["pip"].max() < 0.5
