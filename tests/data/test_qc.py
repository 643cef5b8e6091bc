import json
from fractions import Fraction
from math import comb

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from scipy.special import gammaln

import epibeam as eb
from epibeam.data import qc

N = 2000
CASES = np.arange(N) % 2 == 1
GROUP = np.where(np.arange(N) % 4 < 2, "58C", "UKBS")


def clean(n_variants, seed=0):
    return np.random.default_rng(seed).binomial(2, 0.3, (N, n_variants)).astype(np.int8)


@pytest.fixture
def faulty():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(clean(20)).add_prefix("fine")
    extra = clean(5, seed=2).T
    return frame.assign(
        constant=1,
        rare=(np.arange(N) < 30).astype(int),
        gappy=np.where(rng.random(N) < 0.1, -1, extra[0]),
        cases_fail=np.where(CASES & (extra[1] == 1) & (rng.random(N) < 0.3), -1, extra[1]),
        slightly=np.where(CASES & (np.arange(N) < 30), -1, extra[2]),
        no_hets=extra[3] // 2 * 2,
        batch=np.where(~CASES & (GROUP == "58C"), rng.binomial(2, 0.15, N), extra[4]),
        status=CASES,
    )


def dropped(genotypes, **options):
    return eb.read(genotypes, **options).dropped.set_index("id")["reason"].to_dict()


def test_the_default_drops_only_what_would_mislead(faulty):
    assert dropped(faulty) == {"constant": "monomorphic", "cases_fail": "missing calls go with the trait"}
    assert dropped(faulty, qc="none") == {}


def test_the_papers_preset_applies_each_of_its_tests(faulty):
    assert dropped(faulty.assign(group=GROUP), qc="beam3", control_groups="group") == {
        "constant": "monomorphic",
        "gappy": "over 2% of calls missing",
        "cases_fail": "over 2% of calls missing",
        "slightly": "missing calls go with the trait",
        "no_hets": "out of Hardy-Weinberg equilibrium",
        "batch": "control groups disagree",
    }


@pytest.mark.parametrize(
    ("option", "ids"),
    [
        ({"maf": 0.01}, ["rare"]),
        ({"maf": 0.0075}, []),
        ({"max_missing": 0.05}, ["gappy", "cases_fail"]),
        ({"diff_missing": 1e-3}, ["cases_fail", "slightly"]),
        ({"hwe": 1e-6}, ["constant", "no_hets"]),
    ],
)
def test_each_threshold_is_an_option(faulty, option, ids):
    assert list(dropped(faulty, qc="none", **option)) == ids


def test_a_batch_of_cases_with_more_gaps_everywhere_costs_no_variants():
    calls = np.where(CASES[:, None] & (np.random.default_rng(1).random((N, 300)) < 0.05), -1, clean(300))
    assert dropped(calls, trait=CASES) == {}


def test_gaps_that_go_with_the_strata_alone_are_kept():
    frame = pd.DataFrame(clean(5)).add_prefix("v").assign(status=CASES | (np.arange(N) < 600), site=np.arange(N) < 700)
    frame.loc[:699:3, "v0"] = -1
    assert (list(dropped(frame.drop(columns="site"))), dropped(frame, strata="site")) == (["v0"], {})


@pytest.mark.parametrize("counts", [(57, 14, 29), (3, 0, 0), (10, 21, 9), (0, 12, 0), (40, 0, 2)])
def test_hardy_weinberg_is_the_sum_over_tables_no_more_likely(counts):
    n, copies = sum(counts), counts[1] + 2 * counts[2]
    tables = {h: (copies - h) // 2 for h in range(copies % 2, min(copies, 2 * n - copies) + 1, 2)}
    p = {h: Fraction(comb(n, h) * comb(n - h, twos) * 2**h, comb(2 * n, copies)) for h, twos in tables.items()}
    expected = sum(value for value in p.values() if value <= p[counts[1]])
    assert qc.hardy_weinberg(np.array(counts), gammaln(np.arange(1, 300))) == pytest.approx(float(expected))


@pytest.mark.parametrize("sex_is_known", [True, False])
def test_x_is_dropped_only_while_sex_goes_with_the_trait_unadjusted(tmp_path, sex_is_known):
    rng = np.random.default_rng(1)
    male = rng.random(N) < np.where(CASES, 0.7, 0.4)
    calls = clean(70)
    calls[male, 10:] = 2 * rng.binomial(1, 0.3, (male.sum(), 60))
    people = {"iid": np.arange(N) + 1, "pheno": 1 + CASES, "sex": (2 - male) * sex_is_known}
    sites = {"chromosome": ["1"] * 10 + ["23"] * 60, "bp_position": np.arange(70) * 10**6 + 1}
    to_bed(tmp_path / "s.bed", calls, people | sites)
    covar = pd.DataFrame({"gender": np.where(male, "M", "F")}, people["iid"])
    assert eb.read(tmp_path / "s").n_variants == 10
    assert eb.read(tmp_path / "s", covar=covar).n_variants == 70
    assert eb.read(tmp_path / "s", covar=covar, strata="gender", qc="beam3").n_variants == 70
    assert eb.read(tmp_path / "s", trait=rng.permutation(CASES)).n_variants == 70


def test_a_study_with_nothing_left_says_why(faulty):
    with pytest.raises(eb.InputError, match=r"every variant was dropped: 1 \(monomorphic\)"):
        eb.read(faulty, extract=["constant"])


def test_the_default_keeps_the_public_studies_whole(shared):
    references = json.loads((shared / "reference/posteriors/expected.json").read_text())
    paths = [shared / "reference/posteriors" / name for name in references]
    paths += [shared / "data" / name for name in ("crohn/case_pseudocontrol", "gametes/2way_missing.tsv.gz")]
    studies = [eb.read(path) for path in paths]
    studies.append(eb.read(shared / "data/mice/hs_mice", pheno=shared / "data/mice/hs_mice.pheno", trait="albino"))
    assert not any(len(study.dropped) for study in studies)
