import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from plain import small_study

import epibeam as eb
from epibeam import checkpoints
from epibeam.cli import main
from epibeam.fingerprints import fingerprint
from epibeam.inference import chains
from epibeam.jobs import map_jobs
from epibeam.scans.sweep import Sweep

MODEL = eb.models.beam3(prior=0.3)


@pytest.fixture(autouse=True)
def write_at_once(monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "LONGEST_INTERVAL", 0)


def watch(monkeypatch, owner, name):
    """Count a function's calls, and interrupt the one that `stop` numbers."""
    real = getattr(owner, name)

    def watched(*arguments):
        watched.calls += 1
        if watched.calls == watched.stop:
            raise KeyboardInterrupt
        return real(*arguments)

    watched.calls, watched.stop = 0, None
    monkeypatch.setattr(owner, name, watched)
    return watched


def same_fit(first, second):
    records = [eb.run_record(fit) | {"timings": None} for fit in (first, second)]
    return records[0] == records[1] and all(first[group].equals(second[group]) for group in ("graphs", "variants"))


@pytest.mark.parametrize("share", [0.3, 0.9])
def test_an_interrupted_fit_resumes_to_the_unbroken_result(tmp_path, monkeypatch, share):
    study, model, kernel = small_study(5), MODEL, watch(monkeypatch, chains, "advance")
    unbroken = eb.fit(study, model, seed=2, draws=300)
    needed, kernel.calls, kernel.stop = kernel.calls, 0, int(share * kernel.calls)
    with pytest.raises(KeyboardInterrupt):
        eb.fit(study, model, seed=2, draws=300, checkpoint=tmp_path)
    done, kernel.calls, kernel.stop = kernel.stop, 0, None
    assert same_fit(eb.fit(study, model, seed=2, draws=300, checkpoint=tmp_path), unbroken)
    assert kernel.calls <= needed - done + 5  # the calls that were under way, and the first again


@pytest.mark.parametrize(("first", "then"), [({}, {"more_draws": 200}), ({"draws": 300}, {"draws": 500})])
def test_a_finished_fit_is_extended_without_drawing_it_again(tmp_path, monkeypatch, first, then):
    study = small_study(5)
    short = eb.fit(study, MODEL, checkpoint=tmp_path, **first)
    kernel = watch(monkeypatch, chains, "advance")
    long = eb.fit(study, MODEL, checkpoint=tmp_path, **then)
    assert kernel.calls == 1 + 4
    before, after = (fit["posterior"]["log_posterior"].to_numpy() for fit in (short, long))
    assert after.shape[1] == before.shape[1] + 200
    assert after[:, :-200] == pytest.approx(before)
    assert same_fit(long, eb.fit(study, MODEL, **then))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed"),
        ({"chains": 2}, "chains"),
        ({"model": eb.models.beam3(prior=0.31)}, "model"),
        ({"study": small_study(6)}, "data"),
        ({"study": small_study(5).with_trait(small_study(5).trait[::-1])}, "data"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_left_alone(tmp_path, change, named):
    options = {"study": small_study(5), "model": MODEL, "draws": 8, "checkpoint": tmp_path}
    eb.fit(**options)
    files = sorted(tmp_path.iterdir())
    with pytest.raises(eb.InputError, match=rf"differs in: {named}\)"):
        eb.fit(**options | change)
    with pytest.raises(eb.InputError, match=r"differs in: task\)"):
        eb.scan(options["study"], checkpoint=tmp_path)
    assert sorted(tmp_path.iterdir()) == files


def test_results_of_a_kernel_that_has_changed_are_not_reused(tmp_path, monkeypatch, caplog):
    study, real = small_study(5), chains.advance
    eb.fit(study, MODEL, draws=50, checkpoint=tmp_path)
    monkeypatch.setattr(chains, "advance", lambda key, *rest: real(key[::-1], *rest))
    assert same_fit(eb.fit(study, MODEL, draws=50, checkpoint=tmp_path), eb.fit(study, MODEL, draws=50))
    assert "computed other results" in caplog.text


def test_a_checkpoint_follows_a_change_in_what_the_kernel_is_given(tmp_path, monkeypatch):
    study = small_study(5)
    eb.fit(study, MODEL, draws=50, checkpoint=tmp_path)
    monkeypatch.setattr("epibeam.inference.adapt.BY_CHANCE", -1)
    monkeypatch.setattr(chains, "STEPS_PER_VARIANT", 60)
    assert same_fit(eb.fit(study, MODEL, draws=50, checkpoint=tmp_path), eb.fit(study, MODEL, draws=50))


def test_an_interrupted_scan_resumes_to_the_unbroken_result(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    study = eb.Study.from_arrays(random.binomial(2, 0.4, (300, 2300)), random.integers(2, size=300))
    unbroken, piece = eb.scan(study), watch(monkeypatch, Sweep, "run")
    piece.stop = 9
    with pytest.raises(KeyboardInterrupt):
        eb.scan(study, checkpoint=tmp_path)
    piece.calls = 0
    pd.testing.assert_frame_equal(eb.scan(study, checkpoint=tmp_path), unbroken, check_exact=True)
    assert piece.calls <= 6


def squares(job, done):
    done.append(job)
    return np.arange(job) ** 2, job


def resumed(folder):
    """The jobs that must be done to get the right results from a checkpoint."""
    results = map_jobs(squares, range(6), done := [], checkpoint=folder, identity={"seed": 1})
    assert [(values.tolist(), job) for values, job in results] == [([i * i for i in range(n)], n) for n in range(6)]
    return sorted(done)


def test_a_checkpoint_of_format_1_is_reused(tmp_path):
    assert resumed(shutil.copytree(Path(__file__).parent / "checkpoint_1", tmp_path / "old")) == [0]


def test_a_full_disk_loses_nothing_already_written(tmp_path, monkeypatch):
    def until_full(file, real=os.fsync):
        if len(list(tmp_path.glob("*.zip"))) == 4:
            raise OSError(28, "No space left on device")
        real(file)

    with monkeypatch.context() as patch, pytest.raises(eb.InputError, match="checkpoint there: No space left"):
        patch.setattr(os, "fsync", until_full)
        resumed(tmp_path)
    assert len(list(tmp_path.iterdir())) == 1 + 4
    assert resumed(tmp_path) == [0, 3, 4, 5]


@pytest.mark.parametrize("seed", range(20))
def test_a_damaged_file_costs_only_its_own_work(tmp_path, seed):
    resumed(tmp_path)
    random, path = np.random.default_rng(seed), sorted(tmp_path.glob("*.zip"))[3]
    content = bytearray(path.read_bytes())
    content[random.integers(len(content))] ^= 1 << random.integers(8)
    path.write_bytes(content[: random.integers(len(content))] if seed % 4 == 0 else content)
    assert resumed(tmp_path) in ([0], [0, 2])


@pytest.mark.parametrize(
    ("header", "message"), [("{", "is damaged"), (json.dumps({"format": 99, "version": "9.0"}), "needs epibeam 9.0")]
)
def test_a_header_that_cannot_be_read_is_refused(tmp_path, header, message):
    (tmp_path / "checkpoint.json").write_text(header)
    with pytest.raises(eb.InputError, match=message):
        resumed(tmp_path)


def test_fingerprints_tell_models_apart_by_content():
    def model(weight, edge):
        structure = eb.graphs.CliqueForest(edges=eb.priors.Edges(0.1, within=nx.Graph([edge])))
        return replace(MODEL, inclusion=eb.priors.Bernoulli(pd.Series({"a": weight})), structure=structure)

    digests = [fingerprint(model(*parts)) for parts in ((0.1, "ab"), (0.1, "ab"), (0.2, "ab"), (0.1, "ac"))]
    assert digests[0] == digests[1] and len(set(digests)) == 3


KILLED = """
import os, signal, sys
from epibeam import checkpoints, cli
from epibeam.inference import chains
checkpoints.INTERVAL = checkpoints.LONGEST_INTERVAL = 0
def advance(*arguments, real=chains.advance, calls=iter(range(999))):
    if next(calls) == 8:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(*arguments)
chains.advance = advance
cli.main(sys.argv[1:])
"""


def test_a_killed_command_resumes_when_it_is_run_again(bed, tmp_path, monkeypatch):
    command, out = ["fit", str(bed[0]), "--model", "beam3", "--prior", "0.6", "--out"], tmp_path / "out"
    assert subprocess.run([sys.executable, "-c", KILLED, *command, out]).returncode == -signal.SIGKILL
    kernel = watch(monkeypatch, chains, "advance")
    assert main([*command, str(tmp_path / "unbroken")]) == 0
    needed = kernel.calls
    assert main([*command, str(out), "--seed", "1"]) == 0  # another run neither takes that work nor removes it
    kernel.calls = 0
    assert main([*command, str(out)]) == 0
    assert kernel.calls == needed - 8 + 1
    assert sorted(os.listdir(out)) == sorted(os.listdir(tmp_path / "unbroken"))
    assert (out / "variants.tsv").read_bytes() == (tmp_path / "unbroken/variants.tsv").read_bytes()


def test_a_long_command_leaves_its_checkpoint_to_be_extended(bed, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "LONG", 0)
    command = ["fit", str(bed[0]), "--model", "beam3", "--draws", "100", "--out", str(tmp_path)]
    assert main(command) == 0
    kernel = watch(monkeypatch, chains, "advance")
    assert main([*command, "--more-draws", "50"]) == 0
    assert (kernel.calls, json.loads((tmp_path / "run.json").read_text())["draws"]) == (1 + 4, 150)
