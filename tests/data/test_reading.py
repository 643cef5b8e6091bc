import gzip

import numpy as np
import pytest

import epibeam as eb

TABLE = "IID\trs1\trs2\tClass\n007\t0\t2\t1\n1E5\tNA\t1\t0\nc\t2\t0\t0\nd\t1\t1\t1\n"
SAVED = {
    "commas": lambda t: t.replace("\t", ","),
    "semicolons": lambda t: t.replace("\t", ";"),
    "aligned": lambda t: t.replace("\t", "   "),
    "padded commas": lambda t: t.replace("\t", ", "),
    "windows": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "old mac": lambda t: t.replace("\n", "\r"),
    "quotes": lambda t: '"' + t.replace("\t", '","').replace("\n", '"\n"')[:-1],
    "empty rows": lambda t: "\n" + t.replace("\n", "\n\t\t\t\n\n"),
    "title": lambda t: "Study of asthma, wave 2\n\n" + t,
    "padded title": lambda t: "Study\t\t\t\n" + t,
    "title as wide as the table": lambda t: "Study of asthma cases\n" + t.replace("\t", " "),
    "trailing separators": lambda t: t.replace("\n", "\t\n"),
    "letter case": lambda t: t.replace("IID", "iid").replace("Class", "CLASS").replace("NA", "na"),
    "decimal commas": lambda t: t.replace("\t", ";").replace(";2", ";2,0").replace(";1", ";1,0"),
    "exponents": lambda t: t.replace("\t2", "\t2.000e+00").replace("\t0", "\t0.000e+00"),
    "words": lambda t: t.replace("\t1\n", "\tCase\n").replace("\t0\n", "\tcontrol\n"),
    "empty cell": lambda t: t.replace("NA", ""),
}


def write(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    study = eb.read(write(tmp_path / "t.txt", SAVED[form](TABLE)), trait="Class")
    assert study.genotypes().to_numpy().tolist() == [[0, 2], [-1, 1], [2, 0], [1, 1]]
    assert study.trait.tolist() == [1, 0, 0, 1]
    assert list(study.variants) == ["rs1", "rs2"]
    assert list(study.dataset["person"].to_numpy()) == ["007", "1E5", "c", "d"]


def test_a_compressed_table_finds_its_trait_and_strata(tmp_path):
    (tmp_path / "t.tsv.gz").write_bytes(gzip.compress(b"a\tsite\ttarget\n0\tx\t0\n1\ty\t1\n2\tNA\t1\n"))
    study = eb.read(tmp_path / "t.tsv.gz", strata="site")
    assert study.counts() == {"variants": 1, "people": 2, "cases": 1, "controls": 1, "strata": 2, "missing_calls": 0}
    assert "1 people" in study.notes[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a\tClass\n", "no people"),
        ("0\t1\t1\n1\t1\t0\n", "a header must name"),
        ("a\tb\tc\n0\t1\t1\n", "say with --trait"),
        (TABLE.replace("c\t2", "c\tAG"), "line 4, column 'rs1': 'AG'"),
        (TABLE.replace("c\t2", "c\t1.4"), "'1.4' is not 0, 1, 2"),
        (TABLE + "e\t1\n", "line 6 has 2 cells"),
        (TABLE + "e\t1\t1\t2\n", "must be coded 0/1, 1/2"),
        (TABLE.replace("\t0\n", "\t1\n"), "only one class"),
    ],
)
def test_a_bad_table_is_refused_with_its_name_and_the_cause(tmp_path, text, message):
    with pytest.raises(eb.InputError, match=rf"t\.txt.*{message}"):
        eb.read(write(tmp_path / "t.txt", text))


def test_text_that_is_not_utf8_is_refused(tmp_path):
    (tmp_path / "t.txt").write_bytes(TABLE.encode("utf-16"))
    with pytest.raises(eb.InputError, match="save it as UTF-8"):
        eb.read(tmp_path / "t.txt")


@pytest.mark.parametrize("suffix", [".bed", ".fam", ""])
def test_a_bed_gives_its_calls_labels_and_trait(bed, suffix):
    path, calls = bed
    study = eb.read(path.with_suffix(suffix))
    assert (study.genotypes() == calls).all()
    assert study.trait.tolist() == [0, 1] * 30
    assert study.dataset["chrom"].to_numpy().tolist() == ["1", "1", "2", "X"]
    assert study.dataset["pos"].to_numpy().tolist() == [10, 20, 30, 40]


@pytest.mark.parametrize(
    ("header", "row"),
    [("FID IID sick\n", "f{0} {0:03} {1}\n"), ("", "f{0}\t{0:03}\t{1}\n"), ("id,sick\n", "{0:03},{1}\n")],
)
def test_phenotypes_join_by_id_and_people_without_one_are_left_out(bed, header, row):
    path, calls = bed
    values = {50: "2", 7: "1", 3: "2", 20: "-9", 21: "0", 22: "NA", 99: "1"}
    pheno = write(path.with_suffix(".pheno"), header + "".join(row.format(*item) for item in values.items()))
    study = eb.read(path, pheno=pheno, qc="none")
    assert (study.genotypes() == calls[[3, 7, 50]]).all()
    assert study.trait.tolist() == [1, 0, 1]
    assert "lists 6 of the study's 60 people" in study.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("FID IID y\nf1 001 1\nf2 002 2\nf1 001 2\n", "'f1 001' stands more than once"),
        ("FID IID y\nf1 1 1\nf2 2 2\n", "no ID matches"),
        ("FID IID sex y\nf1 001 1 1\nf2 002 2 2\n", "say with --trait"),
        ("FID IID y\nf1 001 1.7\nf2 002 2\n", "must be coded"),
        ("IID\n001\n", "a column of values"),
    ],
)
def test_a_bad_phenotype_file_is_refused(bed, text, message):
    with pytest.raises(eb.InputError, match=rf"p\.txt.*{message}"):
        eb.read(bed[0], pheno=write(bed[0].with_name("p.txt"), text))


def test_strata_come_from_the_covariate_file(bed):
    rows = "".join(f"f{i}\t{i:03}\t{i / 7}\t{'New York' if i < 9 else 'Oslo'}\n" for i in reversed(range(60)))
    covar = write(bed[0].with_name("c.txt"), "FID\tIID\tage\tSite\n" + rows)
    study = eb.read(bed[0], covar=covar, strata="site")
    assert study.dataset["stratum"].to_numpy().tolist() == ["New York"] * 9 + ["Oslo"] * 51


def test_another_tools_bed_gives_that_tools_genotypes(shared, tmp_path):
    folder = shared / "data/formats/bed-reader"
    people = [line.split()[:2] for line in (folder / "some_missing.fam").read_text().splitlines()]
    pheno = write(tmp_path / "p.txt", "".join(f"{fid} {iid} {1 + i % 2}\n" for i, (fid, iid) in enumerate(people)))
    expected = np.nan_to_num(np.load(folder / "some_missing.val.npy"), nan=-1)
    assert (eb.read(folder / "some_missing", pheno=pheno, qc="none").genotypes() == expected).all()
