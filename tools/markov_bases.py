"""Write the Markov bases that the package ships. 4ti2 must be on the PATH.

python tools/markov_bases.py
"""

from pathlib import Path

import numpy as np

from epibeam.significance import bases
from epibeam.significance.nulls import null_model

MODELS = [
    *(("XY,XD,YD", (3, 3, states)) for states in (2, 3, 4, 5)),
    *((name, (3, 3, states)) for name in ("additive", "multiplicative") for states in (2, 3)),
    ("XYZ,XYD,XZD,YZD", (3, 3, 3, 2)),
]


def main():
    found = {}
    for name, shape in MODELS:
        moves = bases.run_4ti2(null_model(name, shape))
        assert abs(moves).max() < 128
        found[bases.key(name, shape)] = np.unique(moves, axis=0).astype(np.int8)
        print(name, shape, len(moves), flush=True)
    np.savez_compressed(Path(bases.__file__).with_name(bases.SHIPPED), **found)


if __name__ == "__main__":
    main()
