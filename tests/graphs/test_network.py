from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from plain import graphs, links, log_f, scorer, small_study
from scipy.special import logsumexp

import epibeam as eb

GENES = {"snp0": "A", "snp1": "B", "snp3": "B"}
CASES = {
    "restricted": ({"within": nx.Graph([("snp0", "snp3"), ("snp3", "x")])}, {(0, 3): 1, (0, 1): 1}, 0),
    "weighted": ({"weighted_by": nx.Graph([("snp3", "snp0", {"weight": 7})])}, {(0, 3): 7}, 1),
    "genes": ({"within": nx.Graph([("A", "B", {"weight": 2})]), "genes": GENES}, {(0, 1): 2, (0, 3): 2, (1, 3): 1}, 0),
}


def placed_study():
    """Only variants 0 and 1 are less than 1 Mb apart."""
    study = small_study(1, variants=4, people=30)
    return eb.Study.from_arrays(study.genotypes(), study.trait, chrom=[1, 1, 1, 2], pos=[1, 500_000, 1_500_000, 1])


def with_edges(**options):
    structure = eb.graphs.CliqueForest(edges=eb.priors.Edges(0.1, **options))
    return replace(eb.models.beam3(prior=0.8), structure=structure)


@pytest.mark.parametrize("case", CASES)
def test_a_network_weighs_each_pair_together_in_both_sums(case):
    study, (options, factors, otherwise) = placed_study(), CASES[case]
    terms = np.array([log_f(graph, scorer(study)) for graph in graphs(range(4))])
    weights = [np.prod([factors.get(link[:2], otherwise) for link in links(graph)]) for graph in graphs(range(4))]
    expected = logsumexp(terms[:, 0], b=weights) - logsumexp(terms[:, 1], b=weights)
    assert float(eb.exact(study, with_edges(**options))["log_bayes_factor"][-1]) == pytest.approx(expected, abs=1e-6)
    assert eb.check(study, with_edges(**options))["agrees"].all()


def test_variants_with_no_position_are_not_near_each_other():
    found = eb.exact(small_study(1, variants=4, people=30), with_edges(**CASES["restricted"][0]))
    assert np.argwhere(found["p_pair"].to_numpy() > 0).tolist() == [[0, 3], [3, 0]]


@pytest.mark.parametrize(
    ("network", "message"),
    [(nx.Graph([("TP53", "MDM2")]), "no node"), (nx.Graph([("snp0", "snp1", {"weight": -1})]), "positive weight")],
)
def test_a_network_that_cannot_be_used_is_refused(network, message):
    with pytest.raises(eb.InputError, match=message):
        eb.exact(placed_study(), with_edges(within=network))
