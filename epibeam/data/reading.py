"""From files, or from what is in Python already, to a study."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from epibeam.data import bits, phenotypes
from epibeam.data import qc as quality
from epibeam.data.cohort import gather
from epibeam.data.columns import MINUS_NINE, Column
from epibeam.data.formats import memory
from epibeam.data.phenotypes import PEDIGREE_COLUMNS, Sheet
from epibeam.data.sites import Region, Selection, Sites
from epibeam.data.source import Request, Source
from epibeam.data.study import Study
from epibeam.data.text import NO_VALUE, beside, listed, plain, read_lines, words
from epibeam.data.trait import code_trait
from epibeam.errors import InputError
from epibeam.memory import require

File = str | PathLike[str]
Reserve = Callable[[int, int], float]

READERS = {".bed": "bed", ".pgen": "pgen", ".ped": "ped", ".bgen": "bgen", ".vcf": "vcf", ".bcf": "vcf"}
COMPANIONS = {".bim": ".bed", ".fam": ".bed", ".pvar": ".pgen", ".psam": ".pgen", ".map": ".ped", ".sample": ".bgen"}
COMPRESSED = (".gz", ".bgz", ".zst")
CONVERTIBLE = (".tped", ".tfam", ".traw", ".lgen", ".gen", ".haps")
PER_VARIANT = 150  # bytes that reading adds beside the calls: counts and tests, and an index of the IDs
SEXES = {"1": "male", "m": "male", "male": "male", "2": "female", "f": "female", "female": "female"}


def read(
    genotypes: Any,
    *,
    pheno: File | pd.DataFrame | None = None,
    trait: str | ArrayLike | None = None,
    trait_kind: str | None = None,
    covar: File | pd.DataFrame | None = None,
    covar_name: str | Sequence[str] | None = None,
    strata: str | None = None,
    minus_nine: str | None = None,
    region: str | Sequence[str] | None = None,
    extract: File | Iterable[str] | None = None,
    exclude: File | Iterable[str] | None = None,
    keep: File | Iterable[str] | None = None,
    remove: File | Iterable[str] | None = None,
    hard_call: float | None = None,
    qc: str = "default",
    maf: float | None = None,
    max_missing: float | None = None,
    diff_missing: float | None = None,
    hwe: float | None = None,
    control_groups: str | None = None,
    control_diff: float | None = None,
    reserve: Reserve | None = None,
) -> Study:
    """Read a genotype file, a (person, variant) array or DataFrame, or an sgkit-style Dataset.

    `trait` names a column of `pheno`, or else of the genotypes; or it gives the values. `covar_name`, `strata` and
    `control_groups` name columns of `covar`, or else of the genotypes; with none of them, every column of `covar` is
    a covariate. `region`, `extract` and `exclude` select variants, and `keep` and `remove` people. `qc` is "default",
    "beam3" or "none", and the options after it replace its thresholds. docs/inputs.md gives the formats and rules.

    A study that cannot fit in memory is refused. `reserve(variants, people)` gives bytes that must also be left over.
    """
    if minus_nine not in (None, *MINUS_NINE):
        raise InputError(f"minus_nine must be one of {', '.join(MINUS_NINE)}, not {minus_nine!r}")
    if hard_call is not None and not 0 <= hard_call < 0.5:
        raise InputError(f"--hard-call must be at least 0 and below 0.5, not {hard_call}")
    if control_diff and control_groups is None:
        raise InputError("--control-diff needs --control-groups, the column that says which group a control is in")
    limits = quality.thresholds(
        qc, maf=maf, max_missing=max_missing, diff_missing=diff_missing, hwe=hwe, control_diff=control_diff
    )
    names = [name.strip() for name in covar_name.split(",")] if isinstance(covar_name, str) else [*(covar_name or ())]
    asked = dict.fromkeys(names, "--covar-name") | {strata: "--strata", control_groups: "--control-groups"}
    options = {name: option for name, option in asked.items() if name is not None}
    select = Selection(Region.parse(region or ()), None if extract is None else _ids(extract), _ids(exclude))
    trait_name = trait if isinstance(trait, str) else None
    has_trait = pheno is None and (trait is None or trait_name is not None)
    notes: list[str] = []
    source = _open(genotypes, Request(select, hard_call, has_trait, trait_name, [*options] * (covar is None), notes))
    own = source.sheet
    if own.people and (repeats := own.n_people - len(set(own.people.in_full()))):
        notes.append(f"{own.source}: {repeats} people have the ID of an earlier one, and all are kept")

    chosen = np.ones(own.n_people, bool) if keep is None else phenotypes.named(keep, "--keep", own, notes)
    if remove is not None:
        chosen &= ~phenotypes.named(remove, "--remove", own, notes)
    if trait is not None and trait_name is None:
        cells = Column.of(trait, "trait")
        if len(cells.cells) != own.n_people:
            raise InputError(f"trait must have {own.n_people} entries, not {len(cells.cells)}")
    elif pheno is None:
        cells = _own_trait(own, trait_name, options)
    else:
        cells = phenotypes.join(pheno, "--pheno", own, notes).trait(trait_name)
    cells = _as_asked(cells, chosen, minus_nine)
    coded = code_trait(cells, trait_kind, zero_is_missing=source.zero_is_missing or isinstance(pheno, str | PathLike))
    notes.append(f"{cells.source}: {coded.note}")

    sheet = own if covar is None else phenotypes.join(covar, "--covar", own, notes)
    for name, option in options.items():
        if covar is None and not own.has(name):
            raise InputError(f"{own.source}: has no column {name!r}; {option} needs a --covar file that does")
    if covar is not None and not options:
        names = sheet.without(PEDIGREE_COLUMNS[:-1]).header
    columns = {name: _as_asked(sheet.column(name), chosen, minus_nine) for name in (*names, *options)}
    if covar is None and source.zero_is_missing:  # PLINK's 0 for an unknown sex is no third value
        for name in (name for name in columns if name.casefold() == "sex"):
            columns[name] = columns[name]._replace(cells=[cell * (cell != "0") for cell in columns[name].cells])
    stratum = None
    if strata is not None:
        stratum = columns[strata]._replace(cells=["" if plain(c) in NO_VALUE else c for c in columns[strata].labels()])
    cohort = gather(coded, stratum, {name: columns[name] for name in names}, notes, chosen)
    groups = None if control_groups is None else columns[control_groups].labels()[cohort.rows]
    if groups is not None and (coded.kind != "binary" or len(set(groups[cohort.trait.values == 0]) - {""}) < 2):
        raise InputError(f"{sheet.source}: --control-groups needs a binary trait with controls in two groups or more")

    sites, packed = _collect(source, cohort.rows, select, notes, reserve)
    study = Study.of(packed, sites, cohort, own.people and own.people.ids, notes)
    failed = quality.reasons(study, limits, sex=_sex(own, sheet)[cohort.rows], control_groups=groups)
    return _filtered(study, sites, np.where(sites.reason == "", failed, sites.reason), own.source)


def _open(genotypes: Any, request: Request) -> Source:
    if not isinstance(genotypes, str | PathLike):
        return memory.read(genotypes, request)
    path = Path(genotypes)
    try:
        if not path.is_file():
            prefixed = (Path(f"{path}{suffix}") for suffix in (*READERS, ".vcf.gz"))
            path = next((file for file in prefixed if file.is_file()), path)
        bare = path.with_suffix("") if path.suffix.lower() in COMPRESSED else path
        suffix = bare.suffix.lower()
        if suffix in COMPANIONS:
            suffix = COMPANIONS[suffix]
            path = beside(bare, suffix)
        if suffix in CONVERTIBLE:
            raise InputError(f"{path}: this format is not read; convert it with PLINK's --make-bed")
        if suffix in READERS:
            path.open("rb").close()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    return import_module(f"epibeam.data.formats.{READERS.get(suffix, 'table')}").read(path, request)


def _ids(variants: File | Iterable[str] | None) -> frozenset[str]:
    if isinstance(variants, str | PathLike):
        lines = [line for _, line in read_lines(Path(variants))]
        return frozenset(name for line in lines for name in (line.strip().strip('"'), *words(line)))
    return frozenset(() if variants is None else map(str, variants))


def _own_trait(own: Sheet, name: str | None, others: Iterable[str]) -> Column:
    if name is not None and not own.has(name):
        raise InputError(f"{own.source}: has no column {name!r}; --trait needs a --pheno file that does")
    candidates = own if name else own.without({*PEDIGREE_COLUMNS, *map(str.casefold, others)})
    if not candidates.header:
        raise InputError(f"{own.source}: it holds no trait; give a phenotype file with --pheno")
    return candidates.trait(name)


def _as_asked(column: Column, chosen: np.ndarray, minus_nine: str | None) -> Column:
    """The values of people who are not chosen have no say in a column's coding."""
    cells = column.cells if chosen.all() else np.where(chosen, np.array(column.cells, object), "").tolist()
    return column._replace(cells=cells, minus_nine=minus_nine or column.minus_nine)


def _sex(*sheets: Sheet) -> np.ndarray:
    """From the first sheet that knows anyone's."""
    for sheet in sheets:
        for name, column in zip(sheet.header, sheet.columns, strict=True):
            if name.casefold() == "sex" and SEXES.keys() & map(plain, set(column.cells)):
                return np.array([SEXES.get(plain(cell), "") for cell in column.cells], object)
    return np.full(sheets[0].n_people, "")


def _collect(
    source: Source, people: np.ndarray, select: Selection, notes: list[str], reserve: Reserve | None
) -> tuple[Sites, np.ndarray]:
    """Only these people's calls are ever held, in one array that grows in place if it must."""
    parts: list[Sites] = []
    row, end = (2, -(-len(people) // bits.WORD)), 0
    checked = 0
    for sites, calls, total in source.blocks:
        start, end = end, end + len(calls)
        if (n := max(total, end)) > 1.02 * checked:  # a stream's length shows only as it is read
            checked, more = n, (n - start) * 8 * prod(row) + n * PER_VARIANT
            job = f"a study of {n:,} SNPs{'' if total else ' or more'} and {len(people):,} people"
            require(more + (reserve(n, len(people)) if reserve else 0), f"{source.sheet.source}: {job}")
        if len(people) < source.sheet.n_people:
            calls = bits.rearrange(calls, people)
        if not parts:
            packed = calls if end == total else np.empty((total, *row), np.uint64)
        if end > len(packed):
            packed.resize((end, *row), refcheck=False)
        packed[start:end] = calls
        parts.append(sites)
    if not end:
        cause = "it has no variants" if select == Selection() else "--region, --extract and --exclude leave no variant"
        raise InputError(f"{source.sheet.source}: {cause}")
    sites = Sites.join(parts)
    if select != Selection():
        notes.append(f"{len(sites.id)} variants were selected")
    return sites.distinct(notes), packed


def _filtered(study: Study, sites: Sites, reasons: np.ndarray, source: str) -> Study:
    """The variants with no reason to go, in the order of the genome, on which the models of LD rely."""
    order, failed = sites.genome_order(), reasons != ""
    is_sorted = (np.diff(order) > 0).all()
    if is_sorted and not failed.any():
        return study
    tally = listed([f"{count} ({reason})" for reason, count in Counter(reasons[failed]).most_common()])
    if failed.all():
        raise InputError(f"{source}: every variant was dropped: {tally}")
    notes = [f"{failed.sum()} variants were dropped: {tally}"] * bool(failed.any())
    notes += ["the variants were put in order of position"] * (not is_sorted)
    fields = {"id": sites.id, "chrom": sites.chrom, "pos": sites.pos, "reason": reasons}
    dropped = pd.DataFrame({"position": np.flatnonzero(failed)} | {name: v[failed] for name, v in fields.items()})
    kept = order[~failed[order]]
    packed = study.dataset["packed"].dims, bits.take_in_place(study.packed, kept)
    dataset = study.dataset.drop_vars("packed").isel(variant=kept).assign(packed=packed)
    return replace(study, dataset=dataset, dropped=dropped, notes=(*study.notes, *notes))
