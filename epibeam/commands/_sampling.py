"""What the commands that sample share: their options, and what they print."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import epibeam as eb
from epibeam.commands._jobs import add_job_options, jobs
from epibeam.commands._study import pick, read_study

MODELS = ("beam3", "beam2", "beam1", "epimode", "glm")
SHOWN_ROWS = 20


def add_sampling_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--prior", metavar="P", type=float, help="a SNP's chance of association; default: min(0.1, 10/L)")
    add("--chains", metavar="N", type=int, default=4, help="default: 4")
    add("--draws", metavar="N", type=int, help="draws kept for each chain; default: until converged")
    add("--more-draws", metavar="N", type=int, default=0, help="then take this many more, to extend a finished fit")
    add("--seed", metavar="S", type=int, default=0, help="default: 0")
    add = command.add_argument_group("the search for interactions").add_argument
    add("--search-pairs", metavar="N", type=_pairs, help="screen this many pairs, or `all`; default: 2e8")
    add("--scan", metavar="FILE", type=Path, help="also propose the sets in this scan.tsv")
    add_job_options(command)


def _pairs(text: str) -> float:
    try:
        return float("inf" if text.strip().lower() == "all" else text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number, such as 1e9, nor `all`") from None


def read_to_fit(options: argparse.Namespace, models: list[Any]) -> "eb.Study":
    """The study, unless its size shows that there would be no room to fit it."""
    from epibeam.footprint import fit_bytes

    return read_study(options, partial(fit_bytes, models, options.chains))


def sampling(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `fit`."""
    return pick(options, "chains", "draws", "more_draws", "seed", "search_pairs", "scan") | jobs(options)


def model_name(name: str) -> str:
    if (plain := name.strip().lower()) not in MODELS:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(MODELS)}")
    return plain


def report(idata: Any, loci: Any) -> str:
    record = eb.run_record(idata)
    people = "{cases:,} cases, {controls:,} controls" if "cases" in record["qc"] else "{people:,} people"
    lines = [*record["notes"], ("{variants:,} SNPs, " + people).format(**record["qc"])]
    length = f"{record['options']['chains']} chains of {record['draws']:,} draws"
    if record["converged"]:
        lines += [f"Converged: {length} in {sum(record['timings'].values()):.1f} s", ""]
    else:
        lines += [f"NOT CONVERGED after {length}{' (the cap)' * (record['stopped'] == 'cap')}:"]
        lines += [*(f"  {fault}" for fault in record["faults"]), "  Do not rely on these figures.", ""]
    lines += loci_lines(loci.assign(snps=loci["snps"].str.count(",") + 1).rename(columns={"snps": "set_size"}))
    together = eb.consensus_graph(idata).edges(data="p_pair")
    return "\n".join(lines + [f"Together: the loci of {a} and {b} ({chance:.3f})" for a, b, chance in together])


def loci_lines(table: Any) -> list[str]:
    if table.empty:
        return ["No locus reaches a probability of 0.1."]
    rest = [f"and {len(table) - SHOWN_ROWS} more"] if len(table) > SHOWN_ROWS else []
    return [table.head(SHOWN_ROWS).to_string(index=False, float_format="%.3f"), *rest]
