"""A new `kept` function stands for a new process."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from epibeam import tracing
from epibeam.graphs.graph import Graph
from epibeam.inference import kernel
from epibeam.runtime import jax_settings

WEIGHT = 1.0


def staying(u, graph):
    return graph, jnp.sum(u)


@pytest.fixture(autouse=True)
def staying_is_epibeams(monkeypatch):
    monkeypatch.setattr(staying, "__module__", kernel.__name__)
    monkeypatch.setattr(kernel, "staying", staying, raising=False)


def users(u, graph):
    return graph, WEIGHT


@pytest.fixture
def traced(tmp_path, monkeypatch):
    """The calls that were traced to be kept."""
    calls, trace = [], tracing._trace
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda _: str(tmp_path))
    monkeypatch.setattr(tracing, "_trace", lambda *args: calls.append(args) or trace(*args))
    return calls


def ratio(move, size=16):
    """Of a move, which may be anyone's, through a function of epibeam's."""
    with jax_settings():
        return float(tracing.kept(kernel._own)(Partial(move), np.ones(size), Graph.empty(4)).ratio)


def test_a_kept_trace_serves_the_next_process_and_only_for_its_shapes(traced):
    assert [ratio(staying), ratio(staying), len(traced)] == [12, 12, 1]
    assert [ratio(staying, size=5), len(traced)] == [5, 2]


def test_a_changed_constant_function_or_source_is_traced_again(traced, monkeypatch, tmp_path):
    monkeypatch.setattr(tracing, "PACKAGE", tmp_path)
    assert ratio(staying) == 12
    monkeypatch.setattr(kernel, "MOVE_NOISE", 7)
    assert ratio(staying) == 7
    monkeypatch.setattr(staying, "__code__", (lambda u, graph: (graph, -jnp.sum(u))).__code__)
    assert [ratio(staying), len(traced)] == [-7, 3]
    (tmp_path / "edited.py").write_text("EDIT = 1")
    assert [ratio(staying), ratio(staying), len(traced)] == [-7, -7, 4]


def test_a_users_function_is_never_kept(traced, monkeypatch):
    for weight in (2.0, 3.0):
        monkeypatch.setitem(globals(), "WEIGHT", weight)
        assert ratio(users) == ratio(jax.jit(lambda u, graph: (graph, WEIGHT))) == weight
        assert ratio(lambda u, graph: (graph, WEIGHT)) == weight
    assert not traced


def test_a_damaged_or_unwritable_cache_changes_no_result(traced, tmp_path):
    ratio(staying)
    (file,) = (tmp_path / "traces").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert [ratio(staying), len(traced)] == [12, 2]
    file.unlink()
    file.parent.rmdir()
    file.parent.write_text("a file in the way")
    assert ratio(staying) == 12
