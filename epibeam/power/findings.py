"""What a method reports on one study, and a model's fit put in those terms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import pandas as pd

from epibeam.data.study import Study
from epibeam.diagnostics.export import InferenceData
from epibeam.diagnostics.summaries import locus_table, pair_table, run_record, variant_table
from epibeam.errors import InputError
from epibeam.fitting import fit
from epibeam.models.model import Model
from epibeam.module_tests import select_test_correct

Snps = tuple[str, ...]

ENTERED = 0.05  # the least chance of a term that enters the comparison by BIC (Zhang 2012, section 3.4)


@dataclass(frozen=True, kw_only=True)
class Findings:
    """A method's answer, by variant ID. A measure is NaN for a method that leaves its field out.

    `ranking` has variants, best first. `marginal`, `joint` and `pairs` give the chance of acting alone, with another,
    and together; a method that only selects gives 1. `terms` has variants and pairs as tuples, in their order of
    entry to a regression. `p_adjusted` has a p-value for each set tested, times the number of tests, and may
    exceed 1. `loci` maps a locus's variants to its `pip` and `p_joint`.
    """

    ranking: Sequence[str] | None = None
    marginal: Mapping[str, float] | None = None
    joint: Mapping[str, float] | None = None
    pairs: Mapping[Snps, float] | None = None
    terms: Sequence[Snps] | None = None
    p_adjusted: Mapping[Snps, float] | None = None
    loci: Mapping[Snps, tuple[float, float]] | None = None
    converged: bool = True

    def __post_init__(self) -> None:
        for name in ("pairs", "terms", "p_adjusted", "loci"):
            if wrong := [snps for snps in getattr(self, name) or () if not isinstance(snps, tuple)]:
                raise InputError(f"{name} names its variants in tuples, such as ('rs1',), and not as {wrong[0]!r}")


Method = Callable[[Study, int], Findings]


@dataclass(frozen=True)
class Posterior:
    """The method that fits a model, with `fit`'s options.

    `test` takes the fit and the study, and gives a table with `cores` and `p_adjusted`. The default is left out with
    covariates or a quantitative trait.
    """

    model: Model
    _: KW_ONLY
    chains: int = 4
    draws: int | None = None
    test: Callable[[InferenceData, Study], pd.DataFrame] | None = select_test_correct

    def __call__(self, study: Study, seed: int) -> Findings:
        idata = fit(study, self.model, chains=self.chains, draws=self.draws, seed=seed)
        variants, loci = variant_table(idata).set_index("id"), locus_table(idata)
        seen = variants[variants["pip"] > 0].sort_values("pip", ascending=False, kind="stable")
        pairs = pair_table(idata).set_index(["id1", "id2"])["p_pair"].to_dict()
        chances = {(snp,): chance for snp, chance in seen["p_marginal"].items()} | pairs
        members = variants.groupby("locus").groups
        p_adjusted = None
        tabular = study.trait_kind != "quantitative" and not study.covariate_coding
        if self.test and (tabular or self.test is not select_test_correct):
            tested = self.test(idata, study)
            p_adjusted = {tuple(row.cores.split(",")): row.p_adjusted for row in tested.itertuples()}
        return Findings(
            ranking=list(seen.index),
            marginal=seen["p_marginal"].to_dict(),
            joint=seen["p_joint"].to_dict(),
            pairs=pairs,
            terms=sorted((term for term in chances if chances[term] >= ENTERED), key=lambda term: -chances[term]),
            p_adjusted=p_adjusted,
            loci={tuple(members[row.locus]): (row.pip, row.p_joint) for row in loci.itertuples()},
            converged=run_record(idata)["converged"],
        )
