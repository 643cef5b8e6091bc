import json
import subprocess
import sys

import pandas as pd
import pytest

from epibeam.cli import main

COLUMNS = {
    "variants.tsv": "id chrom pos pip p_marginal p_joint mcse r_hat ess",
    "modules.tsv": "kind size cores peripherals p_module p_cores",
    "pairs.tsv": "id1 id2 p_pair",
    "loci.tsv": "locus chrom start end lead pip p_joint snps",
}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_fit_writes_every_file_and_the_same_tables_for_a_seed(bed, tmp_path, capsys):
    for out in ("one", "two/deeper"):
        assert main(["fit", str(bed[0]), "--prior", "0.6", "--seed", "7", "--out", str(tmp_path / out)]) == 0
    one, two = contents(tmp_path / "one"), contents(tmp_path / "two/deeper")
    assert set(one) == {*COLUMNS, "effects.tsv", "posterior.nc", "graph.graphml", "report.html", "run.json"}
    for name, columns in COLUMNS.items():
        assert one[name] == two[name]
        assert list(pd.read_csv(tmp_path / "one" / name, sep="\t"))[: len(columns.split())] == columns.split()
    record = json.loads(one["run.json"])
    assert (record["converged"], record["seed"], record["options"]["prior"], record["qc"]["cases"]) == (
        True,
        7,
        0.6,
        30,
    )
    assert "Converged" in capsys.readouterr().out


def truncate(path):
    path.write_bytes(path.read_bytes()[:-1])


def make_all_cases(path):
    fam = path.with_suffix(".fam")
    fam.write_text(fam.read_text().replace(" 1\n", " 2\n"))


@pytest.mark.parametrize(
    ("damage", "arguments", "message"),
    [
        (truncate, [], "study.bed: the file is truncated"),
        (lambda path: path.write_text("text"), [], "study.bed: not a PLINK .bed"),
        (lambda path: path.unlink(), [], "study.bed: No such file"),
        (lambda path: path.with_suffix(".bim").unlink(), [], "study.bim: No such file"),
        (make_all_cases, [], "study.fam: the trait has only one class"),
        (None, ["--pheno", "p.txt", "--trait", "ill"], "p.txt: no column is named 'ill'; it has sick"),
        (None, ["--covar", "p.txt", "--strata", "site"], "p.txt: no column is named 'site'"),
        (None, ["--trait", "sick"], "--trait needs a --pheno"),
        (None, ["--covar", "p.txt"], "p.txt, column 'sick': this covariate predicts everyone's trait"),
        (None, ["--covar-name", "age"], "--covar-name needs a --covar"),
        (None, ["--region", "1:20-10"], "--region 1:20-10: give a chromosome"),
        (None, ["--region", "5"], "leave no variant"),
        (None, ["--keep", "study.bim"], "study.bim: no ID matches"),
        (None, ["--extract", "none.txt"], "none.txt: No such file"),
        (None, ["--maf", "5"], "--maf must be from 0 to 0.5"),
        (None, ["--qc", "beam3"], "every variant was dropped: 4 (over 2% of calls missing)"),
        (None, ["--prior", "1.5"], "strictly between 0 and 1, not 1.5"),
        (None, ["--prior", "often"], "--prior: invalid float"),
        (None, ["--chains", "0"], "chains must be"),
        (None, ["--out", "p.txt"], "p.txt: cannot write results there"),
        (None, ["--out", "p.txt/below"], "below: cannot write results there"),
        (lambda path: (path.parent / "b/loci.tsv").mkdir(parents=True), ["--out", "b"], "loci.tsv: is a folder"),
    ],
)
def test_bad_input_gets_one_message_before_sampling_and_spares_earlier_results(
    bed, tmp_path, monkeypatch, capsys, damage, arguments, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("epibeam.fitting.Chains", None)
    (tmp_path / "p.txt").write_text("IID sick\n001 1\n002 2\n")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/loci.tsv").write_text("earlier")
    if damage:
        damage(bed[0])
    assert main(["fit", "study.bed", "--out", "out", *arguments]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert contents(tmp_path / "out") == {"loci.tsv": b"earlier"}


@pytest.mark.parametrize(("fault", "status"), [(OSError(28, "No space left on device"), 2), (KeyboardInterrupt(), 130)])
def test_a_failure_while_writing_spares_earlier_results(bed, tmp_path, monkeypatch, fault, status):
    def fail(*_):
        raise fault

    monkeypatch.setattr("networkx.write_graphml", fail)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/variants.tsv").write_text("earlier")
    for out in ("out", "new/deeper"):
        assert main(["fit", str(bed[0]), "--out", str(tmp_path / out)]) == status
    assert contents(tmp_path / "out") == {"variants.tsv": b"earlier"}
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("option", "message"), [("--covar", "cannot adjust for covariates (age)"), ("--pheno", "this one is quantitative")]
)
def test_a_published_model_refuses_what_it_would_ignore(bed, tmp_path, capsys, option, message):
    (tmp_path / "p.txt").write_text("IID age\n" + "".join(f"{i:03} {20 + i}\n" for i in range(60)))
    arguments = ["--model", "beam3", option, str(tmp_path / "p.txt"), "--out", str(tmp_path / "out")]
    assert main(["fit", str(bed[0]), *arguments]) == 2
    assert f"{message}; the glm model can" in capsys.readouterr().err


def test_the_demo_prints_its_loci_beside_the_truth(capsys):
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    assert (printed.count("(marginal)"), printed.count("(joint)"), printed.count("Together")) == (1, 2, 1)


def test_help_imports_no_heavy_library():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "epibeam", "--help"], capture_output=True, text=True
    )
    assert "fit" in run.stdout
    assert not any(name in run.stderr for name in ("jax", "numpy", "arviz"))


def test_a_command_runs_in_a_process_of_its_own(bed, tmp_path):
    subprocess.run([sys.executable, "-m", "epibeam", "scan", bed[0], "--out", tmp_path / "out"], check=True)
    assert len(pd.read_csv(tmp_path / "out/scan.tsv", sep="\t")) > 0
