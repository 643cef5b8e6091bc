"""The designs of the papers' simulation studies."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from epibeam.errors import InputError, whole
from epibeam.simulate.design import Design
from epibeam.simulate.diseases import EFFECT_SIZE, MAF, Logistic, Penetrance, Population
from epibeam.simulate.mosaic import Mosaic
from epibeam.simulate.settings import MAX_VARIANTS, real
from epibeam.simulate.unlinked import Unlinked

MAIN = " + ".join(f"X{j}" for j in range(1, 9))
# The disease, the SNPs in each region, each causal SNP's region, and the cases.
WITH_LD: dict[str, tuple[Logistic, tuple[int, ...], tuple[int, ...], int]] = {
    "beam3": (
        Logistic("0.5*(X1 + X2 + X3) + X4*X5 + X6*X7 + 1.5*X8*X9*X10", maf=0.2),
        (1000, 2000, 2000, 2000, 3000),
        (1, 2, 2, 3, 3, 4, 4, 5, 5, 5),
        1000,
    ),
    "beam3-large": (
        Logistic(
            f"0.5*({MAIN} - X9 + X11) + 1.5*(X9*X10 + X11*X12 + X13*X14) + 2.5*(X15*X16*X17 + X18*X19*X20)", maf=0.1
        ),
        (14_286,) * 5 + (14_285,) * 2,
        (1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 5, 6, 6, 7, 7, 7),
        1000,
    ),
} | {
    name: (Logistic(formula, maf=0.25, prevalence=0.5, effect_size=size), (5000, 5000), placement, 400)
    for name, formula, size, placement in (
        ("control", "0", None, ()),
        ("additive", "theta*(X1 + X2)", 1, (1, 2)),
        ("multiplicative", f"theta*(X1 + X2 + X1*X2) + {np.log(3):.9f}*X1*X2", 1, (1, 2)),
    )
}
THIN = 10  # for the density of the chip in Malaspinas and Uhler
# The effect size and the prevalence.
EPIMODE = {
    1: (0.3, 0.1),
    2: (0.5, 0.01),
    3: (1, 0.1),
    4: (None, 0.01),
    5: (0.5, 0.005),
    6: (None, 0.01),
    7: (0.5, 0.005),
}
NAMES = (*WITH_LD, *(f"epimode{model}" for model in EPIMODE), "epimode5-extended", "epimode7-extended")


def paper_design(
    name: str,
    *,
    panel: Any = None,
    maf: float | None = None,
    r2: float = 1.0,
    variants: int | None = None,
    prevalence: float | None = None,
    effect_size: float | None = None,
    **options: Any,
) -> Design:
    """A paper's study; what is not given is as in the paper. The other `options` are `Design`'s.

    `name` is "beam3" (section 3.1 of Zhang 2012), "beam3-large" (3.5), "epimode1" to "epimode7", "epimode5-extended",
    "epimode7-extended" (Tang et al. 2009), or "control", "additive" or "multiplicative" (Malaspinas and Uhler).
    With a `panel` the genotypes are its mosaics. Without one they are unlinked, and `r2` below 1 hides the causal SNPs.
    """
    if name not in NAMES:
        raise InputError(f"no design is named {name!r}; there are {', '.join(NAMES)}")
    given: dict[str, Any] = {"maf": maf, "prevalence": prevalence, "effect_size": effect_size}
    given = {key: value for key, value in given.items() if value is not None}
    disease: Logistic | Penetrance
    if name in WITH_LD:
        disease, regions, placement, cases = WITH_LD[name]
        if effect_size is not None and disease.effect_size is None:
            raise InputError(f"{name} has fixed coefficients, and takes no effect size")
        disease = replace(disease, **given)
    else:
        disease, regions, placement, cases = _epimode(int(name[7]), **given), (500, 500), (), 1000
    total = sum(regions) if variants is None else whole("variants", variants, len(regions), MAX_VARIANTS)

    genotypes: Unlinked | Mosaic
    if panel is None:
        extended = (0.05, 0.1, 0.2, 0.5) if name.endswith("extended") else ()
        genotypes = Unlinked(total, r2=r2, proxies=name == "epimode5-extended", ld_modules=extended)
    elif r2 != 1 or name.endswith("extended"):
        raise InputError("a panel has its own LD: r2 and the extended models are for unlinked genotypes")
    else:
        sizes = np.diff(np.cumsum((0, *regions)) * total // sum(regions))
        thin = THIN if name in ("control", "additive", "multiplicative") else 1
        genotypes = Mosaic(panel, regions=sizes, placement=placement or None, thin=thin)
    return Design(genotypes, disease, **{"cases": cases, "controls": cases} | options)


def _epimode(model: int, maf: Any = 0.2, prevalence: Any = None, effect_size: Any = None) -> Penetrance:
    """Models 4 to 7 are reconstructed from the paper's prose."""
    size = EPIMODE[model][0] if effect_size is None else real("effect_size", effect_size, *EFFECT_SIZE)
    maf, prevalence = real("maf", maf, *MAF), EPIMODE[model][1] if prevalence is None else prevalence
    a, b = np.indices((3, 3))
    groups = {1: [[0], [1]], 6: [[0, 1], [2, 3]], 7: [[0, 1], [2, 3]]}.get(model)

    def disease(table: np.ndarray, size: float | None = None) -> Penetrance:
        whole_table = reduce(np.multiply.outer, [table] * (2 if model > 5 else 1))
        return Penetrance(whole_table.round(9), maf=maf, prevalence=prevalence, effect_size=size, groups=groups)

    if model not in (5, 7):
        powers = {1: a + b, 2: a * b, 3: a * b > 0}.get(model, (a > 0) * np.where(b > 0, -1, 1))
        return disease(np.power(3.0, np.asarray(powers)), size)

    def balanced(theta: float) -> np.ndarray:
        """A multiplies the risk by exp(theta) in the carriers of B, whose mean risk is everyone's."""
        carriers = maf * (2 - maf)
        return np.where(b > 0, np.exp(theta * (a > 0)) / (1 - carriers + carriers * np.exp(theta)), 1)

    population = Population([maf] * (4 if model > 5 else 2))
    return disease(balanced(population.theta(lambda theta: disease(balanced(theta)).solved.ravel(), size or 0)))
