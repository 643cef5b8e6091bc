"""From files to a study."""

from os import PathLike
from pathlib import Path

import numpy as np

from epibeam.data import bits
from epibeam.data.phenotypes import Column, code_trait, join
from epibeam.data.plink import read_bed
from epibeam.data.source import Source
from epibeam.data.study import Study
from epibeam.data.table import read_table
from epibeam.data.text import NO_VALUE, plain
from epibeam.errors import InputError

File = str | PathLike[str]

OTHER_FORMATS = {".vcf", ".bcf", ".bgen", ".pgen", ".ped"}


def read(
    genotypes: File,
    *,
    pheno: File | None = None,
    trait: str | None = None,
    covar: File | None = None,
    strata: str | None = None,
) -> Study:
    """Read a PLINK .bed (or its prefix) or a plain table. docs/inputs.md gives the formats.

    `trait` names a column of the `pheno` file, or else of the table. `strata` names a column of the `covar`
    file, or else of the table. People without a trait or a stratum are left out, and counted in `notes`.
    """
    if covar is not None and strata is None:
        raise InputError(f"{covar}: the models cannot adjust for covariates; name one column with --strata")
    path = Path(genotypes)
    if bed := _bed_of(path):
        for option, name, file, other in (("trait", trait, pheno, "pheno"), ("strata", strata, covar, "covar")):
            if name is not None and file is None:
                raise InputError(f"{bed}: has no column {name!r}; --{option} needs a --{other} file that does")
        source = read_bed(bed)
    elif OTHER_FORMATS.intersection(suffix.lower() for suffix in path.suffixes[-2:]):
        raise InputError(f"{path}: this format is not read; convert it with `plink --make-bed`")
    else:
        source = read_table(path, has_trait=pheno is None, trait=trait, strata=None if covar else strata)

    notes: list[str] = []
    trait_cells = source.trait if pheno is None else _joined(source, path, pheno, trait, notes)
    strata_cells = source.strata if covar is None else _joined(source, path, covar, strata, notes)
    assert trait_cells is not None
    coded, coding = code_trait(trait_cells, zero_is_missing=bool(bed or pheno))
    notes.append(coding)
    keep = coded >= 0
    if strata_cells:
        keep &= [plain(cell) not in NO_VALUE for cell in strata_cells.cells]
    if not keep.all():
        notes.append(f"{(~keep).sum()} people with no {'trait or no stratum' if strata else 'trait'} were left out")
    try:
        return Study.from_packed(
            source.packed if keep.all() else bits.rearrange(source.packed, np.flatnonzero(keep)),
            coded[keep],
            people=np.array(source.people.ids)[keep] if source.people else None,
            strata=np.array(strata_cells.cells)[keep] if strata_cells else None,
            notes=notes,
            **source.labels,
        )
    except InputError as error:
        raise InputError(f"{(strata_cells or trait_cells).source}: {error}") from error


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


def _joined(source: Source, path: Path, file: File, name: str | None, notes: list[str]) -> Column:
    if source.people is None:
        raise InputError(f"{path}: it has no IID column by which to join {file}")
    column, matched = join(Path(file), name, source.people)
    notes.append(f"{file}: lists {matched} of the study's {len(source.people.ids)} people")
    return column
