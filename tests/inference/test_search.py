import numpy as np
import pytest
from plain import small_study
from scipy.special import gammaln
from scipy.stats import chi2_contingency

import epibeam as eb
from epibeam.data import panel
from epibeam.data.panel import Panel
from epibeam.inference import search
from epibeam.inference.scan import CELL_COST, COLUMNS, Scanner, pieces
from epibeam.runtime import jax_settings


def parity_study(variants, members, missing=0.0):
    """The trait follows the parity of the members' sum, so no part of them has any effect."""
    random = np.random.default_rng(0)
    calls = random.binomial(2, 0.5, (1600, variants))
    trait = random.random(1600) < 0.2 + 0.6 * (calls[:, members].sum(axis=1) % 2)
    calls[random.random(calls.shape) < missing] = -1
    return eb.Study.from_arrays(calls, trait.astype(int))


@pytest.mark.parametrize("members", [(1,), (0, 3), (0, 2, 4)])
def test_a_screen_is_half_the_chi_square_less_the_cost_of_its_cells(members):
    study = small_study(2, variants=6, people=1500, strata=2, copy=0.3)
    with jax_settings():
        scanner = Scanner(Panel.of(study), np.full(6, -2.0))
        hits = scanner.run(*pieces(np.array([members]), np.arange(6)), keep=8)
    assert sorted(hits.sets[:, -1]) == sorted(set(range(6)) - set(members))
    for variants, screen in zip(hits.sets, hits.screen, strict=True):
        expected = -2 * len(variants) - scanner.table_cost
        for stratum in ("0", "1"):
            people = study.dataset["stratum"].to_numpy() == stratum
            _, cell = np.unique(study.genotypes()[people, variants], axis=0, return_inverse=True)
            table = np.zeros((cell.max() + 1, 2))
            np.add.at(table, (cell, study.trait[people]), 1)
            expected += chi2_contingency(table, correction=False)[0] / 2 - CELL_COST[len(variants)] * len(table)
        assert screen == pytest.approx(expected, abs=1e-2)


def test_with_many_trait_states_a_screen_is_near_the_log_bayes_factor():
    random = np.random.default_rng(0)
    calls, trait = random.binomial(2, 0.4, (2000, 6)), random.integers(5, size=2000)
    with jax_settings():
        scanner = Scanner(Panel.of(eb.Study.from_arrays(calls, trait, trait_kind="categorical")), np.zeros(6))
        hits = scanner.run(*pieces(np.array([[0]]), np.arange(6)), keep=8)

    def log_bayes_factor(members):
        def log_m(people):
            counts = np.bincount(calls[people][:, members] @ 3 ** np.arange(len(members)))
            a = 1.5 / 3 ** len(members)
            return (gammaln(counts + a) - gammaln(a)).sum() + gammaln(1.5) - gammaln(counts.sum() + 1.5)

        return sum(log_m(trait == state) for state in range(5)) - log_m(trait >= 0)

    assert scanner.single == pytest.approx([log_bayes_factor([j]) for j in range(6)], abs=1)
    assert hits.screen == pytest.approx([log_bayes_factor(pair) for pair in hits.sets], rel=0.1)


@pytest.mark.parametrize(
    ("variants", "members", "missing"), [(3000, [511, 2900], 0), (500, [63, 64], 0.1), (150, [3, 77, 149], 0)]
)
def test_a_set_with_no_marginal_effect_is_found(variants, members, missing):
    table = eb.variant_table(eb.fit(parity_study(variants, members, missing), eb.models.beam3()))
    assert table.index[table["p_joint"] > 0.9].tolist() == members


def test_identical_proxies_of_an_interacting_variant_share_its_probability():
    study = parity_study(600, [10, 500])
    calls = study.genotypes().to_numpy().copy()
    calls[:, [11, 300]] = calls[:, [10]]
    table = eb.variant_table(eb.fit(eb.Study.from_arrays(calls, study.trait), eb.models.beam3(), draws=1000))
    assert table["p_joint"][[10, 11, 300]].to_numpy() == pytest.approx(1 / 3, abs=0.06)


def searched(study, **reach):
    with jax_settings():
        return search.Search(Panel.of(study), np.full(study.n_variants, -5.0), search.Reach(**reach))


@pytest.mark.parametrize("budget", [0, 5000, 20_000, 124_749, 124_750, np.inf])
def test_the_search_screens_the_pairs_that_it_reports_and_no_more_than_its_budget(budget, monkeypatch):
    seen, run = [], Scanner.run

    def spy(self, piece, **options):
        rows = zip(piece.rows[:, 0].tolist(), piece.after + 1, strict=True)
        seen.extend(frozenset((one, other)) for one, first in rows for other in piece.columns[max(first, 0) :].tolist())
        return run(self, piece, **options)

    monkeypatch.setattr(Scanner, "run", spy)
    coverage = searched(parity_study(500, [1, 2]), pairs=budget).coverage
    seen.remove({0})  # the call that compiles
    assert len(seen) == len(set(seen)) == coverage["pairs"] == round(coverage["share_of_pairs"] * 124_750)
    assert min(budget, 124_750) - 2500 < len(seen) <= budget


def test_a_small_budget_goes_to_distinct_signals_not_to_the_proxies_of_one():
    random = np.random.default_rng(0)
    calls = random.binomial(2, 0.3, (1600, 500))
    calls[:, :30] = np.where(random.random((1600, 30)) < 0.9, calls[:, [0]], calls[:, :30])
    trait = random.random(1600) < 0.1 + 0.25 * calls[:, 0] + 0.35 * ((calls[:, 100] > 0) & (calls[:, 400] == 1))
    gains = searched(eb.Study.from_arrays(calls, trait.astype(int)), pairs=8000).gains()
    assert max((members for members in gains if len(members) == 2), key=gains.get) == (100, 400)


def test_a_small_budget_reaches_a_pair_whose_members_both_have_a_middling_rank():
    random = np.random.default_rng(0)
    calls = random.binomial(2, 0.5, (1600, 3000))
    risk = 0.3 + 0.3 * (calls[:, [70, 2500]].sum(axis=1) % 2) + 0.04 * calls[:, [70, 2500]].sum(axis=1)
    found = searched(eb.Study.from_arrays(calls, (random.random(1600) < risk).astype(int)), pairs=750_000)
    assert (found.single > found.single[[70, 2500]].max()).sum() > 750_000 / 3000  # neither could meet every variant
    assert found.gains()[70, 2500] > 0


def test_a_variant_that_would_add_to_a_visited_one_is_proposed_even_if_the_two_alone_are_not():
    study = parity_study(500, [7, 300])
    with jax_settings():
        log_odds = np.where(np.arange(500) == 7, -400.0, -5)
        found = search.Search(Panel.of(study), log_odds)
        assert (7, 300) not in found.gains()
        found.extend([(7,)], 1)
    assert found.screens[7, 300] < 0 < found.gains()[7, 300] == found.gains()[300,]


def test_a_pair_is_found_across_pieces_of_a_panel_with_narrow_blocks(monkeypatch):
    monkeypatch.setattr(panel, "SMALL", 1)
    random = np.random.default_rng(0)
    calls, strata = random.binomial(2, 0.5, (500, COLUMNS + 9)).astype(np.int8), np.arange(500) % 2
    study = eb.Study.from_arrays(calls, (calls[:, 3] + calls[:, -1]) % 2, strata=strata)
    found = searched(study, pairs=0, seeds=[(3,)])
    assert found.scanner.panel.packed.nbytes < 2 * study.packed.nbytes
    with jax_settings():
        assert found.screens[3, COLUMNS + 8] == pytest.approx(found.scanner.screen(np.array([[3, COLUMNS + 8]])), 1e-4)
    assert max(found.screens, key=found.screens.get) == (3, COLUMNS + 8)


def test_a_twin_is_within_a_twentieth_of_a_recent_tag():
    calls = np.random.default_rng(0).binomial(2, 0.3, (1600, 300))
    calls[:, [5, 40, 299]], calls[:, 6], calls[:20, 6] = calls[:, [4]], 2 - calls[:, 4], 1
    calls[:, [131, 170]] = calls[:, [100, 169]]
    calls[:2, 170], calls[:300, 201] = 1, calls[:300, 200]
    with jax_settings():
        tags = Scanner(Panel.of(eb.Study.from_arrays(calls, np.arange(1600) % 2)), np.zeros(300)).tags()
    assert sorted(set(range(300)) - set(tags)) == [5, 131, 170]


def test_groups_of_several_segments_and_an_empty_group_are_counted_whole():
    random = np.random.default_rng(0)
    calls, trait = random.binomial(2, 0.3, (5500, 6)), np.arange(5500) < 4500
    study = eb.Study.from_arrays(calls, trait.astype(int), strata=np.arange(5500) < 200)
    with jax_settings():
        scanner = Scanner(Panel.of(study), np.zeros(6))
        hits = scanner.run(*pieces(np.array([[0], [1]]), np.arange(6)), keep=8)
        assert hits.screen == pytest.approx(scanner.screen(hits.sets), abs=1e-2)
    assert len(hits.sets) == 10
