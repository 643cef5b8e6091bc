"""Time every feature, in CPU seconds (user + system), on simulated studies.

    python benchmarks/speed.py [PATTERN ...] [--panel PHASED.vcf.gz ...] [--long] [--repeats N] [--keep DIR]

A pattern is a regular expression for the start of a row's name, such as "fit beam3", "scan" or ".* 10k$". Without a
panel the SNPs are unlinked. Y is PLINK 1.9's scan of all pairs of 10,000 SNPs in 2,000 people, in the same run.
"""

import argparse
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout, suppress
from functools import cache
from pathlib import Path
from statistics import median

import platformdirs
from features import BOOST, FEATURES, STUDIES

PROGRAMS = {"python": [sys.executable], "epibeam": [sys.executable, "-m", "epibeam"]}
COLUMNS = ("cold", "process", "in Y", "wall", "GB", "Python", "peer", "note")
# A child's peak memory starts from its parent's, so a small process stands between.
USAGE = """import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)"""


def process(command, **environment):
    """CPU seconds, wall seconds and peak GB of a command."""
    start = time.perf_counter()
    usage = subprocess.check_output([sys.executable, "-Sc", USAGE, *command], env=os.environ | environment)
    status, cpu, memory = map(float, usage.split())
    if status:
        raise SystemExit(f"failed: {command}")
    return cpu, time.perf_counter() - start, memory


def yardstick(study, scratch, plink="plink1.9"):
    return process([plink, *arguments(BOOST, STUDY=study, OUT=scratch)[1:]])


def arguments(command, **names):
    """A command's words, with the names filled in. A list takes the place of a whole word."""
    program, *words = shlex.split(command)
    filled = [*PROGRAMS.get(program, [program])]
    for word in words:
        whole = names.get(word)
        filled += whole if isinstance(whole, list) else [re.sub("STUDY|OUT", lambda m: str(names[m[0]]), word)]
    return filled


class Bench:
    def __init__(self, options, scratch):
        self.options, self.scratch, self.folder = options, scratch, options.keep or scratch
        self.timed = cache(self.timed)

    def names(self, size):
        """What a feature's commands and code may name. The study is simulated when it is first asked for."""
        panel = ["--panel", *self.options.panel] if self.options.panel else []
        design, study = arguments(f"simulate {STUDIES[size]} --seed 1", PANEL=panel)[1:], self.folder / size
        if not Path(f"{study}.pheno").exists():
            process([*PROGRAMS["epibeam"], "simulate", *design, "--name", size, "--out", self.folder])
            people = map(str.split, Path(f"{study}.fam").read_text().splitlines())
            Path(f"{study}.pheno").write_text("IID trait\n" + "".join(f"{row[1]} {row[5]}\n" for row in people))
        return {"STUDY": str(study), "DESIGN": design, "EXAMPLES": str(Path(__file__).parents[1] / "examples")}

    def timed(self, command, size):
        """Another program's CPU seconds, or None if it is not installed or fails."""
        words = arguments(command, OUT=self.scratch, **self.names(size))
        with suppress(SystemExit):
            return process(words)[0] if shutil.which(words[0]) else None

    def row(self, feature, size):
        names, compiled = self.names(size), self.scratch / (feature.shares or feature.name)
        os.environ["XDG_CACHE_HOME"] = str(compiled)
        if feature.needs and self.timed(feature.needs, size) is None:
            return {"note": f"needs {feature.needs.split()[0]}"}
        row, repeats = {}, self.options.repeats

        def whole():
            """A run that adds to the cache of compiled code is a cold one."""
            before, out = set(compiled.rglob("*-cache")), Path(tempfile.mkdtemp(dir=self.scratch))
            script = f"import epibeam as eb; globals().update({names!r}, OUT={str(out)!r})\n{feature.setup}\n"
            command = arguments(f"epibeam {feature.command}", OUT=out, **names)
            measures = process(command if feature.command else [sys.executable, "-c", script + feature.code])
            if (out / "run.json").exists() and not json.loads((out / "run.json").read_text())["converged"]:
                row["note"] = "not converged"
            shutil.rmtree(out)
            return measures, set(compiled.rglob("*-cache")) > before

        first, cold = whole()
        runs = [first] * (not cold) + [whole()[0] for _ in range(repeats - (not cold))]
        row |= dict(zip(("process", "wall", "GB"), map(median, zip(*runs, strict=True)), strict=True))
        row |= {"cold": first[0] if cold else None, "peer": feature.peer and self.timed(feature.peer, size)}
        if y := not self.options.no_y and self.timed(BOOST, "10k"):
            row["in Y"] = row["process"] / y
        if feature.code:
            row["Python"] = self.in_python(feature, names, row)
        return row

    def in_python(self, feature, names, row):
        """The call in a process that has made it before."""
        import epibeam as eb

        scope, seconds = names | {"eb": eb, "OUT": tempfile.mkdtemp(dir=self.scratch)}, []
        exec(feature.setup, scope)
        for _ in range(1 + self.options.repeats):
            start = time.process_time()
            with redirect_stdout(io.StringIO()):
                exec(feature.code, scope)
            seconds.append(time.process_time() - start)
        if "idata" in scope and not eb.run_record(scope["idata"])["converged"]:
            row["note"] = "not converged"
        return median(seconds[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--panel", nargs="+", help="phased VCF files, for studies with LD")
    parser.add_argument("--long", action="store_true", help="include the long rows")
    parser.add_argument("--list", action="store_true", help="only name the rows")
    parser.add_argument("--repeats", type=int, default=1, help="figures are medians of this many runs")
    parser.add_argument("--keep", type=Path, help="a folder in which the studies are kept for the next run")
    parser.add_argument("--no-y", action="store_true", help="leave out the yardstick")
    options = parser.parse_args()
    os.environ["PYTHONWARNINGS"] = "ignore::FutureWarning"
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "MPLBACKEND": "agg"}
    os.environ.setdefault("MPLCONFIGDIR", platformdirs.user_cache_dir("matplotlib"))  # so its fonts stay cached
    rows = {f"{f.name} {size}": (f, size) for f in FEATURES for size in f"{f.studies} {f.long * options.long}".split()}
    rows = {name: row for name, row in rows.items() if any(re.match(pattern, name) for pattern in options.patterns)}
    if options.list:
        return print(*rows, sep="\n")
    print("| row", *COLUMNS, sep=" | ", end=f" |\n{'|---' * (len(COLUMNS) + 1)}|\n")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for name, row in rows.items():
            cells = [value or "" for value in map(bench.row(*row).get, COLUMNS)]
            shown = (cell if isinstance(cell, str) else f"{cell:.{1 + (cell < 1) + (cell < 0.1)}f}" for cell in cells)
            print(f"| {name}", *shown, sep=" | ", end=" |\n", flush=True)
        if y := not options.no_y and bench.timed(BOOST, "10k"):
            print(f"Y = {y:.1f} CPU s")


if __name__ == "__main__":
    main()
