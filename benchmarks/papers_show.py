"""The tables and figures of docs/results.md, from what papers.py has run."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from PIL import Image
from scipy.stats import binomtest

from epibeam.power import plots


def table(title, values, digits=2):
    """Markdown, with a row for each label of the first dimension, and intervals where there is a `stat`."""
    if "stat" in values.dims:
        middle, low, high = (values.sel(stat=stat).to_pandas() for stat in ("estimate", "low", "high"))
        text = [part.map(f"{{:.{digits}f}}".format) for part in (middle, low, high)]
        cells = (text[0] + " (" + text[1] + " to " + text[2] + ")").where(middle.notna())
    else:
        cells = values.to_pandas().map(f"{{:.{digits}f}}".format, na_action="ignore")
    cells = cells.dropna(how="all").dropna(how="all", axis=1).fillna("")
    rows = [["", *cells.columns], ["---"] * (1 + cells.shape[1]), *cells.itertuples()]
    print(f"\n{title}\n", *(f"| {' | '.join(map(str, row))} |" for row in rows), sep="\n")


def panels(rows, columns, width=3.2, height=2.6, **options):
    size = columns * width + 1.3, rows * height
    return plt.subplots(rows, columns, figsize=size, layout="constrained", **options)


def save(figure, path):
    """With one legend for all panels, and a palette, which makes the file a third of the size."""
    named = {}
    for ax in figure.axes:
        if ax.get_legend():
            named |= dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
            ax.get_legend().remove()
    if named:
        figure.legend(named.values(), named, loc="outside right center", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


def counts(result):
    table("replicates", result["replicates"].isel(design=[0]).T, 0)
    table("converged", result["converged"].sel(stat="estimate").mean("design").expand_dims(share=[""], axis=1))


def ranks_and_pairs(result, path):
    """Figures 1 and 3 of Zhang (2012): a row for each design."""
    mapped = [name for name in ("beam3", "glm", "pairwise lasso") if name in result["analysis"]]
    n, kinds = result.sizes["design"], ("marginal", "pair", "higher")
    ranks, rank_axes = panels(n, 3, sharex=True, sharey=True, squeeze=False, height=2.3 + 0.5 * (n == 1))
    heat, heat_axes = panels(n, len(mapped), squeeze=False, height=2.6 + 0.9 * (n == 1), width=3 + 0.9 * (n == 1))
    for design, rank_row, heat_row in zip(result["design"].to_numpy(), rank_axes, heat_axes, strict=True):
        one = result.sel(design=design)
        for kind, ax in zip(kinds, rank_row, strict=True):
            plots.rank_power(one.sel(rank=slice(30)), kind=kind, ax=ax).set(
                title=f"{design}, {kind}", ylabel="captured"
            )
            ax.label_outer()
        table(f"captured by the best 10, {design}", one["rank_power"].sel(kind=["all", *kinds], rank=10))
        for name, ax in zip(mapped, heat_row, strict=True):
            plots.heat_map(one.sel(analysis=name), ax=ax).set(title=f"{design}, {name}")
        shares, group = one["heat_map"].sel(stat="estimate"), xr.DataArray(planted(one), dims="snp")
        same, diagonal = group == group.rename(snp="partner"), one["snp"] == one["partner"]
        size = same.sum("partner")
        cells = {"alone": diagonal & (size == 1), "pairs": same & ~diagonal & (size == 2)}
        cells |= {"triples": same & ~diagonal & (size == 3), "false pairs": ~same}
        means = xr.Dataset({name: shares.where(cell).mean(["snp", "partner"]) for name, cell in cells.items()})
        table(f"heat map, {design}", means.to_dataarray().T, 3)
    save(ranks, path.with_name(f"{path.name}-ranks.png"))
    save(heat, path.with_name(f"{path.name}-pairs.png"))


def planted(result):
    """The set of each causal SNP."""
    sizes = {10: [1] * 3 + [2] * 2 + [3], 20: [1] * 8 + [2] * 3 + [3] * 2}[result.sizes["snp"]]
    return np.repeat(np.arange(len(sizes)), sizes)


def beam3(result, figures):
    counts(result)
    ranks_and_pairs(result, figures / "beam3")
    numbers = result.sel(design="MAF 0.2", kind=["marginal", "joint"], stat="estimate").stack(of=["kind", "role"])
    table("Table 2", numbers["n_snps"], 1)
    table("its standard deviations", numbers["n_snps_sd"], 1)
    table("best BIC", result["best_bic"].transpose("analysis", ...), 0)
    for design in result["design"].to_numpy():
        calibrated(result.sel(design=design), "pip")


def large(result, figures):
    counts(result)
    ranks_and_pairs(result, figures / "large")


def epimode(result, _):
    """Power pooled over each model's eight settings, whose studies are independent."""
    counts(result)
    model = result["design"].str.partition("part", ",").isel(part=0).rename("model")
    hits = (result["power"].sel(stat="estimate") * result["replicates"]).round()
    hits, tries = (part.groupby(model).sum().transpose("model", ...) for part in (hits, result["replicates"]))
    tests = [binomtest(int(k), int(n)) for k, n in zip(hits.values.flat, tries.values.flat, strict=True)]
    values = np.reshape([(test.statistic, *test.proportion_ci(method="wilson")) for test in tests], (*hits.shape, 3))
    table("power", hits.expand_dims(stat=result["stat"].to_numpy(), axis=-1).copy(data=values))


def of(*names):
    """A part that only has tables of these measures."""

    def show(result, _):
        for name in names:
            table(name, result[name])

    return show


def roc(result, figures):
    table("area under the curve", result["auc"], 4)
    figure, axes = panels(1, 3, sharey=True, height=3)
    for design, ax in zip(result["design"].to_numpy(), axes, strict=True):
        plots.roc(result.sel(design=design), ax=ax).set(title=design.split(", ")[1])
        ax.label_outer()
    save(figure, figures / "roc.png")


def calibrated(result, claim):
    one, title = result.sel(claim=claim), f"{result['design'].item()}, {claim}"
    table(f"{title}: share true, by bin", one["calibration"])
    table(f"{title}: mean chance", one["claimed"].dropna("analysis", how="all"))
    table(f"{title}: loci", one["n_loci"].where(one["n_loci"] > 0), 0)


def calibration(result, figures):
    table("replicates", result["replicates"], 0)
    table("converged", result["converged"].sel(stat="estimate"))
    names = result["analysis"].to_numpy()
    figure, axes = panels(2, len(names), width=1.9, height=2.4, sharex=True, sharey=True, squeeze=False)
    for design, row in zip(result["design"].to_numpy(), axes, strict=True):
        one = result.sel(design=design)
        calibrated(one, "pip")
        calibrated(one, "p_joint")
        for name, ax in zip(names, row, strict=True):
            plots.calibration(one.where(one["analysis"] == name), ax=ax).set(title=name, ylabel=f"true, {design}")
            ax.get_legend().remove()
            ax.label_outer()
    save(figure, figures / "calibration.png")


SHOW = {"permutation": of("power"), "markov": of("rejection", "power"), "causal_pair": of("rejection")}
SHOW |= {show.__name__: show for show in (beam3, large, epimode, roc, calibration)}
