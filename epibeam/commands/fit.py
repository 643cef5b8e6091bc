"""`epibeam fit`."""

import argparse
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import epibeam as eb
from epibeam.commands import Commands
from epibeam.commands._jobs import jobs
from epibeam.commands._sampling import MODELS, add_sampling_options, model_name, read_to_fit, report, sampling
from epibeam.commands._study import READING, add_study_options, pick, read_study
from epibeam.errors import InputError
from epibeam.staging import check_writable, folder_name, staged, write_table


def register(commands: Commands) -> None:
    fit = commands.add_parser("fit", help="sample a model's posterior for a study")
    fit.set_defaults(run=_fit)
    add_study_options(fit)
    add_sampling_options(fit)
    fit.add_argument("--model", type=model_name, help=f"{' or '.join(MODELS)}; default: glm, or beam3 for 3+ states")
    fit.add_argument("--permutations", metavar="N", type=int, help="also test the modules against N shuffled traits")
    fit.add_argument("--traits", metavar="A,B", help="fit each of these columns of --pheno, into a folder of its name")


def _fit(options: argparse.Namespace) -> None:
    if options.traits is not None:
        _fit_traits(options)
    else:
        study = _checked(options)
        _write(eb.fit(study, _model(options, study), **sampling(options)), study, options)


def _model(options: argparse.Namespace, study: "eb.Study | None") -> "eb.Model":
    from epibeam.models.published import default_model

    return (getattr(eb.models, options.model) if options.model else partial(default_model, study))(prior=options.prior)


def _fit_traits(options: argparse.Namespace) -> None:
    names = [*dict.fromkeys(name.strip() for name in options.traits.split(",") if name.strip())]
    if options.trait or not options.pheno or not names:
        raise InputError("--traits takes the names of columns of a --pheno file, and no --trait")
    if len({name.casefold() for name in names}) < len(names):
        raise InputError("--traits has names that differ only in case, whose folders would be one on some disks")
    each = {
        name: argparse.Namespace(**vars(options) | {"trait": name, "out": options.out / folder_name(name)})
        for name in names
    }
    for own in each.values():  # a bad trait is refused before any is fitted
        _checked(own)
    waiting: deque[eb.Study] = deque()

    def studies() -> Iterator[tuple[str, "eb.Study"]]:
        for name, own in each.items():
            waiting.append(read_study(own))
            yield name, waiting[-1]

    for name, idata in eb.fit_traits(studies(), partial(_model, options), **sampling(options)):
        print(f"\n{name}")
        _write(idata, waiting.popleft(), each[name])


def _checked(options: argparse.Namespace) -> "eb.Study":
    if options.scan and (options.permutations or options.traits):
        raise InputError("--scan holds the hits of one trait, so it cannot go with --permutations or --traits")
    study = read_to_fit(options, [_model(options, None)])
    from epibeam import files
    from epibeam.fitting import check_options

    check_options(permutations=1 if options.permutations is None else options.permutations)
    check_writable(options.out, files.NAMES)
    return study


def _write(idata: Any, study: "eb.Study", options: argparse.Namespace) -> None:
    from epibeam import files
    from epibeam.checkpoints import within

    model, tests = _model(options, study), None
    if options.permutations:
        keywords = pick(options, "permutations", "seed") | jobs(options)
        place = within(keywords["checkpoint"], options.trait) if options.traits else keywords["checkpoint"]
        keywords["checkpoint"] = within(place, "permutations")
        tests = eb.permutation_test(idata, study, model, **keywords)
    with staged(options.out, files.NAMES) as folder:
        recorded = pick(options, "input", *READING, "prior", "permutations") | {"model": model.name}
        recorded["scan"] = options.scan and str(options.scan)
        files.write(idata, folder, study, recorded, options.command)
        if tests is not None:
            write_table(tests, folder / "permutations.tsv")
    print(f"{report(idata, eb.locus_table(idata))}\nResults are in {options.out}")
