"""VCF and BCF, through cyvcf2. Genotypes count the ALT allele."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from epibeam.data import bits, calls
from epibeam.data.phenotypes import Sheet
from epibeam.data.sites import MULTIALLELIC, NO_GENOTYPES, POLYPLOID, UNKNOWN
from epibeam.data.source import Request, Source, extra, refusing, streamed
from epibeam.errors import InputError


def read(path: Path, request: Request) -> Source:
    cyvcf2 = extra("cyvcf2", "vcf", path)
    cyvcf2.cyvcf2.set_htslib_log_level(0)
    with refusing(path, "not a VCF or BCF file, or its header is damaged or names a sample twice"):
        file = cyvcf2.VCF(str(path.absolute()), gts012=True, strict_gt=True)
        samples = file.samples
    if not samples:
        raise InputError(f"{path}: the file has no samples, and so no genotypes")
    return Source(Sheet.of(path, ["IID"], [samples]), streamed(_records(path, file, request), len(samples), request))


def _records(path: Path, file: Any, request: Request) -> Iterator[tuple]:
    count = 0
    try:
        for site in file:
            alts = site.ALT
            found = MULTIALLELIC if len(alts) > 1 else _calls(site, request)
            outcome = (found, None) if isinstance(found, str) else ("", found)
            yield site.ID or UNKNOWN, site.CHROM, site.POS, ",".join(alts) or UNKNOWN, site.REF, *outcome
            count += 1
    except Exception as error:  # cyvcf2 raises nothing narrower
        raise InputError(
            f"{path}: record {count + 1} is malformed, or the file is cut short there ({error})"
        ) from error
    finally:
        file.close()


def _calls(site: Any, request: Request) -> np.ndarray | str:
    """The calls, or why there are none."""
    fields = site.FORMAT
    if "GT" in fields:
        # An unknown call is 3, which sets both planes as a missing one must.
        return POLYPLOID if site.ploidy > 2 else site.gt_types.astype(np.int8)
    field = next((name for name in ("GP", "DS") if name in fields), None)
    if field is None:
        return NO_GENOTYPES
    values = site.format(field)
    if values.dtype.kind != "f":
        raise ValueError(f"the header must declare {field} as Float")
    if field == "DS":
        request.note_dosages()
        return calls.from_dosages(values[:, 0], request.within)
    if (values > 1 + calls.ROUNDING).any():
        raise ValueError("GP must hold probabilities, not phred scores")
    request.note_probabilities()
    if values.shape[1] < 2:
        return np.full(len(values), bits.MISSING, np.int8)
    return POLYPLOID if values.shape[1] > 3 else calls.from_probabilities(values, request.within)
