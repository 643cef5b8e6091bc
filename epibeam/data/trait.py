"""A trait's kind and coding."""

from itertools import repeat
from typing import NamedTuple

import numpy as np

from epibeam.data.columns import MANY, Column, in_order
from epibeam.data.text import NO_VALUE, listed, plain
from epibeam.errors import InputError

KINDS = ("binary", "categorical", "quantitative")
MAX_STATES = 16
CODINGS = (
    ("0", "1"),
    ("1", "2"),
    ("control", "case"),
    ("controls", "cases"),
    ("unaffected", "affected"),
    ("no", "yes"),
    ("false", "true"),
)


class Trait(NamedTuple):
    values: np.ndarray  # a state's code or a measurement, and NaN for no value
    kind: str
    state_names: tuple[str, ...]
    note: str
    source: str

    def among(self, people: np.ndarray) -> "Trait":
        """For these people, who all have a value. A state that none of them has is no state."""
        found, codes = np.unique(self.values[people], return_inverse=True)
        if len(found) < (3 if self.kind == "categorical" else 2):
            needs = {"binary": "both cases and controls", "categorical": "three states"}.get(self.kind, "two values")
            raise InputError(
                f"{self.source}: the trait needs {needs}, but the {len(codes)} people left have {len(found)}"
            )
        if self.kind == "quantitative":
            return self._replace(values=found[codes])
        return self._replace(values=codes.astype(np.int8), state_names=tuple(self.state_names[int(i)] for i in found))


def code_trait(column: Column, kind: str | None, *, zero_is_missing: bool = False) -> Trait:
    """Without a `kind`, two values are binary and many numbers are quantitative; anything else is refused.

    With `zero_is_missing`, a binary trait's 0 means no value where some people have a 2, as in PLINK.
    """
    if kind not in (None, *KINDS):
        raise InputError(f"trait_kind must be one of {', '.join(KINDS)}, not {kind!r}")
    if kind == "categorical":
        return _categorical(column)
    words = list(map(plain, column.cells))
    values = set(words) - NO_VALUE
    if kind == "quantitative" or (kind is None and len(values) > MANY):
        return _quantitative(column)
    zeros = ""
    if zero_is_missing and values >= {"0", "2"} and values <= {"0", "1", "2"}:
        values.discard("0")
        zeros = f"; 0 ({words.count('0')} people) is no value, as in PLINK, unless --trait-kind says otherwise"
    if len(values) < 2:
        found = f"only one class ({values.pop()})" if values else "no values"
        raise InputError(f"{column.source}: the trait has {found}; it needs both cases and controls")
    for control, case in CODINGS:
        if values == {control, case}:
            codes = np.fromiter(map({control: 0, case: 1}.get, words, repeat(np.nan)), float)
            note = f"{case} is a case and {control} a control{zeros}"
            return Trait(codes, "binary", ("control", "case"), note, column.source)
    raise InputError(
        f"{column.source}: a binary trait must be coded 0/1, 1/2 or control/case, "
        f"but this has {listed(list(in_order(column.labels())))}; "
        "for another kind of trait, give --trait-kind categorical or quantitative"
    )


def _categorical(column: Column) -> Trait:
    labels = column.labels()
    names = in_order(labels)
    if not 3 <= len(names) <= MAX_STATES:
        raise InputError(
            f"{column.source}: a categorical trait has 3 to {MAX_STATES} states, "
            f"but this has {len(names)}: {listed(list(names))}"
        )
    codes = {name: code for code, name in enumerate(names)}
    values = np.array([codes.get(label, np.nan) for label in labels], float)
    note = f"the trait is categorical, with the states {', '.join(names)}"
    return Trait(values, "categorical", names, note, column.source)


def _quantitative(column: Column) -> Trait:
    values = column._replace(is_factor=False).numbers()
    if values is None:
        found = listed(list(in_order(column.labels())))
        raise InputError(f"{column.source}: the trait is neither numbers nor a few states; it has {found}")
    known = values[~np.isnan(values)]
    note = f"the trait is quantitative, from {known.min(initial=np.inf):g} to {known.max(initial=-np.inf):g}"
    return Trait(values, "quantitative", ("low", "high"), note, column.source)
