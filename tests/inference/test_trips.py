import numpy as np
import pytest
from plain import small_study

import epibeam as eb
from epibeam.inference.chains import Chains
from epibeam.inference.trips import Pace, Route
from epibeam.runtime import jax_settings


@pytest.mark.parametrize("pace", [Pace(1, 11), Pace(5, 2)])
def test_a_poor_rough_score_leaves_the_posterior_true(pace):
    study, model = small_study(3, variants=3, people=120, copy=0.5, missing=0.05), eb.models.glm(prior=0.6)
    exact = eb.exact(study, model)
    with jax_settings():
        chains = Chains(study, model, 4, 0, lambda _: None)
        good = chains.mixture.route.reference
        chains.mixture = chains.mixture._replace(route=Route(good._replace(response=1.4 * good.response), pace))
        draws = chains.sample(2500)
    assert chains.accepted[-1] < 0.9 * chains.tried[-1]
    for column, joint in (("pip", False), ("p_joint", True)):
        assert draws.indicators(3, joint=joint).mean(axis=0) == pytest.approx(exact[column].to_numpy(), abs=0.02)
    for draw in np.ndindex(4, 40):
        graph = draws.to_networkx(draw, study.variants, model.structure.roles, model.structure.kinds)
        assert draws.log_posterior[draw] == pytest.approx(model.log_prob(study, graph), abs=0.01)


def test_trips_lengthen_while_few_are_lost_and_give_way_when_many_are():
    assert Pace(1, 10).following(0.1, size=5) == Pace(1, 20)
    assert Pace(1, 10).following(0.6, size=5).plain > 10
    assert Pace(1, 10).following(0.3, size=60).length > 10


def test_a_warm_up_on_part_of_the_people_ends_on_them_all(monkeypatch):
    monkeypatch.setattr("epibeam.inference.guide.FIRST_PART", 256)
    study, model = small_study(3, variants=3, people=900, copy=0.9, effect=0.3), eb.models.glm(prior=0.6)
    report = eb.check(study, model, draws=1000)
    assert report["exact"].between(0.05, 0.95).any()
    assert report["agrees"].all(), report.head()
