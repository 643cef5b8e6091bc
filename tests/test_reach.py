import json

import numpy as np
import pandas as pd
import pytest

import epibeam as eb
from epibeam.cli import main


@pytest.fixture(scope="module")
def hidden():
    """A table whose trait follows the parity of two SNPs, so that neither has an effect alone."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.binomial(2, 0.5, (1600, 1000))).add_prefix("rs")
    return table.assign(trait=(random.random(1600) < 0.2 + 0.6 * ((table["rs5"] + table["rs900"]) % 2)).astype(int))


def test_a_scan_supplies_the_pair_that_a_search_with_no_budget_misses(hidden):
    study, model = eb.read(hidden), eb.models.beam3()
    blind = eb.fit(study, model, search_pairs=0, draws=50)
    assert eb.run_record(blind)["search"]["share_of_pairs"] == 0
    assert eb.pair_table(blind).empty
    assert "covered 0% of pairs" in eb.diagnose(blind).advice[-1]

    scan = pd.DataFrame({"id1": ["rs1", "rs900"], "id2": ["rs2", "rs5"]})
    seeded = eb.fit(study, model, search_pairs=0, scan=scan, draws=50)
    assert eb.pair_table(seeded).to_numpy().tolist() == [["rs5", "rs900", 1]]
    with pytest.raises(eb.InputError, match="a scan seeded the fit"):
        eb.permutation_test(seeded, study, model)


def test_the_commands_chain(hidden, tmp_path):
    hidden.to_csv(table := str(tmp_path / "s.csv"), index=False)
    assert main(["scan", table, "--snps", "rs900", "--top", "3", "--out", str(tmp_path)]) == 0
    options = ["--model", "beam3", "--search-pairs", "5e3", "--scan", str(tmp_path / "scan.tsv"), "--draws", "50"]
    assert main(["fit", table, *options, "--out", str(tmp_path)]) == 0
    search = json.loads((tmp_path / "run.json").read_text())["search"]
    assert search["seeds"] == 3
    assert 0 < search["share_of_pairs"] <= 5000 / 499_500
    assert (tmp_path / "pairs.tsv").read_text().splitlines()[1] == "rs5\trs900\t1"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--search-pairs", "many"], "'many' is neither a number"),
        (["--search-pairs", "nan"], "search_pairs must be a number of pairs"),
        (["--search-pairs=-1"], "search_pairs must be a number of pairs"),
        (["--scan", "absent.tsv"], "absent.tsv: No such file"),
        (["--scan", "other.tsv"], "other.tsv: line 2: the study has no variant 'z'"),
        (["--scan", "other.tsv", "--permutations", "5"], "cannot go with --permutations"),
    ],
)
def test_bad_options_are_refused(bed, monkeypatch, capsys, options, message):
    monkeypatch.chdir(bed[0].parent)
    (bed[0].parent / "other.tsv").write_text("id1\tid2\na\tz\n")
    assert main(["fit", "study.bed", "--model", "beam3", *options, "--out", "out"]) == 2
    assert message in capsys.readouterr().err
