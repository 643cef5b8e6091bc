from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from scipy.stats import chi2

import epibeam as eb
from epibeam.runtime import jax_settings
from epibeam.scans import scan, scanning
from epibeam.scans.sweep import Layout, Sweep, merge


def plain_test(study, members, stat):
    """The statistic, df and people, from general-purpose fits with a row for each distinct person."""
    calls = study.select(members).genotypes().to_numpy()
    keep = (calls >= 0).all(axis=1)
    base = np.column_stack([pd.get_dummies(study.dataset["stratum"].to_numpy()), study.covariates]).astype(float)
    rows, weight = np.unique(np.column_stack([study.trait, calls, base])[keep], axis=0, return_counts=True)
    trait, calls, base = rows[:, 0], rows[:, 1 : 1 + len(members)], rows[:, 1 + len(members) :]

    def fit(size):
        groups = combinations(range(len(members)), size)
        cells = [(calls[:, g] == cell).all(axis=1) for g in groups for cell in product(range(3), repeat=size)]
        basis, sizes, _ = np.linalg.svd(np.column_stack([base, *cells]), full_matrices=False)
        x = basis[:, sizes > 1e-8]
        if study.trait_kind == "quantitative":
            root = np.sqrt(weight)
            left = (trait - x @ np.linalg.lstsq(x * root[:, None], trait * root)[0]) * root
            return keep.sum() * np.log(left @ left), x.shape[1]
        y = (trait[:, None] == np.unique(trait)) * weight[:, None]

        def loss(beta):
            log_p = log_softmax(x @ beta.reshape(x.shape[1], -1), axis=1)
            return -2 * (y * log_p).sum(), 2 * (x.T @ (np.exp(log_p) * weight[:, None] - y)).ravel()

        start = np.zeros(x.shape[1] * y.shape[1])
        return minimize(loss, start, jac=True, options={"gtol": 1e-7}).fun, x.shape[1] * (y.shape[1] - 1)

    (null, null_rank), (full, full_rank) = fit(0 if stat == "joint" else len(members) - 1), fit(len(members))
    return null - full, full_rank - null_rank, keep.sum()


def hard_study(kind, variants, *, missing=0.0, people=400, seed=0, **labels):
    """Tight LD, an exact and a flipped copy, rare alleles, a constant SNP, strong main effects and an interaction."""
    random = np.random.default_rng(seed)
    frequency = random.choice([0.01, 0.05, 0.2, 0.5, 0.8], variants)
    frequency[:3] = 0.3
    calls = random.binomial(2, frequency, (people, variants))
    for j in range(8, variants, 2):
        calls[:, j] = np.where(random.random(people) < 0.95, calls[:, j - 8], calls[:, j])
    calls[:, 3], calls[:, 4], calls[:, 5] = calls[:, 0], 2 - calls[:, 1], 1
    liability = 2.5 * calls[:, 0] + 1.5 * calls[:, 1] * (calls[:, 2] == 1) + random.logistic(size=people)
    calls[random.random(calls.shape) < missing * random.random(variants) * (1 + (liability > 2))[:, None]] = -1
    trait = {"binary": liability > 3, "categorical": np.digitize(liability, [1, 4]), "quantitative": liability}[kind]
    return eb.Study.from_arrays(calls, trait * 1, trait_kind=kind, **labels)


def sets_of(table):
    return [tuple(row) for row in table.filter(regex="^id").to_numpy()]


CASES = [
    ("binary", 2, "interaction", 0.0),
    ("binary", 2, "interaction", 0.3),
    ("binary", 2, "joint", 0.3),
    ("binary", 3, "interaction", 0.3),
    ("categorical", 2, "interaction", 0.0),
    ("quantitative", 2, "interaction", 0.0),
    ("quantitative", 3, "joint", 0.3),
]


@pytest.mark.parametrize(("kind", "order", "stat", "missing"), CASES)
def test_statistics_match_plain_regressions(kind, order, stat, missing):
    study = hard_study(kind, 11 if order == 2 else 9, missing=missing)
    table = scan(study, order=order, stat=stat, top=1000)
    assert sorted(sets_of(table)) == sorted(combinations(study.variants, order))
    assert table["statistic"].is_monotonic_decreasing
    table = table[:: order**2 // 2]
    statistic, df, people = np.transpose([plain_test(study, members, stat) for members in sets_of(table)])
    assert table["statistic"].to_numpy() == pytest.approx(statistic, abs=1e-4)
    assert table["df"].tolist() == df.tolist()
    assert table["people"].tolist() == people.tolist()
    expected = np.where(df, chi2.sf(table["statistic"], df), 1)
    assert table["p_value"].to_numpy() == pytest.approx(expected, rel=1e-9, abs=1e-300)


@pytest.mark.parametrize(("kind", "order", "stat", "missing"), CASES)
def test_the_screen_loses_none_of_the_top_sets(kind, order, stat, missing):
    study = hard_study(kind, 120 if order == 2 else 26, missing=missing, seed=1)
    everything, top = (scan(study, order=order, stat=stat, top=size) for size in (10**6, 40))
    assert len(everything) == everything.attrs["sets"]
    pd.testing.assert_frame_equal(top, everything.head(40))


@pytest.mark.parametrize(("kind", "order", "stat", "missing"), CASES)
def test_every_bound_is_above_its_statistic_and_most_are_tight(kind, order, stat, missing):
    study = hard_study(kind, 600 if order == 2 else 200, missing=missing, seed=2)
    layout = Layout.of(study, order, np.arange(3), np.arange(study.n_variants))
    with jax_settings():
        sweep = Sweep(study, layout, stat, 1)
        rows, after = layout.rows(next(layout.pieces()))
        batches = list(sweep.screen.above(rows[:6], after[:6], lambda: -1))
    sets, bounds = map(np.concatenate, zip(*batches, strict=True))
    excess = bounds - sweep.ratios.statistic(layout.variants[sets])
    assert excess.min() > -1e-3
    assert np.median(excess) < 0.2


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_one_list_against_another_gives_each_such_set_once(order, seed):
    study, random = hard_study("binary", 20, missing=0.1), np.random.default_rng(seed)
    snps, against = (set(random.choice(study.variants, random.integers(4, 30))) for _ in range(2))
    table = scan(study, order=order, snps=list(snps), against=list(against) if seed else None, top=10**5)
    partners = against if seed else set(study.variants)
    wanted = [s for s in combinations(study.variants, order) if any(v in snps and {*s} - {v} <= partners for v in s)]
    assert sorted(sets_of(table)) == sorted(wanted)


def test_pieces_run_apart_and_in_any_order_merge_into_the_scan(monkeypatch):
    random = np.random.default_rng(0)
    calls = random.binomial(2, 0.4, (300, 2300))
    study = eb.Study.from_arrays(calls, (calls[:, 511] + calls[:, 2299]) % 2)
    layout = Layout.of(study, 2, np.arange(2300), np.arange(2300))
    with jax_settings():
        sweep = Sweep(study, layout, "interaction", 20)
        best = merge([sweep.run(piece) for piece in list(layout.pieces())[::-1]], 20)
    assert best.seen == 2300 * 2299 // 2
    assert best.sets[0].tolist() == [511, 2299]

    estimates = []
    monkeypatch.setattr(scanning, "TRIAL", 0)
    table = scan(study, top=20, on_estimate=lambda *estimate: estimates.append(estimate))
    assert sets_of(table) == [tuple(study.variants[members]) for members in best.sets]
    ((n_sets, seconds),) = estimates
    assert n_sets == best.seen and seconds > 0


def test_a_quantitative_scan_ignores_units_and_origin():
    study = hard_study("quantitative", 100)
    table = scan(study, top=10)
    for trait in (1e6 - 3 * study.trait, study.trait * 1e-170):
        again = scan(study.with_trait(trait), top=10)
        assert again["statistic"].to_numpy() == pytest.approx(table["statistic"], rel=1e-7)


def confounded_study(kind, adjust):
    """Two populations differ in the trait and at most SNPs. Only SNPs 1 and 2 have an effect."""
    random = np.random.default_rng(0)
    group, age = random.integers(2, size=600), random.normal(size=600)
    frequency = random.uniform(0.1, 0.9, (2, 120))
    frequency[:, 1:3] = 0.5
    calls = random.binomial(2, frequency[group])
    logit = 3 * group - 2.3 + age + 2.2 * ((calls[:, 1] + calls[:, 2]) % 2)
    trait = {
        "binary": (random.random(600) < expit(logit)) * 1,
        "categorical": np.digitize(logit + random.logistic(size=600), [-1, 1]),
        "quantitative": logit + 2 * random.normal(size=600),
    }[kind]
    labels = {"strata": {"strata": group}, "both": {"strata": group, "covariates": {"age": age}}, "none": {}}[adjust]
    return eb.Study.from_arrays(calls, trait, trait_kind=kind, **labels)


@pytest.mark.parametrize(
    ("kind", "adjust"), [("binary", "strata"), ("binary", "both"), ("categorical", "both"), ("quantitative", "both")]
)
def test_covariates_and_strata_remove_confounding_from_the_screen_and_the_statistic(kind, adjust):
    study = confounded_study(kind, adjust)
    table = scan(study, stat="joint", top=4)
    assert sets_of(table)[0] == ("snp1", "snp2")
    assert table["p_adjusted"][0] < 0.01 < table["p_adjusted"][1]
    for members, row in zip(sets_of(table), table.itertuples(), strict=True):
        assert (row.statistic, row.df, row.people) == pytest.approx(plain_test(study, members, "joint"), abs=1e-4)


def test_an_adjusted_interaction_with_missing_calls_matches_a_plain_regression():
    random = np.random.default_rng(3)
    study = hard_study(
        "binary", 12, missing=0.2, covariates={"age": random.normal(size=400), "site": list("abcd") * 100}
    )
    table = scan(study, top=66)[::8]
    for members, row in zip(sets_of(table), table.itertuples(), strict=True):
        assert (row.statistic, row.df, row.people) == pytest.approx(plain_test(study, members, "interaction"), abs=1e-3)


def test_snps_that_share_no_people_have_nothing_to_test():
    calls = np.random.default_rng(0).integers(3, size=(100, 2))
    calls[:50, 0] = calls[50:, 1] = -1
    (row,) = scan(eb.Study.from_arrays(calls, np.arange(100) % 2)).itertuples()
    assert (row.statistic, row.df, row.p_value, row.people) == (0, 0, 1, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 4}, "order must be 2 or 3"),
        ({"stat": "boost"}, "stat must be"),
        ({"top": 0}, "top must be"),
        ({"snps": ["rs0"]}, "no variant 'rs0'"),
        ({"snps": "snp1", "against": "snp1"}, "no pairs"),
        ({"snps": []}, "no pairs"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(eb.InputError, match=message):
        scan(hard_study("binary", 9), **options)


def test_a_scan_that_could_never_end_is_refused():
    study = eb.Study.from_arrays(np.zeros((2, 100_000), np.int8), [0, 1])
    with pytest.raises(eb.InputError, match="limit"):
        scan(study, order=3)
