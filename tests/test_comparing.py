import pandas as pd
import pytest
from plain import small_study

import epibeam as eb
from epibeam.cli import main
from epibeam.inference.search import Search


def test_each_model_keeps_its_own_answer_on_shared_loci(planted):
    study, (single, pair), alone = planted
    result = eb.compare(study, [eb.models.beam3(), eb.models.beam1()])
    assert result["pip"].sel(model="beam3").to_numpy() == pytest.approx(eb.variant_table(alone)["pip"].to_numpy())
    assert result["converged"].all()
    table = eb.comparison_table(result).set_index(["lead", "model"])
    assert table["pip"][single[0], "beam3"] > 0.9
    assert table["p_joint"][pair[0], "beam3"] > 0.9
    other = eb.fit(study, eb.models.beam1())
    assert result["pip"].sel(model="beam1").to_numpy() == pytest.approx(eb.variant_table(other)["pip"].to_numpy())


def test_a_locus_that_one_model_alone_finds_is_listed():
    study = small_study(0, effect=0)
    models = {"sceptic": eb.models.beam3(prior=1e-6), "keen": eb.models.beam3(prior=[1e-6] * 4 + [0.98])}
    expected = float(eb.exact(study, models["keen"])["pip"][4])
    result = eb.compare(study, models, draws=2000)
    assert result["lead"].to_numpy().tolist() == ["snp4"]
    assert result["locus_pip"].to_numpy().ravel() == pytest.approx([0, expected], abs=0.02)


def test_models_with_one_prior_share_the_search_and_get_their_own_fits(monkeypatch):
    study, searches, screen = small_study(0), [], Search._screen_all
    monkeypatch.setattr(Search, "_screen_all", lambda *args: searches.append(1) or screen(*args))
    models = {"a": eb.models.beam3(), "b": eb.models.beam3(), "c": eb.models.beam3(prior=0.3)}
    result = eb.compare(study, models, draws=50)
    alone = eb.variant_table(eb.fit(study, models["b"], draws=50))
    assert result["pip"].sel(model="b").to_numpy().tolist() == alone["pip"].tolist()
    assert len(searches) == 3


def test_models_of_one_name_are_refused():
    with pytest.raises(eb.InputError, match="different names"):
        eb.compare(small_study(0), [eb.models.beam3(), eb.models.beam3(prior=0.2)])


@pytest.mark.parametrize(("prior", "rows"), [("0.99", 8), ("1e-9", 0)])
def test_the_command_writes_a_row_for_each_locus_and_model(bed, tmp_path, prior, rows):
    assert main(["compare", str(bed[0]), "--models", "BEAM1, beam3", "--prior", prior, "--out", str(tmp_path)]) == 0
    table = pd.read_csv(tmp_path / "compare.tsv", sep="\t")
    assert " ".join(table) == "locus chrom start end lead model pip p_joint converged seconds"
    assert table["model"].tolist() == ["beam1", "beam3"] * (rows // 2)
