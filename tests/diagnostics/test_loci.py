import numpy as np
import pytest

import epibeam as eb
from epibeam.data.panel import Panel
from epibeam.diagnostics.loci import find_loci
from epibeam.inference.draws import Draws
from epibeam.runtime import jax_settings


def loci_of(chrom, counted):
    """Variants 0 to 3 and 5 are identical, and 4 is apart. `counted` says how often each pair of slots is drawn."""
    calls = np.random.default_rng(0).binomial(2, 0.4, (200, 2))[:, [0, 0, 0, 0, 1, 0]]
    study = eb.Study.from_arrays(calls, np.arange(200) % 2, chrom=chrom, pos=[10, 20, 30, 40, 50, 60])
    members = np.repeat(list(counted), list(counted.values()), axis=0)[None]
    links = (members[..., None] >= 0) & (members[..., None, :] >= 0)
    with jax_settings():
        return find_loci(study, Panel.of(study), Draws(members, links, *np.zeros((3, 1, members.shape[1]))))


def test_a_locus_counts_each_draw_once_and_its_set_covers_95_percent():
    counted = {(1, -1): 50, (1, 0): 10, (0, -1): 17, (2, -1): 3, (5, 4): 9, (5, -1): 3, (-1, -1): 8}
    loci = loci_of([1, 1, 1, 1, 1, 2], counted)
    first, second = loci.table.to_dict("records")
    assert (first["lead"], first["snps"], first["start"], first["end"]) == ("snp1", "snp1,snp0", 10, 40)
    assert (first["pip"], first["p_joint"]) == pytest.approx((0.8, 0.1))
    assert (second["lead"], second["chrom"], second["pip"]) == ("snp5", "2", pytest.approx(0.12))
    assert loci.of_variant.tolist() == [1, 1, 1, 1, 0, 2]


def test_proxies_too_weak_alone_make_a_locus_where_chromosomes_are_unknown():
    loci = loci_of(None, {(0, -1): 4, (3, -1): 5, (5, -1): 4, (-1, -1): 87})
    assert loci.table[["lead", "pip"]].to_numpy().tolist() == [["snp3", pytest.approx(0.13)]]
