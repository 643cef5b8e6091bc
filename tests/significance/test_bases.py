import shutil

import networkx as nx
import numpy as np
import pytest
from significance.fibres import PAIR_NULLS, TRIPLE_NULL, design, fibre, small_table

from epibeam import InputError
from epibeam.significance import markov_basis
from epibeam.significance.bases import PROGRAMS

SIZES = dict(zip(PAIR_NULLS, (15, 63, 36, 45, 45, 9, 9, 18, 156, 49), strict=True))
MODELS = [(null, (3, 3, states)) for null in PAIR_NULLS for states in (2, 3)]
MODELS += [(TRIPLE_NULL, (3, 3, 3, 2)), ("XYZ,XD", (3, 3, 3, 2)), ("XY,XD,YD", (3, 3, 4))]


def pieces(tables, moves):
    graph = nx.empty_graph(map(tuple, tables.tolist()))
    for move in moves.reshape(len(moves), -1):
        starts = tables[(tables + move >= 0).all(axis=1)]
        graph.add_edges_from(zip(map(tuple, starts.tolist()), map(tuple, (starts + move).tolist()), strict=True))
    assert len(graph) == len(tables), "a move left the fibre"
    return nx.number_connected_components(graph)


def test_the_bases_have_their_published_sizes():
    assert {null: len(markov_basis(null)) for null in SIZES} == SIZES
    assert len(markov_basis(shape=(3, 3, 3, 2))) == 795
    assert np.bincount(markov_basis().degrees).tolist() == [0, 0, 0, 0, 9, 0, 6]


@pytest.mark.parametrize(("null", "shape"), MODELS)
def test_a_basis_connects_small_fibres_and_has_no_spare_move(null, shape):
    basis = markov_basis(null, shape=shape)
    people = 120 if null == TRIPLE_NULL else 8 if len(null) < 7 else 24
    for seed in range(3):
        assert pieces(fibre(small_table(seed, shape, people), null), basis.moves) == 1
    for index in np.random.default_rng(0).choice(len(basis), 4):
        tables = fibre(basis.moves[index].clip(0).astype(int), null)
        assert (pieces(tables, basis.moves), pieces(tables, np.delete(basis.moves, index, axis=0))) == (1, 2)


def test_the_basis_for_six_states_is_lifted_from_five():
    basis = markov_basis(shape=(3, 3, 6))
    moves = basis.moves.reshape(len(basis), -1)
    signs = np.sign(moves[np.arange(len(moves)), (moves != 0).argmax(axis=1), None])
    assert len(np.unique(moves * signs, axis=0)) == len(basis) == 10_665  # as 4ti2 finds
    assert not (moves @ design((3, 3, 6), "XY,XD,YD").T).any()
    with pytest.raises(InputError, match="too many to hold"):
        markov_basis(shape=(3, 3, 20))


def test_only_a_design_of_ones_own_needs_4ti2(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert {markov_basis(null, shape=shape).source for null, shape in MODELS} == {"shipped", "constructed"}
    with pytest.raises(InputError, match="needs 4ti2, and neither 4ti2-markov nor markov is on the PATH"):
        markov_basis(design((3, 3, 2), "XY,D"))


@pytest.mark.skipif(not any(map(shutil.which, PROGRAMS)), reason="4ti2 is not installed")
@pytest.mark.parametrize(("null", "shape"), MODELS)
def test_4ti2_finds_a_basis_of_the_same_degrees(null, shape):
    own, ours = markov_basis(design(shape, null), shape=shape), markov_basis(null, shape=shape)
    assert (own.source, sorted(own.degrees)) == ("4ti2", sorted(ours.degrees))
