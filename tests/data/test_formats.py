import gzip
import sys

import bgen
import cyvcf2
import numpy as np
import pandas as pd
import pgenlib
import pytest
import xarray as xr
from bed_reader import to_bed

import epibeam as eb
from epibeam.data import bits

N, L = 70, 9
CALLS = np.random.default_rng(0).choice([-1, 0, 1, 2], (N, L), p=[0.1, 0.45, 0.35, 0.1]).astype(np.int8)
TRAIT = np.arange(N) % 2
PEOPLE = [f"{i:03}" for i in range(N)]
IDS = [f"rs_{j}" for j in range(L)]
CHROM, POS = ["1"] * 5 + ["2"] * 4, [100 * (j + 1) for j in range(L)]
SITES = list(zip(IDS, CHROM, POS, CALLS.T, strict=True))
VCF_HEADER = """##fileformat=VCFv4.2
##contig=<ID=1>
##contig=<ID=2>
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="">
##FORMAT=<ID=GP,Number=G,Type=Float,Description="">
"""


def lines(path, rows, separator="\t", header=""):
    path.write_text(header + "".join(separator.join(map(str, row)) + "\n" for row in rows))
    return path


def vcf_of(path, people, records):
    """A record is its ID, chromosome, position, ALT, FORMAT and cells."""
    rows = [[chrom, pos, name, "A", alt, ".", ".", ".", *cells] for name, chrom, pos, alt, *cells in records]
    names = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *people]
    return lines(path, [names, *rows], header=VCF_HEADER)


def as_vcf(folder, field="GT", cells=("0/0", "1|0", "1/1", "./.")):
    records = [(*site, "G", field, *np.array(cells)[calls]) for *site, calls in SITES]
    return vcf_of(folder / "s.vcf", PEOPLE, records)


def as_gzipped_vcf(folder):
    (folder / "s.vcf.gz").write_bytes(gzip.compress(as_vcf(folder).read_bytes()))
    return folder / "s.vcf.gz"


def as_bcf(folder):
    text = cyvcf2.VCF(as_vcf(folder))
    writer = cyvcf2.Writer(folder / "s.bcf", text, mode="wb")
    for record in text:
        writer.write_record(record)
    writer.close()
    return folder / "s.bcf"


def as_bed(folder, major="SNP"):
    labels = {"iid": PEOPLE, "sid": IDS, "chromosome": CHROM, "bp_position": POS, "allele_1": ["G"] * L}
    to_bed(folder / "s.bed", np.where(CALLS < 0, -127, CALLS), labels | {"allele_2": ["A"] * L}, major=major)
    return folder / "s.bed"


def as_ped(folder, cells=("A A", "G A", "G G", "0 0")):
    lines(folder / "s.map", [(chrom, name, 0, pos) for name, chrom, pos, _ in SITES])
    return lines(
        folder / "s.ped", [(0, i, 0, 0, 0, -9, *np.array(cells)[c]) for i, c in zip(PEOPLE, CALLS, strict=True)]
    )


def as_raw(folder):
    header = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE", *(f"{name}_G(/A)" for name in IDS)]
    cells = np.array(["0.05", "1", "1.93", "NA"])
    return lines(
        folder / "s.raw", [header, *((0, i, 0, 0, 0, -9, *cells[c]) for i, c in zip(PEOPLE, CALLS, strict=True))], " "
    )


def as_pgen(folder):
    lines(folder / "s.psam", [("#IID", "SEX"), *((i, "NA") for i in PEOPLE)], header="# a comment\n")
    rows = [(chrom, pos, name, "A", "G") for name, chrom, pos, _ in SITES]
    lines(folder / "s.pvar", [("#CHROM", "POS", "ID", "REF", "ALT"), *rows])
    with pgenlib.PgenWriter(bytes(folder / "s.pgen"), N, variant_ct=L, dosage_present=True) as writer:
        for calls in CALLS.T:
            writer.append_dosages(np.array([0, 1.08, 2, 0.5])[calls])
    return folder / "s.pgen"


def as_bgen(folder, phased=False):
    unphased = [[0.95, 0.05, 0], [0, 1, 0], [0, 0, 1], [0.15, 0.7, 0.15]]
    haplotypes = [[1, 0, 1, 0], [0, 1, 0.96, 0.04], [0, 1, 0, 1], [0.5, 0.5, 0.5, 0.5]]
    with bgen.BgenWriter(folder / "s.bgen", N, samples=PEOPLE) as writer:
        for name, chrom, pos, calls in SITES:
            p = np.array(haplotypes if phased else unphased, float)[calls]
            writer.add_variant(name, name, chrom, pos, ["A", "G"], p, phased=phased)
    return folder / "s.bgen"


def as_dataset(_):
    pairs = np.array([[0, 0], [0, 1], [1, -2], [-1, 0]], np.int8)
    return xr.Dataset(
        {
            "call_genotype": (("variants", "samples", "ploidy"), pairs[CALLS.T]),
            "variant_id": ("variants", IDS),
            "variant_contig": ("variants", np.array(CHROM, int) - 1),
            "contig_id": ("contigs", ["1", "2"]),
            "variant_position": ("variants", POS),
            "variant_allele": (("variants", "alleles"), np.array([[b"A", b"G", b""]] * L)),
            "sample_id": ("samples", PEOPLE),
        }
    )


WRITERS = {
    "bed": as_bed,
    "bed by person": lambda folder: as_bed(folder, "individual"),
    "ped": as_ped,
    "compound ped": lambda folder: as_ped(folder, ("AA", "AG", "GG", "00")),
    "raw": as_raw,
    "pgen": as_pgen,
    "vcf": as_vcf,
    "vcf with haploid and half calls": lambda folder: as_vcf(folder, "GT", ("0", "0/1", "1", "./1")),
    "vcf with dosages": lambda folder: as_vcf(folder, "DS", ("0.1", "0.9", "2", "1.5")),
    "vcf with probabilities": lambda folder: as_vcf(folder, "GP", ("0.9,0.1,0", "0,1,0", "0,1", ".")),
    "gzipped vcf": as_gzipped_vcf,
    "bcf": as_bcf,
    "bgen": as_bgen,
    "phased bgen": lambda folder: as_bgen(folder, phased=True),
    "dataset": as_dataset,
}
PHENO = pd.DataFrame({"sick": TRAIT}, PEOPLE)[::-1]


@pytest.mark.parametrize("form", WRITERS)
def test_every_format_gives_the_same_study_and_the_same_selection(tmp_path, monkeypatch, form):
    genotypes = WRITERS[form](tmp_path)
    study = eb.read(genotypes, pheno=PHENO)
    assert (study.packed == bits.pack(CALLS.T)).all()
    assert (study.variants.tolist(), study.trait.tolist()) == (IDS, TRAIT.tolist())
    assert study.dataset["person"].to_numpy().tolist() == PEOPLE
    assert (set(study.dataset["allele"].to_numpy()), set(study.dataset["other_allele"].to_numpy())) == ({"G"}, {"A"})

    monkeypatch.setattr(bits, "CALLS_PER_CHUNK", 20)
    region = None if form == "raw" else ["chr1:200-300", "2"]
    chosen = eb.read(genotypes, pheno=PHENO, region=region, exclude=["rs_0", "rs_3", "rs_4", "rs_7"], remove=PEOPLE[:9])
    assert (chosen.genotypes() == CALLS[9:, [1, 2, 5, 6, 8]]).all()
    with pytest.raises(eb.InputError, match="leave no variant"):
        eb.read(genotypes, pheno=PHENO, extract=["rs99"])


@pytest.mark.parametrize("people", [2, 3, 4, 63, 64, 65, 129])
def test_a_bed_of_any_width_gives_what_its_writer_was_given(tmp_path, people):
    calls = np.random.default_rng(people).integers(-1, 3, (people, 40)).astype(np.int8)
    to_bed(tmp_path / "s.bed", np.where(calls < 0, -127, calls))
    assert (eb.read(tmp_path / "s", trait=np.arange(people) % 2, qc="none").packed == bits.pack(calls.T)).all()


def test_the_beam_format_has_the_status_in_its_first_row(tmp_path):
    rows = [(*site, *np.array([0, 1, 2, -7 if site[1] == "1" else 3])[calls]) for *site, calls in SITES]
    study = eb.read(lines(tmp_path / "data.txt", [("ID", "Chr", "Pos", *TRAIT), *rows], " "))
    assert (study.genotypes() == CALLS).all()
    assert (study.trait.tolist(), study.dataset["pos"].to_numpy().tolist()) == (TRAIT.tolist(), POS)


def test_arrays_and_frames_read_as_tables_do():
    frame = pd.DataFrame(np.where(CALLS < 0, np.nan, CALLS), PEOPLE, IDS).astype("Int8")
    study = eb.read(frame.assign(y=TRAIT, age=np.arange(N)), trait="y", covar_name="age", keep=PEOPLE[:60])
    assert (study.genotypes() == CALLS[:60]).all()
    assert (study.variants.tolist(), list(study.covariates)) == (IDS, ["age"])
    dosages = np.array([0.04, 1.1, 1.95, 0.5])[CALLS]
    assert (eb.read(dosages, trait=TRAIT, hard_call=0.1).genotypes() == CALLS).all()
    with pytest.raises(eb.InputError, match="hard_call"):
        eb.read(dosages, trait=TRAIT)


def test_awkward_sites_are_dropped_with_their_reason_and_the_rest_sorted(tmp_path):
    records = [
        ("late", "1", 90, "G", "GT", "0/1", "1/1"),
        ("three", "1", 20, "G,T", "GT", "0/1", "0/2"),
        (".", "2", 5, "G", "GT", "0/0", "0/1"),
        ("triploid", "1", 30, "G", "GT", "0/1", "0/1/1"),
        ("same", "1", 40, ".", "GT", "0/0", "0/0"),
        ("blank", "1", 50, "G", "GT", "./.", "0/."),
        ("late", "1", 10, "G", "GT", "1/1", "0/0"),
    ]
    study = eb.read(vcf_of(tmp_path / "s.vcf", ["a", "b"], records), trait=[0, 1])
    assert study.genotypes().to_pandas().to_dict("list") == {"late_2": [2, 0], "late": [1, 2], "2:5": [0, 1]}
    assert (study.variants.tolist(), study.dataset["position"].values.tolist()) == (
        ["late_2", "late", "2:5"],
        [6, 0, 2],
    )
    assert study.dropped.to_numpy().tolist() == [
        [1, "three", "1", 20, "more than two alleles"],
        [3, "triploid", "1", 30, "more than two copies in a call"],
        [4, "same", "1", 40, "monomorphic"],
        [5, "blank", "1", 50, "no calls"],
    ]


def test_a_third_allele_in_a_ped_drops_its_site(tmp_path):
    lines(tmp_path / "s.map", [(1, "a", 10), (1, "b", 20)])
    study = eb.read(lines(tmp_path / "s.ped", [["f 1 0 0 1 1 A C AT AT"], ["f 2 0 0 1 2 A G A AT"]]))
    assert (study.dropped["id"].tolist(), study.genotypes().values.tolist()) == (["a"], [[0], [1]])


def test_a_sample_file_gives_a_bgen_its_people_trait_and_factors(tmp_path):
    rows = [("f", i, 0, y, int(i) % 3) for i, y in zip(PEOPLE, TRAIT, strict=True)]
    header = [("ID_1", "ID_2", "missing", "sick", "site"), (0, 0, 0, "B", "D")]
    lines(tmp_path / "s.sample", header + rows, " ")
    study = eb.read(as_bgen(tmp_path), covar_name="site")
    assert (study.trait.tolist(), list(study.covariates)) == (TRAIT.tolist(), ["site=0", "site=1", "site=2"])
    lines(tmp_path / "s.sample", header + rows[::-1], " ")
    with pytest.raises(eb.InputError, match="another order"):
        eb.read(tmp_path / "s.bgen", trait="sick")


@pytest.mark.parametrize("form", ["bed", "ped", "raw", "pgen", "vcf", "gzipped vcf", "bcf", "bgen"])
@pytest.mark.parametrize("share", [0, 0.03, 0.55, 0.95])
def test_a_file_that_is_cut_short_is_refused_by_name(tmp_path, capfd, form, share):
    path = WRITERS[form](tmp_path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(eb.InputError, match=path.name):
        eb.read(path, pheno=PHENO)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("form", "module"), [("vcf", "cyvcf2"), ("pgen", "pgenlib"), ("bgen", "bgen")])
def test_a_missing_reader_names_its_install_command(tmp_path, monkeypatch, form, module):
    path = WRITERS[form](tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(eb.InputError, match=rf"pip install 'epibeam\[{form}\]'"):
        eb.read(path)


@pytest.mark.parametrize(
    "text", ["003\n004\n1E5\n", "f3 003\nf4\t004 x\n", "FID,IID\nf3,003\nf4,004\nf9,005\n", '\ufeff"003"\r\n\r\n"004"']
)
def test_a_list_of_people_has_ids_or_families_and_ids(bed, text):
    bed[0].with_name("keep.txt").write_text(text, encoding="utf-8")
    assert eb.read(bed[0], keep=bed[0].with_name("keep.txt")).dataset["person"].values.tolist() == ["003", "004"]


@pytest.mark.parametrize(
    ("region", "ids"), [("chr01:15-1,000", ["b"]), ("23", ["d"]), ("2,chrX", ["c", "d"]), (["1:10-10", 2], ["a", "c"])]
)
def test_regions_match_any_spelling_of_a_chromosome(bed, region, ids):
    assert eb.read(bed[0], region=region).variants.tolist() == ids


@pytest.mark.parametrize("name", [".bed", ".ped", ".pgen", ".vcf", ".bgen", "_plink19.raw", "_plink2.raw"])
def test_plinks_exports_of_one_file_agree(shared, name):
    study = eb.read(shared / f"data/formats/made/probe{name}", trait=[0, 1, 0, 1, 0], qc="none")
    calls = study.genotypes()
    not_a = calls.where((calls["allele"] != "A") | (calls < 0), 2 - calls).to_pandas().to_dict("list")
    expected = {"bi": [0, 1, 2, -1, 2], "half": [-1, -1, 1, -1, 0], "hap": [0, 2, -1, 1, 2]}
    assert not_a == expected | ({} if name == ".bgen" else {"mono": [0, 0, 0, 0, -1]})  # the .bgen lacks that site
