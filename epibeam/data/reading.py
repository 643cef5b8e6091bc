"""From files to a study."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from epibeam.data.columns import MINUS_NINE
from epibeam.data.phenotypes import Sheet, join
from epibeam.data.plink import read_bed
from epibeam.data.source import Source
from epibeam.data.study import Study
from epibeam.data.table import read_table
from epibeam.data.text import NO_VALUE, plain
from epibeam.data.trait import code_trait
from epibeam.errors import InputError

File = str | PathLike[str]

OTHER_FORMATS = {".vcf", ".bcf", ".bgen", ".pgen", ".ped"}


def read(
    genotypes: File,
    *,
    pheno: File | None = None,
    trait: str | None = None,
    trait_kind: str | None = None,
    covar: File | None = None,
    covar_name: str | Sequence[str] | None = None,
    strata: str | None = None,
    minus_nine: str | None = None,
) -> Study:
    """Read a PLINK .bed (or its prefix) or a plain table. docs/inputs.md gives the formats.

    `trait` names a column of the `pheno` file, or else of the table. `strata` and `covar_name` name columns of
    the `covar` file, or else of the table; with neither, every column of `covar` is a covariate. People who lack
    one of these values are left out, and counted in `notes`.
    """
    if minus_nine not in (None, *MINUS_NINE):
        raise InputError(f"minus_nine must be one of {', '.join(MINUS_NINE)}, not {minus_nine!r}")
    names = [name.strip() for name in covar_name.split(",")] if isinstance(covar_name, str) else [*(covar_name or ())]
    asked = names if strata is None else [*names, strata]
    path = Path(genotypes)
    if bed := _bed_of(path):
        if trait is not None and pheno is None:
            raise InputError(f"{bed}: has no column {trait!r}; --trait needs a --pheno file that does")
        if asked and covar is None:
            option = "covar-name" if names else "strata"
            raise InputError(f"{bed}: has no column {asked[0]!r}; --{option} needs a --covar file that does")
        source = read_bed(bed)
    elif OTHER_FORMATS.intersection(suffix.lower() for suffix in path.suffixes[-2:]):
        raise InputError(f"{path}: this format is not read; convert it with `plink --make-bed`")
    else:
        source = read_table(path, has_trait=pheno is None, trait=trait, others=[] if covar else asked)

    notes: list[str] = []
    cells = source.trait if pheno is None else _joined(source, path, pheno, notes).trait(trait)
    assert cells is not None
    columns = source.columns
    if covar is not None:
        sheet = _joined(source, path, covar, notes)
        if not asked:
            asked = names = sheet.covariate_names()
        columns = tuple(sheet.column(name) for name in asked)
    named = {name: column._replace(minus_nine=minus_nine) for name, column in zip(asked, columns, strict=True)}
    coded = code_trait(cells._replace(minus_nine=minus_nine), trait_kind, zero_is_missing=bool(bed or pheno))
    notes.append(f"{cells.source}: {coded.note}")
    stratum = None
    if strata is not None:
        stratum = named[strata]._replace(cells=["" if plain(c) in NO_VALUE else c for c in named[strata].cells])
    return Study.from_packed(
        source.packed,
        coded,
        people=source.people.ids if source.people else None,
        strata=stratum,
        covariates={name: named[name] for name in names},
        notes=notes,
        **source.labels,
    )


def _bed_of(path: Path) -> Path | None:
    """The .bed that the path names, by any of the three files or by their prefix."""
    if path.suffix.lower() == ".bed":
        bed = path
    elif path.suffix in (".bim", ".fam"):
        bed = path.with_suffix(".bed")
    else:
        bed = Path(f"{path}.bed")
        return bed if bed.is_file() and not path.is_file() else None
    if not bed.is_file():
        raise InputError(f"{bed}: No such file")
    return bed


def _joined(source: Source, path: Path, file: File, notes: list[str]) -> Sheet:
    if source.people is None:
        raise InputError(f"{path}: it has no IID column by which to join {file}")
    sheet = join(Path(file), source.people)
    notes.append(f"{file}: lists {sheet.matched} of the study's {len(source.people.ids)} people")
    return sheet
