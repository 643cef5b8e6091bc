"""Fits whose draws are written down, not sampled, so that a test knows every answer."""

import numpy as np

import epibeam as eb
from epibeam.data.panel import Panel
from epibeam.diagnostics.export import export
from epibeam.diagnostics.loci import find_loci
from epibeam.inference.draws import Draws
from epibeam.runtime import jax_settings

HOSTILE = ["<script>document.title='run'</script>", "=1+1", '"><img src=x>', r"$\frac$", "@SUM(1)", "a&amp;b"]


def made_up_study(variants=12, people=300, **labels):
    """Unlinked variants, but that the last all but copies the first. Variants 1 and 2 interact."""
    random = np.random.default_rng(0)
    calls = random.binomial(2, 0.4, (people, variants))
    calls[5:, -1] = calls[5:, 0]
    trait = labels.pop("trait", (random.random(people) < 0.3 + 0.1 * calls[:, 1] * calls[:, 2]).astype(int))
    return eb.Study.from_arrays(calls, trait, **labels)


def made_up_fit(study, cliques, *, chains=4, draws=400, **record):
    """`cliques(chain, random)` lists one draw's cliques. The log posterior is noise that has mixed perfectly."""
    random = np.random.default_rng(0)
    variants, links = np.full((chains, draws, 8), -1, np.int32), np.zeros((chains, draws, 8, 8), np.int8)
    for at in np.ndindex(chains, draws):
        slot = 0
        for clique in cliques(at[0], random):
            slots = slice(slot, slot := slot + len(clique))
            variants[at][slots], links[at][slots, slots] = clique, 1
    noise = random.normal(size=(chains, draws))
    drawn = Draws(variants, links, noise, 0 * noise, np.zeros((chains, draws, 0, 2), np.int32))
    with jax_settings():
        loci = find_loci(study, Panel.of(study), drawn)
    record = {
        "version": "0",
        "model": "made up",
        "options": {"chains": chains, "draws": draws},
        "seed": 0,
        "qc": study.counts(),
        "notes": list(study.notes),
        "stopped": "draws",
        "share_at_limit": 0,
        "mixing": dict.fromkeys(["log_posterior", "size"]),
        "acceptance": {"birth": 0.25},
        "search": {"share_of_pairs": 1},
    } | record
    return export(study, eb.models.beam3().structure, drawn, {}, {}, loci, record)


def mixed(chain, random):
    """Variant 0 or its proxy, the pair, and variant 3 in half the draws."""
    return [[0 if random.random() < 0.6 else 11], [1, 2], *[[3]] * (random.random() < 0.5)]
