"""The options that name a study."""

import argparse
from pathlib import Path
from typing import Any

import epibeam as eb

READING = ("pheno", "trait", "trait_kind", "covar", "covar_name", "strata", "minus_nine")


def add_study_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("input", metavar="INPUT", help="a PLINK .bed or its prefix, or a table with a row per person")
    add("--out", metavar="DIR", type=Path, required=True, help="the folder for the results")
    add("--pheno", metavar="FILE", help="a phenotype file, joined by ID")
    add("--trait", metavar="NAME", help="the trait's column, in --pheno or else in the table")
    add("--trait-kind", choices=("binary", "categorical", "quantitative"), help="default: binary or quantitative")
    add("--covar", metavar="FILE", help="a file of covariates or strata, joined by ID")
    add("--covar-name", metavar="A,B", help="the covariates; default: all of --covar, or none with --strata")
    add("--strata", metavar="COLUMN", help="compare people within each of its values")
    add("--minus-nine", choices=("missing", "value"), help="what -9 is, in a column of numbers that go as low")


def read_study(options: argparse.Namespace) -> "eb.Study":
    return eb.read(options.input, **pick(options, *READING))


def pick(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names}
