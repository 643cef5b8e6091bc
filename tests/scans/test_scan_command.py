import subprocess
import sys

import pandas as pd
import pytest

import epibeam as eb
from epibeam import scans
from epibeam.cli import main


def test_the_command_writes_the_python_result_and_imports_nothing_slow(bed, tmp_path):
    script = "import sys; from epibeam.cli import main; assert not main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "scan", bed[0], "--top", "4", "--out", tmp_path / "out"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"arviz", "numpyro", "networkx", "matplotlib"} & set(printed)
    table = pd.read_csv(tmp_path / "out/scan.tsv", sep="\t")
    assert list(table)[:5] == ["id1", "id2", "statistic", "df", "p_value"]
    pd.testing.assert_frame_equal(table, scans.scan(eb.read(bed[0]), top=4), check_dtype=False, rtol=1e-5)


@pytest.mark.parametrize("text", ["c\nd\n", '\ufeff"c"\r\n\r\n d,\r\n', "c; d"])
def test_lists_of_snps_are_typed_or_read_from_a_file(bed, tmp_path, text):
    (tmp_path / "ids.txt").write_text(text, "utf-8")
    lists = ["--snps", "a,b", "--against-file", str(tmp_path / "ids.txt")]
    assert main(["scan", str(bed[0]), *lists, "--out", str(tmp_path)]) == 0
    table = pd.read_csv(tmp_path / "scan.tsv", sep="\t")
    assert sorted(table["id1"] + table["id2"]) == ["ac", "ad", "bc", "bd"]


@pytest.mark.parametrize("options", [["--snps", "rs1"], ["--top", "-1"], ["--order", "4"], ["--snps-file", "none.txt"]])
def test_bad_options_exit_2_and_write_nothing(bed, tmp_path, capsys, options):
    assert main(["scan", str(bed[0]), *options, "--out", str(tmp_path / "out")]) == 2
    assert capsys.readouterr().err.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_a_long_scan_says_how_long(bed, tmp_path, capsys, monkeypatch):
    def slow(study, *, on_estimate, real=scans.scan, **options):
        on_estimate(10**12, 5 * 3600)
        return real(study, **options)

    monkeypatch.setattr(scans, "scan", slow)
    assert main(["scan", str(bed[0]), "--out", str(tmp_path)]) == 0
    assert "1,000,000,000,000 pairs will take about 5 hours" in capsys.readouterr().err
