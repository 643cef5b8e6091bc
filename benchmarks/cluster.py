"""A pair scan on one Dask worker and on two, each held to a core of its own (Linux only).

python benchmarks/cluster.py [--variants 50000] [--people 2000]

The time is the whole command's, on workers that have just started, with compiled code in the disk cache.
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
from distributed import Client
from scans import write_bed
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
    options, random = parser.parse_args(), np.random.default_rng(0)
    frequency = random.uniform(0.05, 0.5, options.variants).astype(np.float32)
    calls = sum(
        (random.random((options.people, options.variants), np.float32) < frequency).astype(np.int8) for _ in "ab"
    )
    with tempfile.TemporaryDirectory() as scratch:
        scan, seconds = [sys.executable, "-m", "epibeam", "scan", f"{scratch}/s.bed", "--out"], []
        write_bed(f"{scratch}/s.bed", calls[:, :100], np.arange(options.people) % 2)
        process([*scan, scratch])  # fills the cache
        write_bed(f"{scratch}/s.bed", calls, np.arange(options.people) % 2)
        for n in (1, 2):
            with cluster(n, scratch) as address:
                cpu, wall, _ = process([*scan, f"{scratch}/{n}", "--scheduler", address])
            seconds.append(wall)
            print(f"{n} worker(s): {wall:.1f} s, with {cpu:.1f} CPU s in the command itself")
        same = Path(scratch, "1/scan.tsv").read_bytes() == Path(scratch, "2/scan.tsv").read_bytes()
    print(f"{seconds[0] / seconds[1]:.2f} times faster; the tables are {'identical' if same else 'DIFFERENT'}")


if __name__ == "__main__":
    main()
