"""A study as labelled arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from epibeam.data import bits
from epibeam.data import covariates as covars
from epibeam.data.cohort import MAX_STRATA, Cohort, gather
from epibeam.data.columns import Column
from epibeam.data.formats import memory
from epibeam.data.sites import UNKNOWN, UNKNOWN_CHROM, Sites
from epibeam.data.text import listed
from epibeam.data.trait import code_trait
from epibeam.errors import InputError

__all__ = ["MAX_STRATA", "UNKNOWN_CHROM", "Study", "variant_index"]

NONE_DROPPED = pd.DataFrame(
    np.empty(0, [("position", np.int64), ("id", object), ("chrom", object), ("pos", np.int64), ("reason", object)])
)


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Genotypes, a trait, strata and covariates. Make one with `epibeam.read` or `Study.from_arrays`.

    `dataset` holds `packed` (variant, plane, word), `trait` and `stratum` (person) and `covariates` (person, term).
    The coordinates of `variant` are `chrom`, `pos`, the counted `allele`, the `other_allele`, and its `position` in the
    input. `dropped` lists the input's other variants with a `reason`, and `notes` says what reading decided.
    `trait_kind` is "binary", "categorical" or "quantitative", and `state_names` names the codes in `states`.
    """

    dataset: xr.Dataset
    notes: tuple[str, ...] = ()
    trait_kind: str = "binary"
    state_names: tuple[str, ...] = ("control", "case")
    covariate_coding: tuple[covars.Covariate, ...] = ()
    dropped: pd.DataFrame = field(default_factory=NONE_DROPPED.copy)

    def __post_init__(self) -> None:
        if self.n_variants == 0:
            raise InputError("the study has no variants")

    @classmethod
    def from_arrays(cls, genotypes: ArrayLike, trait: ArrayLike, **labels: Any) -> "Study":
        """From (person, variant) genotypes of 0, 1 or 2, with -1 or NaN for a missing call.

        The keywords are `trait_kind`, `covariates`, `strata`, `people`, `variants`, `chrom`, `pos`, `allele` and
        `other_allele`. Every variant stays, in the order given; `epibeam.read` takes arrays through QC.
        """
        calls = np.asarray(genotypes)
        if calls.ndim != 2 or len(calls) != np.size(trait):
            raise InputError(f"genotypes must have a row for each of {np.size(trait)} people: {calls.shape}")
        if isinstance(genotypes, pd.DataFrame):
            labels = {"variants": genotypes.columns, "people": genotypes.index} | labels
        return cls.from_packed(memory.pack(calls), trait, **labels)

    @classmethod
    def from_packed(
        cls,
        packed: np.ndarray,
        trait: ArrayLike,
        *,
        trait_kind: str | None = None,
        covariates: Any = None,
        strata: ArrayLike | None = None,
        people: ArrayLike | None = None,
        variants: ArrayLike | None = None,
        chrom: ArrayLike | None = None,
        pos: ArrayLike | None = None,
        allele: ArrayLike | None = None,
        other_allele: ArrayLike | None = None,
        notes: Sequence[str] = (),
    ) -> "Study":
        """From genotypes that `epibeam.data.bits.pack` has packed. People who lack a value are left out."""
        coded, notes = code_trait(Column.of(trait, "trait"), trait_kind), list(notes)
        n_variants, n_people = len(packed), len(coded.values)
        stratum = None if strata is None else Column.of(strata, "strata")
        cohort = gather(coded, stratum, covars.as_columns(covariates), notes)
        sites = Sites.of(
            _text("variants", variants, [f"snp{j}" for j in range(n_variants)]),
            _text("chrom", chrom, [UNKNOWN_CHROM] * n_variants),
            _labels("pos", pos, [0] * n_variants),
            _text("allele", allele, [UNKNOWN] * n_variants),
            _text("other_allele", other_allele, [UNKNOWN] * n_variants),
        )
        if len(cohort.rows) < n_people:
            packed = bits.rearrange(packed, cohort.rows)
        ids = None if people is None else _text("people", people, [""] * n_people).tolist()
        return cls.of(packed, sites.distinct(notes), cohort, ids, notes)

    @classmethod
    def of(
        cls, packed: np.ndarray, sites: Sites, cohort: Cohort, ids: Sequence[str] | None, notes: Sequence[str]
    ) -> "Study":
        """From the cohort's packed calls. `ids` names everyone in the input."""
        along = {name: getattr(sites, name) for name in ("chrom", "pos", "allele", "other_allele")}
        along["position"] = np.arange(len(packed))
        people = np.array([f"person{i}" if ids is None else ids[i] for i in cohort.rows.tolist()], object)
        # With `fastpath`, xarray does not search each array of text for dates.
        coords = {name: xr.Variable("variant", values, fastpath=True) for name, values in along.items()}
        dataset = xr.Dataset(
            {
                "packed": (("variant", "plane", "word"), packed),
                "trait": ("person", cohort.trait.values),
                "stratum": xr.Variable("person", cohort.strata, fastpath=True),
                "covariates": (("person", "term"), cohort.design),
            },
            {"variant": pd.Index(sites.id, object), **coords, "person": pd.Index(people, object)},
        )
        return cls(dataset, tuple(notes), cohort.trait.kind, cohort.trait.state_names, cohort.coding)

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

    @cached_property
    def genotype_counts(self) -> np.ndarray:
        """(variant, genotype): the people with 0, 1 and 2 copies of the counted allele."""
        return bits.genotype_counts(self.packed, np.ones((1, self.n_people), bool))[0].T

    @property
    def trait(self) -> np.ndarray:
        """A state's code for each person (1 for a case), or a quantitative trait's values."""
        return self.dataset["trait"].to_numpy()

    @cached_property
    def states(self) -> np.ndarray:
        """The codes by which people are counted. A quantitative trait is cut at its median."""
        if self.trait_kind != "quantitative":
            return self.trait
        median = np.median(self.trait)
        return (self.trait > median if median < self.trait.max() else self.trait == median).astype(np.int8)

    @property
    def covariates(self) -> pd.DataFrame:
        """The design, a row for each person: numbers standardised, an indicator for each level, and no strata."""
        return pd.DataFrame(self.dataset["covariates"].to_numpy(), self.dataset.indexes["person"], self._terms)

    def code_covariates(self, covariates: Any) -> pd.DataFrame:
        """Other people's covariates, coded with this study's means, spreads and levels."""
        values = covars.values_as(self.covariate_coding, covars.as_columns(covariates))
        index = pd.DataFrame(covariates).index
        return pd.DataFrame(covars.design(self.covariate_coding, values, len(index)), index, self._terms)

    @property
    def _terms(self) -> list[str]:
        return [term for covariate in self.covariate_coding for term in covariate.terms]

    def require(self, who: str, *, kinds: Sequence[str] = ("binary",), covariates: bool = False) -> None:
        """Refuse a study that `who` cannot handle: another kind of trait, or one with covariates."""
        if self.trait_kind not in kinds:
            other = "the beam3 model" if self.trait_kind == "categorical" else "the glm model"
            raise InputError(
                f"{who} takes a {' or '.join(kinds)} trait, and this one is {self.trait_kind}; {other} can take it"
            )
        if self.covariate_coding and not covariates:
            names = listed([covariate.name for covariate in self.covariate_coding])
            raise InputError(
                f"{who} cannot adjust for covariates ({names}); the glm model can, "
                "or give one categorical column as --strata"
            )

    def index(self, variants: Sequence[str]) -> np.ndarray:
        """Where these variants stand in the study."""
        return variant_index(self.dataset, variants)

    def select(self, variants: Sequence[str]) -> "Study":
        """The study with only these variants, as if they were its input."""
        dataset = self.dataset.isel(variant=pd.unique(self.index(variants)))
        dataset = dataset.assign_coords(position=("variant", np.arange(dataset.sizes["variant"])))
        return replace(self, dataset=dataset, dropped=NONE_DROPPED.copy())

    def with_trait(self, trait: ArrayLike, *, trait_kind: str | None = None) -> "Study":
        """The study with another trait, such as a permuted one. The study's own values keep their kind and names."""
        values = np.asarray(trait)
        if values.shape != (self.n_people,):
            raise InputError(f"trait must have {self.n_people} entries, not {values.size}")
        if trait_kind in (None, self.trait_kind) and set(values.tolist()) == set(self.trait.tolist()):
            return replace(self, dataset=self.dataset.assign(trait=("person", values.astype(self.trait.dtype))))
        coded = code_trait(Column.of(values, "trait"), trait_kind)
        if lacking := np.isnan(coded.values).sum():
            raise InputError(f"trait: {lacking} people have no value")
        coded = coded.among(np.ones(self.n_people, bool))
        dataset = self.dataset.assign(trait=("person", coded.values))
        return replace(self, dataset=dataset, trait_kind=coded.kind, state_names=coded.state_names)

    def genotypes(self) -> xr.DataArray:
        """The calls unpacked to (person, variant) int8, with -1 where one is missing."""
        calls = bits.unpack(self.packed, self.n_people).T
        return xr.DataArray(calls, self.dataset.coords, ("person", "variant"), name="genotype")

    def stratum_codes(self) -> tuple[np.ndarray, np.ndarray]:
        """The names of the strata, and each person's index among them."""
        return np.unique(self.dataset["stratum"].to_numpy(), return_inverse=True)

    def places(self) -> np.ndarray:
        """Positions on one line, where other chromosomes and variants with no position are very far away."""
        chrom, pos = (self.dataset[name].to_numpy() for name in ("chrom", "pos"))
        placed = (chrom != UNKNOWN_CHROM) & (pos > 0)
        return (np.where(placed, pd.factorize(chrom)[0], -1 - np.arange(len(pos))) << 36) + pos

    def counts(self) -> dict[str, int]:
        """The numbers of variants, people, strata and missing calls; and of cases and controls, or of states."""
        by_kind = {
            "binary": {"cases": int((self.trait == 1).sum()), "controls": int((self.trait == 0).sum())},
            "categorical": {"states": len(self.state_names)},
        }
        return {
            "variants": self.n_variants,
            **({"dropped": len(self.dropped)} if len(self.dropped) else {}),
            "people": self.n_people,
            **by_kind.get(self.trait_kind, {}),
            **({"covariates": len(self.covariate_coding)} if self.covariate_coding else {}),
            "strata": len(set(self.dataset["stratum"].to_numpy())),
            "missing_calls": self.n_variants * self.n_people - int(self.genotype_counts.sum()),
        }

    def __repr__(self) -> str:
        return f"Study({', '.join(f'{name}={count}' for name, count in self.counts().items())})"

    def _repr_html_(self) -> str:
        from epibeam.report.notebook import study_html

        return study_html(self)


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
