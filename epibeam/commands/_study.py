"""The options that name a study."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import epibeam as eb

READING = (
    *("pheno", "trait", "trait_kind", "covar", "covar_name", "strata", "minus_nine"),
    *("region", "extract", "exclude", "keep", "remove", "hard_call"),
    *("qc", "maf", "max_missing", "diff_missing", "hwe", "control_groups", "control_diff"),
)


def add_study_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("input", metavar="INPUT", help="genotypes: .bed, .ped, .raw, .pgen, VCF, BCF, BGEN, BEAM text or a table")
    add("--out", metavar="DIR", type=Path, required=True, help="the folder for the results")

    add = command.add_argument_group("trait and covariates").add_argument
    add("--pheno", metavar="FILE", help="a phenotype file, joined by ID")
    add("--trait", metavar="NAME", help="the trait's column, in --pheno or else in INPUT")
    add("--trait-kind", choices=("binary", "categorical", "quantitative"), help="default: binary or quantitative")
    add("--covar", metavar="FILE", help="a file of covariates or strata, joined by ID")
    add("--covar-name", metavar="A,B", help="the covariates; default: all of --covar, or none with --strata")
    add("--strata", metavar="COLUMN", help="compare people within each of its values")
    add("--minus-nine", choices=("missing", "value"), help="what -9 is, in a column of numbers that go as low")

    add = command.add_argument_group("selection").add_argument
    add("--region", metavar="CHR[:FROM-TO]", action="append", help="only SNPs there; may be repeated")
    add("--extract", metavar="FILE", help="only the SNPs that it lists")
    add("--exclude", metavar="FILE", help="none of the SNPs that it lists")
    add("--keep", metavar="FILE", help="only the people that it lists")
    add("--remove", metavar="FILE", help="none of the people that it lists")

    add = command.add_argument_group("quality control").add_argument
    add("--hard-call", metavar="D", type=float, help="how far from a call a dosage may be; default: 0.1")
    add("--qc", choices=("default", "beam3", "none"), default="default", help="beam3 is the BEAM3 paper's")
    add("--maf", metavar="F", type=float, help="drop SNPs with a lower minor allele frequency")
    add("--max-missing", metavar="F", type=float, help="drop SNPs with a larger share missing in cases or controls")
    add("--diff-missing", metavar="P", type=float, help="drop SNPs whose missing calls go with the trait at this level")
    add("--hwe", metavar="P", type=float, help="drop SNPs out of Hardy-Weinberg equilibrium in controls at this level")
    add("--control-groups", metavar="COLUMN", help="drop SNPs on which these groups of controls disagree")
    add("--control-diff", metavar="P", type=float, help="the level for --control-groups; default: 1e-6")


def read_study(options: argparse.Namespace, reserve: Callable[[int, int], float] | None = None) -> "eb.Study":
    return eb.read(options.input, **pick(options, *READING), reserve=reserve)


def pick(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names}
