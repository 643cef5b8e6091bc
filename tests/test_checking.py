from dataclasses import replace

import pytest
from plain import small_study

import epibeam as eb

priors = eb.priors
STUDY = small_study(1, people=30)
PARTS = {
    "beta-binomial": {"inclusion": priors.BetaBinomial(6, 1)},
    "logistic": {"inclusion": priors.Logistic([[0], [1], [0], [2], [1]], [1.5], intercept=0)},
    "dirichlet process": {"structure": eb.graphs.CliqueForest(priors.DirichletProcess(1))},
    "finite mixtures": {"structure": eb.graphs.CliqueForest(priors.FiniteMixtures())},
    "no cliques": {"structure": eb.graphs.CliqueForest(priors.Capped(priors.PitmanYor(), 1))},
    "pairs at most": {"structure": eb.graphs.CliqueForest(priors.Capped(priors.PitmanYor(1), 2))},
    "mass": {"score": eb.scores.Dirichlet(10)},
}


@pytest.mark.parametrize("part", PARTS)
def test_the_sampler_agrees_with_exact_for_each_part(part):
    report = eb.check(STUDY, replace(eb.models.beam3(prior=0.8), **PARTS[part]))
    assert len(report) == 5 + 5 + 10
    assert report["exact"].between(0.05, 0.95).sum() >= 5
    assert report["agrees"].all(), report.head()


def test_check_puts_what_disagrees_first():
    crude = replace(
        eb.models.beam3(prior=0.9),
        structure=eb.graphs.CliqueForest(priors.PitmanYor(0.1), group_size=2, largest_group=2),
    )
    report = eb.check(small_study(0, people=8), crude, draws=500)
    assert not report["agrees"][0]
    assert abs(report["error"][0]) == report["error"].abs().max() > 0.1
