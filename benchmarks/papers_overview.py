"""The README's picture: `python benchmarks/papers_overview.py` writes docs/figures/overview.png."""

from pathlib import Path

import matplotlib.pyplot as plt

import epibeam as eb


def main():
    study, (_, pair) = eb.simulate.planted_study(variants=3000)
    idata = eb.fit(study, eb.models.beam3(), seed=1)

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.2), width_ratios=(2.1, 1), layout="constrained")
    eb.plots.genome(idata, ax=left).set(
        title="Of 3,000 simulated SNPs, one acts alone and two act together", xlim=(-0.03, 1)
    )
    left.legend(loc="upper right", frameon=False)
    eb.plots.penetrance(study, pair, ax=right).set(title="The pair's genotypes")
    figure.savefig(Path(__file__).parents[1] / "docs" / "figures" / "overview.png", dpi=130)


if __name__ == "__main__":
    main()
