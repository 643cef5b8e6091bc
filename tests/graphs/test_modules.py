from collections import Counter
from functools import cache
from itertools import combinations, product
from math import comb, exp, factorial, log

import networkx as nx
import numpy as np
import pytest
from plain import log_m, partitions, small_study
from scipy.special import softmax

import epibeam as eb
from epibeam.diagnostics.summaries import stored_draws

CHROM, POS = [1, 1, 2, 3], [1, 900_000, 5, 5]


def placed_study(people, **options):
    study = small_study(2, variants=4, people=people, **options)
    return eb.Study.from_arrays(study.genotypes(), study.trait, chrom=CHROM, pos=POS, strata=study.dataset["stratum"])


def plain_epimode(study, prior):
    """{(each variant's core, the epistatic modules' cores): log weight}."""
    calls, strata = study.genotypes().to_numpy(), study.dataset["stratum"].to_numpy()
    apart, together = (study.trait == 0, study.trait == 1), (study.trait >= 0,)

    def m(members, groups):
        tables = (calls[people & (strata == s)][:, list(members)] for people in groups for s in set(strata))
        return sum(log_m(table, 0.5 * 3 ** len(members), 1.5) for table in tables)

    @cache
    def given(x, z, epistatic):
        groups = apart if epistatic else together
        by_genotype = [people & (calls[:, z] == g) for people in groups for g in range(3)]
        return m([x], by_genotype) + m([x], groups) - m([x], [people & (calls[:, z] >= 0) for people in groups])

    def log_v(sizes):
        n, t = sum(sizes), len(sizes)
        return log(sum(exp(-1) * s / factorial(s - t) / s**n for s in range(t, 60))) if t else 0

    out = {}
    for cores in (c for c in product(range(4), repeat=4) if all(c[z] == z for z in c)):
        size = Counter(cores)
        for chosen in (c for k in range(len(size) + 1) for c in combinations(sorted(size), k)):
            for modules in partitions(chosen):
                if any({0, 1} <= set(module) for module in modules):
                    continue
                epistatic = [sum(size[z] for z in module) for module in modules]
                ld = [n for z, n in size.items() if z not in chosen and n > 1]
                total = sum(epistatic + ld) * log(prior / (1 - 2 * prior)) + log_v(epistatic) + log_v(ld)
                total -= sum(log(sum(comb(n, c) * c ** (n - c) for c in range(1, n + 1))) for n in epistatic)
                total += sum(m(module, apart) for module in modules) - sum(map(log, ld))
                total += sum(m([z], together) for z in size if z not in chosen) - sum(
                    m([x], together) for x in range(4)
                )
                total += sum(given(x, z, z in chosen) for x, z in enumerate(cores) if x != z)
                out[cores, frozenset(map(frozenset, modules))] = total
    return out


def state_of(graph):
    number = {f"snp{j}": j for j in range(4)}
    role = dict(graph.nodes(data="role"))
    cores = tuple(number[next(iter(graph[v]))] if role.get(v) == "peripheral" else j for v, j in number.items())
    parts = nx.connected_components(graph.subgraph(v for v in graph if role[v] == "core"))
    return cores, frozenset(frozenset(number[v] for v in part) for part in parts)


def test_exact_matches_the_formula_with_strata_and_missing_calls():
    study = placed_study(20, copy=0.5, missing=0.1, strata=2)
    states, found = plain_epimode(study, 0.4), eb.exact(study, eb.models.epimode(prior=0.4))
    expected = {name: np.zeros(4) for name in ("pip", "p_peripheral", "p_ld_module")}
    for (cores, modules), chance in zip(states, softmax(list(states.values())), strict=True):
        for x, z in enumerate(cores):
            if any(z in module for module in modules):
                expected["pip" if x == z else "p_peripheral"][x] += chance
            elif cores.count(z) > 1:
                expected["p_ld_module"][x] += chance
    for name, values in expected.items():
        assert values.max() > 0.05
        assert found[name].to_numpy() == pytest.approx(values, abs=1e-9)


def test_every_state_is_drawn_as_often_as_enumeration_says():
    study, model = placed_study(8), eb.models.epimode(prior=0.4)
    logs, idata = plain_epimode(study, 0.4), eb.fit(study, model, chains=2, draws=5000)
    draws = stored_draws(idata)
    graphs = [draws.to_networkx(at, study.variants, ["core"], ["module"]) for at in np.ndindex(draws.shape)]
    drawn = [state_of(graph) for graph in graphs]
    assert draws.log_posterior.ravel() == pytest.approx([logs[state] for state in drawn], abs=1e-5)
    assert [model.log_prob(study, graph) for graph in graphs[:20]] == pytest.approx([logs[s] for s in drawn[:20]])

    counts, expected = Counter(drawn), len(drawn) * softmax(list(logs.values()))
    residuals = ((np.array([counts[state] for state in logs]) - expected) / np.sqrt(expected))[expected > 10]
    assert len(residuals) > 100
    assert np.mean(residuals**2) < 1.35
    assert min(eb.run_record(idata)["acceptance"].values()) > 0.01

    assert idata["posterior"]["n_modules"].to_numpy().ravel().tolist() == [len(modules) for _, modules in drawn]
    for row in eb.module_table(idata).query("kind == 'epistatic'").itertuples():
        cores = frozenset(study.index(row.cores.split(",")))
        assert row.p_cores == pytest.approx(np.mean([cores in modules for _, modules in drawn]))


def test_two_planted_modules_are_found_with_their_ld_sets_wherever_those_stand(tmp_path):
    study, truth = eb.simulate.module_study(people=4000)
    idata = eb.fit(study.select(np.random.default_rng(0).permutation(study.variants)), eb.models.epimode())
    assert eb.run_record(idata)["converged"]
    eb.save(idata, tmp_path)
    table, proxy = eb.module_table(eb.load(tmp_path / "posterior.nc")), dict(truth["ld_sets"])
    found = table[(table["kind"] == "epistatic") & (table["p_module"] > 0.9)]
    assert {(frozenset(row.cores.split(",")), frozenset(row.peripherals.split(","))) for row in found.itertuples()} == {
        (frozenset(cores), frozenset(map(proxy.get, cores))) for cores in truth["modules"]
    }
    assert (eb.variant_table(idata).set_index("id")["p_ld_module"][np.ravel(truth["ld_modules"])] > 0.95).all()
    assert float((idata["posterior"]["n_ld_modules"] == 4).mean()) > 0.9


def test_what_is_no_ld_set_or_no_chance_is_refused():
    graph = nx.path_graph(["snp0", "snp2", "snp3"])
    graph.nodes["snp2"]["role"] = "peripheral"
    with pytest.raises(eb.InputError, match="'snp2' is in no LD set"):
        eb.models.epimode().log_prob(placed_study(50), graph)
    with pytest.raises(eb.InputError, match="not a CliqueForest"):
        eb.models.beam3().log_prob(placed_study(50), graph.subgraph(["snp0", "snp2"]))
    with pytest.raises(eb.InputError, match=r"between 0 and 0\.5"):
        eb.models.epimode(prior=0.5)
