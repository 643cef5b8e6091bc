"""Time whole `epibeam fit` commands on large studies, and hold their results against the simulated truth.

    python benchmarks/scale.py YARDSTICK STUDY [STUDY ...] [--models beam3,glm] [--seed 0] [--cold]

Each study is the prefix of a .bed. Y is the CPU time of PLINK's pair scan of the yardstick, in the same run. With the
STUDY.truth.json of `epibeam simulate` beside it, a causal SNP or pair is found when `pip` or `p_pair`, summed within
50 kb, reaches 0.5. Each fit is run twice, to time it with a full compilation cache, unless --cold is given.
"""

import argparse
import json
import shutil
import sys
import tempfile
from itertools import combinations
from pathlib import Path

import pandas as pd
from speed import process, yardstick

NEAR = 50_000


def found(study, out):
    """The causal SNPs, the interacting pairs and those between regions that a fit found; and its stray `pip`."""
    if not (path := Path(f"{study}.truth.json")).exists():
        return {}
    truth = json.loads(path.read_text())
    variants = pd.read_csv(out / "variants.tsv", sep="\t", usecols=["id", "chrom", "pos", "pip"], index_col="id")
    pairs, chrom, pos = pd.read_csv(out / "pairs.tsv", sep="\t"), variants["chrom"], variants["pos"]
    near = {snp: variants.index[(chrom == chrom[snp]) & (abs(pos - pos[snp]) <= NEAR)] for snp in truth["causal"]}

    def together(one, other):
        sides = ((one, other), (other, one))
        return sum(pairs["p_pair"][pairs["id1"].isin(near[a]) & pairs["id2"].isin(near[b])].sum() for a, b in sides)

    planted = {pair: together(*pair) >= 0.5 for group in truth.get("groups", []) for pair in combinations(group, 2)}
    counts = {
        "SNPs": [variants["pip"][ids].sum() >= 0.5 for ids in near.values()],
        "pairs": list(planted.values()),
        "between regions": [hit for (one, other), hit in planted.items() if chrom[one] != chrom[other]],
    }
    stray = variants["pip"].drop([snp for ids in near.values() for snp in ids]).sum()
    return {name: f"{sum(hits)} of {len(hits)}" for name, hits in counts.items()} | {"stray pip": round(stray, 2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("yardstick")
    parser.add_argument("studies", nargs="+")
    parser.add_argument("--models", default="beam3")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--cold", action="store_true", help="run each fit once, with the cache as it is")
    parser.add_argument("--plink", default="plink1.9")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        y, out = yardstick(options.yardstick, scratch, options.plink)[0], Path(scratch, "out")
        print(f"Y = {y:.1f} CPU s", flush=True)
        for model in options.models.split(","):
            for study in options.studies:
                fit = [sys.executable, "-m", "epibeam", "fit", study, "--model", model, "--seed", options.seed]
                for _ in range(2 - options.cold):
                    shutil.rmtree(out, ignore_errors=True)  # or a long fit would resume from its checkpoint
                    cpu, wall, peak = process([*fit, "--out", out])
                record = json.loads((out / "run.json").read_text())
                row = {name: record["qc"][name] for name in ("variants", "people")}
                row |= {"CPU s": round(cpu, 1), "Y": round(cpu / y, 2), "wall s": round(wall), "GB": round(peak, 2)}
                row |= {"converged": record["converged"], "share": f"{record['search']['share_of_pairs']:.3g}"}
                cells = (f"{name} {value}" for name, value in (row | found(study, out)).items())
                print(model, Path(study).name, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
