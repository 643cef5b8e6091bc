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

MODELS = ("beam3", "beam1")
READING, SAMPLING = ("pheno", "trait", "covar", "strata"), ("chains", "draws", "seed")
SHOWN_ROWS = 20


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
    _add_study_options(fit)
    fit.add_argument("--model", type=_model_name, default=MODELS[0], help=f"{' or '.join(MODELS)}; default: beam3")

    compare = commands.add_parser("compare", help="fit several models, and list their probabilities by locus")
    compare.set_defaults(run=_compare)
    _add_study_options(compare)
    compare.add_argument("--models", metavar="A,B", type=_model_names, default=MODELS, help="default: all of them")

    demo = commands.add_parser("demo", help="simulate a small study, fit it, and compare with the truth")
    demo.set_defaults(run=_demo)
    for command in (fit, compare, demo):
        command.add_argument("--seed", metavar="S", type=int, default=0, help="default: 0")
    return parser


def _add_study_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("input", metavar="INPUT", help="a PLINK .bed or its prefix, or a table with a row per person")
    add("--out", metavar="DIR", type=Path, required=True, help="the folder for the results")
    add("--pheno", metavar="FILE", help="a phenotype file, joined by ID")
    add("--trait", metavar="NAME", help="the trait's column, in --pheno or else in the table")
    add("--covar", metavar="FILE", help="the file that has the --strata column, joined by ID")
    add("--covar-name", metavar="A,B", type=_no_covariates, help="refused: no model here can adjust for covariates")
    add("--strata", metavar="COLUMN", help="compare cases with controls within each of its values")
    add("--prior", metavar="P", type=float, help="a SNP's chance of association; default: min(0.1, 10/L)")
    add("--chains", metavar="N", type=int, default=4, help="default: 4")
    add("--draws", metavar="N", type=int, help="draws kept for each chain; default: until converged")


def _no_covariates(names: str) -> NoReturn:
    raise argparse.ArgumentTypeError("the models cannot adjust for covariates; --strata takes one column")


def _model_name(name: str) -> str:
    if (plain := name.strip().lower()) not in MODELS:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(MODELS)}")
    return plain


def _model_names(names: str) -> list[str]:
    return [_model_name(name) for name in names.split(",")]


def _pick(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names}


def _fit(options: argparse.Namespace) -> None:
    model = getattr(eb.models, options.model)(prior=options.prior)
    study = eb.read(options.input, **_pick(options, *READING))
    from epibeam.diagnostics import files

    with staged(options.out, files.NAMES) as folder:
        idata = eb.fit(study, model, **_pick(options, *SAMPLING), progress=sys.stderr.isatty())
        files.write(idata, folder, _pick(options, "input", *READING, "model", "prior"))
    print(f"{_report(idata, eb.locus_table(idata))}\nResults are in {options.out}")


def _compare(options: argparse.Namespace) -> None:
    models = {name: getattr(eb.models, name)(prior=options.prior) for name in options.models}
    study = eb.read(options.input, **_pick(options, *READING))
    from epibeam.diagnostics.files import write_table

    with staged(options.out, ["compare.tsv"]) as folder:
        result = eb.compare(study, models, **_pick(options, *SAMPLING), progress=sys.stderr.isatty())
        table = eb.comparison_table(result)
        write_table(table, folder / "compare.tsv")
    verdicts = result[["converged", "seconds"]].to_dataframe().to_string(float_format="%.1f")
    print("\n".join([*study.notes, verdicts, "", *_loci_lines(table.iloc[:, :-2]), f"Results are in {options.out}"]))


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
    lines += _loci_lines(loci.assign(snps=loci["snps"].str.count(",") + 1).rename(columns={"snps": "set_size"}))
    together = eb.consensus_graph(idata).edges(data="p_pair")
    return "\n".join(lines + [f"Together: the loci of {a} and {b} ({chance:.3f})" for a, b, chance in together])


def _loci_lines(table: Any) -> list[str]:
    if table.empty:
        return ["No locus reaches a probability of 0.1."]
    rest = [f"and {len(table) - SHOWN_ROWS} more"] if len(table) > SHOWN_ROWS else []
    return [table.head(SHOWN_ROWS).to_string(index=False, float_format="%.3f"), *rest]
