"""The marks of each SVG figure, as shares of its width and height. matplotlib would take seconds over them."""

from itertools import cycle
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import xarray as xr

from epibeam.diagnostics import drawing

Figure = dict[str, Any]

MOST_STEMS, CLOSE_UP, TRACE_POINTS, MOST_CHAINS = 600, 80, 400, 8
MOST_PARTS, LARGEST_PART = 40, 24


def genome_figure(variants: xr.Dataset) -> Figure:
    line, pip = drawing.genome_line(variants), variants["pip"].to_numpy()
    visible = np.flatnonzero(pip >= drawing.VISIBLE)
    shown = visible[np.argsort(pip[visible])[-MOST_STEMS:]]
    columns = {name: variants[name].to_numpy()[shown] for name in ("variant", "p_marginal", "p_joint")}
    stems = pd.DataFrame({"x": line.x[shown], **columns})
    return {
        "stems": stems,
        "bands": line.chromosomes[1::2][:MOST_PARTS],
        "named": line.named(0.015),
        "label": line.label,
    }


def locus_figure(variants: xr.Dataset, locus: pd.Series) -> Figure:
    near, label = drawing.neighbourhood(variants, locus, CLOSE_UP)
    ends = near["x"].min(), near["x"].max()
    points = near.assign(x=_shares(near["x"].to_numpy())).sort_values("kind", ascending=False)
    return {
        "locus": locus,
        "points": points,
        "ends": [f"{end:.3f}".removesuffix(".000") for end in ends],
        "label": label,
    }


def trace_figure(name: str, trace: np.ndarray) -> Figure:
    shown = trace[:MOST_CHAINS, :: -(-trace.shape[1] // TRACE_POINTS)]
    heights = (100 - 100 * _shares(shown)).round(1).tolist()
    lines = [" ".join(f"{x},{y}" for x, y in enumerate(chain)) for chain in heights]
    figure = {"name": name, "lines": list(zip(lines, cycle(drawing.CHAINS))), "last": shown.shape[1] - 1}
    return figure | {"low": shown.min(), "high": shown.max(), "draws": trace.shape[1]}


def graph_figure(graph: nx.Graph) -> Figure:
    """A small picture for each connected part, in pixels, so that the parts wrap on a narrow screen."""
    parts = []
    for ring in [ring for ring in drawing.rings(graph) if len(ring) <= LARGEST_PART][:MOST_PARTS]:
        label = 8 * max(len(str(node)) for node in ring) + 8
        radius = 36 * (len(ring) - 1) if len(ring) < 3 else int(np.clip(label, 90, 140) / 2 / np.sin(np.pi / len(ring)))
        half = np.array([radius * (len(ring) > 2) + 10 + label // 2, radius + 32])
        at = {node: (half + radius * point * [1, -1]).round(1) for node, point in ring.items()}
        nodes = [(node, at[node], ring[node][1] > -0.01, graph.nodes[node]) for node in ring]
        edges = [(at[a], at[b], edge) for a, b, edge in graph.edges(ring, data=True)]
        parts.append({"size": 2 * half, "nodes": nodes, "edges": edges})
    return {"parts": parts, "hidden": len(graph) - sum(len(part["nodes"]) for part in parts)}


def _shares(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / np.ptp(values) if np.ptp(values) else np.full(values.shape, 0.5)
