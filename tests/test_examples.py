import runpy
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from plain import scorer, small_study
from scipy.special import softmax

import epibeam as eb

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_an_example_runs_and_finds_the_planted_pair(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    printed = capsys.readouterr().out
    assert all(variant in printed for variant in eb.simulate.planted_study()[1][1]), printed


def test_the_new_structure_matches_its_formula_and_its_own_move_is_used():
    model = runpy.run_path(str(EXAMPLES / "new_structure.py"))["model"]
    study, model = small_study(1, variants=4, people=20), replace(model, inclusion=eb.priors.Bernoulli(0.7))

    def log_bf(*members):
        return -np.diff(scorer(study)(tuple(sorted(set(members)))))[0]

    hubs = np.array([h for h in product(range(-1, 4), repeat=4) if all(z < 0 or h[z] == z for z in h)])
    logs = [
        sum(np.log(0.7 / 0.3) + log_bf(x, z) - (x != z) * (log_bf(z) - np.log(0.5)) for x, z in enumerate(h) if z >= 0)
        for h in hubs
    ]
    assert eb.exact(study, model)["pip"].to_numpy() == pytest.approx(softmax(logs) @ (hubs >= 0), abs=1e-9)
    assert eb.check(study, model)["agrees"].all()
    assert eb.run_record(eb.fit(study, model, draws=50))["acceptance"]["rotate"] > 0
