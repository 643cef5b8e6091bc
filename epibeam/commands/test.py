"""`epibeam test`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from epibeam import significance
from epibeam.commands import Commands
from epibeam.commands._sampling import SHOWN_ROWS
from epibeam.commands._study import add_study_options, pick, read_study
from epibeam.errors import InputError
from epibeam.staging import staged, write_table

NAME = "tests.tsv"
TOP = 10


def register(commands: Commands) -> None:
    test = commands.add_parser("test", help="test pairs or triples of SNPs for interaction, exactly")
    test.set_defaults(run=_test)
    add_study_options(test)
    add, choose = test.add_argument, test.add_mutually_exclusive_group().add_argument
    add("--top", metavar="K", type=int, help=f"test the sets of the K best SNPs (default: {TOP}), or K rows of --scan")
    choose("--order", type=int, choices=(2, 3), help="pairs (the default) or triples of those SNPs")
    choose("--snps", metavar="ID", nargs="+", help="test this pair or triple")
    choose("--scan", metavar="FILE", type=Path, help="test the sets in a scan.tsv")
    add("--null", help="margins such as XY,D, or additive or multiplicative; default: XY,XD,YD or XYZ,XYD,XZD,YZD")
    add("--method", default="auto", help="auto (the default), enumerate, sample or walk")
    add("--n-tests", metavar="N", type=int, help="with --snps or --scan, the number of tests to adjust for")
    add("--seed", metavar="S", type=int, default=0, help="default: 0")


def _test(options: argparse.Namespace) -> None:
    if options.snps and (options.top is not None or len(options.snps) not in (2, 3)):
        raise InputError("--snps takes two or three IDs, and no --top")
    if options.n_tests is not None and not (options.snps or options.scan):
        raise InputError("--n-tests needs --snps or --scan")
    if options.top is not None and options.top < 1:
        raise InputError(f"--top must be 1 or more, not {options.top}")
    study = read_study(options)
    from epibeam.significance.hits import read_hits

    keywords: dict[str, Any] = pick(options, "null", "method", "seed") | {"progress": sys.stderr.isatty()}
    with staged(options.out, [NAME]) as folder:
        if options.snps or options.scan:
            sets = [options.snps] if options.snps else read_hits(options.scan, study, options.top)
            tests = significance.exact_tests(study, sets, n_tests=options.n_tests, **keywords)
        else:
            tests = significance.two_stage(study, top=options.top or TOP, order=options.order, **keywords)
        write_table(tests, folder / NAME)
    print("\n".join([*study.notes, *_report(tests), f"Results are in {options.out}"]))


def _report(tests: Any) -> list[str]:
    shown = tests.head(SHOWN_ROWS).drop(columns=["n_tests", "df", "n", *["note"] * (not tests["note"].any())])
    rest = [f"and {len(tests) - SHOWN_ROWS:,} more"] * (len(tests) > SHOWN_ROWS)
    adjusted = f"p_adjusted is Bonferroni's, for {tests['n_tests'][0]:,} test(s)"
    return [shown.to_string(index=False, float_format="{:.3g}".format), *rest, adjusted]
