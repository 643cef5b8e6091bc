"""A fifth model, with a structure and a move of its own: hub variants, each with modifiers that act only through it.

A hub h weighs BF(h), and each of its modifiers x weighs odds × BF(h, x) / BF(h), where BF is a set's Bayes factor.
There is no model of LD, so it suits variants that have been pruned.
"""

import jax.numpy as jnp
from jax import Array, lax

import epibeam as eb
from epibeam.graphs import ALT, NULL, Rules, Structure

HUB, MODIFIER = 1, 2


class Stars(Structure):
    roles = ("hub", "modifier")
    kinds = ("modifies",)

    def __init__(self, odds=0.5):
        self.odds = odds

    def bind(self, study, capacity):
        return StarRules(jnp.log(self.odds))


class StarRules(Rules):
    log_odds: Array

    def attach(self, graph, anchor, way):
        """Alone a variant is a hub. Otherwise it modifies the anchor's hub."""
        alone = anchor == graph.size
        link = graph.at(hub_of(graph, anchor)) & ~alone
        return jnp.where(graph.at(graph.size), jnp.where(alone, HUB, MODIFIER), link).astype(jnp.int8)

    def log_terms(self, graph, scores):
        def log_bf(members):
            score = scores.of(members)
            return score[ALT] - score[NULL]

        def add(slot, total):
            hub = graph.at(hub_of(graph, slot))
            base = jnp.where(graph.links[slot, slot] == HUB, 0, log_bf(hub) - self.log_odds)
            return total + log_bf(hub | graph.at(slot)) - base

        return jnp.stack([lax.fori_loop(0, graph.size, add, 0.0), 0])


def hub_of(graph, slot):
    linked = jnp.where(graph.links[slot] > 0, graph.slots, 0)
    return jnp.where(graph.links[slot, slot] == HUB, slot, jnp.where(graph.at(slot), 0, linked).max())


def rotate(u, graph):
    """Let any two variants trade places. The move is its own reverse, so its ratio is 1."""
    i, j = (u[:2] * graph.size).astype(int)
    variants = graph.variants.at[i].set(graph.variants[j]).at[j].set(graph.variants[i])
    return graph._replace(variants=variants), jnp.where(i != j, 1.0, 0.0)


model = eb.Model(
    name="stars", inclusion=eb.priors.Bernoulli(), structure=Stars(), score=eb.scores.Dirichlet(), moves=[rotate]
)

if __name__ == "__main__":
    study, (_, pair) = eb.simulate.planted_study()
    study = study.select([*pair, *study.variants[::20]])
    report = eb.check(study.select([*pair, "snp0", "snp20", "snp60"]), model)
    assert report["agrees"].all(), report.head()
    idata = eb.fit(study, model)
    print(eb.module_table(idata).head())
    print(eb.draw_graph(idata, chain=0, draw=0).nodes(data="role"))
