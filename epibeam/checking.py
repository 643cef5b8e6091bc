"""`check`: a model's sampler against its enumeration."""

import numpy as np
import pandas as pd

from epibeam.data.study import Study
from epibeam.diagnostics.summaries import stored_draws, variant_table
from epibeam.fitting import fit
from epibeam.inference.draws import pair_frequencies
from epibeam.inference.exact import exact
from epibeam.models.model import Model


def check(study: Study, model: Model, *, draws: int = 4000, seed: int = 0, tolerance: float = 0.02) -> pd.DataFrame:
    """Fit and enumerate a study of up to 7 variants, and list every probability both ways, worst first.

    The columns are `quantity`, `variant`, `partner`, `exact`, `sampled`, `error` and `agrees`. The check is
    only as sharp as the study: choose one whose probabilities are not all near 0 or 1.
    """
    truth, idata = exact(study, model), fit(study, model, draws=draws, seed=seed)
    table, ids = variant_table(idata), study.variants
    kept = stored_draws(idata)
    pairs, shares = pair_frequencies(kept.variants, kept.links)
    p_pair = np.zeros((len(ids), len(ids)))
    p_pair[tuple(pairs.T)] = shares

    names = [name for name in truth.data_vars if name in table and name != "p_marginal"]
    upper = np.triu_indices(len(ids), 1)
    parts: list[tuple] = [(name, ids, "", truth[name].to_numpy(), table[name]) for name in names]
    parts.append(("p_pair", ids[upper[0]], ids[upper[1]], truth["p_pair"].to_numpy()[upper], p_pair[upper]))
    columns = ("quantity", "variant", "partner", "exact", "sampled")
    report = pd.concat([pd.DataFrame(dict(zip(columns, part, strict=True))) for part in parts])
    report["error"] = report["sampled"] - report["exact"]
    report["agrees"] = report["error"].abs() <= tolerance
    return report.sort_values("error", key=abs, ascending=False, na_position="first", ignore_index=True)
