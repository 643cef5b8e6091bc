"""`epibeam compare`."""

import argparse

import epibeam as eb
from epibeam.commands import Commands
from epibeam.commands._sampling import MODELS, add_sampling_options, loci_lines, model_name, read_to_fit, sampling
from epibeam.commands._study import add_study_options
from epibeam.staging import check_writable, staged, write_table

BY_KIND = {"binary": MODELS, "categorical": ("beam3", "beam2", "epimode"), "quantitative": ("glm",)}


def register(commands: Commands) -> None:
    compare = commands.add_parser("compare", help="fit several models, and list their probabilities by locus")
    compare.set_defaults(run=_compare)
    add_study_options(compare)
    add_sampling_options(compare)
    compare.add_argument("--models", metavar="A,B", type=_model_names, help="default: all that can take the study")


def _model_names(names: str) -> list[str]:
    return [model_name(name) for name in names.split(",")]


def _compare(options: argparse.Namespace) -> None:
    study = read_to_fit(options, [getattr(eb.models, name)() for name in options.models or MODELS[:1]])
    able = ["glm"] if study.covariate_coding else BY_KIND[study.trait_kind]
    models = {name: getattr(eb.models, name)(prior=options.prior) for name in options.models or able}
    check_writable(options.out, ["compare.tsv"])
    result = eb.compare(study, models, **sampling(options))
    table = eb.comparison_table(result)
    with staged(options.out, ["compare.tsv"]) as folder:
        write_table(table, folder / "compare.tsv")
    verdicts = result[["converged", "seconds"]].to_dataframe().to_string(float_format="%.1f")
    print("\n".join([*study.notes, verdicts, "", *loci_lines(table.iloc[:, :-2]), f"Results are in {options.out}"]))
