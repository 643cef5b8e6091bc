import os
import signal
import socket
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from plain import small_study

import epibeam as eb
from epibeam.cli import main
from epibeam.jobs import map_jobs

distributed = pytest.importorskip("distributed")

MODEL = eb.models.beam3(prior=0.3)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def test_a_scan_is_the_same_on_a_cluster_that_loses_a_worker(client, monkeypatch):
    from epibeam.cluster import Cluster

    random, killed = np.random.default_rng(0), []
    study = eb.Study.from_arrays(random.binomial(2, 0.4, (300, 2300)), random.integers(2, size=300))
    pids = client.run(os.getpid)

    def submit(cluster, *job, real=Cluster.submit):
        future = real(cluster, *job)
        killed.append(cluster.jobs[-1].worker)
        if len(killed) == 7:  # both workers hold the study by now, and this job is not done
            os.kill(pids[killed[-1]], signal.SIGKILL)
        return future

    monkeypatch.setattr(Cluster, "submit", submit)
    pd.testing.assert_frame_equal(eb.scan(study, client=client), eb.scan(study), check_exact=True)
    client.wait_for_workers(2)
    assert len(set(killed[:4])) == 2 and killed[6] not in client.nthreads()


def test_chains_and_permutations_are_the_same_on_a_cluster(client):
    study = small_study(0, effect=0.6, copy=0)
    here, there = (eb.fit(study, MODEL, seed=3, draws=100, client=where) for where in (None, client))
    assert here["graphs"].equals(there["graphs"])
    tests = [eb.permutation_test(here, study, MODEL, permutations=6, client=where) for where in (None, client)]
    pd.testing.assert_frame_equal(*tests, check_exact=True)
    assert tests[0]["p_value"].nunique() > 1


def test_the_command_fits_each_trait_on_a_cluster_as_it_would_alone(client, bed, tmp_path):
    rows = "".join(f"{i:03} {i % 2} {'NA' if i < 5 else int(i % 3 == 0)}\n" for i in range(60))
    (tmp_path / "p.txt").write_text(f"IID odd ../third\n{rows}")
    command = ["fit", str(bed[0]), "--model", "beam3", "--draws", "50", "--pheno", str(tmp_path / "p.txt"), "--out"]
    several = ["--traits", "odd,../third", "--scheduler", client.scheduler.address]
    assert main([*command, str(tmp_path / "all"), *several]) == 0
    assert main([*command, str(tmp_path / "one"), "--trait", "../third"]) == 0
    assert sorted(os.listdir(tmp_path / "all")) == ["%2E.%2Fthird", "odd"]
    odd, third = ((tmp_path / "all" / name / "variants.tsv").read_bytes() for name in ("odd", "%2E.%2Fthird"))
    assert odd != third == (tmp_path / "one/variants.tsv").read_bytes()


def test_nothing_stays_on_the_workers_and_a_jobs_refusal_reaches_the_caller(client):
    assert map_jobs(divmod, range(5), 2, client=client) == [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)]
    for _ in range(100):
        if not (held := any(client.has_what().values())):
            break
        time.sleep(0.02)
    assert not held
    studies = {"height": small_study(0).with_trait(np.arange(300.0))}
    with pytest.raises(eb.InputError, match="height: beam3 takes a binary"):
        dict(eb.fit_traits(studies, MODEL, client=client))


def test_jobs_go_on_when_every_worker_is_replaced(client):
    def work(job, doomed):
        if os.getpid() in doomed:
            for pid in sorted(doomed, key=os.getpid().__eq__):  # itself last
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        return job * job

    assert map_jobs(work, range(2), list(client.run(os.getpid).values()), client=client) == [0, 1]


def test_a_scheduler_that_does_not_answer_gets_one_message(bed, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("epibeam.cluster.CONNECTING", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert main(["scan", str(bed[0]), "--scheduler", address, "--out", str(tmp_path / "out")]) == 2
    assert f"{address}: cannot reach a Dask scheduler" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
