"""Genotypes that are in Python already: an array, a DataFrame or an sgkit-style Dataset."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from epibeam.data import bits, calls
from epibeam.data.columns import Column
from epibeam.data.formats.table import people_columns
from epibeam.data.phenotypes import Sheet, frame_sheet
from epibeam.data.sites import MULTIALLELIC, POLYPLOID, UNKNOWN, Sites
from epibeam.data.source import Block, Request, Source, indexed
from epibeam.errors import InputError

CALL_VARIABLES = {"call_genotype": 3, "call_genotype_probability": 3, "call_dosage": 2}  # and their dimensions


def read(genotypes: Any, request: Request) -> Source:
    if isinstance(genotypes, xr.Dataset):
        return _dataset(genotypes, request)
    if isinstance(genotypes, xr.DataArray) and genotypes.ndim == 2:
        genotypes = genotypes.to_pandas()
    if not isinstance(genotypes, pd.DataFrame):
        array = np.asarray(genotypes)
        if array.ndim != 2:
            raise InputError(f"genotypes must be a path, or have the shape (person, variant), not {array.shape}")
        genotypes = pd.DataFrame(array, columns=[f"snp{j}" for j in range(array.shape[1])], copy=False)
    frame, header = genotypes, list(map(str, genotypes.columns))
    of_people = np.array(people_columns("genotypes", header, request))
    columns = np.flatnonzero(~of_people)

    def packed(index: np.ndarray) -> np.ndarray:
        return pack(frame.iloc[:, columns[index]].to_numpy(), request.hard_call)

    if request.hard_call is not None:
        request.note_dosages()
    blocks = indexed(Sites.of([header[j] for j in columns]), len(frame), request, packed)
    return Source(frame_sheet(frame.iloc[:, of_people], "genotypes"), blocks)


def pack(genotypes: np.ndarray, hard_call: float | None = None) -> np.ndarray:
    """Pack (person, variant) calls, with -1 or NaN for a missing one; or dosages, if there is a `hard_call`."""
    n_people, n_variants = genotypes.shape
    packed = np.empty((n_variants, 2, -(-n_people // bits.WORD)), np.uint64)
    for rows in bits.chunks(n_variants, n_people):
        values = genotypes[:, rows].T
        if values.dtype.kind not in "iub":
            try:
                values = np.where(pd.isna(values), bits.MISSING, values).astype(float)
            except (TypeError, ValueError) as error:
                raise InputError(f"genotypes must be 0, 1 or 2, or -1 or NaN for a missing call ({error})") from error
        wrong = ((values < 0) & (values != bits.MISSING)) | (values > 2)
        if values.dtype.kind == "f" and hard_call is not None:
            values = np.where(wrong, values, calls.from_dosages(values, hard_call))
        elif values.dtype.kind == "f":
            wrong |= values != np.rint(values)
        if wrong.any():
            raise InputError(
                f"genotypes must be 0, 1 or 2, or -1 or NaN for a missing call, not {values[wrong][0]:g}; "
                "`read` takes dosages with `hard_call`"
            )
        packed[rows] = bits.pack(np.ascontiguousarray(values, np.int8))
    return packed


def _dataset(dataset: xr.Dataset, request: Request) -> Source:
    """Genotypes count the second allele, and each variable on `samples` is a column."""
    name = next((name for name in CALL_VARIABLES if name in dataset), None)
    if name is None or dataset[name].ndim != CALL_VARIABLES[name] or {"variants", "samples"} - set(dataset[name].dims):
        raise InputError(f"the Dataset needs one of {', '.join(CALL_VARIABLES)}, on `variants` and `samples`")
    data = dataset[name].transpose("variants", "samples", ...)
    sites = _sites(dataset, data.sizes["variants"])

    def blocks() -> Iterator[Block]:
        chosen = request.select(sites)
        for rows in bits.chunks(len(chosen), data.sizes["samples"]):
            part, values = sites.take(chosen[rows]), data[chosen[rows]].to_numpy()
            if name == "call_genotype":
                values = np.nan_to_num(values, nan=-1)
                part.reason[(values[..., 2:] != -2).any(axis=(1, 2))] = POLYPLOID
                part.reason[(values > 1).any(axis=(1, 2))] = MULTIALLELIC
                found = calls.from_alleles(values)
            elif name == "call_dosage":
                request.note_dosages()
                found = calls.from_dosages(values, request.within)
            else:
                request.note_probabilities()
                found = calls.from_probabilities(values, request.within)
            yield Block(part, bits.pack(found))

    columns = {str(key): v for key, v in dataset.variables.items() if v.dims == ("samples",)}
    ids = columns.pop("sample_id", None) if "sample_id" in columns else columns.pop("samples", None)
    cells = [Column.of(_text(v) if v.dtype.kind == "S" else v.values, key) for key, v in columns.items()]
    people = _text(np.arange(data.sizes["samples"]) if ids is None else ids).tolist()
    return Source(Sheet.of("the Dataset", ["IID", *columns], [people, *cells]), blocks())


def _sites(dataset: xr.Dataset, n_variants: int) -> Sites:
    chrom = pos = allele = other = reason = None
    if "variant_contig" in dataset:
        contigs = dataset["contig_id"] if "contig_id" in dataset else dataset.attrs.get("contigs")
        index = dataset["variant_contig"].to_numpy()
        chrom = _text(index + 1) if contigs is None else _text(contigs)[index]
    if "variant_position" in dataset:
        pos = dataset["variant_position"].to_numpy()
    if "variant_allele" in dataset:
        other, *alts = _text(dataset["variant_allele"]).T
        allele = [",".join(filter(None, names)) or UNKNOWN for names in zip(*alts, [""] * n_variants, strict=True)]
        reason = [MULTIALLELIC if "," in names else "" for names in allele]
    unnamed = [f"snp{j}" if pos is None else UNKNOWN for j in range(n_variants)]
    ids = _text(dataset["variant_id"]) if "variant_id" in dataset else unnamed
    return Sites.of(ids, chrom, pos, allele, other, reason)


def _text(values: Any) -> np.ndarray:
    array = np.asarray(values)
    return (np.char.decode(array) if array.dtype.kind == "S" else array).astype(object).astype(str).astype(object)
