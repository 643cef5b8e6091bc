"""A pair scan on one Dask worker and on two, each held to a core of its own (Linux only).

python benchmarks/cluster.py [--variants 50000] [--people 2000] [--repeats 3]

The time is the whole command's median. A small scan, run twice before, shows what new workers add by loading epibeam.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from bed_reader import to_bed
from distributed import Client
from speed import process


@contextmanager
def cluster(n_workers, scratch):
    """The address of a scheduler on this machine."""
    file = Path(scratch, f"scheduler{n_workers}.json")
    options = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [["dask", "scheduler", "--port", "0", *options]]
    for core in sorted(os.sched_getaffinity(0))[:n_workers]:
        commands.append(["taskset", "-c", str(core), "dask", "worker", "--nthreads", "1", *options])
    with ExitStack() as stack:
        for command in commands:
            stack.callback(stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL)).terminate)
        with Client(scheduler_file=file) as client:
            client.wait_for_workers(n_workers)
        yield json.loads(file.read_text())["address"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", type=int, default=50_000)
    parser.add_argument("--people", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    options, random = parser.parse_args(), np.random.default_rng(0)
    frequency = random.uniform(0.05, 0.5, options.variants).astype(np.float32)
    calls = sum(
        (random.random((options.people, options.variants), np.float32) < frequency).astype(np.int8) for _ in "ab"
    )
    with tempfile.TemporaryDirectory() as scratch:

        def scan(name, *options):
            command = [sys.executable, "-m", "epibeam", "scan", f"{scratch}/{name}", "--out", scratch, *options]
            return process(command)[1]

        for name, some in (("small", calls[:, :1000].copy()), ("large", calls)):
            to_bed(f"{scratch}/{name}.bed", some, {"pheno": 1 + np.arange(options.people) % 2})
        scan("small")  # fills the cache
        seconds, tables = [], set()
        for n in (1, 2):
            with cluster(n, scratch) as address:
                first, again = (scan("small", "--scheduler", address) for _ in range(2))
                large = np.median([scan("large", "--scheduler", address) for _ in range(options.repeats)])
            print(f"{n} worker(s): {large:.1f} s, of which {again:.1f} is start-up; {first - again:.1f} more when new")
            seconds.append([large, large + first - again])
            tables.add(Path(scratch, "scan.tsv").read_bytes())
    print("{:.2f} times faster, or {:.2f} when new".format(*np.divide(*seconds)))
    print(f"The tables are {'identical' if len(tables) == 1 else 'DIFFERENT'}")


if __name__ == "__main__":
    main()
