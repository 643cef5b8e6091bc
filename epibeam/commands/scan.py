"""`epibeam scan`."""

import argparse
import re
import sys
from pathlib import Path
from typing import Any

from epibeam.commands import Commands
from epibeam.commands._jobs import add_job_options, jobs
from epibeam.commands._sampling import SHOWN_ROWS
from epibeam.commands._study import add_study_options, pick, read_study
from epibeam.errors import InputError
from epibeam.staging import check_writable, staged, write_table

TABLE = "scan.tsv"
LONG = 5  # seconds
UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def register(commands: Commands) -> None:
    scan = commands.add_parser("scan", help="test every pair or triple of SNPs, and list the best")
    scan.set_defaults(run=_scan)
    add_study_options(scan)
    add = scan.add_argument
    add("--order", type=int, choices=(2, 3), default=2, help="pairs or triples; default: 2")
    add("--stat", type=str.lower, choices=("interaction", "joint"), default="interaction", help="default: interaction")
    add("--top", metavar="K", type=int, default=100, help="how many sets to list; default: 100")
    for name, role in (("snps", "one member of each set"), ("against", "the other members")):
        add = scan.add_mutually_exclusive_group().add_argument
        add(f"--{name}", metavar="ID", nargs="+", help=f"the SNPs that may be {role}; default: all")
        add(f"--{name}-file", metavar="FILE", type=Path, help="the same, from a file of IDs")
    add_job_options(scan)


def _scan(options: argparse.Namespace) -> None:
    study = read_study(options)
    known = set(study.variants)
    chosen = {name: _ids(*pick(options, name, f"{name}_file").values(), known=known) for name in ("snps", "against")}
    from epibeam.scans import scan

    name = "pairs" if options.order == 2 else "triples"

    def announce(n_sets: int, seconds: float) -> None:
        if seconds > LONG:
            unit, length = next((unit, length) for unit, length in UNITS if seconds >= 2 * length)
            print(f"Scanning {n_sets:,} {name} will take about {seconds / length:,.0f} {unit}", file=sys.stderr)

    check_writable(options.out, [TABLE])
    settings: dict[str, Any] = pick(options, "order", "stat", "top") | chosen | jobs(options)
    table = scan(study, **settings, on_estimate=announce)
    with staged(options.out, [TABLE]) as folder:
        write_table(table, folder / TABLE)
    print(*study.notes, f"The best of {table.attrs['sets']:,} {name} in {study.n_people:,} people:", sep="\n")
    print(table.head(SHOWN_ROWS).to_string(index=False, float_format="%.4g"))
    print(f"Results are in {options.out / TABLE}")


def _ids(typed: list[str] | None, path: Path | None, *, known: set[str]) -> list[str] | None:
    """IDs split at spaces, commas and semicolons, unless the study has an ID with them."""
    from epibeam.data.text import read_lines

    entries = typed if path is None else [line.strip() for _, line in read_lines(path)]
    if entries is None:
        return None
    ids = [part for entry in entries for part in ([entry] if entry in known else re.findall(r'[^\s,;"]+', entry))]
    if unknown := [name for name in ids if name not in known]:
        raise InputError(f"{f'{path}: ' if path else ''}the study has no variant {unknown[0]!r}")
    return ids
