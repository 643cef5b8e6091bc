"""Baselines that are other programs: susieR and PLINK 1.9."""

import subprocess
from math import comb
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from bed_reader import to_bed

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.power.baselines import from_pairs
from epibeam.power.findings import Findings
from epibeam.power.terms import dosages

SUSIE = """
options(matprod = "blas")
y <- scan("trait", quiet = TRUE)
X <- matrix(readBin("dosages", "double", file.size("dosages") / 4, size = 4), length(y))
write(susieR::susie(X, y, L = {effects})$pip, "pip", 1)
"""
LISTED = 1000  # about as many of BOOST's pairs are kept when there is no signal


def susie(study: Study, seed: int, *, effects: int = 10, program: str = "Rscript") -> Findings:
    """SuSiE (Wang et al. 2020) by its authors' susieR: a linear model with up to `effects` main effects."""
    study.require("SuSiE", kinds=("binary", "quantitative"))
    with TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "trait"), study.trait)
        dosages(study, list(study.variants)).T.tofile(Path(folder, "dosages"))
        Path(folder, "susie.R").write_text(SUSIE.format(effects=int(effects)))
        _run(folder, program, "susie.R")
        pip = pd.Series(np.loadtxt(Path(folder, "pip"), ndmin=1), study.variants)
    pip = pip[pip > 0].sort_values(ascending=False, kind="stable")
    return Findings(ranking=list(pip.index), marginal=pip.to_dict())


def boost(study: Study, seed: int, *, program: str = "plink1.9") -> Findings:
    """BOOST (Wan et al. 2010) on every pair, by PLINK 1.9's `--fast-epistasis boost`."""
    study.require("BOOST")
    calls, n_pairs = study.genotypes().to_numpy(), comb(study.n_variants, 2)
    labels = {"sid": np.arange(study.n_variants), "chromosome": [1] * study.n_variants, "pheno": study.trait + 1}
    options = ["--fast-epistasis", "boost", "--epi1", f"{min(LISTED / n_pairs, 0.5):g}", "--threads", "1"]
    with TemporaryDirectory() as folder:
        to_bed(Path(folder, "study.bed"), np.where(calls < 0, np.int8(-127), calls), labels, num_threads=1)
        _run(folder, program, "--bfile", "study", "--allow-no-sex", *options)
        hits = pd.read_csv(Path(folder, "plink.epi.cc"), sep=r"\s+")
    pairs = pd.MultiIndex.from_arrays([study.variants[hits[name].to_numpy(int)] for name in ("SNP1", "SNP2")])
    return from_pairs(pd.Series(hits["P"].to_numpy(float) * n_pairs, pairs))


def _run(folder: str, program: str, *arguments: str) -> None:
    try:
        subprocess.run([program, *arguments], cwd=folder, check=True, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise InputError(f"{program}: no such program; install it, or name it with program=") from error
    except subprocess.CalledProcessError as error:
        raise InputError(f"{program} failed: {' '.join(error.stderr.split())}") from error
