"""Time a fit beside PLINK's exhaustive pair scan, in CPU seconds (user + system).

python benchmarks/speed.py STUDY_PREFIX [--plink plink1.9] [--repeats 5]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median


def process(command, **environment):
    """CPU seconds, wall seconds and peak GB of a command."""
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def yardstick(study, scratch, plink="plink1.9"):
    return process([plink, "--bfile", study, "--fast-epistasis", "boost", "--threads", "1", "--out", f"{scratch}/y"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("--plink", default="plink1.9")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        rows = {"PLINK, every pair (Y)": [yardstick(options.study, scratch, options.plink)]}

        def command(seed):
            fit = ["fit", options.study, "--seed", str(seed), "--out", scratch]
            measures = process([sys.executable, "-m", "epibeam", *fit], XDG_CACHE_HOME=f"{scratch}/cache")
            assert json.loads(Path(scratch, "run.json").read_text())["converged"]
            return measures

        rows["command, cold cache"] = [command(0)]
        rows["command, warm cache"] = [command(seed) for seed in range(options.repeats)]

    import epibeam as eb

    def in_python(seed):
        cpu, wall = time.process_time(), time.perf_counter()
        assert eb.run_record(eb.fit(eb.read(options.study), seed=seed))["converged"]
        return time.process_time() - cpu, time.perf_counter() - wall, float("nan")

    in_python(0)
    rows["Python, read and fit again"] = [in_python(seed + 1) for seed in range(options.repeats)]

    y = rows["PLINK, every pair (Y)"][0][0]
    print(f"{'':28} {'CPU s':>6} {'in Y':>6} {'worst':>6} {'wall s':>7} {'GB':>5}")
    for name, runs in rows.items():
        cpu, wall, memory = map(median, zip(*runs, strict=True))
        print(f"{name:28} {cpu:6.1f} {cpu / y:6.2f} {max(runs)[0] / y:6.2f} {wall:7.1f} {memory:5.2f}")


if __name__ == "__main__":
    main()
