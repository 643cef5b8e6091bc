"""Findings from probabilities: sums along the genome, and lists with a stated false discovery rate."""

from numbers import Real

import numpy as np
import pandas as pd

from epibeam.diagnostics.export import InferenceData
from epibeam.diagnostics.summaries import locus_pairs, locus_table, variant_table
from epibeam.errors import InputError

SUMMED = ["pip", "p_marginal", "p_joint"]
LEVELS = {"locus": (locus_table, "pip"), "variant": (variant_table, "pip"), "pair": (locus_pairs, "p_pair")}


def window_table(idata: InferenceData, *, width: int = 100_000, unit: str = "bp") -> pd.DataFrame:
    """For each variant, the sums of `pip`, `p_marginal` and `p_joint` within `width` / 2 of it on its chromosome.

    A sum is the expected number of associated variants in the window, and can pass 1. `unit` is "bp" or "variants".
    In base pairs, a variant with no position is alone in its window.
    """
    if unit not in ("bp", "variants"):
        raise InputError(f'the unit of a window is "bp" or "variants", not {unit!r}')
    if not (isinstance(width, Real) and width > 0):
        raise InputError(f"the width of a window must be a positive number, not {width!r}")
    table = variant_table(idata)
    chrom, place = pd.factorize(table["chrom"])[0], table["pos"].to_numpy(np.int64)
    if unit == "variants":
        place = table.groupby(chrom)["pos"].rank(method="first").to_numpy(np.int64)
    elif not (place > 0).any():
        raise InputError('the variants have no positions: give the width with unit="variants"')
    reach = int(min(width / 2, np.ptp(place)))
    line = np.where(place > 0, chrom, -1 - np.arange(len(place))) * (np.ptp(place) + reach + 1) + place
    order = np.argsort(line)
    first, last = (line[order].searchsorted(line + shift) for shift in (-reach, reach + 1))
    totals = np.pad(table[SUMMED].to_numpy()[order].cumsum(axis=0), ((1, 0), (0, 0)))
    sums = dict(zip(SUMMED, (totals[last] - totals[first]).T, strict=True))
    return table[["id", "chrom", "pos"]].assign(variants=last - first, **sums)


def discoveries(idata: InferenceData, *, fdr: float = 0.05, by: str = "locus") -> pd.DataFrame:
    """The longest list, best first, whose expected share of false entries is at most `fdr`.

    `by` is "locus", "variant", or "pair" for pairs of loci. A row's `q_value` is the mean of 1 - chance over the rows
    that are at least as probable, so ties enter together or not at all.
    """
    if by not in LEVELS:
        raise InputError(f"discoveries are by {', '.join(LEVELS)}, not {by!r}")
    if not (isinstance(fdr, Real) and 0 <= float(fdr) < 1):
        raise InputError(f"the false discovery rate must be at least 0 and below 1, not {fdr!r}")
    tabulate, chance = LEVELS[by]
    table = tabulate(idata).sort_values(chance, ascending=False, kind="stable", ignore_index=True)
    false = (1 - table[chance]).round(12)
    table["q_value"] = false.expanding().mean().groupby(false).transform("last").round(12)
    return table[(table["q_value"] <= fdr) & (table[chance] > 0)]
