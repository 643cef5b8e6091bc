"""`diagnose`: whether a fit can be trusted, and what to do if not."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from epibeam.diagnostics import agreement, convergence
from epibeam.diagnostics.export import InferenceData, group
from epibeam.diagnostics.summaries import locus_draws, run_record, stored_draws
from epibeam.errors import InputError
from epibeam.inference.chains import LEAST_DRAWS

MARGIN = 1.5  # on the length that the ESS and the errors call for, since they are estimates too


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """The verdict on a fit. It is true if the fit has `converged`, which is when there are no `faults`.

    `scalars` and `loci` give R-hat, ESS and Monte Carlo error. `chains` has each chain's chance for each locus, pair of
    loci and variant, and `disagreements` lists where these differ. `acceptance` is by move.
    """

    faults: list[str]
    advice: list[str]
    scalars: pd.DataFrame
    loci: pd.DataFrame
    chains: pd.DataFrame
    disagreements: pd.DataFrame
    acceptance: pd.Series
    shape: tuple[int, int]  # chains, and draws in each

    @property
    def converged(self) -> bool:
        return not self.faults

    @property
    def verdict(self) -> str:
        n_chains, n_draws = self.shape
        length = f"{n_chains} chain{'s' * (n_chains > 1)} of {n_draws:,} draws"
        return f"Converged: {length}" if self.converged else f"Not converged after {length}"

    def __bool__(self) -> bool:
        return self.converged

    def __repr__(self) -> str:
        lines = [self.verdict, *(f"  {fault}" for fault in self.faults), *self.advice]
        tables = [self.scalars, self.loci, self.acceptance.to_frame().T]
        return "\n\n".join(["\n".join(lines), *(t.to_string(float_format="%.3f") for t in tables if len(t))])

    def _repr_html_(self) -> str:
        from epibeam.report.notebook import diagnosis_html

        return diagnosis_html(self)


def diagnose(idata: InferenceData) -> Diagnosis:
    """Judge a fit from its draws. It may be a loaded one, or a slice of the chains or draws of one."""
    record, draws, traces = run_record(idata), stored_draws(idata), scalars_of(idata)
    if draws.shape[1] < LEAST_DRAWS:
        raise InputError(f"a diagnosis needs {LEAST_DRAWS} draws in each chain, and there are {draws.shape[1]}")
    mixing = {name: convergence.mixing(traces[name]) for name in record["mixing"]}
    scalars = pd.DataFrame.from_dict(mixing, orient="index", dtype=float)
    scalars.insert(0, "mean", [traces[name].mean() for name in mixing])
    scalars.insert(1, "mcse", ([traces[name].std() for name in mixing] / np.sqrt(scalars["ess"])).fillna(0.0))

    leads = idata["loci"]["lead"].to_numpy()
    found = convergence.estimate(agreement.locus_indicators(locus_draws(idata), len(leads)), draws.shape[0])
    columns = {"pip": found.mean, "mcse": found.mcse, "r_hat": np.minimum(found.r_hat, convergence.STUCK)}
    loci = pd.DataFrame({"lead": leads, **columns, "ess": found.ess}, pd.RangeIndex(1, len(leads) + 1, name="locus"))

    chains = chain_table(idata)
    apart = agreement.disagreements(chains)
    apart["chain"] = chains.columns[apart["chain"]]
    faults = agreement.disagreement_faults(apart)
    faults += [fault for name in mixing for fault in convergence.mixing_faults(name, mixing[name])]
    faults += convergence.locus_faults(leads, found.mcse)
    advice = _remedies(record, draws.shape[1], scalars, loci, apart) if faults else []
    if crowded := convergence.limit_faults(record["share_at_limit"]):
        advice += ["More draws will not lift the model's limit: lower the prior, or give the strata."]
    advice += _cautions(record, draws.shape[0])
    acceptance = pd.Series(record["acceptance"], dtype=float, name="acceptance")
    return Diagnosis(faults + crowded, advice, scalars, loci, chains, apart, acceptance, draws.shape)


def scalars_of(idata: InferenceData) -> dict[str, np.ndarray]:
    """The (chain, draw) traces of `idata.posterior`, but for the indicators."""
    posterior = group(idata, "posterior")
    return convergence.scalar_traces({str(n): posterior[n].to_numpy() for n in posterior if n != "included"})


def chain_table(idata: InferenceData) -> pd.DataFrame:
    """`chain_chances` for a fit, with its own numbers for the chains."""
    ids, of_variant = (idata["variants"][name].to_numpy() for name in ("variant", "locus"))
    table = agreement.chain_chances(stored_draws(idata), ids, of_variant, idata["loci"]["lead"].to_numpy())
    return table.set_axis(group(idata, "posterior").indexes["chain"], axis=1)


def _remedies(
    record: dict[str, Any], n_draws: int, scalars: pd.DataFrame, loci: pd.DataFrame, apart: pd.DataFrame
) -> list[str]:
    # ESS grows with the length of the run, and an error falls with its square root.
    short = [convergence.MIN_ESS / scalars["ess"].min(), (loci["mcse"].max() / convergence.MAX_LOCUS_MCSE) ** 2]
    needed = int(float(f"{np.clip(n_draws * MARGIN * np.nanmax([*short, 2]), convergence.MIN_ESS, 1e6):.2g}"))
    if record["stopped"] == "cap":
        advice = [f"The fit stopped at its cap on work, which does not bind a fixed length: try --draws {needed}."]
    else:
        advice = [f"Fit again without --draws, so that it runs until it has converged, or try --draws {needed}."]
    if len(apart):
        advice += [
            "Where chains disagree, the pooled chance shows where they started, not what the data say. If a longer run "
            "does not reconcile them, fit the disputed SNPs apart from the rest (--extract), with more --chains."
        ]
    return advice


def _cautions(record: dict[str, Any], n_chains: int) -> list[str]:
    """What convergence does not vouch for."""
    cautions = ["One chain cannot show a mode that it never found: run four."] * (n_chains == 1)
    if (share := record["search"]["share_of_pairs"]) < 1 and not record["search"].get("seeds"):
        cautions += [
            f"The search covered {100 * share:.2g}% of pairs, so all chains may have missed a pair with no marginal "
            "effect. Raise --search-pairs, or seed the fit with --scan from an `epibeam scan` of every pair."
        ]
    return cautions
