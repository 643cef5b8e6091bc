import gzip
import json
import pickle

import numpy as np
import pytest
from bed_reader import open_bed
from scipy.stats import binom, chisquare

import epibeam as eb
from epibeam.cli import main
from epibeam.simulate import Design, Linear, Logistic, Mosaic, Penetrance, Unlinked, paper_design

SITES, PEOPLE, STEP = 150, 20, 0.002  # on each of two chromosomes; in the panel; cM between sites
TABLE = [[0.02, 0.02, 0.1], [0.02, 0.3, 0.1], [0.2, 0.05, 0.6]]


def calls(study):
    return study.genotypes().to_numpy()


def vcf_text(alleles, call="{}|{}", fields="GT", info="CM={:.3f}"):
    lines = ["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT " + " ".join(f"s{i}" for i in range(PEOPLE))]
    for j, row in enumerate(alleles):
        site = f"chr{1 + j // SITES} {1000 * (1 + j % SITES)} rs{j} A G . . {info.format(STEP * (j % SITES))} {fields}"
        lines.append(" ".join([site, *(call.format(*pair) for pair in row.reshape(-1, 2))]))
    return "##fileformat=VCFv4.2\n" + "".join(line.replace(" ", "\t") + "\n" for line in lines)


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """Its path, and its (site, haplotype) minor alleles. Some sites have the minor allele as REF."""
    random = np.random.default_rng(0)
    minor = random.permuted(np.arange(2 * PEOPLE) < random.integers(4, 20, (2 * SITES, 1)), axis=1)
    minor[1::3] = minor[::3]
    path = tmp_path_factory.mktemp("panel") / "panel.vcf.gz"
    path.write_bytes(gzip.compress(vcf_text(1 * (minor ^ (np.arange(2 * SITES) % 4 == 0)[:, None])).encode()))
    return path, minor


def test_cases_and_controls_have_the_genotypes_that_bayes_rule_gives():
    study, truth = Design(Unlinked(5), Penetrance(TABLE, maf=(0.3, 0.4)), cases=9000, controls=7001).draw(1)
    a, b = calls(study.select(truth.causal["id"])).T
    prior = np.outer(binom.pmf(range(3), 2, 0.3), binom.pmf(range(3), 2, 0.4))
    for state, n, joint in ((1, 9000, prior * TABLE), (0, 7001, prior * (1 - np.array(TABLE)))):
        counts = np.bincount((3 * a + b)[study.trait == state], minlength=9)
        assert chisquare(counts, n * joint.ravel() / joint.sum()).pvalue > 1e-3
    assert truth.groups == (tuple(truth.causal["id"]),)


def test_markers_and_proxies_have_the_r2_asked_for():
    genotypes = Unlinked(12, r2=0.5, proxies=True, ld_modules=[0.1, 0.5], proxy_r2=0.8)
    study, truth = Design(genotypes, Linear("X1", maf=0.3, heritability=1), cases=10_000, controls=10_000).draw()
    (cause,) = truth.causal.itertuples()
    assert cause.hidden and cause.id not in study.variants and study.n_variants == 12
    r2 = np.corrcoef(np.vstack([calls(study).T, study.trait])) ** 2
    expected = np.eye(13)
    for pair in map(study.index, truth.ld_sets + truth.ld_modules):
        expected[pair, pair[::-1]] = 0.8
    marker, proxy = study.index(truth.ld_sets[0])
    expected[12, [marker, proxy]] = expected[[marker, proxy], 12] = 0.5, 0.4
    assert r2 == pytest.approx(expected, abs=0.025)
    assert study.variants[marker] == cause.marker and abs(study.dataset["pos"][marker] - cause.pos) <= 5000


def test_a_quantitative_trait_has_its_heritability():
    study, truth = Design(Unlinked(3), Linear("X1*X2", maf=0.4, heritability=0.3), cases=10_000, controls=10_000).draw()
    assert np.corrcoef(calls(study.select(truth.groups[0])).prod(axis=1), study.trait)[0, 1] ** 2 == pytest.approx(
        0.3, abs=0.02
    )
    assert study.trait_kind == "quantitative" and study.trait.var() == pytest.approx(1, abs=0.05)


def test_strata_differ_in_odds_and_frequencies_and_calls_go_missing():
    design = Design(
        Unlinked(800, fst=0.05), Logistic("0"), cases=2000, controls=2000, strata=(1, 4), missing=(0.01, 0.1)
    )
    study, _ = design.draw()
    x, stratum = np.ma.masked_less(calls(study), 0), study.stratum_codes()[1]
    (a, b), (c, d) = np.bincount(2 * stratum + study.trait).reshape(2, 2)
    assert a * d / (b * c) == pytest.approx(4, rel=0.2)
    p, q = (x[stratum == s].mean(axis=0) / 2 for s in (0, 1))
    assert ((p - q) ** 2).sum() / (p * (1 - q) + q * (1 - p)).sum() == pytest.approx(0.05, rel=0.2)  # Hudson's Fst
    assert [x.mask[study.trait == s].mean() for s in (0, 1)] == pytest.approx([0.01, 0.1], rel=0.05)


def test_mosaics_have_the_copying_models_frequencies_and_ld_across_causal_snps(panel):
    """Two sites share a template with chance exp(-4 Ne d / H), and are otherwise independent."""
    path, minor = panel
    study, _ = Design(Mosaic(path), Logistic("0*(A + B + C + D + E + F)"), cases=10_000, controls=10_001).draw()
    assert study.variants.tolist() == [f"rs{j}" for j in range(2 * SITES)]
    assert study.dataset["allele"].to_numpy().tolist() == list("AGGG" * (SITES // 2))
    theta = 1 / sum(1 / k for k in range(1, 2 * PEOPLE))
    slip, j = theta / 2 / (2 * PEOPLE + theta), np.arange(2 * SITES)
    shared = np.exp(-4e4 / (2 * PEOPLE) * abs(j - j[:, None]) * STEP / 100) * (j // SITES == j[:, None] // SITES)
    expected = 2 * np.cov(minor, bias=True) * shared * (1 - 2 * slip) ** 2
    assert calls(study).mean(axis=0) / 2 == pytest.approx(minor.mean(axis=1) * (1 - 2 * slip) + slip, abs=0.012)
    assert abs(np.cov(calls(study).T) - expected).max() < 0.025


def test_the_neighbours_of_a_causal_snp_follow_it_into_the_cases(panel):
    path, minor = panel
    study, truth = Design(Mosaic(path), Penetrance([0, 0, 1], maf=0.3), cases=8000, controls=10).draw(2)
    (site,), cases = study.index(truth.causal["id"]), calls(study)[study.trait == 1]
    assert (cases[:, site] == 2).all() and abs(minor[site].mean() - 0.3) <= 0.03
    shared = np.exp(-10 * STEP * abs(np.arange(SITES) - site))
    expected = shared * minor[:SITES, minor[site]].mean(axis=1) + (1 - shared) * minor[:SITES].mean(axis=1)
    assert cases[:, :SITES].mean(axis=0) / 2 == pytest.approx(expected, abs=0.018)


def test_a_panel_is_used_again_independently_and_can_hide_the_causes(panel):
    genotypes = Mosaic(panel[0], regions=(700, 90), placement=(2, 1), hidden=True)
    study, truth = Design(genotypes, Logistic("0.1*X1*X2")).draw()
    assert np.unique(study.dataset["chrom"], return_counts=True)[1].tolist() == [700, 90]
    assert (np.diff(study.places()) > 0).all()
    assert truth.causal["chrom"].tolist() == ["2", "1"] and truth.causal["hidden"].all()
    assert not set(truth.causal["id"]) & set(study.variants) and set(truth.causal["marker"]) <= set(study.variants)
    assert abs(np.corrcoef(calls(study)[:, :700].T)[np.triu_indices(700, SITES + 2)]).max() < 0.13


def test_a_frequency_that_the_panel_lacks_is_noted(panel):
    assert (
        "none near 0.01" in Design(Mosaic(panel[0]), Logistic("X1", maf=0.01), cases=9, controls=9).draw()[0].notes[0]
    )


def test_each_stratum_copies_its_own_population(panel, tmp_path):
    path, minor = panel
    (tmp_path / "people.csv").write_text("id,pop\n" + "".join(f"s{i},{'ab'[i % 2]}\n" for i in range(PEOPLE)))
    study, _ = Design(Mosaic(path, populations=tmp_path / "people.csv"), Logistic("0"), strata=(1, 1)).draw()
    found = calls(study)[study.dataset["stratum"] == "b"].mean(axis=0) / 2
    assert found == pytest.approx(minor.reshape(2 * SITES, PEOPLE, 2)[:, 1::2].mean(axis=(1, 2)), abs=0.05)


def test_other_spellings_of_a_panel_and_its_map_give_the_same_study(panel, tmp_path):
    def drawn(text, genetic_map=""):
        (tmp_path / "p.vcf").write_bytes(text.encode())
        (tmp_path / "map").write_text(genetic_map)
        source = Mosaic(tmp_path / "p.vcf", genetic_map=genetic_map and tmp_path / "map")
        return Design(source, Logistic("X1"), cases=50, controls=50).draw()[0]

    alleles, ends = 1 * panel[1], [(c, 1000 * (1 + j), STEP * j) for c in (1, 2) for j in (0, SITES - 1)]
    plain, bare = drawn(vcf_text(alleles)), vcf_text(alleles, info=".")
    unusable = "".join(
        f"chr2\t9\t.\tA\t{alt}\t.\t.\t.\tGT" + f"\t{call}" * PEOPLE + "\n"
        for alt, call in (("G,T", "0|1"), ("G", ".|1"), ("G", "1"), ("G", "0/0"))
    )
    for study in (
        drawn(vcf_text(alleles, "{}|{}:0.5", "GT:DS", "AF=1;CM={:.3f};X").replace("\n", "\r\n").rstrip()),
        drawn(vcf_text(alleles) + unusable),
        drawn(bare, "".join(f"{c} . {cm} {pos}\n" for c, pos, cm in ends)),
        drawn(bare, "pos\tchr\tcM\n" + "".join(f"{pos}\t{c}\t{cm}\n" for c, pos, cm in ends)),
        drawn(
            bare, "Chromosome Position(bp) Rate(cM/Mb) Map(cM)\n" + "".join(f"chr{c} {p} 1 {cm}\n" for c, p, cm in ends)
        ),
    ):
        assert np.array_equal(study.packed, plain.packed) and not study.notes
    assert "1 cM a megabase" in drawn(bare).notes[0]
    for text, genetic_map, cause in (
        (vcf_text(alleles, "{}/{}"), "", "not phased"),
        (bare[:-30], "", "line 302"),
        ("a,b\n1,2\n", "", "not a VCF"),
        (vcf_text(0 * alleles), "", "no site"),
        (bare, "1 . 0 1\n1 . 1 9\n", "chromosome chr2"),
        (bare, "a b c\n1 2 3\n", "a genetic map is"),
    ):
        with pytest.raises(eb.InputError, match=cause):
            drawn(text, genetic_map)


def test_a_design_is_a_value_and_a_seed_names_its_study(panel):
    design = paper_design("beam3", panel=panel[0], variants=np.int64(200), maf=np.float64(0.2), cases=40, controls=30)
    study, truth = design.draw(4)
    twin = pickle.loads(pickle.dumps(design))
    assert twin == design and hash(twin) == hash(design) and "np." not in repr(design) == repr(twin)
    assert np.array_equal(twin.draw(4)[0].packed, study.packed) and not np.array_equal(
        twin.draw(5)[0].packed, study.packed
    )
    assert truth.causal["chrom"].tolist() == list("1223344555")
    assert list(map(len, truth.groups)) == [1, 1, 1, 2, 2, 3]


@pytest.mark.parametrize("cases", [61, 64, 98])
def test_the_command_writes_the_study_that_python_draws(cases, panel, tmp_path):
    options = f"--design beam3-large --variants 140 --cases {cases} --controls 64 --strata 1,2 --missing 0.1 --seed 3"
    assert main(["simulate", *options.split(), "--panel", str(panel[0]), "--out", str(tmp_path)]) == 0
    design = paper_design(
        "beam3-large", panel=panel[0], variants=140, cases=cases, controls=64, strata=(1, 2), missing=0.1
    )
    study, truth = design.draw(3)
    with open_bed(tmp_path / "simulated.bed") as bed:
        assert np.array_equal(np.maximum(bed.read(dtype="int8"), -1), calls(study))
    read = eb.read(tmp_path / "simulated.bed", covar=tmp_path / "simulated.covar", strata="stratum", qc="none")
    assert np.array_equal(read.trait, study.trait) and np.array_equal(read.dataset["stratum"], study.dataset["stratum"])
    record = json.loads((tmp_path / "simulated.truth.json").read_text())
    assert record["causal"] == truth.causal["id"].tolist() and record["design"] == repr(design)
    assert list(map(len, record["groups"])) == [1] * 8 + [2, 2, 2, 3, 3]


def test_the_command_takes_a_table_or_a_quantitative_formula(tmp_path):
    common = ["simulate", "--variants", "9", "--cases", "50", "--controls", "50", "--out", str(tmp_path)]
    assert main([*common, "--penetrance", "0,0,0; 0,0,0; 1,1,1", "--maf", "0.5"]) == 0
    study = eb.read(tmp_path / "simulated.bed", qc="none")
    first = json.loads((tmp_path / "simulated.truth.json").read_text())["causal"][0]
    assert np.array_equal(calls(study.select([first]))[:, 0] == 2, study.trait)
    assert main([*common, "--formula", "A*B", "--heritability", "0.2"]) == 0
    assert eb.read(tmp_path / "simulated.bed").trait_kind == "quantitative"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--design beam3 --name study", "was not simulated"),
        ("--design beam3 --name a/b", "without a folder"),
        ("--design beam3 --hidden", "needs a --panel"),
        ("--design beam3 --panel absent.vcf", "absent.vcf"),
        ("--design beam3 --variants 5", "at least 10"),
        ("--design beam3 --variants 10000000 --cases 5000000", "GB"),
        ("--design beam3 --cases 0", "cases must be"),
        ("--design beam3 --seed -1", "seed must be"),
        ("--design beam3 --effect-size 1", "fixed coefficients"),
        ("--formula X1 --maf a", "not numbers"),
        ("--formula X1 --prevalence 5", "prevalence must be"),
        ("--penetrance 0.1,0.2", "3, 9, 27"),
        ("--penetrance 1,1,1", "too extreme"),
    ],
)
def test_a_bad_request_is_refused_and_changes_nothing(options, cause, bed, capsys):
    folder = bed[0].parent
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(["simulate", *options.split(), "--out", str(folder)]) == 2
    assert cause in capsys.readouterr().err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
