"""Loci: independent signals, each a lead variant and its LD proxies."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from epibeam.data.ld import clumps
from epibeam.data.panel import Panel
from epibeam.data.study import UNKNOWN_CHROM, Study
from epibeam.diagnostics.convergence import estimate
from epibeam.graphs.graph import EMPTY
from epibeam.inference.draws import Draws

LINKED = 0.25
LISTED = 0.1
CREDIBLE = 0.95


class Loci(NamedTuple):
    table: pd.DataFrame
    of_variant: np.ndarray  # each variant's `locus`, or 0 where that is not listed


def find_loci(study: Study, panel: Panel, draws: Draws, least: float = LISTED) -> Loci:
    """The loci with a `pip` of `least` or more, numbered from 1, most probable first."""
    included, joint = (draws.indicators(study.n_variants, joint=joint) for joint in (False, True))
    pip = included.mean(axis=0)
    chrom, pos = (study.dataset[name].to_numpy() for name in ("chrom", "pos"))
    ranked = np.argsort(-pip, kind="stable")[: np.count_nonzero(pip)]
    code, names = pd.factorize(chrom)

    def members_among(pool: np.ndarray, leads: np.ndarray) -> list[np.ndarray]:
        by_chrom = [pool if name == UNKNOWN_CHROM else pool[code[pool] == c] for c, name in enumerate(names)]
        return [members for members, _ in clumps(panel, leads, lambda lead: by_chrom[code[lead]], LINKED)]

    def listed(groups: list[np.ndarray]) -> list[np.ndarray]:
        return [m for m in groups if pip[m].sum() >= least - 1e-9 and any_of(included, [m]).mean() >= least]

    # Variants that were never drawn change no probability, so they are placed only once the leads are known.
    leads = {members[0] for members in listed(members_among(ranked, ranked))}
    needed = np.flatnonzero(np.isin(ranked, list(leads))).max(initial=-1) + 1
    groups = listed(members_among(np.arange(study.n_variants), ranked[:needed]))
    groups.sort(key=lambda members: (-any_of(included, [members]).sum(), members[0]))

    found = estimate(any_of(included, groups), draws.shape[0])
    lead = [members[0] for members in groups]
    table = pd.DataFrame(
        {
            "locus": np.arange(len(groups)) + 1,
            "chrom": chrom[lead],
            "start": np.array([pos[members].min() for members in groups], int),
            "end": np.array([pos[members].max() for members in groups], int),
            "lead": study.variants[lead],
            "pip": found.mean,
            "p_joint": any_of(joint, groups).sum(axis=0) / joint.shape[0],
            "snps": np.array([",".join(study.variants[_credible(included, m, pip)]) for m in groups], object),
            "mcse": found.mcse,
        }
    )
    of_variant = np.zeros(study.n_variants, np.int32)
    for number, members in enumerate(groups, 1):
        of_variant[members] = number
    return Loci(table, of_variant)


def any_of(indicators: sparse.csc_array, groups: list[np.ndarray]) -> sparse.csc_array:
    """(draw, group): whether any of the group's variants is in the draw."""
    columns = np.array([indicators[:, members].sum(axis=1) > 0 for members in groups], float)
    return sparse.csc_array(columns.reshape(len(groups), indicators.shape[0]).T)


def by_locus(draws: Draws, of_variant: np.ndarray) -> Draws:
    """The draws with each variant replaced by its locus, counted from 0, or by EMPTY outside the listed loci."""
    locus = np.where(draws.variants == EMPTY, EMPTY, of_variant[draws.variants] - 1)
    listed = locus != EMPTY
    return draws._replace(variants=locus, links=draws.links * (listed[..., None] & listed[..., None, :]))


def _credible(included: sparse.csc_array, members: np.ndarray, pip: np.ndarray) -> np.ndarray:
    """The fewest members, best first, that cover 95% of the draws in which any is associated."""
    best = members[np.argsort(-pip[members], kind="stable")][: np.count_nonzero(pip[members])]
    covered = np.logical_or.accumulate(included[:, best].toarray(), axis=1).sum(axis=0)
    return best[: np.argmax(covered >= CREDIBLE * covered[-1]) + 1]
