import subprocess
import sys
from itertools import product
from math import comb, prod

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2, chi2_contingency

import epibeam as eb
from epibeam.cli import main
from epibeam.significance import count_tables, exact_test, exact_tests, rank_variants, two_stage, walk


def arrays(seed, people=300, variants=30, states=2):
    """Calls with gaps, and a trait on which the first two SNPs interact."""
    random = np.random.default_rng(seed)
    calls = random.binomial(2, np.append([0.15, 0.15], random.uniform(0.02, 0.9, variants - 2)), (people, variants))
    trait = np.where(random.random(people) < 0.95 * ((calls[:, 0] == 1) != (calls[:, 1] > 0)), 1, 0)
    trait = np.where(random.random(people) < 0.3, random.integers(states, size=people), trait)
    return np.where(random.random(calls.shape) < 0.03, -1, calls), trait


def crosstab(calls, trait):
    table = np.zeros((3,) * calls.shape[1] + (trait.max() + 1,), int)
    for row, state in zip(calls, trait, strict=True):
        table[(*row, state)] += min(row) >= 0
    return table


def fisher(table):
    sizes, cases = table.sum(axis=1).tolist(), int(table[:, 1].sum())
    splits = [(a, b, cases - a - b) for a, b in product(range(sizes[0] + 1), range(sizes[1] + 1)) if a + b <= cases]
    ways, observed = [prod(map(comb, sizes, split)) for split in splits], prod(map(comb, sizes, table[:, 1].tolist()))
    return sum(n for n in ways if n <= observed) / sum(ways)


@pytest.mark.parametrize("seed", range(3))
def test_stage_one_ranks_by_fishers_exact_test(seed):
    calls, trait = arrays(seed, people=90, variants=60)
    calls[:, 5], calls[:, 6] = 1, -1
    expected = np.array([fisher(crosstab(calls[:, [j]], trait)) for j in range(60)])
    study = eb.Study.from_arrays(calls, trait)
    for top in (1, 10, 100):
        ranked = rank_variants(study, top=top)
        assert ranked["p_value"].tolist() == pytest.approx(sorted(expected)[:top], rel=1e-9, abs=0)
        assert ranked["p_value"].tolist() == pytest.approx(expected[study.index(ranked["id"])], rel=1e-9, abs=0)


def test_strata_and_states_are_counted_ranked_and_tested_apart():
    (calls, trait), site = arrays(0, people=600, states=3), np.arange(600) % 2
    study = eb.Study.from_arrays(calls, trait, trait_kind="categorical", strata=site)
    tables = np.array([crosstab(calls[site == s, :2], trait[site == s]) for s in (0, 1)])
    assert (count_tables(study, [("snp0", "snp1")])[0] == tables).all()
    assert exact_tests(study, [("snp0", "snp1")])["p_value"][0] == exact_test(tables, stratified=True).p_value
    best = rank_variants(study, top=2).set_index("id")["p_value"]
    singles = [crosstab(calls[site == s, :1], trait[site == s]) for s in (0, 1)]
    singles = [table[table.any(axis=1)] for table in singles]
    g = sum(chi2_contingency(table, lambda_="log-likelihood").statistic for table in singles)
    assert best["snp0"] == pytest.approx(chi2.sf(g, sum(2 * len(table) - 2 for table in singles)), rel=1e-9, abs=0)
    idata = walk(count_tables(study, [("snp0", "snp1")]), draws=100, warmup=0)
    assert float(idata["tests"]["chi2"].sel(table="snp0:snp1")) == exact_test(tables, stratified=True).chi2


def test_the_adjustment_covers_whatever_chose_the_sets():
    calls, trait = arrays(1)
    study, pairs = eb.Study.from_arrays(calls, trait), [("snp3", "snp4"), ("snp0", "snp1"), ("snp1", "snp0")]
    families = [
        (two_stage(study), 45, 45),
        (two_stage(study, top=4, order=3), 4, 4),
        (two_stage(study, top=3, null="XD,YD"), 3, 3),
        (two_stage(study, top=3, null="XY,D"), 3, 435),
        (two_stage(study, top=3, null="additive"), 3, 435),
        (exact_tests(study, pairs), 2, 2),
        (exact_tests(study, pairs, n_tests=7), 2, 7),
        (exact_tests(study, pd.DataFrame(pairs, columns=["id1", "id2"])), 2, 435),
    ]
    for tests, rows, family in families:
        assert (len(tests), set(tests["n_tests"])) == (rows, {family})
        assert (tests["p_adjusted"] == np.minimum(family * tests["p_value"], 1)).all()
        assert tests["p_value"].is_monotonic_increasing
    best = families[0][0].iloc[0]
    assert {best["id1"], best["id2"]} == {"snp0", "snp1"}
    assert best["p_value"] == pytest.approx(exact_test(crosstab(calls[:, :2], trait)).p_value)
    assert best["n"] == (calls[:, :2] >= 0).all(axis=1).sum()


def test_covariates_and_quantitative_traits_are_refused():
    (calls, trait), numbers = arrays(0), np.random.default_rng(0).normal(size=300)
    for run in (two_stage, rank_variants, lambda study: exact_tests(study, [("snp0", "snp1")])):
        with pytest.raises(eb.InputError, match="cannot adjust for covariates"):
            run(eb.Study.from_arrays(calls, trait, covariates={"age": numbers}))
        with pytest.raises(eb.InputError, match="quantitative"):
            run(eb.Study.from_arrays(calls, numbers))


@pytest.fixture
def run(tmp_path, monkeypatch):
    calls, trait = arrays(1)
    table = pd.DataFrame(calls, columns=["=a", "007", *(f"s{j}" for j in range(28))]).replace(-1, "NA")
    table.assign(ill=trait).to_csv(tmp_path / "study.csv", index=False)
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: main(["test", "study.csv", "--trait", "ill", "--out", "out", *arguments])


def results():
    return pd.read_csv("out/tests.tsv", sep="\t", dtype={"id1": str, "id2": str})


def test_the_command_writes_tests_that_can_be_fed_back(run, tmp_path):
    assert run() == 0
    first = results()
    assert list(first)[:7] == ["id1", "id2", "chi2", "p_value", "p_error", "method", "p_adjusted"]
    assert (len(first), set(first.iloc[0, :2])) == (45, {"'=a", "007"})
    (tmp_path / "out/tests.tsv").rename(tmp_path / "scan.tsv")
    assert run("--scan", "scan.tsv", "--top", "5") == 0
    assert results().iloc[:, :4].equals(first.iloc[:5, :4])
    assert set(results()["n_tests"]) == {435}
    assert run("--snps", "=a", "007", "s1") == 0
    assert (list(results())[2], results()["p_adjusted"][0]) == ("id3", results()["p_value"][0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--snps s1", "two or three IDs"),
        ("--snps s1 s1", "named twice"),
        ("--snps s1 rs9", "no variant 'rs9'"),
        ("--snps s1 s2 --top 3", "no --top"),
        ("--snps s1 s2 s3 --null XY,D", "such as XYZ,XYD,XZD,YZD"),
        ("--snps s1 s2 --n-tests 0", "1 sets are tested"),
        ("--top 1", "sets of 2 need 2 SNPs"),
        ("--top 0", "1 or more"),
        ("--n-tests 4", "needs --snps or --scan"),
        ("--scan none.tsv", "none.tsv: No such file"),
        ("--scan study.csv", "study.csv: no column is named 'id1'"),
        ("--scan hits.tsv", "hits.tsv: line 3: the study has no variant 'rs9'"),
    ],
)
def test_the_command_refuses_bad_input_and_writes_nothing(run, tmp_path, capsys, arguments, message):
    (tmp_path / "hits.tsv").write_text("id1\tid2\ns1\ts2\ns1\trs9\n")
    assert run(*arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_command_does_not_import_arviz(bed, tmp_path):
    script = "import sys; from epibeam.cli import main; sys.exit(main(sys.argv[1:]) or 'arviz' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "test", bed[0], "--out", tmp_path / "out"], check=True)
