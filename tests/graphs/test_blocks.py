from dataclasses import replace
from functools import cache
from itertools import combinations, pairwise, product

import networkx as nx
import numpy as np
import pytest
from plain import log_m, scorer, small_study
from scipy.special import logsumexp, softmax

import epibeam as eb
from epibeam.graphs.block_scores import block_scores
from epibeam.simulate.planted import linked_genotypes

CHROM, POS = [1, 1, 1, 1, 2], [1, 20_000, 50_000, 90_000, 5]


def patterns(calls):
    return len(np.unique(calls[(calls >= 0).all(axis=1)], axis=0))


@pytest.mark.parametrize(("missing", "strata"), [(0, 1), (0.03, 1), (0.2, 3)])
def test_every_block_scores_as_the_formula_says(missing, strata):
    random = np.random.default_rng(0)
    calls, stratum = linked_genotypes(random, 24, 200), random.integers(strata, size=200)
    calls[random.random(calls.shape) < missing] = -1
    study = eb.Study.from_arrays(calls, np.arange(200) % 2, chrom=[1] * 21 + [2] * 3, strata=stratum)
    expected = np.full((24, 18), -np.inf)
    for start, k in np.ndindex(expected.shape):
        block = calls[:, start : start + k + 1]
        if start + k < (21 if start < 21 else 24) and (k == 0 or patterns(block) <= 20):
            expected[start, k] = sum(log_m(block[stratum == s]) for s in range(strata))
    assert np.isfinite(expected[:, 1:]).sum() > 20
    assert block_scores(study, 1.5, 18, 20) == pytest.approx(expected)


def plain_beam2(study, prior, spacing):
    """Each assignment to free (0), marginal (1) and joint (2), each set of block starts, and their chances."""
    calls, score = study.genotypes().to_numpy(), scorer(study)
    boundary = 50_000 * 89_999 / (3e9 * 5)

    def m(members):
        return score(tuple(members)) if members else np.zeros(2)

    def log_weight(groups, starts):
        joint = [j for j in range(5) if groups[j] == 2]
        total = m(joint)[0] + np.log([1 - prior, prior / 2, prior / 2])[list(groups)].sum()
        total += np.log(np.where(starts[1:4], boundary, 1 - boundary)).sum()
        for block in (list(range(*ends)) for ends in pairwise([*np.flatnonzero(starts), 5])):
            if len(block) > 1 and patterns(calls[:, block]) > study.n_people / 10:
                return -np.inf
            associated = m([j for j in block if groups[j]])
            total += m(block)[1] + associated[0] - associated[1] - m([j for j in block if j in joint])[0]
        near = any(CHROM[i] == CHROM[j] and POS[j] - POS[i] < spacing for i, j in combinations(joint, 2))
        return -np.inf if near else total

    states = [(g, (1, *b, 1)) for g in product(range(3), repeat=5) for b in product((0, 1), repeat=3)]
    return *map(np.array, zip(*states, strict=True)), softmax([log_weight(*state) for state in states])


@pytest.mark.parametrize(("spacing", "options"), [(10**6, {}), (30_000, {"missing": 0.1, "strata": 2})])
def test_beam2_matches_its_formula_and_its_sampler_agrees(spacing, options):
    small = small_study(2, people=160, copy=0.35, effect=0.6, **options)
    study = eb.Study.from_arrays(small.genotypes(), small.trait, chrom=CHROM, pos=POS, strata=small.dataset["stratum"])
    model = eb.models.beam2(prior=0.95, spacing=spacing)
    groups, starts, chance = plain_beam2(study, 0.95, spacing)
    found, joint = eb.exact(study, model), (groups == 2) & ((groups == 2).sum(axis=1, keepdims=True) > 1)
    for name, expected in {"pip": groups > 0, "p_joint": joint, "p_boundary": starts}.items():
        assert found[name].to_numpy() == pytest.approx(chance @ expected, abs=1e-9)
    assert found["p_boundary"][1:4].max() > 0.05 and found["p_boundary"].min() < 0.95
    assert eb.check(study, model)["agrees"].all()


def test_clusters_far_apart_on_a_long_chromosome_weigh_as_in_the_whole_sum():
    n, associated = 1300, [100, 103, 110, 400, 700, 702, 1250, 1251]
    study = eb.Study.from_arrays(linked_genotypes(np.random.default_rng(1), n, 600), np.arange(600) % 2)
    blocks, score = block_scores(study, 1.5, 128, 60), cache(scorer(study))

    def log_sum(members):
        total = np.zeros(n + 1)
        for end in range(1, n + 1):
            starts = [s for s in range(max(end - 128, 0), end) if np.isfinite(blocks[s, end - s - 1])]
            inside = [tuple(j for j in members if s <= j < end) for s in starts]
            terms = [blocks[s, end - s - 1] + (end - s) * np.log(0.5) + total[s] for s in starts]
            total[end] = logsumexp(np.add(terms, [-np.diff(score(a))[0] if a else 0 for a in inside]))
        return total[n]

    found = eb.models.beam2(prior=2 / 3).log_prob(study, nx.empty_graph(study.variants[associated]))
    assert found == pytest.approx(log_sum(associated) - log_sum([]), abs=1e-8)


def test_the_blocks_of_a_simulated_study_are_found(planted):
    study = planted[0]
    idata = eb.fit(study, replace(eb.models.beam2(), budget=0.01))
    assert eb.variant_table(idata)["p_boundary"][::20].mean() > 0.9
    blocks = [study.index(list(block)) for block in nx.connected_components(eb.block_graph(idata))]
    assert np.mean([np.ptp(block // 20) == 0 for block in blocks]) > 0.9
    assert len(blocks) < study.n_variants / 4
    with pytest.raises(eb.InputError, match="beam3 has no LD blocks"):
        eb.block_graph(planted[2])
