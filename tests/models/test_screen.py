import numpy as np
from scipy.special import expit

import epibeam as eb
from epibeam.graphs.graph import Graph
from epibeam.runtime import jax_settings


def test_the_screen_finds_a_main_effect_a_hosts_partner_and_a_pairs_third():
    random = np.random.default_rng(0)
    calls = random.binomial(2, 0.2, (2000, 300))
    x = calls.T
    trait = random.random(2000) < expit(
        0.7 * x[0] + 0.5 * x[1] + 1.5 * (x[1] - 0.4) * (x[2] - 0.4) + 2 * x[3] * x[4] * x[5] - 1
    )
    with jax_settings():
        whole = eb.models.glm().bind(eb.Study.from_arrays(calls, trait.astype(int)), 32).whole
        graph = Graph.of([1], [[1]], 32)
        found = whole.gains(whole.reference(graph.take(None)), graph, [(8, 9), (3, 4), (3, 7)], 300)
    assert found.hosts.tolist() == [1]
    assert found.by_variant[0].argmax() == 0
    assert (found.by_variant[1] - found.by_variant[0]).argmax() == 2
    assert np.median(found.by_variant[0]) < 0
    assert max(found.of_sets, key=found.of_sets.get) == (3, 4, 5)
