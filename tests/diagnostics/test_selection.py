import numpy as np
import pytest
from made_up import made_up_fit, made_up_study, mixed

import epibeam as eb
from epibeam.diagnostics.selection import discoveries, window_table


def scattered(chain, random):
    return [random.choice(12, random.integers(1, 4), replace=False)]


@pytest.mark.parametrize("seed", range(4))
def test_window_sums_match_a_plain_loop_on_unsorted_and_unplaced_variants(seed):
    random = np.random.default_rng(seed)
    chrom, pos = random.choice(["1", "2", "X"], 12), random.integers(0, 8, 12) * 10
    idata = made_up_fit(made_up_study(chrom=chrom, pos=pos), scattered, draws=20)
    chances = eb.variant_table(idata)[["pip", "p_marginal", "p_joint"]]
    for width in (1, 20, 45, 1e30):
        near = (chrom == chrom[:, None]) & (abs(pos - pos[:, None]) <= width / 2) & (pos * pos[:, None] > 0)
        near |= np.eye(12, dtype=bool)
        table = window_table(idata, width=width)
        assert table[chances.columns].to_numpy() == pytest.approx(near @ chances.to_numpy())
        assert table["variants"].tolist() == near.sum(axis=1).tolist()


def test_a_study_with_no_positions_takes_windows_of_variants():
    idata = made_up_fit(made_up_study(), scattered, draws=20)
    expected = np.convolve(eb.variant_table(idata)["pip"], np.ones(3), "same")
    assert window_table(idata, width=3, unit="variants")["pip"].to_numpy() == pytest.approx(expected)
    for options, cause in [({}, "no positions"), ({"width": 0}, "positive"), ({"unit": "cM"}, "unit")]:
        with pytest.raises(eb.InputError, match=cause):
            window_table(idata, **options)


def test_discoveries_are_the_longest_list_within_the_rate_and_never_split_a_tie():
    chances = {1: 1.0, 2: 0.9, 3: 0.8, 4: 0.8, 5: 0.2}
    draw = iter(np.tile(np.arange(10) / 10, 4))
    idata = made_up_fit(
        made_up_study(), lambda *_: [[j] for u in [next(draw)] for j in chances if u < chances[j]], draws=10
    )
    assert discoveries(idata, fdr=0)["lead"].tolist() == ["snp1"]
    assert discoveries(idata)["lead"].tolist() == ["snp1", "snp2"]
    assert len(discoveries(idata, fdr=0.11)) == 2
    assert discoveries(idata, fdr=0.99, by="variant")["q_value"].tolist() == [0, 0.05, 0.125, 0.125, 0.26]
    assert discoveries(idata, by="pair").empty
    for options in ({"fdr": 5}, {"fdr": float("nan")}, {"by": "gene"}):
        with pytest.raises(eb.InputError):
            discoveries(idata, **options)


def test_a_signal_that_ld_splits_is_found_as_a_locus_and_not_as_a_variant():
    idata = made_up_fit(made_up_study(), mixed, draws=100)
    assert discoveries(idata)["lead"].tolist() == ["snp0", "snp1", "snp2"]
    assert discoveries(idata, by="variant")["id"].tolist() == ["snp1", "snp2"]
    assert discoveries(idata, by="pair").to_numpy().tolist() == [["snp1", "snp2", 1, 0]]
