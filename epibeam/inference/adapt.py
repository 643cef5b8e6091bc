"""Builds a proposal from the search's hits and the warm-up draws of all chains.

Nothing here can bias the posterior: the weights only decide how fast chains mix. Pooling the chains lets each
one propose the modes that the others found.
"""

from collections import Counter, defaultdict
from itertools import combinations, islice, permutations

import jax
import numpy as np
from scipy import sparse

from epibeam.data.ld import r_squared
from epibeam.data.panel import Panel
from epibeam.graphs.graph import EMPTY
from epibeam.inference.catalogue import Sightings
from epibeam.inference.draws import Draws
from epibeam.inference.guide import Screen
from epibeam.inference.proposal import FAMILIES, MAX_SET, PLACES, SEQUENCES, Proposal, Table
from epibeam.inference.search import Search, Variants
from epibeam.runtime import padded

Weights = dict[Variants, float]
Kin = dict[int, tuple[np.ndarray, np.ndarray]]  # the close proxies found so far for each lead, and their r²

KIN = 0.7  # the least r² of a family's members with its lead
WINDOW = 150  # a family's lead looks this many variants either way for proxies that no hit names
RELATED = 30  # the χ² of LD between two families' leads at which it starts to matter
NEXT_OF_KIN = 0.3  # times r⁴: the weight of a swap to another family, where 1 is that of a swap within one
RARE = 0.004  # a variant of less interest than this gets no family of its own
BY_CHANCE = 0.15  # a variant visited once, for less of the draws than this, may be any of thousands
HINTED = 6  # the weight of all hits together, where a set that is always drawn has 1
SCREENED = 1.5  # the same, once draws have informed a score's own screen
STRAYS = 0.3  # the affinity of rare families under such a score, for which a product of rare alleles costs little
EXTENSIONS = 32  # sets screened against every variant in a round


def adapt(
    panel: Panel, search: Search, draws: Draws | None, kin: Kin, screen: Screen | None, sightings: Sightings | None
) -> Proposal:
    """The proposal from the search alone, or also from draws, whose sets the search then looks around."""
    search.single = screen.log_odds if screen else search.single
    n_variants = len(search.single)
    included = draws.indicators(n_variants) if draws else sparse.csc_array((1, n_variants))
    pip, seen = included.mean(axis=0), _neighbourhoods(draws) if draws else {}
    ranked = sorted(seen, key=seen.__getitem__, reverse=True)[:200]
    parts = (part for s in ranked for k in (len(s), len(s) - 1) if 0 < k < MAX_SET for part in combinations(s, k))
    search.extend(parts, EXTENSIONS)
    gains = search.gains()
    gains |= {members: max(odds, gains.get(members, odds)) for members, odds in (screen.sets if screen else {}).items()}

    # Hits matter less, the longer the chains have had to show which of them hold up.
    trust = min(0.05, 16 / included.shape[0]) if draws else 1.0
    visits = (included[1:] > included[:-1]).sum(axis=0)
    interest = np.where((visits > 1) | (pip > BY_CHANCE), pip, 0)
    for members, gain in gains.items():
        weight = trust * _promise(gain) * (1 + 1e-4 * gain)  # of sure hits, the best comes first
        for variant in members:
            interest[variant] = max(interest[variant], weight)
    family, closeness, r2 = _families(panel, interest, kin)
    related = 1.0 * (r2 * np.asarray(panel.sizes).sum() > RELATED)
    sizes, occupancy = np.bincount(family, minlength=FAMILIES), np.bincount(family, pip, FAMILIES)

    hint, hinted = _by_family(gains, family)
    echo = (related[:, occupancy > 0.5].any(axis=1) & (occupancy < 0.5)).tolist()  # LD with a signal explains its hits
    hinted = {fs: weight * (0.02 if any(echo[f] for f in fs) else 0.5) for fs, weight in hinted.items()}
    scale = min(1, (SCREENED if screen and draws else HINTED) / (1 + sum(hinted.values())))
    hinted = {families: scale * weight for families, weight in hinted.items()}
    hint[family == 0] = np.exp(np.minimum(search.single[family == 0], np.log(BY_CHANCE if screen and draws else RARE)))
    shares = np.where(family == 0, [[0.1], [0.45], [0.45]], [[0.55], [0.35], [0.1]])
    within = (shares * [_normalised(weights, family) for weights in (pip, hint, closeness)]).sum(axis=0)
    learned: Weights = defaultdict(float)
    for members, frequency in seen.items():
        learned[tuple(sorted(family[list(members)].tolist()))] += frequency

    stray = np.append(True, occupancy[1:] < 0.5) & bool(screen)
    unrest = np.clip(4 * (1 - occupancy), 0.1, 1)  # a family that is always present needs few deaths
    unrest[0] = 1
    order, rows = np.argsort(family, kind="stable"), len(panel.packed)
    rivals = _rivals(included @ sparse.eye_array(FAMILIES, format="csr")[family], related, r2, sizes)
    codes, sequences = _sequences(learned, hinted, occupancy, sizes)
    tables = {
        "family": padded(family, rows),
        "entry": padded(np.argsort(order), rows),
        "variant": padded(order.astype(np.int32), rows),
        "within": Table.of(within[order], family[order], rows),
        "rivals": Table.of(rivals.ravel(), np.arange(FAMILIES).repeat(FAMILIES), FAMILIES**2),
        "codes": codes,
        "sequences": sequences,
        "opening": np.diff(np.asarray(sequences.cumulative)[np.asarray(sequences.starts)]),
        "affinity": _affinity([*hinted.items(), *learned.items()], related, occupancy)
        + STRAYS * np.outer(stray, stray),
        "unrest": unrest,
        "host": padded(family[screen.host] if screen else family[:0], rows).astype(np.uint8),
        "pull": padded(screen.pull if screen else family[:0], rows).astype(np.float32),
        "catalogue": sightings and sightings.catalogue(family, FAMILIES),
    }
    return Proposal(**jax.device_put(tables))


def _rivals(drawn: sparse.csr_array, related: np.ndarray, r2: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A family yields to itself, to those in LD with it, and to those that the (draw, family) counts avoid."""
    present = drawn.minimum(1)
    share = present.mean(axis=0)
    exclusion = np.maximum(np.outer(share, share) - (present.T @ present).toarray() / present.shape[0], 0)
    rivals = 1e-3 + 0.3 * related * np.minimum(share, 0.5) + 2 * exclusion / np.maximum(share, 0.02)[:, None]
    rivals += NEXT_OF_KIN * related * r2**2  # also where no draw has shown that it may
    np.fill_diagonal(rivals, sizes > 1)
    return rivals * (sizes > 0)


def _affinity(sets: list[tuple[Variants, float]], related: np.ndarray, occupancy: np.ndarray) -> np.ndarray:
    """Families link if they are in LD, and by how often the rarer one stands in a set with the other."""
    affinity = related + np.eye(FAMILIES)
    for families, weight in sets:
        for f, g in permutations(families, 2):
            affinity[f, g] += 3 * weight / max(min(occupancy[f], occupancy[g]), 0.05)
    affinity[0], affinity[:, 0] = 0, 0
    return np.minimum(affinity, 3)


def _promise(gain: float) -> float:
    """A set's weight from its screen: generous, because the screen is crude."""
    return float(np.exp(min(gain + 2, 0) / 1.5))


def _neighbourhoods(draws: Draws) -> Weights:
    """How often each small set is a variant together with all that it is linked to."""
    thinned = slice(None, None, max(draws.shape[1] // 128, 1))
    variants, linked = draws.variants[:, thinned], draws.links[:, thinned] > 0
    small = (variants != EMPTY) & (linked.sum(axis=3) <= MAX_SET)
    rows = np.sort(np.where(linked, variants[..., None, :], EMPTY)[small])[:, -MAX_SET:]
    counts = Counter(map(tuple, rows.tolist()))
    sets = {tuple(v for v in row if v != EMPTY): count for row, count in counts.items()}
    return {members: count / len(members) / small[..., 0].size for members, count in sets.items()}


def _families(panel: Panel, interest: np.ndarray, kin: Kin) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each variant's family and its closeness to the family's lead; and the r² between the leads."""
    ranked = np.argsort(-interest, kind="stable")[:1000]
    ranked = ranked[interest[ranked] > RARE]
    family, closeness, leads = np.zeros(len(interest), int), np.ones(len(interest)), []
    for lead in islice((lead for lead in ranked.tolist() if not family[lead]), FAMILIES - 1):
        if lead not in kin:
            window = np.arange(max(lead - WINDOW, 0), min(lead + WINDOW + 1, len(interest)))
            others = np.append(window, ranked[abs(ranked - lead) > WINDOW])
            r2 = np.where(others == lead, 1, r_squared(panel, lead, others))
            kin[lead] = others[r2 >= KIN], r2[r2 >= KIN]
        members, r2 = (part[family[kin[lead][0]] == 0] for part in kin[lead])
        leads.append(lead)
        family[members], closeness[members] = len(leads), r2**3
    between = np.zeros((FAMILIES, FAMILIES))
    f, g = np.triu_indices(len(leads), 1)
    between[f + 1, g + 1] = r_squared(panel, np.array(leads)[f], np.array(leads)[g])
    return family, closeness, between + between.T


def _by_family(gains: Weights, family: np.ndarray) -> tuple[np.ndarray, Weights]:
    """Hits that fall in the same families compete. Gives a weight for each variant, and each set of families."""
    groups: dict[Variants, list[Variants]] = defaultdict(list)
    labels = family.tolist()
    for members in gains:
        groups[tuple(sorted(labels[v] for v in members))].append(members)
    hint, hinted = np.zeros(len(family)), {}
    for families, group in groups.items():
        if families[0] > 0:
            values = np.array([gains[members] for members in group])
            shares = np.exp((values - values.max()) / 2)
            hinted[families] = _promise(values.max())
            np.add.at(hint, np.array(group), (hinted[families] * shares / shares.sum())[:, None])
    return hint, hinted


def _normalised(weights: np.ndarray, family: np.ndarray) -> np.ndarray:
    return weights / np.maximum(np.bincount(family, weights), 1e-300)[family]


def _sequences(learned: Weights, hinted: Weights, occupancy: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, Table]:
    """Every order of the best sets of families, and every family alone."""
    weights: Weights = defaultdict(float)
    for families, weight in [*learned.items(), *hinted.items()]:
        if families[0] > 0 and len(families) > 1:
            weights[families] += weight
    ordered: Weights = {
        (f,): 0.001 + min(occupancy[f], 1) + hinted.get((f,), 0) for f in np.flatnonzero(sizes).tolist()
    }
    if sizes[0]:
        ordered[0,] = max(occupancy[0], 0.5)
    for families in sorted(weights, key=weights.__getitem__, reverse=True):
        orders = set(permutations(families))
        if len(ordered) + len(orders) > SEQUENCES:
            break
        ordered |= dict.fromkeys(orders, weights[families] / len(orders))

    sequences = sorted(ordered)
    codes = np.array([(*s, *[-1] * (MAX_SET - len(s))) for s in sequences]) + 1
    first = codes[:, 0] - 1
    table = Table.of(np.array([ordered[s] for s in sequences]), first, SEQUENCES)
    return padded(codes @ PLACES, SEQUENCES), table
