"""One method on one simulated study, boiled down to what the measures need."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epibeam.data.study import Study
from epibeam.errors import InputError
from epibeam.power.findings import Findings, Snps
from epibeam.power.terms import bic_path
from epibeam.simulate.truth import Truth

RANKS = 50  # kept for each chromosome
MAPPINGS = ("marginal", "joint", "pairs", "p_adjusted", "loci")


class Trial(NamedTuple):
    """`truth` has the sets of variants that act together, and `names` gives each of them by its name in the design.

    `place` and `chrom` cover the variants that the truth and the findings name.
    """

    findings: Findings
    truth: Sequence[Snps]
    names: dict[str, str]
    place: dict[str, int]
    chrom: dict[str, str]
    best_bic: float

    @classmethod
    def of(cls, study: Study, truth: Truth | Sequence[Snps], found: Findings) -> "Trial":
        if not isinstance(found, Findings):
            raise InputError(f"a method must return Findings, not {type(found).__name__}")
        if isinstance(truth, Truth):
            names = dict(zip(truth.causal["name"], truth.causal["marker"], strict=True))
            truth = [tuple(dict.fromkeys(markers)) for _, markers in truth.causal.groupby("group")["marker"]]
        else:
            names = {f"X{i}": snp for i, snp in enumerate(dict.fromkeys(chain(*truth)), 1)}
        chrom = study.dataset["chrom"].to_numpy()
        if found.ranking is not None:
            ranked = pd.Series(list(found.ranking), dtype=object).drop_duplicates()
            found = replace(found, ranking=ranked.groupby(chrom[study.index(ranked)]).head(RANKS).tolist())
        sets = [
            *truth,
            *(found.pairs or ()),
            *(found.p_adjusted or ()),
            found.ranking or (),
            found.marginal or (),
            found.joint or (),
        ]
        named = list(dict.fromkeys(chain(*sets)))
        index = study.index(named)
        place, on = (dict(zip(named, values[index].tolist(), strict=True)) for values in (study.places(), chrom))
        bic = np.nan if found.terms is None or study.trait_kind != "binary" else bic_path(study, found.terms).min()
        return cls(found, [tuple(snps) for snps in truth], names, place, on, bic)

    @property
    def causal(self) -> list[str]:
        return list(self.names.values())

    def to_json(self) -> str:
        """As a checkpoint keeps it."""
        fields = vars(self.findings)
        listed = {name: list(fields[name].items()) for name in MAPPINGS if fields[name] is not None}
        return json.dumps([fields | listed, *self[1:]], default=lambda value: value.tolist())

    @classmethod
    def from_json(cls, text: str) -> "Trial":
        listed, *rest = _tuples(json.loads(text))
        fields = {name: _tuples(value) for name, value in listed.items()}
        fields |= {name: dict(fields[name]) for name in MAPPINGS if fields[name] is not None}
        return cls(Findings(**fields), *rest)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
