"""The `epibeam` command: options in, files out, no statistics."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import epibeam as eb
from epibeam.errors import InputError
from epibeam.staging import staged

SHOWN_LOCI = 20


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def main(arguments: Sequence[str] | None = None) -> int:
    warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")
    try:
        options = _parser().parse_args(arguments)
        options.run(options)
    except InputError as error:
        print(f"epibeam: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("epibeam: interrupted; nothing was written", file=sys.stderr)
        return 130
    return 0


def _parser() -> Parser:
    parser = Parser(prog="epibeam", description="Bayesian mapping of gene-gene interaction.")
    parser.add_argument("--version", action="version", version=f"epibeam {eb.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    fit = commands.add_parser("fit", help="sample a model's posterior for a study")
    fit.set_defaults(run=_fit)
    fit.add_argument("input", metavar="INPUT", help="a PLINK .bed or its prefix, or a table with a row per person")
    fit.add_argument("--out", metavar="DIR", type=Path, required=True, help="the folder for the results")
    fit.add_argument("--pheno", metavar="FILE", help="a phenotype file, joined by ID")
    fit.add_argument("--trait", metavar="NAME", help="the trait's column, in --pheno or else in the table")
    fit.add_argument("--covar", metavar="FILE", help="the file that has the --strata column, joined by ID")
    fit.add_argument("--covar-name", metavar="A,B", help="covariates; beam3 cannot adjust for any, and refuses them")
    fit.add_argument("--strata", metavar="COLUMN", help="compare cases with controls within each of its values")
    fit.add_argument("--model", choices=["beam3"], default="beam3", help="default: beam3")
    fit.add_argument("--prior", metavar="P", type=float, help="a SNP's chance of association; default: min(0.1, 10/L)")
    fit.add_argument("--chains", metavar="N", type=int, default=4, help="default: 4")
    fit.add_argument("--draws", metavar="N", type=int, help="draws kept for each chain; default: until converged")

    demo = commands.add_parser("demo", help="simulate a small study, fit it, and compare with the truth")
    demo.set_defaults(run=_demo)
    for command in (fit, demo):
        command.add_argument("--seed", metavar="S", type=int, default=0, help="default: 0")
    return parser


def _fit(options: argparse.Namespace) -> None:
    if options.covar_name is not None:
        raise InputError(f"--covar-name: {options.model} cannot adjust for covariates; --strata takes one column")
    model = getattr(eb.models, options.model)(prior=options.prior)
    given = {name: getattr(options, name) for name in ("pheno", "trait", "covar", "strata")}
    study = eb.read(options.input, **given)
    from epibeam.diagnostics import files

    with staged(options.out, files.NAMES) as folder:
        idata = eb.fit(
            study, model, chains=options.chains, draws=options.draws, seed=options.seed, progress=sys.stderr.isatty()
        )
        files.write(idata, folder, {"input": options.input, **given, "model": options.model, "prior": options.prior})
    print(f"{_report(idata, eb.locus_table(idata))}\nResults are in {options.out}")


def _demo(options: argparse.Namespace) -> None:
    from epibeam.fitting import check_options

    check_options(seed=options.seed)
    study, truth = eb.simulate.planted_study(seed=options.seed)
    effects = {members: "interaction of " + " and ".join(members) for members in truth}
    effects |= {members: f"main effect of {members[0]}" for members in truth if len(members) == 1}
    print("Planted in a simulated study:", "; ".join(effects.values()))
    idata = eb.fit(study, seed=options.seed, progress=sys.stderr.isatty())
    locus = eb.variant_table(idata).set_index("id")["locus"]
    planted = {locus[v]: f"{v} ({'joint' if members[1:] else 'marginal'})" for members in truth for v in members}
    loci = eb.locus_table(idata)
    print(_report(idata, loci.assign(truth=[planted.get(number, "-") for number in loci["locus"]])))


def _report(idata: Any, loci: Any) -> str:
    record = eb.run_record(idata)
    lines = [*record["notes"], "{variants:,} SNPs, {cases:,} cases, {controls:,} controls".format(**record["qc"])]
    length = f"{record['options']['chains']} chains of {record['draws']:,} draws"
    if record["converged"]:
        lines += [f"Converged: {length} in {sum(record['timings'].values()):.1f} s", ""]
    else:
        lines += [f"NOT CONVERGED after {length}{' (the cap)' * (record['stopped'] == 'cap')}:"]
        lines += [*(f"  {fault}" for fault in record["faults"]), "  Do not rely on these figures.", ""]
    shown = loci.assign(snps=loci["snps"].str.count(",") + 1).rename(columns={"snps": "set_size"})
    table = shown.head(SHOWN_LOCI).to_string(index=False, float_format="%.3f")
    lines += ["No locus reaches a probability of 0.1." if loci.empty else table]
    lines += [f"and {len(loci) - SHOWN_LOCI} more"] * (len(loci) > SHOWN_LOCI)
    together = eb.consensus_graph(idata).edges(data="p_pair")
    return "\n".join(lines + [f"Together: the loci of {a} and {b} ({chance:.3f})" for a, b, chance in together])
