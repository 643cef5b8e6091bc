"""Time `epibeam.read` beside PLINK's --freq on a .bed, and beside cyvcf2 alone on a VCF.

    python benchmarks/reading.py bed STUDY_PREFIX      # needs plink1.9
    python benchmarks/reading.py vcf FILE.vcf.gz
    python benchmarks/reading.py make PREFIX VARIANTS PEOPLE     # a random .bed with 1% of its calls missing

Each reading is the first in a fresh process, timed after its imports. The figures are medians.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def make(prefix, n_variants, n_people):
    rng = np.random.default_rng(0)
    with open(f"{prefix}.bed", "wb") as bed:
        bed.write(b"\x6c\x1b\x01")
        codes = rng.choice(4, (4096, -(-n_people // 4) * 4), p=[0.09, 0.01, 0.41, 0.49]).astype(np.uint8)
        codes[:, n_people:] = 0
        rows = codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
        for start in range(0, n_variants, len(rows)):
            bed.write(rng.permutation(rows)[: n_variants - start].tobytes())
    lines = (f"{1 + 22 * j // n_variants}\trs{j}\t0\t{1 + 300 * j}\tA\tG\n" for j in range(n_variants))
    Path(f"{prefix}.bim").write_text("".join(lines))
    Path(f"{prefix}.fam").write_text("".join(f"f{i} p{i} 0 0 {1 + i // 2 % 2} {1 + i % 2}\n" for i in range(n_people)))


def once(who, path):
    import cyvcf2
    import scipy.special  # noqa: F401

    import epibeam.data.formats.bed
    import epibeam.data.formats.vcf  # noqa: F401
    from epibeam import read

    options = {"trait": np.arange(len(cyvcf2.VCF(path).samples)) % 2} if who == "vcf" else {}
    start = time.perf_counter()
    if who == "cyvcf2":
        rows = [
            (v.ID, v.CHROM, v.POS, v.gt_types.astype(np.int8)) for v in cyvcf2.VCF(path, gts012=True, strict_gt=True)
        ]
        assert rows
    else:
        read(path, **options)
    print(json.dumps([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))


def fresh(who, path):
    return json.loads(
        subprocess.run([sys.executable, __file__, "once", who, path], capture_output=True, check=True).stdout
    )


def plink(prefix):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        command = ["plink1.9", "--bfile", prefix, "--freq", "--threads", "1", "--out", f"{folder}/y"]
        subprocess.run(command, capture_output=True, check=True)
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["bed", "vcf", "make", "once"])
    parser.add_argument("arguments", nargs="+")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    path, *rest = options.arguments
    if options.task == "make":
        return make(path, *map(int, rest))
    if options.task == "once":
        return once(*options.arguments)
    runs = [
        (*fresh(options.task, path), plink(path) if options.task == "bed" else fresh("cyvcf2", path)[0])
        for _ in range(options.repeats)
    ]
    ours, megabytes, peer = map(statistics.median, zip(*runs, strict=True))
    print(f"{path}: {ours:.3f} s and {megabytes:.0f} MB at most; its peer {peer:.3f} s; ratio {ours / peer:.2f}")


if __name__ == "__main__":
    main()
