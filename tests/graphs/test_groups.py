from itertools import combinations, product

import networkx as nx
import numpy as np
import pytest
from plain import log_m, small_study
from scipy.special import softmax

import epibeam as eb

CHROM, POS = [1, 1, 1, 2], [1, 900_000, 2_000_000, 5]


def placed_study(people, **options):
    study = small_study(2, variants=4, people=people, **options)
    return eb.Study.from_arrays(study.genotypes(), study.trait, chrom=CHROM, pos=POS, strata=study.dataset["stratum"])


def plain_beam1(study, prior):
    """The chance of each assignment to free (0), marginal (1) and joint (2)."""
    calls, strata, cases = study.genotypes().to_numpy(), study.dataset["stratum"].to_numpy(), study.trait == 1

    def m(members, people):
        return sum(log_m(calls[people & (strata == s)][:, members], 0.5 * 3 ** len(members), 1.5) for s in set(strata))

    def b(j, people):
        if j == 0 or CHROM[j] != CHROM[j - 1]:
            return m([j], people)
        z = calls[:, j - 1]
        given = sum(m([j], people & (z == g)) for g in range(3)) + m([j], people) - m([j], people & (z >= 0))
        return np.logaddexp(m([j], people), given) - np.log(2)

    def log_weight(groups):
        joint = [j for j, group in enumerate(groups) if group == 2]
        near = any(CHROM[i] == CHROM[j] and POS[j] - POS[i] < 1e6 for i, j in combinations(joint, 2))
        if near or len(joint) > np.floor(np.log(cases.sum()) / np.log(3)) - 1:
            return -np.inf
        own = [(b(j, cases | ~cases), b(j, cases) + b(j, ~cases), b(j, ~cases))[g] for j, g in enumerate(groups)]
        return (
            sum(own) + (m(joint, cases) if joint else 0) + np.log([1 - prior, prior / 2, prior / 2])[list(groups)].sum()
        )

    states = np.array(list(product(range(3), repeat=4)))
    return states, softmax([log_weight(groups) for groups in states])


@pytest.mark.parametrize(("people", "options"), [(80, {}), (100, {"missing": 0.1, "strata": 2, "effect": 1})])
def test_beam1_matches_its_formula_and_its_sampler_agrees(people, options):
    study, model = placed_study(people, copy=0.3, **options), eb.models.beam1(prior=0.9)
    states, chance = plain_beam1(study, 0.9)
    found, joint = eb.exact(study, model), (states == 2) & ((states == 2).sum(axis=1, keepdims=True) > 1)
    assert found["pip"].to_numpy() == pytest.approx(chance @ (states > 0), abs=1e-9)
    assert found["p_joint"].to_numpy() == pytest.approx(chance @ joint, abs=1e-9)
    assert found["p_joint"].max() > 0.05
    assert eb.check(study, model)["agrees"].all()


def test_near_variants_are_joint_only_without_the_spacing_rule():
    study, graph = placed_study(200), nx.Graph([("snp0", "snp1")])
    with pytest.raises(eb.InputError, match="not a Groups"):
        eb.models.beam1().log_prob(study, graph)
    nx.set_node_attributes(graph, "joint", "role")
    assert eb.models.beam1().log_prob(study, graph) == -np.inf
    assert np.isfinite(eb.models.beam1(spacing=0).log_prob(study, graph))
