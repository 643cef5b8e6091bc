"""The BEAM3 paper's first simulation, for the checks that want its causal variants by index."""

import epibeam as eb


def mosaic_study(vcf, seed, *, maf=0.2, people=2000):
    design = eb.simulate.paper_design("beam3", panel=vcf, maf=maf, cases=people // 2, controls=people // 2)
    study, truth = design.draw(seed)
    return study, study.index(truth.causal["id"])
