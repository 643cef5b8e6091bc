"""The rows of speed.py. In each, STUDY is a study's prefix and OUT an empty folder."""

from typing import NamedTuple

# name: the options of `epibeam simulate`, where PANEL stands for --panel
STUDIES = {
    "1k": "--design epimode7-extended",
    "10k": "--design beam3 PANEL",
    "10k-unlinked": "--design epimode7-extended --variants 10000",
    "30k": "--design beam3 --variants 30000 PANEL",
    "100k": "--design beam3-large PANEL",
    "500k": "--design beam3-large --variants 500000 --cases 2500 --controls 2500 --missing 0.01 PANEL",
}
PLINK = "plink1.9 --threads 1 --out OUT/peer"
BOOST = f"{PLINK} --bfile STUDY --fast-epistasis boost"


class Feature(NamedTuple):
    """Without a `command` for `epibeam`, the whole process is a script of `setup` and `code`.

    `setup` is not timed within Python. `needs` is a command that makes an input. A `peer` is another program's
    command. The `long` studies run only when they are asked for. Each feature starts with an empty cache of compiled
    code, unless it `shares` another's.
    """

    name: str
    studies: str
    code: str = ""
    command: str = ""
    setup: str = "study = eb.read(STUDY)"
    needs: str = ""
    peer: str = ""
    long: str = ""
    shares: str = ""


def model(name, studies="1k 10k", **rest):
    code = f"idata = eb.fit(eb.read(STUDY), eb.models.{name}())"
    return Feature(f"fit {name}", studies, code, f"fit STUDY --model {name} --out OUT", "", **rest)


def own(name, part, studies, long, shares=""):
    setup = f"import runpy; study = eb.read(STUDY)\n{part}"
    return Feature(f"own {name}", studies, "idata = eb.fit(study, model)", setup=setup, long=long, shares=shares)


def reader(name, suffix, recode, peer, studies="1k", long="10k"):
    code = f"eb.read(STUDY + '{suffix}', pheno=STUDY + '.pheno', trait='trait')"
    needs = recode and f"plink1.9 --bfile STUDY --keep-allele-order --recode {recode} --out STUDY"
    return Feature(f"read {name}", studies, code, setup="", needs=needs, peer=peer, long=long)


def of_fit(name, code):
    setup = "study, idata = eb.read(STUDY), eb.load(STUDY + '.fit/posterior.nc')"
    needs = "epibeam fit STUDY --model beam3 --out STUDY.fit"
    return Feature(name, "1k 10k", code, setup=setup, needs=needs, shares="fit beam3")


NETWORK = """import dataclasses, networkx as nx, numpy as np
network = nx.Graph(np.random.default_rng(0).choice(study.variants, (2 * study.n_variants, 2)).tolist())
nx.set_edge_attributes(network, 5.0, "weight")
structure = eb.graphs.CliqueForest(edges=eb.priors.Edges(weighted_by=network))
model = dataclasses.replace(eb.models.beam3(), structure=structure)"""
NUMPYRO = """import numpyro, numpy as np
study = eb.read(STUDY)
def log_odds():
    intercept, slope = numpyro.sample("beta", numpyro.distributions.Normal(np.array([-6.0, 0.0]), 1.5))
    return intercept + slope * (np.arange(study.n_variants) % 20 == 0)"""
PLOTS = """import matplotlib.pyplot as plt
for name in ("genome", "locus", "interactions", "graph", "trace", "ranks", "autocorrelation", "chains"):
    getattr(eb.plots, name)(idata, *[study] * (name == "locus")).figure.savefig(f"{OUT}/{name}.png")
plt.close("all")"""
CYVCF2 = """python -c 'import cyvcf2; [v.gt_types.astype("i1") for v in cyvcf2.VCF("STUDY.vcf.gz", gts012=True)]'"""
SUSIE = """python -c 'import epibeam as eb; eb.power.susie(eb.read("STUDY"), 0)'"""

FEATURES = [
    Feature("help", "1k", command="--help"),
    Feature(
        "simulate",
        "10k 100k",
        "main(['simulate', *DESIGN, '--out', OUT])",
        "simulate DESIGN --out OUT",
        "from epibeam.cli import main",
        long="500k",
    ),
    reader("bed", ".bed", "", f"{PLINK} --bfile STUDY --freq", "10k 100k", "500k"),
    reader("ped", ".ped", "tab", f"{PLINK} --file STUDY --freq"),
    reader("raw", ".raw", "A", ""),
    reader("vcf", ".vcf.gz", "vcf-iid bgz", CYVCF2),
    model("beam3", peer=SUSIE),
    model("beam1"),
    model("beam2", "1k", long="10k-unlinked 10k"),
    model("epimode", "1k", long="10k-unlinked 10k"),
    model("glm", peer=SUSIE),
    own("prior", "model = runpy.run_path(EXAMPLES + '/new_prior.py')['model']", "10k", "", "fit beam3"),
    own("score", "model = runpy.run_path(EXAMPLES + '/new_score.py')['model']", "10k", ""),
    own("network", NETWORK, "", "10k"),
    Feature(
        "numpyro", "1k", "idata = eb.fit_hierarchical(study, log_odds, eb.models.beam3())", setup=NUMPYRO, long="10k"
    ),
    Feature(
        "compare",
        "",
        "eb.compare(study, [eb.models.beam3(), eb.models.beam1()])",
        "compare STUDY --models beam3,beam1 --out OUT",
        long="10k",
    ),
    Feature(
        "permutations",
        "1k",
        "eb.permutation_test(idata, study, eb.models.beam3(), permutations=20)",
        "fit STUDY --model beam3 --permutations 20 --out OUT",
        "study = eb.read(STUDY); idata = eb.fit(study, eb.models.beam3())",
        long="10k",
        shares="fit beam3",
    ),
    Feature("scan pairs", "1k 10k", "eb.scan(study)", "scan STUDY --out OUT", peer=BOOST, long="30k"),
    Feature("scan triples", "", "eb.scan(study, order=3)", "scan STUDY --order 3 --out OUT", long="1k"),
    Feature("test", "1k 10k", "eb.significance.two_stage(study)", "test STUDY --out OUT", long="100k"),
    of_fit("plots", PLOTS),
    of_fit("report", "eb.report.render(idata, study)"),
]
