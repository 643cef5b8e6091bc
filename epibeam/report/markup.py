"""The templates. They escape every value, so a user's text stays text."""

from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

from epibeam.diagnostics import drawing


def _number(value: float | None, spec: str = ".2f") -> str:
    return "–" if value is None or np.isnan(value) else format(value, spec).replace("inf", "∞")


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("epibeam.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"number": _number, "percent": lambda share: f"{100 * share:.2f}%"}
_templates.globals |= {"colors": drawing, "style": files("epibeam.report").joinpath("templates/style.css").read_text()}


def fill(template: str, **values: Any) -> str:
    # A file name that is not UTF-8 reaches Python with surrogates, which could not be written.
    return _templates.get_template(template).render(values).encode(errors="replace").decode()
