"""`epibeam demo`."""

import argparse
import sys

import epibeam as eb
from epibeam.commands import Commands
from epibeam.commands._sampling import report
from epibeam.errors import MAX_SEED, whole


def register(commands: Commands) -> None:
    demo = commands.add_parser("demo", help="simulate a small study, fit it, and compare with the truth")
    demo.set_defaults(run=_demo)
    demo.add_argument("--seed", metavar="S", type=int, default=0, help="default: 0")


def _demo(options: argparse.Namespace) -> None:
    whole("seed", options.seed, 0, MAX_SEED)
    study, truth = eb.simulate.planted_study(seed=options.seed)
    effects = {members: "interaction of " + " and ".join(members) for members in truth}
    effects |= {members: f"main effect of {members[0]}" for members in truth if len(members) == 1}
    print("Planted in a simulated study:", "; ".join(effects.values()))
    idata = eb.fit(study, seed=options.seed, progress=sys.stderr.isatty())
    locus = eb.variant_table(idata).set_index("id")["locus"]
    planted = {locus[v]: f"{v} ({'joint' if members[1:] else 'marginal'})" for members in truth for v in members}
    loci = eb.locus_table(idata)
    print(report(idata, loci.assign(truth=[planted.get(number, "-") for number in loci["locus"]])))
