"""A simulated study's files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np

from epibeam.data import bits
from epibeam.data.formats.bed import MAGIC
from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.simulate.truth import Truth
from epibeam.staging import staged

SUFFIXES = (".truth.json", ".bed", ".bim", ".fam", ".covar")
SPREAD = np.array([int(f"{octet:b}", 4) for octet in range(256)], "<u2")  # a byte's bits, on the even places


def save(study: Study, truth: Truth, out: str | PathLike[str], *, name: str = "simulated") -> None:
    """Write NAME.bed, .bim, .fam and .truth.json into a folder, all or none; and NAME.covar if there are strata."""
    with destination(Path(out), name) as folder:
        write(study, truth, folder, name)


@contextmanager
def destination(out: Path, name: str) -> Iterator[Path]:
    """Files are replaced only if a simulation wrote them, which the truth beside them shows."""
    if not name or Path(name).name != name or name == "..":
        raise InputError(f"name must be a file's name, without a folder, not {name!r}")
    files = [name + suffix for suffix in SUFFIXES]
    with staged(out, files) as folder:
        if not (out / files[0]).exists() and (taken := [file for file in files if (out / file).exists()]):
            raise InputError(f"{out / taken[0]}: exists, and was not simulated; choose another name or folder")
        yield folder


def write(study: Study, truth: Truth, folder: Path, name: str) -> None:
    record, bed, bim, fam, covar = (folder / (name + suffix) for suffix in SUFFIXES)
    record.write_text(json.dumps(truth.record(), indent=1) + "\n")
    with bed.open("wb") as file:
        file.write(MAGIC + b"\x01")
        for rows in bits.chunks(study.n_variants, study.n_people):
            one, two = study.packed[rows].view(np.uint8).swapaxes(0, 1)
            octets = (SPREAD.take(one ^ ~two) | SPREAD.take(~two) << 1).view(np.uint8)[:, : -(-study.n_people // 4)]
            octets[:, -1] &= 255 >> 2 * (-study.n_people % 4)
            file.write(octets.tobytes())

    def lines(path: Path, form: str, *names: str, header: str = "") -> None:
        columns = (values[name].tolist() for name in names)
        path.write_text(header + "".join(map(form.format, *columns)), encoding="utf-8")

    values = {key: array.to_numpy() for key, array in study.dataset.variables.items()}
    values["trait"] = study.trait + (study.trait_kind == "binary")
    lines(bim, "{}\t{}\t0\t{}\t{}\t{}\n", "chrom", "variant", "pos", "allele", "other_allele")
    lines(fam, "{0} {0} 0 0 2 {1}\n", "person", "trait")  # PLINK ignores the trait of a person with no sex
    if len(set(values["stratum"])) > 1:
        lines(covar, "{0}\t{0}\t{1}\n", "person", "stratum", header="FID\tIID\tstratum\n")
