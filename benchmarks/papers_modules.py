"""Figure 5 of Tang et al. (2009): the numbers of modules in the extended model 7, which has 2 epistatic and 4 of LD."""

import pandas as pd

import epibeam as eb

design = eb.simulate.paper_design("epimode7-extended", maf=0.2)
fits = [eb.fit(design.draw(seed)[0], eb.models.epimode(), seed=seed) for seed in range(10)]
for name in ("n_modules", "n_ld_modules"):
    chances = pd.DataFrame([fit["posterior"][name].to_series().value_counts(normalize=True) for fit in fits])
    print(name, chances.fillna(0).mean().sort_index().round(3).to_dict())
