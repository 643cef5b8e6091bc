"""How studies, models, graphs and diagnoses show in Jupyter."""

from dataclasses import fields
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import networkx as nx

from epibeam.data.study import Study
from epibeam.report.figures import graph_figure
from epibeam.report.markup import fill

if TYPE_CHECKING:
    from epibeam.diagnostics.diagnosis import Diagnosis

LONGEST_PART = 400


def study_html(study: Study) -> str:
    states = f" ({', '.join(study.state_names)})" * (study.trait_kind != "quantitative")
    facts = {"trait": study.trait_kind + states, **study.counts()}
    if study.covariate_coding:
        facts["covariates"] = ", ".join(covariate.name for covariate in study.covariate_coding)
    dropped = study.dropped["reason"].value_counts()
    return fill("notebook.html", title="Study", facts=facts, notes=study.notes, dropped=dropped)


def model_html(model: Any) -> str:
    """A dataclass with a `name`, such as `Model`, as a table of its parts."""
    parts = {part.name: repr(getattr(model, part.name)) for part in fields(model) if part.name != "name"}
    facts = {name: shorten(text, LONGEST_PART) for name, text in parts.items() if text != "()"}
    return fill("notebook.html", title=f"Model {model.name}", facts=facts)


def graph_html(graph: nx.Graph) -> str:
    title = f"Graph (nodes: {len(graph):,}, edges: {graph.number_of_edges():,})"
    return fill("notebook.html", title=title, graph=graph_figure(graph))


def diagnosis_html(diagnosis: "Diagnosis") -> str:
    return fill("notebook.html", diagnosis=diagnosis)
