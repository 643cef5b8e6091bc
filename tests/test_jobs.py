import threading

import jax
import numpy as np
import pytest

import epibeam as eb
from epibeam import runtime
from epibeam.jobs import map_jobs


def draw(seed, scale, done=None):
    if done is not None:
        done.append(seed)
    return {"values": scale * np.random.default_rng(seed).random(seed % 3), "name": f"job {seed}", "seed": seed}


def same(first, second):
    return jax.tree.all(jax.tree.map(lambda a, b: type(a) is type(b) and np.array_equal(a, b), first, second))


def test_results_come_in_the_order_of_the_jobs():
    assert same(map_jobs(draw, range(50), 2.0), [draw(seed, 2.0) for seed in range(50)])
    assert map_jobs(draw, [], 2.0) == []


def test_jobs_within_jobs_use_no_more_threads_than_there_are_cores():
    lock, now, most = threading.Lock(), [0], [0]

    def inner(_):
        with lock:
            now[0] += 1
            most[0] = max(most[0], now[0])
        threading.Event().wait(0.005)
        with lock:
            now[0] -= 1
        return jax.numpy.ones(1).dtype.name

    before = dict(jax.config.values)
    assert map_jobs(lambda _: map_jobs(inner, range(4)), range(6)) == [["float64"] * 4] * 6
    assert most[0] <= runtime.cores()
    assert jax.config.values == before


def test_a_checkpoint_spares_all_finished_jobs_but_the_first(tmp_path):
    options, done = {"checkpoint": tmp_path, "identity": {"scale": 2.0}}, []
    map_jobs(draw, range(10), 2.0, **options)
    assert same(map_jobs(draw, range(12), 2.0, done, **options), [draw(seed, 2.0) for seed in range(12)])
    assert sorted(done) == [0, 10, 11]


def test_a_checkpoint_of_another_run_is_refused(tmp_path):
    map_jobs(draw, range(3), 2.0, checkpoint=tmp_path)
    with pytest.raises(eb.InputError, match=r"another run \(it differs in: inputs\)"):
        map_jobs(draw, range(3), 3.0, checkpoint=tmp_path)
