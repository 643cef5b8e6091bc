from dataclasses import replace
from itertools import combinations, product

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from plain import partitions, small_study
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import expit, softmax

import epibeam as eb
from epibeam.graphs.graph import Graph
from epibeam.models.posterior import LogPosterior
from epibeam.runtime import jax_settings

SHAPES = {
    "product": lambda x: x.prod(axis=1, keepdims=True),
    "main_and_product": lambda x: np.column_stack([x, x.prod(axis=1)]),
    "table": lambda x: np.eye(3 ** x.shape[1])[x @ 3 ** np.arange(x.shape[1])],
}
PRIORS = {"product": (0.5, 0.1), "main_and_product": (0, 0.1), "table": (0.5, 0.8)}


def with_covariates(study, trait=None):
    random = np.random.default_rng(0)
    covariates = pd.DataFrame({"age": random.normal(50, 9, study.n_people) + 3 * study.trait})
    covariates["site"] = random.choice(list("abc"), study.n_people)
    calls = study.genotypes().to_numpy()
    calls[:, 1] = np.where(calls[:, 1] < 0, -1, 2 - calls[:, 1])
    trait = study.trait if trait is None else trait
    return eb.Study.from_arrays(calls, trait, covariates=covariates, strata=study.dataset["stratum"])


def quantitative(study):
    return with_covariates(study, study.trait + np.random.default_rng(1).normal(size=study.n_people))


def log_evidence(study, cliques):
    """`cliques` lists (members, shape, scale)."""
    calls, y, strata = study.genotypes().to_numpy(), study.trait, pd.get_dummies(study.dataset["stratum"].to_numpy())
    fixed = np.column_stack([np.ones(len(y)), study.covariates, *[strata] * (strata.shape[1] > 1)]).astype(float)
    columns, scales = [np.zeros((len(y), 0))], []
    for members, shape, scale in cliques:
        x = calls[:, list(members)]
        called = (x >= 0).all(axis=1)
        x = np.where(np.nanmean(np.where(x < 0, np.nan, x), axis=0) > 1, 2 - x, x)
        values = SHAPES[shape](x * called[:, None])
        columns.append((values - values[called].mean(axis=0)) * called[:, None])
        scales += [scale] * values.shape[1]
    x, scales = np.hstack(columns), np.array(scales)
    if study.trait_kind == "quantitative":
        contrasts = np.linalg.svd(fixed)[0][:, np.linalg.matrix_rank(fixed) :]
        z, x = contrasts.T @ y, contrasts.T @ x * scales
        covariance = np.eye(len(z)) + x @ x.T
        return -np.linalg.slogdet(covariance)[1] / 2 - len(z) / 2 * np.log(z @ np.linalg.solve(covariance, z))
    x = np.hstack([10 * fixed, x * scales])

    def hessian(b):
        return x.T * (expit(x @ b) * expit(-x @ b)) @ x + np.eye(len(b))

    def loss(b):
        return np.logaddexp(0, x @ b).sum() - y @ x @ b + b @ b / 2, x.T @ (expit(x @ b) - y) + b

    mode = minimize(loss, np.zeros(x.shape[1]), jac=True, hess=hessian, method="trust-exact", tol=1e-8)
    return -mode.fun - np.linalg.slogdet(hessian(mode.x))[1] / 2


def log_prior(cliques, prior):
    sizes = [len(members) for members, _, _ in cliques]
    weights = [10 + k / 2 for k in range(1, len(sizes))] + [j - 0.5 for n in sizes for j in range(1, n)]
    weights += [1 / (10 + i) for i in range(1, sum(sizes))] + [PRIORS[s][len(m) > 1] / 2 for m, s, _ in cliques]
    return np.log(weights).sum() + sum(sizes) * np.log(prior / (1 - prior))


def scales_of(study):
    structure = eb.models.glm().structure
    return structure.quantitative_scales if study.trait_kind == "quantitative" else (1, 4)


@pytest.mark.parametrize("seed", range(8))
def test_a_graph_has_the_plain_evidence(seed):
    random = np.random.default_rng(seed)
    study = small_study(seed, variants=8, copy=0.3, missing=0.03 * (seed % 3), strata=1 + seed % 2, effect=seed)
    study = quantitative(study) if seed % 4 == 1 else with_covariates(study)
    groups = np.split(random.permutation(8), [1, 2 + seed % 5, 7])
    roles = [(random.choice(list(SHAPES)) if len(g) > 1 and i != 1 else "table", i % 2) for i, g in enumerate(groups)]
    graph, cliques = nx.Graph(), []
    for members, (shape, scale) in zip(groups, roles, strict=True):
        if len(members):
            graph.add_nodes_from(study.variants[members], role=f"{shape}:{scale + 1}")
            graph.add_edges_from(combinations(study.variants[members], 2))
            cliques.append((members, shape, scales_of(study)[scale]))
    expected = log_prior(cliques, 0.3) + log_evidence(study, cliques) - log_evidence(study, [])
    assert eb.models.glm(prior=0.3).log_prob(study, graph) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("carriers", "lost", "refused"),
    [([1, 3, 5], (0, 0.2), True), ([0, 2, 4], (0.2, 0), True), ([1, 2, 4], (0, 0.2), False), ([1, 3, 5], 0.2, False)],
)
def test_a_product_is_refused_only_where_it_would_fit_who_lacks_its_calls(carriers, lost, refused):
    random, trait = np.random.default_rng(0), np.arange(1000) % 2
    calls = np.eye(4, dtype=int)[random.integers(4, size=1000)]
    calls[random.random(calls.shape) < np.resize(lost, 1000)[:, None]] = -1
    calls[carriers] = 2
    study = eb.Study.from_arrays(calls, trait)
    for shape in ("product", "table"):
        graph, cliques = nx.complete_graph(study.variants), [(range(4), shape, 4)]
        nx.set_node_attributes(graph, f"{shape}:2", "role")
        gain = log_evidence(study, cliques) - log_evidence(study, [])
        assert shape == "table" or (gain > 20) == refused
        expected = -np.inf if refused and shape == "product" else log_prior(cliques, 0.3) + gain
        assert eb.models.glm(prior=0.3).log_prob(study, graph) == pytest.approx(expected, abs=1e-4)


def test_graphs_that_share_columns_each_have_the_plain_evidence(monkeypatch):
    """Only some variants have gaps, a shape repeats a column and has a constant one, and two cliques trade scales."""
    monkeypatch.setitem(SHAPES, "product", lambda x: np.column_stack([x[:, -1], x[:, -1], x[:, 0] ** 0, x.prod(1)]))
    random, whole = np.random.default_rng(0), small_study(3, variants=4, people=120, effect=2)
    calls = np.where(random.random((120, 4)) < [0, 0.1, 0, 0.1], -1, whole.genotypes())
    study, names = eb.Study.from_arrays(calls, whole.trait), list(SHAPES)
    shapes = [eb.graphs.Shape(name, SHAPES[name], *PRIORS[name]) for name in names]
    model = replace(eb.models.glm(prior=0.6), structure=eb.graphs.Cliques(shapes=shapes))
    states = [[([0], 0, scale), ([1], 0, 1 - scale)] for scale in (0, 1)]
    for labels in random.integers(3, size=(40, 4)):
        groups = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
        states.append([(g, random.choice([0, 1, 1, 2] if g[1:] else [0, 2]), random.integers(2)) for g in groups])

    def graph(state):
        links = block_diag(*(1 + np.eye(len(g)) * (2 * shape + scale) for g, shape, scale in state))
        return Graph.of([v for g, _, _ in state for v in g], links, 32)

    @jax.jit
    def in_turn(target, graphs):
        posterior = LogPosterior(target)
        return jax.lax.map(lambda graph: posterior(graph, -1e9).value, graphs)

    with jax_settings():
        found = in_turn(model.bind(study, 32), jax.tree.map(lambda *parts: np.stack(parts), *map(graph, states)))
    named = [[(g, names[shape], (1, 4)[scale]) for g, shape, scale in state] for state in states]
    expected = [log_prior(cliques, 0.6) + log_evidence(study, cliques) - log_evidence(study, []) for cliques in named]
    assert np.array(found) == pytest.approx(expected, abs=1e-4)


def test_a_product_of_four_is_found_among_dozens_of_main_effects():
    random = np.random.default_rng(0)
    calls = random.binomial(2, 0.35, (2000, 28))
    signal = 0.3 * calls.sum(axis=1) - 0.8 * calls[:, [3, 8, 9, 20]].prod(axis=1)
    study = eb.Study.from_arrays(calls, (random.random(2000) < expit(signal - signal.mean())).astype(int))
    with jax_settings():
        gains = eb.models.glm().bind(study, 32).whole.joinings(Graph.of(range(28), np.eye(28), 32), range(28))
    assert max(gains, key=gains.get) == (3, 8, 9, 20)


@pytest.mark.parametrize("make", [with_covariates, quantitative])
def test_exact_sums_every_shape_and_scale_and_the_sampler_agrees(make):
    study, model = make(small_study(3, variants=3, people=120, copy=0.5, missing=0.05)), eb.models.glm(prior=0.6)
    states = [
        [(members, *style) for members, style in zip(cliques, styles, strict=True)]
        for chosen in (c for k in range(4) for c in combinations(range(3), k))
        for cliques in partitions(chosen)
        for styles in product(product(SHAPES, scales_of(study)), repeat=len(cliques))
        if all(PRIORS[shape][len(members) > 1] for members, (shape, _) in zip(cliques, styles, strict=True))
    ]
    chance = softmax([log_prior(cliques, 0.6) + log_evidence(study, cliques) for cliques in states])
    joint = [[any(j in members and len(members) > 1 for members, _, _ in state) for j in range(3)] for state in states]
    assert eb.exact(study, model)["p_joint"].to_numpy() == pytest.approx(chance @ joint, abs=1e-6)
    report = eb.check(study, model, draws=2000)
    assert report["exact"].between(0.05, 0.95).sum() >= 3
    assert report["agrees"].all(), report.head()


def test_results_do_not_depend_on_a_quantitative_traits_units_or_origin():
    study = quantitative(small_study(3, effect=2))
    metres, inches = (
        eb.fit(study.with_trait(a + b * study.trait), eb.models.glm(), draws=100) for a, b in ((0, 1), (900, 40))
    )
    assert eb.variant_table(inches)["pip"].to_numpy() == pytest.approx(eb.variant_table(metres)["pip"].to_numpy())
    assert eb.effect_table(inches)["high"].to_numpy() == pytest.approx(40 * eb.effect_table(metres)["high"].to_numpy())


def test_complete_separation_gives_finite_results():
    calls = small_study(0, copy=0).genotypes().to_numpy()
    idata = eb.fit(eb.Study.from_arrays(calls, (calls[:, 2] == 2).astype(int)), eb.models.glm(), draws=100)
    assert eb.variant_table(idata)["pip"][2] == 1
    assert np.isfinite(eb.effect_table(idata)[["effect", "low", "high"]]).all(axis=None)


def test_a_users_own_shapes_replace_the_built_in_ones():
    recessive = eb.graphs.Shape("recessive", lambda x: (x == 2).all(axis=1), alone=1, together=1)
    study, model = (
        small_study(0, variants=2),
        replace(eb.models.glm(prior=0.5), structure=eb.graphs.Cliques(shapes=[recessive])),
    )
    SHAPES["recessive"] = lambda x: (x == 2).all(axis=1, keepdims=True).astype(float)
    expected = np.log(0.5) + log_evidence(study, [([0], "recessive", 1)]) - log_evidence(study, [])
    del SHAPES["recessive"]
    assert model.log_prob(study, nx.empty_graph(["snp0"])) == pytest.approx(expected, abs=1e-5)
    wrong = eb.graphs.Cliques(shapes=[replace(recessive, columns=lambda x: x.T)])
    with pytest.raises(eb.InputError, match=r"the shape recessive gave \(1, 3\)"):
        eb.fit(study, replace(model, structure=wrong))


def test_a_model_that_cannot_adjust_for_covariates_says_which_can():
    with pytest.raises(eb.InputError, match=r"beam3 cannot adjust.*glm"):
        eb.fit(with_covariates(small_study(0)), eb.models.beam3())
