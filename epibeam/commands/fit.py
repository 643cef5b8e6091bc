"""`epibeam fit`."""

import argparse
import sys

import epibeam as eb
from epibeam.commands import Commands
from epibeam.commands._sampling import MODELS, add_sampling_options, model_name, report, sampling
from epibeam.commands._study import READING, add_study_options, pick, read_study
from epibeam.staging import staged, write_table


def register(commands: Commands) -> None:
    fit = commands.add_parser("fit", help="sample a model's posterior for a study")
    fit.set_defaults(run=_fit)
    add_study_options(fit)
    add_sampling_options(fit)
    fit.add_argument("--model", type=model_name, default=MODELS[0], help=f"{' or '.join(MODELS)}; default: beam3")
    fit.add_argument("--permutations", metavar="N", type=int, help="also test the modules against N shuffled traits")


def _fit(options: argparse.Namespace) -> None:
    model = getattr(eb.models, options.model)(prior=options.prior)
    study = read_study(options)
    from epibeam import files
    from epibeam.fitting import check_options

    check_options(permutations=1 if options.permutations is None else options.permutations)
    with staged(options.out, files.NAMES) as folder:
        idata = eb.fit(study, model, **sampling(options))
        files.write(
            idata, folder, study, pick(options, "input", *READING, "model", "prior", "permutations"), options.command
        )
        if options.permutations:
            tests = eb.permutation_test(
                idata, study, model, **pick(options, "permutations", "seed"), progress=sys.stderr.isatty()
            )
            write_table(tests, folder / "permutations.tsv")
    print(f"{report(idata, eb.locus_table(idata))}\nResults are in {options.out}")
