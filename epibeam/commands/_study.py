"""The options that name a study."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

import epibeam as eb

READING = ("pheno", "trait", "covar", "strata")


def add_study_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("input", metavar="INPUT", help="a PLINK .bed or its prefix, or a table with a row per person")
    add("--out", metavar="DIR", type=Path, required=True, help="the folder for the results")
    add("--pheno", metavar="FILE", help="a phenotype file, joined by ID")
    add("--trait", metavar="NAME", help="the trait's column, in --pheno or else in the table")
    add("--covar", metavar="FILE", help="the file that has the --strata column, joined by ID")
    add("--covar-name", metavar="A,B", type=_no_covariates, help="refused: no model here can adjust for covariates")
    add("--strata", metavar="COLUMN", help="compare cases with controls within each of its values")


def read_study(options: argparse.Namespace) -> "eb.Study":
    return eb.read(options.input, **pick(options, *READING))


def pick(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names}


def _no_covariates(names: str) -> NoReturn:
    raise argparse.ArgumentTypeError("the models cannot adjust for covariates; --strata takes one column")
