import tracemalloc
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import epibeam as eb
from epibeam import memory
from epibeam.cli import main
from epibeam.data import bits
from epibeam.data.panel import Panel
from epibeam.inference.scan import Scanner
from epibeam.runtime import jax_settings


@pytest.fixture
def room(monkeypatch):
    """Call it to leave the process so many bytes, as if it held 1 GB."""
    held = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=10**9))
    monkeypatch.setattr(memory.psutil, "Process", lambda: held)
    return lambda spare: monkeypatch.setenv(memory.SETTING, str(1 + spare / 1e9))


def peak(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def write_bed(prefix, n_variants, n_people, rows=None):
    """With no `rows`, the calls are a hole in the file, which takes no room on disk."""
    prefix.with_suffix(".bim").write_text("".join(f"1 rs{j} 0 {j + 1} A G\n" for j in range(n_variants)))
    prefix.with_suffix(".fam").write_text("".join(f"f p{i} 0 0 1 {1 + i % 2}\n" for i in range(n_people)))
    with prefix.with_suffix(".bed").open("wb") as bed:
        bed.write(b"\x6c\x1b\x01" + (b"" if rows is None else rows.tobytes()))
        bed.truncate(3 + n_variants * n_people // 4)
    return prefix


def test_a_container_limit_counts_and_the_message_gives_both_sizes(monkeypatch, room):
    monkeypatch.delenv(memory.SETTING, raising=False)
    monkeypatch.setattr(memory.proclimits, "get_memory_budget", lambda: SimpleNamespace(limit=1.1e9))
    memory.require(5e7, "this")
    with pytest.raises(eb.InputError, match=r"this needs about 1\.20 GB of memory, and 1\.10 GB can be had"):
        memory.require(2e8, "this")


def test_no_machine_has_a_petabyte(monkeypatch):
    monkeypatch.delenv(memory.SETTING, raising=False)
    with pytest.raises(eb.InputError, match=r"needs about 1,000,0\d\d\.\d GB"):
        memory.require(1e15, "this")


@pytest.mark.parametrize("text", ["8G", "0", "-1", "nan"])
def test_a_bad_setting_is_refused(monkeypatch, text):
    monkeypatch.setenv(memory.SETTING, text)
    with pytest.raises(eb.InputError, match="EPIBEAM_MEMORY_GB must be a positive number"):
        memory.require(0, "this")


def test_a_study_too_large_is_refused_before_its_calls_are_held_and_a_part_of_it_is_not(tmp_path, room):
    prefix = write_bed(tmp_path / "s", 40_000, 20_000)
    room(1e8)

    def refused():
        with pytest.raises(eb.InputError, match=r"40,000 SNPs and 20,000 people needs about 1\.21 GB"):
            eb.read(prefix)

    assert peak(refused)[1] < 6e7
    assert eb.read(prefix, region="1:1-100", qc="none").n_variants == 100


def test_a_stream_is_refused_as_soon_as_it_outgrows_the_room(tmp_path, room):
    (tmp_path / "s.txt").write_text("ID Chr Pos 0 1 0 1\n" + "".join(f"r{j} 1 {j} 0 1 2 1\n" for j in range(20_000)))
    room(1e6)
    with pytest.raises(eb.InputError, match="8,192 SNPs or more"):
        eb.read(tmp_path / "s.txt")


def test_reading_and_a_search_each_hold_one_copy_of_the_genotypes(tmp_path):
    random = np.random.default_rng(0)
    rows = random.choice(np.array([0x2F, 0xEB, 0xF8, 0xBE], np.uint8), (100, 5120))[random.integers(100, size=12_288)]
    rows[::50] = 0xFF  # monomorphic
    prefix = write_bed(tmp_path / "s", 12_288, 20_480, rows)
    study, reading = peak(lambda: eb.read(prefix))
    with jax_settings():
        _, searching = peak(lambda: Scanner(Panel.of(study), np.zeros(study.n_variants)))
    assert len(study.dropped) == 246
    assert max(reading, searching) < 1.6 * rows.nbytes


def test_jax_shares_an_aligned_array():
    array = memory.aligned((1000, 3), np.uint32)
    with jax_settings():
        assert np.shares_memory(np.asarray(jax.device_put(array)), array)


@pytest.mark.parametrize("shuffled", [False, True])
def test_taking_in_place_is_indexing(shuffled, monkeypatch):
    monkeypatch.setattr(bits, "CALLS_PER_CHUNK", 2000)
    random = np.random.default_rng(0)
    packed, index = random.integers(1 << 63, size=(200, 2, 5), dtype=np.uint64), random.permutation(200)[:150]
    index = index if shuffled else np.sort(index)
    assert (packed[index] == bits.take_in_place(packed.copy(), index)).all()


@pytest.mark.parametrize("command", ["fit", "compare"])
def test_a_command_refuses_a_study_that_could_be_read_but_not_fitted(tmp_path, room, capsys, command):
    prefix = write_bed(tmp_path / "s", 40_000, 20_000)  # all monomorphic, which reading its calls would have said
    room(4e8)
    assert main([command, str(prefix), "--out", str(tmp_path / "out")]) == 2
    assert "40,000 SNPs and 20,000 people needs about" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_fit_is_refused_for_its_size_or_for_its_draws(planted, room):
    room(1e8)
    with pytest.raises(eb.InputError, match=r"a beam3 fit of .* needs about"):
        eb.fit(planted[0], eb.models.beam3())
    room(1e9)
    with pytest.raises(eb.InputError, match=r"keeping 1,000,000 draws of 8 chains needs about .* fewer draws"):
        eb.fit(planted[0], eb.models.beam3(), chains=8, draws=1_000_000)
