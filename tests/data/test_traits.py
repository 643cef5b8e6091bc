import numpy as np
import pandas as pd
import pytest

import epibeam as eb

N = 60
CALLS = np.random.default_rng(0).integers(0, 3, (N, 3))
CASES = np.arange(N) % 2
HEIGHT = np.random.default_rng(1).normal(170, 9, N)
AGE = np.random.default_rng(2).normal(50, 9, N)
SITE = np.array(["Oslo", "none", "Rome"])[np.arange(N) % 3]


def sheet(bed, **columns):
    path = bed[0].with_name("p.txt")
    pd.DataFrame({"IID": [f"{i:03}" for i in range(N)], **columns})[::-1].to_csv(path, sep="\t", index=False)
    return path


def test_many_numbers_are_a_quantitative_trait_cut_at_its_median():
    study = eb.Study.from_arrays(CALLS, HEIGHT)
    assert (study.trait_kind, study.counts()["people"]) == ("quantitative", N)
    assert (study.trait == HEIGHT).all()
    assert (study.states == (np.median(HEIGHT) < HEIGHT)).all()


def test_a_trait_whose_median_is_its_maximum_still_has_two_states():
    assert eb.Study.from_arrays(CALLS, np.minimum(np.arange(N), 20)).states.sum() == 40


@pytest.mark.parametrize(
    ("values", "names"), [(SITE, ("Oslo", "Rome", "none")), (np.arange(N) % 3 * 5, ("0", "5", "10"))]
)
def test_a_few_values_need_their_kind_named(values, names):
    with pytest.raises(eb.InputError, match="--trait-kind"):
        eb.Study.from_arrays(CALLS, values)
    study = eb.Study.from_arrays(CALLS, values, trait_kind="categorical")
    assert study.state_names == names
    assert (np.array(names)[study.states] == values.astype(str)).all()
    assert study.with_trait(study.trait[::-1]).state_names == names
    assert study.with_trait(HEIGHT).trait_kind == "quantitative"


def test_minus_nine_is_missing_unless_other_values_go_as_low(bed):
    assert eb.read(bed[0], pheno=sheet(bed, y=[-9, *HEIGHT[1:]])).trait == pytest.approx(HEIGHT[1:])
    change = sheet(bed, y=np.arange(N) - 30)
    with pytest.raises(eb.InputError, match=r"p\.txt, column 'y'.*--minus-nine"):
        eb.read(bed[0], pheno=change)
    assert [eb.read(bed[0], pheno=change, minus_nine=it).n_people for it in ("value", "missing")] == [N, N - 1]


def test_covariates_are_standardised_or_get_an_indicator_for_each_level(bed):
    study = eb.read(bed[0], covar=sheet(bed, age=[None, *AGE[1:]], site=SITE))
    assert list(study.covariates) == ["age", "site=Oslo", "site=Rome", "site=none"]
    assert study.covariates["age"].to_numpy() == pytest.approx((AGE[1:] - AGE[1:].mean()) / AGE[1:].std())
    assert (study.covariates["site=none"] == (SITE[1:] == "none")).all()
    assert (study.genotypes() == bed[1][1:]).all()
    assert "1 people with no age were left out" in study.notes
    new = study.code_covariates(pd.DataFrame({"site": SITE[5:7], "age": AGE[5:7]}))
    assert new.to_numpy() == pytest.approx(study.covariates.to_numpy()[4:6])
    with pytest.raises(eb.InputError, match="no level 'Bonn'"):
        study.code_covariates(pd.DataFrame({"site": ["Bonn"], "age": [1]}))


def test_strata_leave_only_the_named_covariates(bed):
    covar = sheet(bed, age=AGE, site=np.char.replace(SITE, "none", "Bern"))
    assert eb.read(bed[0], covar=covar, strata="site").covariates.shape == (N, 0)
    assert list(eb.read(bed[0], covar=covar, strata="site", covar_name="age,site").covariates) == ["age"]


def test_constant_and_repeated_covariates_are_dropped_and_cost_no_people():
    sex = np.arange(N) // 30
    columns = {"age": AGE, "born": 2020 - AGE, "sex": sex, "gender": np.array(["F", "M"])[sex], "one": [np.nan, 1] * 30}
    study = eb.Study.from_arrays(CALLS, CASES, covariates=pd.DataFrame(columns))
    assert (list(study.covariates), study.n_people) == (["age", "sex"], N)
    assert sum("dropped" in note for note in study.notes) == 3


@pytest.mark.parametrize(
    ("trait", "values", "message"),
    [
        (CASES, CASES + AGE / 1000, "predicts everyone"),
        (CASES, np.array(list("abcd"))[np.arange(N) % 4], "predicts everyone"),
        (HEIGHT, HEIGHT / 2.54, "predicts everyone"),
        (CASES, [">90", *AGE[1:]], "'>90' is not a number"),
        (CASES, [f"{37 * i + 900:,}" for i in range(N)], "'1,011' seems to have a thousands separator"),
        (CASES, [f"{i % 3 + 1} 000,5" for i in range(N)], "thousands separator"),
        (CASES, AGE[1:], "must have 60 entries"),
    ],
)
def test_a_bad_covariate_is_refused_by_name(trait, values, message):
    with pytest.raises(eb.InputError, match=f"'x'.*{message}"):
        eb.Study.from_arrays(CALLS, trait, covariates=pd.DataFrame({"x": values}))


def test_a_level_with_one_class_is_kept():
    study = eb.Study.from_arrays(CALLS, CASES, covariates=np.array(["rare"] + ["usual"] * (N - 1)))
    assert study.covariates.sum().tolist() == [1, N - 1]


def test_spellings_of_a_level_are_one_level_but_genotypes_are_not():
    frame = pd.DataFrame(
        {"site": ["Malmö", "Malmö", "MALMO\u0308", "Oslo", "Oslo"] * 12, "gene": ["AA", "Aa", "aa"] * 20}
    )
    study = eb.Study.from_arrays(CALLS, CASES, covariates=frame)
    assert list(study.covariates) == ["site=Malmö", "site=Oslo", "gene=AA", "gene=Aa", "gene=aa"]
    assert study.code_covariates({"site": ["oslo"], "gene": ["Aa"]}).values.tolist() == [[0, 1, 0, 1, 0]]


def test_zero_one_and_two_are_plinks_coding_in_a_phenotype_file_unless_the_kind_is_given(bed):
    pheno = sheet(bed, y=np.arange(N) % 3)
    assert (eb.read(bed[0], pheno=pheno).n_people, eb.read(bed[0], pheno=pheno, trait_kind="categorical").n_people) == (
        40,
        N,
    )


@pytest.mark.parametrize(
    "save",
    [{"sep": ";", "decimal": ","}, {"sep": " ", "quoting": 1}, {"encoding": "utf-8-sig", "lineterminator": "\r\n"}],
)
def test_numbers_and_labels_read_the_same_however_they_were_saved(bed, save):
    columns = {"y": HEIGHT, "age": AGE, "site": np.char.add("New ", SITE)}
    path = bed[0].with_name("saved.csv")
    pd.DataFrame({"iid": [f"{i:03}" for i in range(N)], **columns}).to_csv(path, index=False, **save)
    study = eb.read(bed[0], pheno=path, trait="Y", covar=path, covar_name="AGE,site")
    assert (study.trait == HEIGHT).all()
    expected = eb.Study.from_arrays(CALLS, HEIGHT, covariates={"age": AGE, "site": columns["site"]}).covariates
    assert (study.covariates.to_numpy() == expected.to_numpy()).all()
