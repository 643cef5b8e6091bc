import jax
import pytest
from plain import small_study

import epibeam as eb
from epibeam.inference import chains, scan
from epibeam.jobs import map_jobs
from epibeam.scans import screen


def test_a_device_that_is_not_there_is_refused(monkeypatch):
    monkeypatch.setenv("EPIBEAM_DEVICE", "cpu:99")
    with pytest.raises(
        eb.InputError, match=r"EPIBEAM_DEVICE is 'cpu:99', but JAX has no such device here; it has \w+:0"
    ):
        eb.scan(small_study(0))


def test_jobs_run_on_the_chosen_device(monkeypatch):
    monkeypatch.setenv("EPIBEAM_DEVICE", " CPU:0")
    assert map_jobs(lambda _: jax.config.jax_default_device, range(3)) == jax.devices("cpu")[:1] * 3


def test_the_kernels_lower_for_cuda_with_no_call_to_the_host(monkeypatch):
    programs = {}

    def lowering(name, kernel):
        def call(*arguments):
            if name not in programs:
                with jax.default_device(None):  # or the trace would be the one kept for the CPU
                    programs[name] = kernel.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
            return kernel(*arguments)

        return call

    monkeypatch.setattr(chains, "advance", lowering("chain", chains.advance))
    monkeypatch.setattr(scan, "_best_by_lane", lowering("search", scan._best_by_lane))
    monkeypatch.setattr(screen, "_kernel", lambda *kind, real=screen._kernel: lowering("scan", real(*kind)))
    eb.fit(small_study(0), eb.models.beam3(), chains=1, draws=8)
    eb.scan(small_study(0))
    assert len(programs) == 3
    assert all("stablehlo.while" in text and "custom_call" not in text for text in programs.values())
