import csv
import pickle
import shutil
from dataclasses import replace
from html import unescape

import networkx as nx
import numpy as np
import pytest
import xarray as xr
from made_up import HOSTILE, made_up_fit, made_up_study, mixed

import epibeam as eb
from epibeam.diagnostics.diagnosis import diagnose
from epibeam.diagnostics.export import as_tree
from epibeam.report import render
from epibeam.report.notebook import model_html

SECTIONS = ["verdict", "loci", "interactions", "plots", "mixing", "qc", "command"]


@pytest.fixture(scope="module")
def hostile():
    """Markup and formulas in every text that a user can give, and a stuck chain, so that faults quote them too."""
    plain, tag = made_up_study(), "<img src=x>"
    ids = [*HOSTILE, *(f"{j}{'long' * 20}" for j in range(6))]
    labels = {"chrom": [tag] * 12, "pos": range(1, 13), "allele": ["<img>"] * 12, "notes": [tag]}
    study = eb.Study.from_arrays(plain.genotypes(), plain.trait, variants=ids, **labels)
    dropped = study.dropped.reindex([0]).assign(position=12, id="gone", chrom="1", pos=1, reason=tag)
    study = replace(study, dropped=dropped, state_names=(tag, "case"))
    return study, made_up_fit(study, lambda chain, _: [[0, 1, 2], [3, 6], [4 + (chain > 0)]], draws=20, model=tag)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    found = [path for name in ("chromium", "chromium-browser", "google-chrome") if (path := shutil.which(name))]
    if not found:
        pytest.skip("no Chromium or Chrome is on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=found[0])


@pytest.mark.parametrize("width", [360, 1280])
def test_in_a_browser_the_page_fits_loads_nothing_and_keeps_text_as_text(browser, hostile, tmp_path, width):
    study, idata = hostile
    command = "epibeam fit '</pre><img src=x>.bed' --out résultats"
    (path := tmp_path / "report.html").write_text(render(idata, study, command), encoding="utf-8")
    page, requests, complaints = browser.new_page(viewport={"width": width, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(path.as_uri())
    assert (requests, complaints) == ([path.as_uri()], [])
    assert page.locator("script, img").count() == 0
    assert all(name in page.inner_text("body") for name in HOSTILE)
    assert page.inner_text("pre") == command
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    tops = [page.locator(f"#{name}").bounding_box()["y"] for name in SECTIONS]
    assert tops == sorted(tops) and tops[0] < 200
    assert "chain 0 is stuck" in page.inner_text("#verdict")
    assert page.locator("table.effects td").count() == 27 + 9
    assert min(figure.bounding_box()["width"] for figure in page.locator("figure > svg").all()) > 200


def test_names_stay_text_in_the_graph_file_and_the_tables(hostile, tmp_path):
    eb.save(hostile[1], tmp_path)
    assert set(HOSTILE[:4]) <= set(nx.read_graphml(tmp_path / "graph.graphml"))
    for table in tmp_path.glob("*.tsv"):
        cells = [cell for row in csv.reader(table.read_text().splitlines(), delimiter="\t") for cell in row]
        assert "'=1+1" in cells or table.name == "modules.tsv"
        assert not [cell for cell in cells if cell.startswith(("=", "@"))]


def test_a_real_fit_has_its_loci_and_the_odds_ratios_of_its_pair(planted):
    study, (_, pair), idata = planted
    page, calls = render(idata, study), study.genotypes().sel(variant=list(pair)).to_numpy()
    (controls, cases), base = (np.bincount(study.trait[(calls == g).all(axis=1)]) for g in (1, 0))
    assert "Converged: 4 chains" in page and " × ".join(pair) in page
    assert f"<b>{cases / controls * base[0] / base[1]:.3g}</b>" in page and f"{controls} / {cases}" in page


def test_a_loaded_fit_gives_the_same_page_and_names_the_tables_that_need_the_study(hostile, tmp_path):
    eb.save(hostile[1], tmp_path)
    page = render(eb.load(tmp_path / "posterior.nc"))
    assert page == render(hostile[1])
    assert 'class="effects"' not in page and " × ".join(HOSTILE[:3]) in unescape(page)


def test_a_fit_with_no_loci_and_no_positions_says_so():
    study = made_up_study()
    page = render(made_up_fit(study, lambda *_: [], chains=1, draws=8), study, "caf\udce9")
    assert "No locus reaches" in page and "SNPs in order" in page and "nan" not in page
    assert b"caf?" in page.encode()


def test_a_trait_without_odds_ratios_gets_counts():
    calls = made_up_study().genotypes().to_numpy()
    both = (calls[:, 1:3] == 0).all(axis=1).sum()
    separated = made_up_study(trait=(calls[:, 1] > calls[:, 2]).astype(int))
    coloured = made_up_study(trait=np.array(["black", "brown", "white"])[calls[:, 1]], trait_kind="categorical")
    for study, cell in ((separated, f">{both} / 0<"), (coloured, f">{both} / 0 / 0<")):
        page = render(made_up_fit(study, mixed, draws=8), study)
        assert cell in page and "odds ratio" not in page


def test_a_fits_own_effects_take_the_place_of_the_observed_ones():
    study = made_up_study()
    tree = as_tree(made_up_fit(study, mixed, draws=8))
    columns = {"snps": "snp1,snp2", "alleles": "A,C", "pip": 0.9, "genotype": "2,1", "people": 17}
    columns |= {"effect": 0.625, "low": 0.125, "high": 1.5}
    tree["effects"] = xr.Dataset({name: ("cell", [value]) for name, value in columns.items()})
    page = render(tree, study)
    assert "<td>2,1</td><td>17</td><td>0.625</td><td>0.125 to 1.5</td>" in page and "baseline" not in page


def test_objects_show_in_jupyter_with_their_text_escaped(hostile):
    study, idata = hostile
    graph, model = pickle.loads(pickle.dumps(eb.consensus_graph(idata))), replace(eb.models.beam3(), name="<img>")
    shown = {
        "<img src=x>": study._repr_html_(),
        HOSTILE[0]: graph._repr_html_(),
        "clique": eb.draw_graph(idata, chain=0, draw=0)._repr_html_(),
        HOSTILE[4]: diagnose(idata)._repr_html_(),
        "PitmanYor": model_html(model),
    }
    for text, markup in shown.items():
        assert text in unescape(markup)
        assert "<img" not in markup and "<script" not in markup
