"""What every genotype reader gives."""

from typing import Any, NamedTuple

import numpy as np

from epibeam.data.columns import Column
from epibeam.data.phenotypes import People


class Source(NamedTuple):
    packed: np.ndarray
    labels: dict[str, Any]  # `variants`, and `chrom` and `pos` where the format has them
    people: People | None
    trait: Column | None
    columns: tuple[Column, ...] = ()  # a table's other columns, as they were asked for
