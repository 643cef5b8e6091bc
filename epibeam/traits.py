"""One model fitted to several traits."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from epibeam.checkpoints import Place, within
from epibeam.data.study import Study
from epibeam.diagnostics.export import InferenceData
from epibeam.errors import InputError
from epibeam.fitting import fit
from epibeam.jobs import Workers
from epibeam.models.model import Model

Choice = Model | Callable[[Study], Model] | None


def fit_traits(
    studies: Mapping[str, Study] | Iterable[tuple[str, Study]],
    model: Choice = None,
    *,
    client: Any = None,
    checkpoint: Place | None = None,
    progress: bool = False,
    **options: Any,
) -> Iterator[tuple[str, InferenceData]]:
    """Each name with `fit` of its study, in order. With a `client`, each whole fit is one job.

    `model` may be a function that chooses one for each study.
    A generator of (name, study) pairs is read only a little ahead, so the studies need not fit in memory together.
    Each trait's checkpoint is a folder within `checkpoint`, which the workers must be able to reach.
    """
    named = studies.items() if isinstance(studies, Mapping) else studies
    jobs = ((name, study, within(checkpoint, name)) for name, study in named)
    options["progress"] = progress and client is None
    with Workers(client) as workers, closing(workers.map(_fit, jobs, (model, options), at_once=1)) as fits:
        yield from fits


def _fit(job: tuple[str, Study, Place | None], shared: tuple[Choice, dict]) -> tuple[str, InferenceData]:
    (name, study, checkpoint), (model, options) = job, shared
    try:
        return name, fit(study, model(study) if callable(model) else model, checkpoint=checkpoint, **options)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
