"""A case-control study as labelled arrays."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from epibeam.data import bits
from epibeam.errors import InputError

UNKNOWN_CHROM = "0"
MAX_STRATA = 128


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Genotypes, a trait and strata. Make one with `epibeam.read` or `Study.from_arrays`.

    `dataset` holds `packed` (variant, plane, word), `trait` (person; 1 for a case) and `stratum` (person),
    with `chrom` and `pos` as coordinates of `variant`. `notes` says what reading decided or left out.
    """

    dataset: xr.Dataset
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.n_variants == 0:
            raise InputError("the study has no variants")
        if set(np.unique(self.trait)) != {0, 1}:
            raise InputError("the trait must have both cases (1) and controls (0), and nothing else")
        if (n_strata := len(set(self.dataset["stratum"].to_numpy()))) > MAX_STRATA:
            raise InputError(f"there are {n_strata} strata, and the limit is {MAX_STRATA}")

    @classmethod
    def from_arrays(cls, genotypes: ArrayLike, trait: ArrayLike, **labels: Any) -> "Study":
        """From (person, variant) genotypes of 0, 1 or 2, with -1 or NaN for a missing call.

        The keywords are `variants`, `chrom`, `pos`, `people` and `strata`.
        """
        calls = np.asarray(genotypes)
        calls = np.where(pd.isna(calls), bits.MISSING, calls)
        if calls.ndim != 2 or len(calls) != np.size(trait):
            raise InputError(f"genotypes must have a row for each of {np.size(trait)} people: {calls.shape}")
        if not np.isin(calls, (bits.MISSING, 0, 1, 2)).all():
            raise InputError("genotypes must be 0, 1 or 2, or -1 or NaN for a missing call")
        return cls.from_packed(bits.pack(calls.T.astype(np.int8)), trait, **labels)

    @classmethod
    def from_packed(
        cls,
        packed: np.ndarray,
        trait: ArrayLike,
        *,
        variants: ArrayLike | None = None,
        chrom: ArrayLike | None = None,
        pos: ArrayLike | None = None,
        people: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        notes: Sequence[str] = (),
    ) -> "Study":
        """From genotypes that `epibeam.data.bits.pack` has packed."""
        n_variants, n_people = len(packed), np.size(trait)
        given = _text("variants", variants, [f"snp{j}" for j in range(n_variants)])
        ids = _distinct(given)
        if renamed := int((ids != given).sum()):
            notes = [*notes, f"{renamed} repeated variant IDs were given a suffix (_2, _3, ...)"]
        dataset = xr.Dataset(
            {
                "packed": (("variant", "plane", "word"), packed),
                "trait": ("person", np.asarray(trait)),
                "stratum": ("person", _text("strata", strata, ["all"] * n_people)),
            },
            coords={
                "variant": ids,
                "chrom": ("variant", _text("chrom", chrom, [UNKNOWN_CHROM] * n_variants)),
                "pos": ("variant", _labels("pos", pos, [0] * n_variants).astype(np.int64)),
                "person": _text("people", people, [f"person{i}" for i in range(n_people)]),
            },
        )
        return cls(dataset, tuple(notes))

    @property
    def n_variants(self) -> int:
        return self.dataset.sizes["variant"]

    @property
    def n_people(self) -> int:
        return self.dataset.sizes["person"]

    @cached_property
    def variants(self) -> np.ndarray:
        return self.dataset["variant"].to_numpy()

    @cached_property
    def packed(self) -> np.ndarray:
        return self.dataset["packed"].to_numpy()

    @property
    def trait(self) -> np.ndarray:
        return self.dataset["trait"].to_numpy()

    def index(self, variants: Sequence[str]) -> np.ndarray:
        """Where these variants stand in the study."""
        return variant_index(self.dataset, variants)

    def select(self, variants: Sequence[str]) -> "Study":
        """The study with only these variants."""
        return replace(self, dataset=self.dataset.isel(variant=pd.unique(self.index(variants))))

    def with_trait(self, trait: ArrayLike) -> "Study":
        """The study with another trait, such as a permuted one."""
        return replace(self, dataset=self.dataset.assign(trait=("person", np.asarray(trait))))

    def genotypes(self) -> xr.DataArray:
        """The calls unpacked to (person, variant) int8, with -1 where one is missing."""
        calls = bits.unpack(self.packed, self.n_people).T
        return xr.DataArray(calls, self.dataset.coords, ("person", "variant"), name="genotype")

    def places(self) -> np.ndarray:
        """Positions on one line, where other chromosomes and variants with no position are very far away."""
        chrom, pos = (self.dataset[name].to_numpy() for name in ("chrom", "pos"))
        placed = (chrom != UNKNOWN_CHROM) & (pos > 0)
        return (np.where(placed, pd.factorize(chrom)[0], -1 - np.arange(len(pos))) << 36) + pos

    def counts(self) -> dict[str, int]:
        """The numbers of variants, cases, controls, strata and missing calls."""
        gaps = int(np.bitwise_count(self.packed[:, 0] & self.packed[:, 1]).sum())
        return {
            "variants": self.n_variants,
            "cases": int(self.trait.sum()),
            "controls": int((self.trait == 0).sum()),
            "strata": len(set(self.dataset["stratum"].to_numpy())),
            "missing_calls": gaps - self.n_variants * (-self.n_people % bits.WORD),
        }

    def __repr__(self) -> str:
        return f"Study({', '.join(f'{name}={count}' for name, count in self.counts().items())})"


def variant_index(dataset: xr.Dataset, variants: Sequence[str]) -> np.ndarray:
    """Where these IDs stand along a dataset's `variant` dimension."""
    found = dataset.indexes["variant"].get_indexer(list(variants))
    if (found < 0).any():
        raise InputError(f"the study has no variant {list(variants)[np.argmin(found)]!r}")
    return found


def _labels(name: str, values: ArrayLike | None, default: list) -> np.ndarray:
    labels = np.asarray(default if values is None else values)
    if labels.shape != (len(default),):
        raise InputError(f"{name} must have {len(default)} entries, not {labels.size}")
    return labels


def _text(name: str, values: ArrayLike | None, default: list[str]) -> np.ndarray:
    return _labels(name, values, default).astype(str).astype(object)


def _distinct(ids: np.ndarray) -> np.ndarray:
    taken, out = set(ids), ids.copy()
    repeats: Counter[str] = Counter()
    for j in np.flatnonzero(pd.Index(ids).duplicated()):
        while out[j] in taken:
            repeats[ids[j]] += 1
            out[j] = f"{ids[j]}_{repeats[ids[j]] + 1}"
        taken.add(out[j])
    return out
