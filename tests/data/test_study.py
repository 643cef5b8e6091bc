import numpy as np
import pytest
from plain import scorer, small_study

import epibeam as eb
from epibeam.data import bits, panel
from epibeam.data.ld import r_squared
from epibeam.data.panel import Panel
from epibeam.models.sets import set_score
from epibeam.runtime import jax_settings


@pytest.mark.parametrize("people", [2, 63, 64, 65, 700])
def test_packing_keeps_every_call_in_two_bits(people):
    calls = np.random.default_rng(people).integers(-1, 3, (people, 9))
    study = eb.Study.from_arrays(calls, np.arange(people) % 2)
    assert (study.genotypes() == calls).all()
    assert study.packed.nbytes == 9 * 16 * -(-people // 64)
    assert study.counts()["missing_calls"] == (calls < 0).sum()


def test_rearranging_picks_people_and_leaves_gaps():
    calls = np.random.default_rng(0).integers(-1, 3, (5, 100), dtype=np.int8)
    picked = bits.unpack(bits.rearrange(bits.pack(calls), np.array([99, -1, 3])), 3)
    assert (picked == np.column_stack([calls[:, 99], np.full(5, -1), calls[:, 3]])).all()


@pytest.mark.parametrize(("variants", "people", "picks"), [(1, 1, 1), (700, 3000, 130), (33, 64, 200)])
def test_rearranging_is_indexing_at_any_size(variants, people, picks):
    rng = np.random.default_rng(people)
    calls, picked = rng.integers(-1, 3, (variants, people), dtype=np.int8), rng.integers(-1, people, picks)
    assert (bits.rearrange(bits.pack(calls), picked) == bits.pack(np.where(picked < 0, -1, calls[:, picked]))).all()


def test_r_squared_is_the_correlation_among_people_with_both_calls():
    study = small_study(1, people=1200, missing=0.2, strata=3)
    calls = study.genotypes().to_numpy()
    both = [calls[(calls[:, [1, j]] >= 0).all(axis=1)] for j in range(5)]
    with jax_settings():
        found = r_squared(Panel.of(study), 1, np.arange(5))
    assert found == pytest.approx([np.corrcoef(c[:, 1], c[:, j])[0, 1] ** 2 for j, c in enumerate(both)])


def test_repeated_ids_become_distinct_and_the_study_says_so():
    study = eb.Study.from_arrays(np.zeros((2, 4)), [0, 1], variants=["a", "a", "a_2", "a"])
    assert list(study.variants) == ["a", "a_3", "a_2", "a_4"]
    assert "2 repeated" in study.notes[0]


def test_select_keeps_the_named_variants_in_the_order_given():
    study = small_study(0)
    assert (study.select(["snp3", "snp0"]).genotypes() == study.genotypes()[:, [3, 0]]).all()
    with pytest.raises(eb.InputError, match="no variant 'rs1'"):
        study.select(["snp0", "rs1"])


@pytest.mark.parametrize(
    ("genotypes", "trait", "labels", "message"),
    [
        ([[0], [3]], [0, 1], {}, "must be 0, 1 or 2"),
        ([[0], [0.5]], [0, 1], {}, "must be 0, 1 or 2"),
        ([[0, 1]], [0, 1], {}, "a row for each of 2 people"),
        ([[0], [1]], [1, 1], {}, "both cases"),
        ([[0], [1]], [0, 1], {"chrom": [1, 2]}, "chrom must have 1 entries"),
        ([[0], [1]], [0, 1], {"pos": [1, 2]}, "pos must have 1 entries"),
        (np.zeros((200, 1)), np.arange(200) % 2, {"strata": np.arange(200)}, "200 strata"),
    ],
)
def test_bad_arrays_are_refused(genotypes, trait, labels, message):
    with pytest.raises(eb.InputError, match=message):
        eb.Study.from_arrays(genotypes, trait, **labels)


def test_a_large_panel_with_small_strata_has_narrow_blocks_and_the_same_scores(monkeypatch):
    monkeypatch.setattr(panel, "SMALL", 1)
    study = small_study(1, people=300, missing=0.1, strata=9)
    with jax_settings():
        narrow = Panel.of(study)
        score = set_score(narrow, eb.scores.Dirichlet().bind(narrow.n_seats), np.arange(3), np.ones(3, bool))
    assert narrow.packed.shape[3] == 1
    assert np.asarray(score) == pytest.approx(scorer(study)((0, 1, 2)))
