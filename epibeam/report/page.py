"""`report.html`."""

import pandas as pd

from epibeam.data.sites import UNKNOWN
from epibeam.data.study import Study
from epibeam.diagnostics import summaries
from epibeam.diagnostics.diagnosis import diagnose, scalars_of
from epibeam.diagnostics.export import InferenceData, group
from epibeam.diagnostics.loci import LISTED
from epibeam.diagnostics.selection import discoveries
from epibeam.report import effects, figures
from epibeam.report.markup import fill

FDR = 0.05
CLOSE_UPS, TRACES = 12, 6


def render(idata: InferenceData, study: Study | None = None, command: str | None = None) -> str:
    """One page that needs no other file, no network and no script.

    The `study` that was fitted adds a table of effects for each interaction. `command` is shown as it is given.
    """
    variants, loci, pairs = group(idata, "variants"), summaries.locus_table(idata), summaries.locus_pairs(idata)
    graph = summaries.consensus_graph(idata)
    sets = effects.interacting_sets(graph, variants)
    modelled = effects.modelled_effects(group(idata, "effects")) if "effects" in idata else None
    observed = []
    if study is not None and modelled is None:
        small = [snps for snps in sets if len(snps) <= effects.MOST_SNPS][: effects.MOST_TABLES]
        observed = [effects.observed_effects(study, snps) for snps in small]
    return fill(
        "page.html",
        record=summaries.run_record(idata),
        command=command,
        diagnosis=diagnose(idata),
        loci=loci,
        fdr=FDR,
        selected=len(discoveries(idata, fdr=FDR)),
        pairs=pairs[pairs["p_pair"] >= LISTED],
        graph=figures.graph_figure(graph),
        modelled=modelled,
        unknown=UNKNOWN,
        observed=observed,
        untabled=[snps for snps in sets if snps not in [table["snps"] for table in observed]],
        genome=figures.genome_figure(variants),
        close_ups=[figures.locus_figure(variants, locus) for _, locus in loci.head(CLOSE_UPS).iterrows()],
        traces=[figures.trace_figure(*named) for named in list(scalars_of(idata).items())[:TRACES]],
        dropped=pd.Series(idata["dropped"]["reason"].to_numpy() if "dropped" in idata else []).value_counts(),
    )
