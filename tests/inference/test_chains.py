import numpy as np
import pytest

from epibeam.inference.chains import sources


@pytest.mark.parametrize(
    ("levels", "spread", "expected"),
    [
        ([100, 60, 99, 100], 1, [0, 2, 2, 3]),
        ([100, 60, 60, 100], 1, [0, 1, 2, 3]),  # no majority at the top
        ([100, 92, 99, 100], 1, [0, 1, 2, 3]),  # a mode that may hold weight
        ([100, 80, 99, 100], 8, [0, 1, 2, 3]),  # within the noise of many signals
        ([60, 60, 60, 100], 1, [0, 1, 2, 3]),  # the best mode is never given up
        ([100], 0, [0]),
    ],
)
def test_only_a_chain_far_below_an_agreeing_majority_is_moved(levels, spread, expected):
    assert sources(np.array(levels, float), spread).tolist() == expected
