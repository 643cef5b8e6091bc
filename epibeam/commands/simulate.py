"""`epibeam simulate`."""

import argparse
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import epibeam as eb
from epibeam.commands import Commands
from epibeam.commands._study import pick
from epibeam.errors import InputError

NAMED = (
    "beam3, beam3-large, epimode1 to epimode7, epimode5-extended, epimode7-extended, control, additive, multiplicative"
)
OF_PANEL = ("regions", "placement", "hidden", "thin", "genetic_map", "populations")
OF_UNLINKED = ("r2", "fst")


def register(commands: Commands) -> None:
    simulate = commands.add_parser("simulate", help="simulate a study, and write it with its truth")
    simulate.set_defaults(run=_simulate)
    add = simulate.add_argument
    add("--out", metavar="DIR", type=Path, required=True, help="the folder for the files")
    add("--name", default="simulated", help="the files' name, before .bed or .truth.json; default: simulated")
    add("--seed", metavar="S", type=int, default=0, help="default: 0")

    disease = simulate.add_argument_group("disease")
    add = disease.add_mutually_exclusive_group(required=True).add_argument
    add("--design", metavar="NAME", type=str.lower, help=f"a paper's study, which sets the defaults: {NAMED}")
    add("--formula", metavar="TEXT", help="the log odds, such as '0.5*X1 + X2*X3'")
    add("--penetrance", metavar="P,P,...", type=_numbers, help="3, 9, 27... risks, with the last SNP changing fastest")
    add = disease.add_argument
    add("--maf", metavar="F[,F...]", type=_numbers, help="of the causal SNPs; default: 0.2")
    add("--prevalence", metavar="P", type=float, help="default: 0.05; it makes --penetrance relative risks")
    add("--effect-size", metavar="L", type=float, help="the first SNP's odds ratio less 1; solves a formula's theta")
    add("--heritability", metavar="H", type=float, help="makes --formula a quantitative trait's mean")

    add = simulate.add_argument_group("genotypes").add_argument
    add("--variants", metavar="N", type=int, help="default: 1000, or all of a panel")
    add("--r2", metavar="R", type=float, help="hide each causal SNP behind an unlinked marker, at this r²")
    add("--fst", metavar="F", type=float, help="between the strata of unlinked SNPs; default: 0.01")
    add("--panel", metavar="VCF", nargs="+", help="phased haplotypes to make mosaics of; default: unlinked SNPs")
    add("--genetic-map", metavar="FILE", nargs="+", help="default: CM in the panel's INFO")
    add("--regions", metavar="N,N,...", type=_numbers, help="the SNPs in each random stretch of the panel")
    add("--placement", metavar="R,R,...", type=_numbers, help="each causal SNP's region; default: in turn")
    add("--hidden", action="store_true", default=None, help="leave the causal SNPs out of the mosaics")
    add("--thin", metavar="K", type=int, help="keep one of every K sites of the panel")
    add("--populations", metavar="FILE", help="each panel sample's population, for --strata")

    add = simulate.add_argument_group("people").add_argument
    add("--cases", metavar="N", type=int, help="default: 1000")
    add("--controls", metavar="N", type=int, help="default: 1000")
    add("--strata", metavar="ODDS,ODDS,...", type=_numbers, help="equal strata with these relative odds of disease")
    add("--missing", metavar="F[,F]", type=_numbers, help="the share of calls lost, or in controls and in cases")


def _numbers(text: str) -> Any:
    """One number, or a list of several."""
    try:
        numbers = [int(cell) if cell.isdecimal() else float(cell) for cell in re.findall(r"[^\s,;\[\]]+", text)]
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers with commas between them") from error
    return numbers[0] if len(numbers) == 1 else numbers


def _simulate(options: argparse.Namespace) -> None:
    from epibeam.simulate.writing import destination, write

    design = _design(options)
    with destination(options.out, options.name) as folder:
        study, truth = design.draw(options.seed)
        write(study, truth, folder, options.name)
    print(*study.notes, study, sep="\n")
    if len(truth.causal):
        print(truth.causal.to_string(index=False))
    print(f"The study is {options.out / options.name}.bed, and its truth {options.name}.truth.json")


def _design(options: argparse.Namespace) -> "eb.simulate.Design":
    def given(*names: str) -> dict[str, Any]:
        return {name: value for name, value in pick(options, *names).items() if value is not None}

    def refuse(reason: str, *names: str) -> None:
        for name in given(*names):
            raise InputError(f"--{name.replace('_', '-')} {reason}")

    refuse(
        *(("is for unlinked SNPs, not a --panel", *OF_UNLINKED) if options.panel else ("needs a --panel", *OF_PANEL))
    )
    if options.regions is not None:
        refuse("and --regions both give the number of SNPs; keep one", "variants")
    if options.strata is None:
        refuse("needs --strata", "fst", "populations")
    if options.formula is None:
        refuse("needs a --formula", "heritability")
    if options.heritability is not None:
        refuse("is for cases and controls, not a trait with a --heritability", "prevalence", "effect_size")

    simulate, solved = eb.simulate, given("maf", "prevalence", "effect_size")
    if options.design is not None:
        design = simulate.paper_design(options.design, **solved, **given("panel", "variants"))
    else:
        disease: Any
        if options.heritability is not None:
            disease = simulate.Linear(options.formula, **given("maf", "heritability"))
        elif options.formula is not None:
            disease = simulate.Logistic(options.formula, **solved)
        else:
            disease = simulate.Penetrance(_table(options.penetrance), **solved)
        if options.panel:
            design = simulate.Design(simulate.Mosaic(options.panel, regions=options.variants), disease)
        else:
            design = simulate.Design(simulate.Unlinked(**given("variants")), disease)
    genotypes = replace(design.genotypes, **given(*OF_PANEL, *OF_UNLINKED))
    return replace(design, genotypes=genotypes, **given("cases", "controls", "strata", "missing"))


def _table(risks: Any) -> Any:
    import numpy as np

    axes = round(np.log(max(np.size(risks), 3)) / np.log(3))
    if np.size(risks) != 3**axes:
        raise InputError(f"--penetrance needs 3, 9, 27... numbers, one for each genotype, not {np.size(risks)}")
    return np.reshape(risks, (3,) * axes)
