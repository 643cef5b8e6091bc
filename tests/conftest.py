from pathlib import Path

import numpy as np
import pytest
from bed_reader import to_bed

import epibeam as eb


@pytest.fixture(scope="session")
def shared():
    """Public studies and brute-force references, which are kept beside the checkout, not in it."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the public test data is not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def planted():
    """A study with LD, its causal sets, and its fit."""
    study, truth = eb.simulate.planted_study(seed=3)
    return study, truth, eb.fit(study, eb.models.beam3())


@pytest.fixture
def bed(tmp_path):
    """A .bed of 60 people and 4 variants, with its calls; the odd people are the cases."""
    calls = np.random.default_rng(0).choice([0, 1, 2, -127], (60, 4), p=[0.4, 0.3, 0.2, 0.1]).astype(np.int8)
    properties = {
        "fid": [f"f{i}" for i in range(60)],
        "iid": [f"{i:03}" for i in range(60)],
        "pheno": [str(1 + i % 2) for i in range(60)],
        "sid": ["a", "b", "c", "d"],
        "chromosome": ["1", "1", "2", "X"],
        "bp_position": [10, 20, 30, 40],
    }
    to_bed(tmp_path / "study.bed", calls, properties)
    return tmp_path / "study.bed", np.maximum(calls, -1)
