import gzip
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pgenlib
import pytest
from bed_reader import to_bed

import epibeam as eb
from epibeam import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LEFT_OUT = {"--scheduler", "500000"}  # test_cluster.py starts its own cluster; half a million SNPs take long


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


def commands(page):
    return re.findall(r"^epibeam (.*)", blocks(page, "sh"), re.MULTILINE)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # ArviZ on an indicator that never changes
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_on_a_page_runs(page):
    names = {}
    exec(blocks(page, "python"), names)
    assert "eb" in names


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Every file that the manual's commands name, for 200 people and 20 SNPs."""
    monkeypatch.chdir(tmp_path)
    random, people, ids = np.random.default_rng(0), [f"p{i}" for i in range(200)], [f"rs{j}" for j in range(20)]
    alleles, pos = random.random((2, 200, 20)) < np.linspace(0.15, 0.35, 20), 30_000_000 + 9000 * np.arange(20)
    calls, trait = alleles.sum(axis=0, dtype=np.int8), 1 + np.arange(200) % 2
    to_bed(
        "study.bed", calls, {"iid": people, "pheno": trait, "sid": ids, "chromosome": ["6"] * 20, "bp_position": pos}
    )
    by_person = pd.DataFrame({"IID": people})
    by_person.assign(asthma=trait, eczema=trait[::-1]).to_csv("traits.txt", sep=" ", index=False)
    covariates = {name: random.normal(size=200) for name in ("age", "pc1")}
    covariates |= {name: random.choice(["f", "m"], 200) for name in ("sex", "site")}
    by_person.assign(**covariates).to_csv("people.txt", sep=" ", index=False)
    pd.DataFrame(calls, columns=ids).assign(Class=trait - 1).to_csv("table.tsv.gz", sep="\t", index=False)
    Path("gene.txt").write_text("rs7\nrs8\n")

    sites = pd.DataFrame({"#CHROM": 6, "POS": pos, "ID": ids, "REF": "A", "ALT": "G"})
    sites.to_csv("study.pvar", sep="\t", index=False)
    pd.DataFrame({"#IID": people, "PHENO1": trait}).to_csv("study.psam", sep="\t", index=False)
    with pgenlib.PgenWriter(b"study.pgen", 200, variant_ct=20) as writer:
        writer.append_biallelic_batch(np.ascontiguousarray(calls.T))
    phased = pd.DataFrame(np.array(["0|0", "0|1", "1|0", "1|1"])[2 * alleles[0] + alleles[1]].T, columns=people)
    records = sites.assign(QUAL=".", FILTER=".", INFO=".", FORMAT="GT").join(phased).to_csv(sep="\t", index=False)
    header = '##fileformat=VCFv4.2\n##contig=<ID=6>\n##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n'
    for name in ("study", "chr9", "chr13"):
        Path(f"{name}.vcf.gz").write_bytes(gzip.compress((header + records).encode()))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_on_a_page_run(page, files, capsys):
    assert cli.main(["scan", "study.bed", "--out", "out"]) == 0
    for command in dict.fromkeys(commands(page)):
        words = shlex.split(command, comments=True)
        if LEFT_OUT.isdisjoint(words):
            assert cli.main(words + ["--draws", "8"] * (words[0] in ("fit", "compare"))) == 0, capsys.readouterr().err


def test_the_api_page_has_every_public_name_and_no_other():
    modules = [eb, *(getattr(eb, name) for name in eb.__all__ if hasattr(getattr(eb, name), "__all__"))]
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text()))
    assert listed == {name for module in modules for name in module.__all__}


def test_every_benchmark_can_be_imported():
    names = ", ".join(path.stem for path in ROOT.glob("benchmarks/*.py"))
    assert subprocess.run([sys.executable, "-B", "-c", f"import {names}"], cwd=ROOT / "benchmarks").returncode == 0
